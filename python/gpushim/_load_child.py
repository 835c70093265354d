"""The child's side of `gpushim load`. It yields before each step, since any may be its last."""

from __future__ import annotations

import ctypes
import importlib
import importlib.machinery
import importlib.util
import os
import resource
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import _core, _offline
from ._libraries import process_with
from ._load_errors import explain_load_error


def main(targets: list[str], deepbind: bool) -> Iterator[dict[str, Any]]:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Unlike ImportError, the OSError of ctypes does not say which file was asked for.
    opened: list[str | None] = [None]
    sys.addaudithook(lambda event, arguments: opened.append(arguments[0]) if event == "ctypes.dlopen" else None)
    for position, target in enumerate(targets, 1):
        yield {"loading": target}
        try:
            _load(target, os.RTLD_DEEPBIND if deepbind and position == len(targets) else 0)
        except Exception as error:
            words = str(error) if isinstance(error, (OSError, ImportError)) else f"{type(error).__name__}: {error}"
            yield {"refused": words}
            path = opened[-1] if isinstance(error, OSError) else getattr(error, "path", None)
            yield {"findings": [finding.as_dict() for finding in explain_load_error(words, path and os.fsdecode(path))]}
            return
    _core.report()  # runs the checks that wait to be asked
    yield {"loaded": process_with(None)}


def is_module_name(target: str) -> bool:
    return all(part.isidentifier() and part != "so" for part in target.split("."))


def _load(target: str, flags: int) -> None:
    stem = os.path.basename(target).partition(".")[0]
    if is_module_name(target):
        sys.setdlopenflags(sys.getdlopenflags() | flags)
        importlib.import_module(target)
    elif "/" in target and f"PyInit_{stem}" in _offline.exports_containing(target, "PyInit_"):
        _import_extension(Path(target), stem, flags)
    else:
        ctypes.CDLL(target, os.RTLD_NOW | os.RTLD_LOCAL | flags)


def _import_extension(path: Path, stem: str, flags: int) -> None:
    """As `import` does, after its packages, whose __init__.py often loads what it needs."""
    suffix = path.name[len(stem) :]
    if suffix.startswith(".cpython-") and suffix not in importlib.machinery.EXTENSION_SUFFIXES:
        ours = importlib.machinery.EXTENSION_SUFFIXES[0]
        raise ImportError(f"{path.name} is for another Python; this one imports {stem}{ours}")

    def set_flags(event: str, arguments: tuple[Any, ...], usual: int = sys.getdlopenflags()) -> None:
        # The package may import it before we do. This event comes just before each dlopen.
        if event == "import" and arguments[1]:
            sys.setdlopenflags(usual | (flags if os.path.realpath(arguments[1]) == os.path.realpath(path) else 0))

    if flags:
        sys.addaudithook(set_flags)
    root = _import_root(path)
    package = ".".join(path.parent.relative_to(root).parts)
    name = f"{package}.{stem}".lstrip(".")
    sys.path.insert(0, str(root))
    if package:
        importlib.import_module(package)
    imported = getattr(sys.modules.get(name), "__file__", None)
    if not imported or not path.samefile(imported):
        loader = importlib.machinery.ExtensionFileLoader(name, str(path))
        spec = importlib.machinery.ModuleSpec(name, loader, origin=str(path))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(sys.modules[name])


def _import_root(path: Path) -> Path:
    """The directory above its outermost package. Those between need no __init__.py."""
    root = path.parent
    entries = {os.path.realpath(entry) for entry in sys.path if entry}
    for folder in path.parents:
        if not folder.name.isidentifier() or (str(folder) in entries and not (folder / "__init__.py").exists()):
            break
        if (folder / "__init__.py").exists():
            root = folder.parent
    return root
