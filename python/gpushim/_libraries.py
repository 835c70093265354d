"""Which files the dynamic loader chooses, and where other copies of them lie."""

from __future__ import annotations

import glob
import os
import re
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from . import _offline
from ._child import run_child

DRIVER_LIBRARIES = ("libcuda.so", "libnvidia-")
TRACE_TIMEOUT = 10
SEARCH_SECONDS = 2
SEARCH_DEPTH = 5
WITHOUT_LIBRARIES = ("__pycache__", "include", "tests", ".dist-info", ".egg-info")


@dataclass(frozen=True)
class Trace:
    found: dict[str, str] = field(default_factory=dict)  # by the name that was asked for
    missing: list[str] = field(default_factory=list)
    complaints: str = ""


def trace(path: str, opens: Iterable[str] = ()) -> Trace:
    """Asks the real loader for a library's dependencies, and for the names that it `opens`. No code of theirs runs."""
    # A preload's name is searched for just as the traced file's own dlopen would.
    preloads = " ".join([os.environ.get("LD_PRELOAD", ""), *opens])
    variables = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_PRELOAD": preloads}
    loaders = [file for file in _offline.loaded_libraries() if os.path.basename(file).startswith("ld-")]
    path = os.path.abspath(path)
    child = run_child([loaders[0], path], timeout=TRACE_TIMEOUT, variables=variables, watched=False)
    result = Trace({os.path.basename(path): path}, [], child.stderr)
    for name, file in re.findall(
        r"^\t(?:(.+?) => )?(not found|.*/.*(?= \(0x[0-9a-f]+\)$))", child.stdout, re.MULTILINE
    ):
        if file == "not found":
            result.missing.append(name)
        else:
            result.found.setdefault(os.path.basename(name or file), tidy(file))
    return result


def tidy(path: str) -> str:
    """Absolute and without "..". The file's own link is kept, as that is the name people know."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def process_with(path: str | None) -> list[str]:
    """This process's libraries in their order of loading, then those that loading `path` adds."""
    loaded = [tidy(file) for file in _offline.loaded_libraries()]
    if path is None or not os.path.isfile(path):
        return loaded
    # A name that is loaded already is not searched for again.
    names = {os.path.basename(file) for file in loaded}
    added = [file for name, file in trace(path).found.items() if name not in names]
    return list(dict.fromkeys([*loaded, tidy(path), *map(tidy, added)]))


def needers(name: str, files: Iterable[str]) -> list[str]:
    return [file for file in files if name in _offline.library_facts(file)["needed"]]


def defines(path: str, symbol: str) -> bool:
    return symbol in _offline.exports_containing(path, symbol)


def site_of(path: str) -> str | None:
    """The directory of Python packages that `path` is in."""
    parents = [str(parent) for parent in Path(path).parents]
    named = [parent for parent in parents if parent.endswith(("site-packages", "dist-packages"))]
    sites = package_directories()
    return next(iter([*named, *(parent for parent in parents if parent in sites)]), None)


def package_directories() -> list[str]:
    """The entries of sys.path, but for the standard library, and a working directory that is there by default."""
    given = {os.path.realpath(entry) for entry in os.environ.get("PYTHONPATH", "").split(":") if entry}
    passed_over = {os.path.realpath(os.path.dirname(os.__file__)), os.path.realpath(".")} - given
    entries = dict.fromkeys(os.path.realpath(entry) for entry in sys.path)
    return [
        entry for entry in entries if os.path.isdir(entry) and (entry not in passed_over or entry.endswith("-packages"))
    ]


def copies(prefix: str | tuple[str, ...], near: str | None) -> list[str]:
    """Libraries for this machine whose names start with `prefix`, those of Python packages first."""
    sites = [site for site in [site_of(near) if near else None, *package_directories()] if site]
    found = [*_walk(dict.fromkeys(sites), prefix)]
    for folder in _usual_directories(near):
        with suppress(OSError):
            found += [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if name.startswith(prefix)]
    machine = _offline.library_facts(_offline.__file__)["machine"]
    return [
        file
        for file in dict.fromkeys(map(tidy, found))
        if "/stubs/" not in file and _offline.library_facts(file)["machine"] == machine
    ]


def _walk(roots: Iterable[str], prefix: str | tuple[str, ...]) -> Iterator[str]:
    """Breadth first and not for long, since an environment may be huge and on a network."""
    deadline = time.monotonic() + SEARCH_SECONDS
    queue = deque((root, 1) for root in roots)
    while queue and time.monotonic() < deadline:
        folder, depth = queue.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.name.startswith(prefix) and entry.is_file():
                    yield entry.path
                elif depth < SEARCH_DEPTH and not entry.name.endswith(WITHOUT_LIBRARIES) and entry.is_dir():
                    queue.append((entry.path, depth + 1))


def _usual_directories(near: str | None) -> list[str]:
    def entries(variable: str) -> list[str]:
        return [entry for entry in os.environ.get(variable, "").split(":") if entry]

    folders = [os.path.dirname(near), *_offline.library_facts(near)["run_directories"]] if near else []
    folders += entries("LD_LIBRARY_PATH")
    prefixes = [sys.prefix, sys.base_prefix, *entries("CONDA_PREFIX"), *entries("CUDA_HOME"), *entries("CUDA_PATH")]
    prefixes += [os.path.dirname(entry.rstrip("/")) for entry in entries("PATH")]
    prefixes += [*sorted(glob.glob("/usr/local/cuda*")), "/usr/local", "/usr"]
    kinds = ("lib", "lib64", f"lib/{os.uname().machine}-linux-gnu")
    return [*dict.fromkeys([*folders, *(os.path.join(prefix, kind) for prefix in prefixes for kind in kinds)])]
