"""Architecture lists in PyTorch's, CMake's and nvcc's spellings. An image is "sm_86" or "compute_86"."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from .._output import UsageError
from . import nvcc_flags
from .nvcc_flags import Flag

#                  PyTorch  CMake       nvcc
# a cubin          8.6      86-real     sm_86, or -gencode arch=compute_86,code=sm_86
# a cubin and PTX  8.6+PTX  86          -arch=sm_86
# PTX alone                 86-virtual  compute_86

# The installed PyTorch's own meanings come first.
GENERATIONS = {
    "kepler": "3.5+PTX",
    "kepler+tesla": "3.7",
    "maxwell": "5.0;5.2+PTX",
    "maxwell+tegra": "5.3",
    "pascal": "6.0;6.1+PTX",
    "volta": "7.0+PTX",
    "volta+tegra": "7.2",
    "turing": "7.5+PTX",
    "ampere": "8.0;8.6+PTX",
    "ampere+tegra": "8.7",
    "ada": "8.9+PTX",
    "hopper": "9.0+PTX",
    "blackwell": "10.0;10.3;12.0;12.1+PTX",
    "blackwell+tegra": "11.0",
}
KEYWORDS = {"all", "all-major", "native"}
# What comes along when a setting is pasted whole: its name, and from CMakeCache.txt its type and the lines around it.
_SETTING = re.compile(
    r"^\s*(?://|#).*|^.*-advanced:internal=.*"
    r"|^\s*(?:\S*cmakecache\.txt:)?(?:\d+:)?(?:export\s+)?(?:-d\s*)?\w*(?:arch_list|archs|architectures)(?::\w+)?=",
    re.MULTILINE,
)
_GAPS = re.compile(r"[\s,;=\"'\\\[\]\ufeff]+")
_ENTRY = re.compile(r"(?:(sm|compute|lto)[_-]?)?([1-9]\d?)(\.?)(\d[af]?)(\+ptx|-real|-virtual)?", re.ASCII)


@dataclass
class ArchList:
    images: set[str] = field(default_factory=set)
    sources: set[str] = field(default_factory=set)  # PTX that nvcc compiles through, and need not keep
    keywords: set[str] = field(default_factory=set)
    added: set[str] = field(default_factory=set)  # images that nvcc's flag variables ask for
    flags: list[str] = field(default_factory=list)  # those of nvcc's that it was given as
    overridden: list[str] = field(default_factory=list)  # those of them that nvcc drops
    winner: str | None = None  # the -arch that it keeps

    def add(self, word: str, *, with_ptx: bool = False) -> None:
        if word in KEYWORDS:
            self.keywords.add(word)
        else:
            self.images |= _images(_entry(word), with_ptx=with_ptx)

    def add_flag(self, flag: Flag, every: Sequence[Flag]) -> None:
        """Beside -code, -arch only names what is compiled through."""
        if flag.name == "-arch" and all(other.name != "-code" for other in every):
            for word in (flag.arch or "").split(","):
                self.add(word, with_ptx=True)
        elif flag.arch:
            entry = _entry(flag.arch)
            self.sources.add(f"compute_{entry[2]}{entry[4]}")
        for word in flag.codes:
            # A cubin that is compiled through a family's PTX is for that family.
            is_of_family = (flag.arch or "").endswith("f") and re.fullmatch(r"sm_\d+", word)
            self.add(f"{word}f" if is_of_family else word)


def parse(text: str, generations: Mapping[str, str], prepended: str = "", appended: str = "") -> ArchList:
    """nvcc puts `prepended` and `appended` around its command line. They may hold any of its flags."""
    meanings = {**GENERATIONS, **{name.lower(): archs for name, archs in generations.items()}}
    typed = _SETTING.sub(" ", re.sub(r"\s*\+\s*", "+", text.lower()))
    own = list(nvcc_flags.find(typed))
    result = ArchList(flags=[str(flag) for flag in own])
    for each in filter(None, _GAPS.split(nvcc_flags.without(typed))):
        for word in meanings.get(each, each).lower().split(";"):
            result.add(word)
    if not (result.images or result.keywords or own):
        raise _not_a_list(text)
    every = [*nvcc_flags.find(prepended), *own, *nvcc_flags.find(appended)]
    lost = nvcc_flags.overridden(every)
    of_variables = ArchList()
    for flag in every:
        if flag in lost:
            result.overridden += [str(flag)] if flag in own else []
            continue
        result.winner = str(flag) if flag.name == "-arch" else result.winner
        if flag in own:
            result.add_flag(flag, every)
            continue
        with suppress(UsageError):  # the trial build judges the variables
            of_variables.add_flag(flag, every)
    result.added = of_variables.images
    result.keywords |= of_variables.keywords
    return result


def _entry(word: str) -> re.Match[str]:
    if entry := _ENTRY.fullmatch(word):
        return entry
    raise _not_a_list(word)


def _images(entry: re.Match[str], *, with_ptx: bool) -> set[str]:
    kind, major, dot, minor, suffix = entry.groups()
    cubin, ptx = f"sm_{major}{minor}", f"compute_{major}{minor}"
    if kind == "compute" or suffix == "-virtual":
        return {ptx, ptx.rstrip("af")} if with_ptx else {ptx}
    if with_ptx:
        return {cubin, ptx, ptx.rstrip("af")}
    is_cmakes_plain_form = not (kind or dot or suffix)
    return {cubin, ptx} if suffix == "+ptx" or is_cmakes_plain_form else {cubin}


def _not_a_list(text: str) -> UsageError:
    return UsageError(
        f"{text.strip()!r} is not an architecture; write them as PyTorch does (8.0;9.0+PTX), as CMake does "
        "(80-real;90) or as nvcc does (-gencode arch=compute_90,code=sm_90)"
    )


def arch_of(image: str) -> str:
    return image.partition("_")[2]


def number_of(arch: str) -> int:
    return int(arch.rstrip("af"))


def ordered(images: Iterable[str]) -> list[str]:
    return sorted(images, key=lambda image: (number_of(arch_of(image)), arch_of(image), image.startswith("compute")))


def _archs(images: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(arch_of, ordered(images))))


def with_dot(arch: str) -> str:
    return re.sub(r"(\d[af]?)$", r".\1", arch)


def for_pytorch(images: set[str]) -> str:
    """PyTorch has no spelling for PTX alone, so that gains a cubin."""
    return ";".join(with_dot(arch) + ("+PTX" if f"compute_{arch}" in images else "") for arch in _archs(images))


def for_cmake(images: set[str]) -> str:
    return ";".join(
        arch + ("-real" if f"compute_{arch}" not in images else "" if f"sm_{arch}" in images else "-virtual")
        for arch in _archs(images)
    )


def for_nvcc(images: set[str]) -> str:
    return " ".join(f"-gencode=arch=compute_{arch_of(image)},code={image}" for image in ordered(images))
