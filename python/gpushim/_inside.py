"""What the commands can learn or do only inside a Python.

The `gpushim` executable carries this file's text, and runs it with `python -c` in whichever Python it is looking at. So
it imports nothing of gpushim.
"""

from __future__ import annotations

import sys

# With -c the working directory comes first, and its files could hide the standard library's.
GIVEN_PATH = sys.path[:]
if __name__ == "__main__":
    sys.path[:] = filter(None, sys.path)

import contextlib
import importlib.machinery
import importlib.util
import json
import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ANSWER_DESCRIPTOR = 3  # as in csrc/commands/children/child.h


def describe() -> dict[str, Any]:
    """The facts behind `struct Python` in csrc/commands/context.h."""
    path = [str(entry) for entry in sys.path]
    conda = [os.path.join(sys.prefix, "lib")] if os.path.isdir(os.path.join(sys.prefix, "conda-meta")) else []
    # The rest of the path may be a home directory full of data.
    sites = [entry for entry in path if _holds_packages(entry)]
    editable = _editable_installs(sites)
    return {
        "executable": sys.executable,
        "version": sys.version.partition(" ")[0],
        "path": path,
        "prefixes": [sys.prefix, sys.base_prefix],
        "package_directories": _package_directories(path),
        "scan_directories": [*sites, *conda, *editable],
        "editable_owners": editable,
        "torch": find_torch(),
    }


def as_json(record: dict[str, Any]) -> bytes:
    """Bytes in file names that are not UTF-8 are written unchanged."""
    return json.dumps(record, ensure_ascii=False).encode(errors="surrogateescape") + b"\n"


def find_torch(root: str | None = None) -> dict[str, str] | None:
    """Reads PyTorch's version file, since importing it takes seconds and may fail."""
    try:
        spec = importlib.util.find_spec("torch") if root is None else None
        root = os.path.dirname(spec.origin) if spec and spec.origin else root
        with open(f"{root or os.devnull}/version.py", encoding="utf-8", errors="replace") as file:
            facts = dict(re.findall(r"^(\w+)\b[^=\n]*= *['\"](.+?)['\"]", file.read(), re.MULTILINE))
        backend = next((name for name in ("cuda", "hip", "xpu") if name in facts), "cpu")
        return {"path": root or "", "version": facts["__version__"], "cuda": facts.get("cuda", ""), "backend": backend}
    except (OSError, KeyError, ValueError):
        return None


def _holds_packages(directory: str) -> bool:
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(directory)) or directory.endswith("-packages")
    except OSError:
        return False


def _lines_of(*path: str) -> list[str]:
    try:
        with open(os.path.join(*path), encoding="utf-8", errors="surrogateescape") as file:
            return file.read().splitlines()
    except OSError:
        return []


def _entries_in(directory: str) -> list[str]:
    try:
        return [os.path.join(directory, name) for name in sorted(os.listdir(directory)) if not name.startswith(".")]
    except OSError:
        return []


def _editable_installs(sites: list[str]) -> dict[str, str | None]:
    """The paths of their code, each with its package as "name version" where that is known."""
    owners: dict[str, str | None] = {}
    for entry in (entry for site in sites for entry in _entries_in(site)):
        stem, suffix = os.path.splitext(os.path.basename(entry))
        if suffix == ".egg-link":  # from `setup.py develop`
            owners.update(
                (path, owners.get(path)) for folder in _lines_of(entry)[:1] for path in _importable_in(folder)
            )
        elif suffix == ".dist-info" and (checkout := _checkout_of(entry)):
            owners.update(dict.fromkeys(_code_of_editable(entry, checkout), " ".join(stem.rsplit("-", 1))))
    return owners


def _checkout_of(info: str) -> str | None:
    try:
        origin = json.loads("".join(_lines_of(info, "direct_url.json")))
        if not origin["dir_info"]["editable"]:
            return None
        from urllib.parse import unquote, urlsplit  # slow to import, and seldom needed

        return os.path.realpath(unquote(urlsplit(origin["url"]).path, errors="surrogateescape"))
    except (KeyError, TypeError, ValueError):
        return None


def _code_of_editable(info: str, checkout: str) -> list[str]:
    """What Python would import, since the rest of a checkout may hold data, and stale builds for other GPUs."""
    places: list[str] = []
    for name in filter(str.isidentifier, _lines_of(info, "top_level.txt")):
        # This asks the install's import hook, if it has one, and imports nothing.
        with contextlib.suppress(Exception):
            spec = importlib.util.find_spec(name)
            places += (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    places = [each for each in places if os.path.exists(each) and _is_within(each, checkout)]
    if places:
        return [each for each in places if not each.endswith(".py")]
    site = os.path.dirname(info)
    links = [name for row in _lines_of(info, "RECORD") if (name := row.partition(",")[0]).endswith(".pth")]
    folders = [os.path.join(site, line) for link in links for line in _lines_of(site, link) if line.strip()]
    if places := [each for folder in folders for each in _importable_in(folder)]:
        return places
    # A hook such as meson-python's rebuilds when it is asked, and keeps its libraries in a build directory.
    return [each for each in _entries_in(checkout) if _may_hold_build(each)]


def _is_within(path: str, folder: str) -> bool:
    return f"{os.path.realpath(path)}/".startswith(f"{folder}/")


def _may_hold_build(path: str) -> bool:
    is_environment = any(os.path.exists(os.path.join(path, mark)) for mark in ("pyvenv.cfg", "conda-meta"))
    return os.path.isdir(path) and not is_environment


def _importable_in(folder: str) -> list[str]:
    """In a project's top directory, only an __init__.py tells a package from its other directories."""
    is_top = any(os.path.exists(os.path.join(folder, name)) for name in ("pyproject.toml", "setup.py"))
    mark = "__init__.py" if is_top else "."
    return [each for each in _entries_in(folder) if os.path.exists(each if each.endswith(".so") else f"{each}/{mark}")]


def _package_directories(path: list[str]) -> list[str]:
    """All but the standard library, and a working directory that is there by default."""
    given = {os.path.realpath(entry) for entry in os.environ.get("PYTHONPATH", "").split(":") if entry}
    passed_over = {os.path.realpath(os.path.dirname(os.__file__)), os.path.realpath(".")} - given
    entries = dict.fromkeys(map(os.path.realpath, path))
    return [each for each in entries if os.path.isdir(each) and (each not in passed_over or each.endswith("-packages"))]


def load(binding: str, path_size: str, *words: str) -> None:
    """The child's side of `gpushim load`. `words` are sys.path, and then a kind and a name for each target."""
    import ctypes
    import fcntl
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    descriptor = fcntl.fcntl(ANSWER_DESCRIPTOR, fcntl.F_DUPFD_CLOEXEC, 10)
    process = ctypes.CDLL(None)

    def answer(**fields: object) -> None:
        """Called before each step, since any step may crash the process."""
        names: list[bytes] = []
        visitor = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_char_p), ctypes.c_size_t, ctypes.c_void_p)
        process.dl_iterate_phdr(visitor(lambda info, *_: names.append(info[1]) or 0), None)  # type: ignore[func-returns-value]
        os.write(descriptor, as_json({**fields, "held": [os.fsdecode(name) for name in names if b"/" in name]}))

    sys.path[:], targets = words[: int(path_size)], words[int(path_size) :]
    # Unlike ImportError, the OSError of ctypes does not say which file was asked for.
    opened: list[Any] = [""]
    sys.addaudithook(lambda event, arguments: opened.append(arguments[0]) if event == "ctypes.dlopen" else None)
    for index, (kind, target) in enumerate(zip(targets[::2], targets[1::2])):
        answer(loading=index)
        flags = os.RTLD_DEEPBIND if binding == "deep" and 2 * (index + 1) == len(targets) else 0
        try:
            if kind == "library":
                ctypes.CDLL(target, os.RTLD_NOW | os.RTLD_LOCAL | flags)
            else:
                (_import_module if kind == "module" else _import_extension)(target, flags)
        except Exception as error:
            said = str(error) if isinstance(error, (OSError, ImportError)) else f"{type(error).__name__}: {error}"
            path = opened[-1] if isinstance(error, OSError) else getattr(error, "path", None)
            absent = isinstance(error, ModuleNotFoundError) and f"{target}.".startswith(f"{error.name}.")
            return answer(refused=said, path=os.fsdecode(path or ""), absent=absent or None)
    process.gpushim_report()  # runs the checks that wait to be asked
    return answer(loaded=True)


def _import_module(name: str, flags: int) -> None:
    top = name.partition(".")[0]
    spec = None if top == "__main__" else importlib.util.find_spec(top)
    # Any directory imports, as a namespace package.
    if spec is None or (spec.origin is None and os.path.isdir(name)):
        raise ModuleNotFoundError(name=top)
    sys.setdlopenflags(sys.getdlopenflags() | flags)
    importlib.import_module(name)


def _import_extension(path: str, flags: int) -> None:
    """As `import` does, after its packages, whose __init__.py often loads what it needs."""
    folder, file = os.path.split(path)
    stem = file.partition(".")[0]
    if file.startswith(f"{stem}.cpython-") and file[len(stem) :] not in importlib.machinery.EXTENSION_SUFFIXES:
        ours = importlib.machinery.EXTENSION_SUFFIXES[0]
        raise ImportError(f"{file} is for another Python; this one imports {stem}{ours}")

    def set_flags(event: str, arguments: tuple[Any, ...], usual: int = sys.getdlopenflags()) -> None:
        # The package may import it before we do. This event comes just before each dlopen.
        if event == "import" and arguments[1]:
            sys.setdlopenflags(usual | (flags if os.path.realpath(arguments[1]) == os.path.realpath(path) else 0))

    if flags:
        sys.addaudithook(set_flags)
    root = _import_root(folder)
    package = folder[len(root) :].strip("/").replace("/", ".")
    name = f"{package}.{stem}".lstrip(".")
    sys.path.insert(0, root)
    if package:
        importlib.import_module(package)
    imported = getattr(sys.modules.get(name), "__file__", None)
    if not imported or not os.path.samefile(path, imported):
        loader = importlib.machinery.ExtensionFileLoader(name, path)
        sys.modules[name] = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader, origin=path))
        loader.exec_module(sys.modules[name])


def _import_root(folder: str) -> str:
    """The directory above the outermost package that holds `folder`. Those between need no __init__.py."""
    root = folder
    entries = {os.path.realpath(entry) for entry in sys.path if entry}
    while os.path.basename(folder).isidentifier():
        if os.path.exists(os.path.join(folder, "__init__.py")):
            root = os.path.dirname(folder)
        elif folder in entries:
            break
        folder = os.path.dirname(folder)
    return root


if __name__ == "__main__":
    if sys.argv[1] == "load":
        load(*sys.argv[2:])
    else:
        sys.path[:] = GIVEN_PATH
        sys.stdout.buffer.write(as_json(describe()))
