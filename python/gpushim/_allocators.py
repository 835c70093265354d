"""Chooses a process's allocator, which only a preload can do."""

from __future__ import annotations

import os
import re
import sys

from . import _CORE, _offline
from ._libraries import defines, trace
from ._output import UsageError
from ._preload import preloadable

# For each, its sonames in order of preference, and Debian's and conda-forge's packages.
KNOWN = {
    "jemalloc": (["libjemalloc.so.2", "libjemalloc.so.1"], "libjemalloc2", "libjemalloc"),
    "tcmalloc": (["libtcmalloc_minimal.so.4", "libtcmalloc.so.4"], "libtcmalloc-minimal4", "gperftools"),
    "mimalloc": (["libmimalloc.so.3", "libmimalloc.so.2"], "libmimalloc2.0", "mimalloc"),
}
# With one of these missing, glibc's would make blocks that the allocator's free() then gets.
ESSENTIAL = ("malloc", "calloc", "realloc", "free", "posix_memalign", "memalign")


def with_allocator(preloads: str, choice: str) -> str:
    """`preloads` with `choice` as its only allocator, placed last so that wrappers of malloc still see each call."""
    entries = [entry for entry in re.split("[ :]", preloads) if entry]
    files = trace(_CORE, [soname for sonames, *_ in KNOWN.values() for soname in sonames]).found
    kept = [entry for entry in entries if not _offline.allocator_in(entry if "/" in entry else files.get(entry, ""))]
    name = choice.strip().lower()
    if name != "glibc":
        kept.append(preloadable(_find(name, files) if name in KNOWN else _given(choice.strip())))
    return ":".join(kept)


def _lacks(path: str) -> list[str]:
    return [name for name in ESSENTIAL if not defines(path, name)]


def _find(name: str, on_search_path: dict[str, str]) -> str:
    sonames, debian, conda = KNOWN[name]
    prefixes = filter(None, [os.environ.get("CONDA_PREFIX"), sys.prefix])
    # The system's comes first: conda-forge's jemalloc has no aligned_alloc.
    candidates = [on_search_path[soname] for soname in sonames if soname in on_search_path]
    candidates += [os.path.join(prefix, "lib", soname) for prefix in prefixes for soname in sonames]
    for path in candidates:
        if _offline.allocator_in(path) == name and not _lacks(path):
            return path
    raise UsageError(
        f"no {name} that replaces malloc is installed; run `apt install {debian}` or `conda install {conda}`, "
        "or give a library's path"
    )


def _given(choice: str) -> str:
    path = os.path.abspath(os.path.expanduser(choice))
    if "/" not in choice and not os.path.exists(path):
        raise UsageError(f"{choice!r} is not an allocator; give {', '.join(KNOWN)}, glibc or a library's path")
    if error := _offline.library_facts(path)["error"]:
        raise UsageError(f"{choice}: {error}")
    if missing := _lacks(path):
        raise UsageError(f"{choice} is not a whole allocator: it does not define {', '.join(missing)}")
    return path
