"""C++ standards: how they are typed, and whether one suits nvcc and PyTorch."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from .._output import UsageError, new_finding
from .._records import Finding
from .nvcc import Nvcc
from .programs import variable
from .pytorch import PyTorch

# Each with the first major releases that take its -std flag.
FIRST_COMPILERS = {
    3: {"gcc": 4, "clang": 3},
    11: {"gcc": 5, "clang": 4},
    14: {"gcc": 5, "clang": 4},
    17: {"gcc": 7, "clang": 5},
    20: {"gcc": 10, "clang": 10},
    23: {"gcc": 11, "clang": 17},
    26: {"gcc": 14, "clang": 17},
}
DRAFTS = {"98": "03", "0x": "11", "1y": "14", "1z": "17", "2a": "20", "2b": "23", "2c": "26"}


@dataclass(frozen=True)
class Standard:
    year: int
    origin: str


def parse(text: str) -> int:
    setting = r"--?std[= ]|(?:-d)?cmake_\w+_standard(?::\w+)?="
    typed = re.fullmatch(rf"(?:{setting})?(?:c\+\+|gnu\+\+|cxx|cpp)? ?(?:20)?(\w\w)", text.strip().lower(), re.ASCII)
    year = DRAFTS.get(typed[1], typed[1]) if typed else ""
    if not year.isdigit() or int(year) not in FIRST_COMPILERS:
        raise UsageError(f"{text.strip()!r} is not a C++ standard; write 14, 17, 20 or c++17")
    return int(year)


def chosen(typed: int | str | None) -> Standard | None:
    if typed is not None:
        return Standard(parse(str(typed)), "--std")
    # nvcc keeps the last -std, and CUDAFLAGS is on its command line, between its own two variables.
    for name in ["NVCC_APPEND_FLAGS", "CUDAFLAGS", "NVCC_PREPEND_FLAGS", "CXXFLAGS"]:
        if flags := re.findall(r"(?<!\S)--?std(?:=|\s+)(\S+)", variable(name)):
            with suppress(UsageError):
                return Standard(parse(flags[-1]), name)
    return None


def working(asked: Standard | None, toolkit: Nvcc | None, torch: PyTorch | None) -> int | None:
    """The standard nearest to the one asked for that both take."""
    needed = torch.standard if torch else None
    if not asked:
        return needed
    newest = max(toolkit.standards, default=asked.year) if toolkit else asked.year
    return max(min(asked.year, newest), needed or 0)


def judge(asked: Standard | None, toolkit: Nvcc | None, torch: PyTorch | None) -> Iterator[Finding]:
    year = working(asked, toolkit, torch)
    fix = f"build with -std=c++{year}; in CMake, set CMAKE_CXX_STANDARD and CMAKE_CUDA_STANDARD to {year}"
    if asked and torch and torch.standard and asked.year < torch.standard:
        yield new_finding(
            "cxx-standard",
            "error",
            f"PyTorch {torch.version}'s headers refuse C++{asked.year:02}",
            fix,
            found=f"C++{asked.year:02} (from {asked.origin})",
            needs=f"C++{torch.standard} or later",
        )
    wanted = max(asked.year if asked else 0, year or 0)
    if toolkit and toolkit.standards and wanted > max(toolkit.standards):
        yield new_finding(
            "cxx-standard",
            "error",
            f"{toolkit} cannot compile C++{wanted}",
            fix if year in toolkit.standards else "point CUDA_HOME at a newer toolkit",
            file=toolkit.path,
            has=", ".join(f"C++{each:02}" for each in sorted(toolkit.standards)),
        )
