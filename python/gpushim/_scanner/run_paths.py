"""The stale-rpath check."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from .._output import new_finding
from .._records import Finding
from .inputs import Input


def check_run_path(entries: list[str], file: Input) -> Iterator[Finding]:
    if not entries:
        return
    name = os.path.basename(file.shown)
    origin = os.path.dirname(os.path.realpath(file.shown))
    stubs = [entry for entry in entries if _holds_stubs(re.sub(r"\$ORIGIN|\$\{ORIGIN\}", lambda _: origin, entry))]
    gone = [entry for entry in entries if entry.startswith("/") and "$" not in entry and not os.path.exists(entry)]
    if stubs:
        yield new_finding(
            "stale-rpath",
            "error",
            f"the run path of {name} holds the CUDA toolkit's stubs, on which every call fails",
            "relink without that -rpath (-L is enough for linking), or remove it with `patchelf --set-rpath`",
            file=file.shown,
            where=stubs,
        )
    if gone := [entry for entry in gone if entry not in stubs]:
        yield new_finding(
            "stale-rpath",
            "note",
            f"the run path of {name} names a directory that does not exist here",
            "nothing, unless a library is missing; `patchelf --set-rpath` removes it",
            file=file.shown,
            where=gone,
        )


def _holds_stubs(directory: str) -> bool:
    parent, name = os.path.split(os.path.normpath(directory))
    if name != "stubs":
        return False
    if os.path.isdir(directory):
        return any(os.path.exists(os.path.join(directory, driver)) for driver in ("libcuda.so", "libcuda.so.1"))
    # The machine that runs the file may have a toolkit that this one lacks.
    return os.path.basename(parent) in ("lib", "lib64") or "cuda" in parent.lower()
