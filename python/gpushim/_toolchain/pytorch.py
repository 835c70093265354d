"""What the installed PyTorch demands of a build, read from its files: importing it takes seconds, and may fail."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from .._inside import find_torch
from .programs import Version, version_of

HEADERS = ["ATen/ATen.h", "c10/util/C++17.h", "torch/csrc/api/include/torch/all.h"]


@dataclass(frozen=True)
class PyTorch:
    path: str
    version: str
    cuda: Version | None
    standard: int | None
    oldest: dict[str, int]  # the first major version of "gcc" and of "clang" that its headers take
    archs: frozenset[str]  # those that TORCH_CUDA_ARCH_LIST may hold, such as "9.0a"; empty if unknown
    generations: dict[str, str]  # such as "ampere": "8.0;8.6+PTX"


def find() -> PyTorch | None:
    # A prefix's command names the user's own PyTorch in this, since this Python may be the site's.
    facts = find_torch(os.environ.get("_GPUSHIM_TORCH"))
    if facts is None:
        return None
    root = Path(facts["path"])
    cuda = re.match(r"\d+\.\d+", facts["cuda"])

    headers = "\n".join(_read(root / "include" / name) for name in HEADERS).replace("\\\n", " ")
    refusals = " ".join(re.findall(r"^#\s*if(.*)\n\s*#\s*error", headers, re.M))
    floors = {"gcc": r"__GNUC__ < (\d+)", "clang": r"__clang_major__ < (\d+)"}

    builder = _read(root / "utils/cpp_extension.py")
    supported = " ".join(re.findall(r"supported_arches = \[(.*?)\]", builder, re.S))
    generations = re.findall(r"\(['\"]([A-Z][\w+]+)['\"], ['\"](\d+\.\d[\d.;+PTX]*)['\"]\)", builder)
    return PyTorch(
        str(root),
        facts["version"],
        version_of(cuda[0]) if cuda else None,
        max(map(int, re.findall(r"__cplusplus < 20(\d\d)\d\d", refusals)), default=None),
        {family: int(found[1]) for family, test in floors.items() if (found := re.search(test, refusals))},
        frozenset(re.findall(r"\d+\.\d[af]?", supported)),
        {name.lower(): archs for name, archs in generations},
    )


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:  # each release lacks some of these
        return ""
