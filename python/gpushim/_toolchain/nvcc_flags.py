"""nvcc's flags for architectures, read as nvcc reads them. Only the last -arch counts; -code and -gencode add up."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

# The quotes and commas of a shell, a Makefile or a Python list may come between a flag and its value.
_GAP = r"""[\s,;="'\\\[\]]+"""
_OPEN, _CLOSE = r"""["'\\\[]*""", r"""["'\\\]]*"""
_CODES = rf"{_OPEN}\w+(?:{_CLOSE}, *{_OPEN}(?:sm|compute|lto)_\w+)*{_CLOSE}"
_KEY = rf"(?:arch|code) *= *{_CODES}"
_FLAG = re.compile(
    rf"(?<![\w-])(?:(?:-arch|--gpu-architecture){_GAP}(?P<one>[\w.-]+(?:,\w+)*)"
    rf"|(?:-code|--gpu-code){_GAP}(?P<codes>{_CODES})"
    rf"|(?:(?:-gencode|--generate-code){_GAP})?(?P<keys>{_KEY}(?:, *{_KEY})?))"
)


@dataclass(frozen=True)
class Flag:
    name: str  # "-arch", "-code" or "-gencode"
    arch: str | None
    codes: tuple[str, ...]

    def __str__(self) -> str:
        codes = ",".join(self.codes)
        if self.name != "-gencode":
            return f"{self.name}={self.arch or codes}"
        # The manual's `code=[sm_86,compute_86]` may come without its `arch=`.
        arch = self.arch or f"compute_{self.codes[0].partition('_')[2]}"
        return f"-gencode=arch={arch}" + (f",code=[{codes}]" if codes else "")


def find(text: str) -> Iterator[Flag]:
    for found in _FLAG.finditer(text):
        if found["one"]:
            yield Flag("-arch", found["one"], ())
        elif found["codes"]:
            yield Flag("-code", None, tuple(re.findall(r"\w+", found["codes"])))
        else:
            values = {
                key: re.findall(r"\w+", value) for key, value in re.findall(rf"(\w+) *= *({_CODES})", found["keys"])
            }
            yield Flag("-gencode", ",".join(values.get("arch", [])) or None, tuple(values.get("code", [])))


def without(text: str) -> str:
    return _FLAG.sub(" ", text)


def overridden(flags: Sequence[Flag]) -> list[Flag]:
    """Each -arch that a later, different one replaces."""
    archs = [flag for flag in flags if flag.name == "-arch"]
    return [flag for flag in archs if flag != archs[-1]]
