"""Host compilers: what one is, and which others this machine has."""

from __future__ import annotations

import glob
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from .programs import Unusable, Version, ask, dotted, version_of

CXX_NAME = re.compile(r"(.+-linux-(?:gnu-)?)?(g\+\+|clang\+\+)(-?[\d.]+)?")
# Red Hat's newer compilers are on no PATH until they are enabled.
TOOLSETS = "/opt/rh/*toolset-*/root/usr/bin"


@dataclass(frozen=True)
class Compiler:
    path: str
    family: str  # "gcc" or "clang"
    version: Version

    def __str__(self) -> str:
        return f"{self.family} {dotted(self.version)}"


@cache
def describe(path: str) -> Compiler | None:
    """None for one that is neither gcc nor clang."""
    text = ask(path, "--version")[1]
    if clang := re.search(r"clang version (\d+(?:\.\d+)+)", text):
        return Compiler(path, "clang", version_of(clang[1]))
    if gcc := re.match(r"\S+ \((?!ICC).*?\) (\d+(?:\.\d+)+)", text):
        return Compiler(path, "gcc", version_of(gcc[1]))
    return None


def c_twin(path: str) -> str:
    """The C compiler that goes with a C++ one, since CC serves .c files too."""
    return _twin(path, {"clang++": "clang", "g++": "gcc", "c++": "cc"})


def cxx_twin(path: str) -> str:
    return path if "++" in os.path.basename(path) else _twin(path, {"clang": "clang++", "gcc": "g++", "cc": "c++"})


def _twin(path: str, names: dict[str, str]) -> str:
    """The same release's driver for the other language, or `path` if its directory has none."""
    folder, name = os.path.split(path)
    twin = next((os.path.join(folder, name.replace(old, new)) for old, new in names.items() if old in name), path)
    with suppress(Unusable):
        if str(describe(twin)) == str(describe(path)):
            return twin
    return path


def installed() -> list[Compiler]:
    """The C++ compilers, gcc first and the newest first. Those for other processors are left out."""
    paths: dict[str, str] = {}
    for folder in [*os.get_exec_path(), *glob.glob(TOOLSETS)]:
        for path in sorted(glob.glob(os.path.join(glob.escape(folder), "*g++*")), key=len):
            name = CXX_NAME.fullmatch(os.path.basename(path))
            if name and (not name[1] or name[1].startswith(os.uname().machine)):
                paths.setdefault(os.path.realpath(path), os.path.abspath(path))
    found = []
    for path in paths.values():
        with suppress(Unusable):
            found.append(describe(path))
    return sorted(filter(None, found), key=lambda each: (each.family == "gcc", each.version), reverse=True)
