"""Which CUDA libraries a process of this environment would get, and whether they fit each other."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .. import _offline
from .._child import run_child
from .._libraries import DRIVER_LIBRARIES, TRACE_TIMEOUT, package_directories, trace
from .._loading import TIMEOUT, attempt
from .._records import Finding
from .check import Check

# What programs load first, of the libraries that have parts or use nvJitLink.
FRONTS = re.compile(r"lib(cudnn|cublas|cusparse|cusolver|cufft)\.so\.\d+")
# In the order in which PyTorch loads them.
TORCH_ROOTS = ("libtorch_global_deps.so", "libtorch_cuda.so")


def conflicts(torch: str | None) -> Check:
    """`torch` is PyTorch's directory."""
    roots = [str(path) for name in TORCH_ROOTS if torch and (path := Path(torch, "lib", name)).is_file()]
    chosen: dict[str, str] = {}
    troubled = False
    for root in roots:
        resolved = trace(root)
        chosen = {**resolved.found, **chosen}
        troubled |= "not found" in resolved.complaints
        troubled |= any(not name.startswith(DRIVER_LIBRARIES) for name in resolved.missing)
    findings = _judge(chosen, torch)
    imported = ""
    if roots and (findings or troubled):
        # PyTorch loads some libraries by path to get round such conflicts. Only its import, which is slow, tells.
        real = attempt("torch", deepbind=False, after=(), timeout=TIMEOUT)
        if real.loaded:
            chosen = {os.path.basename(file): file for file in reversed(real.files)}
            findings = _judge(chosen, torch)
        else:
            imported = "; `import torch` fails"
            explained = {finding.details.get("family") for finding in real.findings}
            findings = real.findings + [each for each in findings if each.details["family"] not in explained]
    fronts = sorted(filter(FRONTS.fullmatch, chosen))
    absent = "no cuDNN, cuBLAS or cuSPARSE is in this environment or on the library path"
    return Check((", ".join(fronts) or absent) + imported, findings)


def _judge(chosen: dict[str, str], torch: str | None) -> list[Finding]:
    """Adds the other installed libraries to `chosen`, where the first file of each name stays, as in a process."""
    traced = set()
    for front in [*_installed(torch)] or _of_the_system():
        # cuDNN opens its parts later, so it is traced even if it has been chosen already.
        path = chosen.get(front.name, str(front))
        parts = _opened_parts(Path(path))
        if front.name not in traced and (parts or front.name not in chosen):
            traced.add(front.name)
            for name, file in trace(path, parts).found.items():
                chosen.setdefault(name, file)
    findings = map(Finding.from_dict, _offline.mixed_libraries(list(chosen.values())))
    return [replace(each, severity="error") if "symbol" in each.details else each for each in findings]


def _installed(torch: str | None) -> Iterator[Path]:
    wheels = [folder for site in package_directories() for folder in sorted(Path(site).glob("nvidia/*/lib"))]
    on_path = [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry]
    for folder in [*([Path(torch, "lib")] if torch else []), *wheels, Path(sys.prefix, "lib"), *on_path]:
        with suppress(OSError):
            yield from (folder / name for name in sorted(os.listdir(folder)) if FRONTS.fullmatch(name))


def _of_the_system() -> list[Path]:
    """Those in the loader's cache, which an environment without copies of its own gets."""
    ldconfig = shutil.which("ldconfig") or shutil.which("/sbin/ldconfig")
    listing = run_child([ldconfig, "-p"], timeout=TRACE_TIMEOUT, watched=False).stdout if ldconfig else ""
    fronts = [path for path in map(Path, re.findall(r" => (.+)", listing)) if FRONTS.fullmatch(path.name)]
    machine = _offline.library_facts(_offline.__file__)["machine"]
    return [path for path in fronts if _offline.library_facts(str(path))["machine"] == machine]


def _opened_parts(front: Path) -> list[str]:
    """The names that cuDNN gives to dlopen, which include parts that its own install may lack."""
    if not front.name.startswith("libcudnn.") or not front.is_file():
        return []
    major = front.name.rpartition(".")[2]
    openers = [file for file in (front, front.with_name(f"libcudnn_graph.so.{major}")) if file.is_file()]
    named = {name.decode() for file in openers for name in re.findall(rb"libcudnn_\w+(?=\.so)", file.read_bytes())}
    beside = {file.name for file in front.parent.glob(f"libcudnn_*.so.{major}")}
    return sorted({f"{name}.so.{major}" for name in named} | beside)
