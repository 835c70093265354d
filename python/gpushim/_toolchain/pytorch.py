"""What the installed PyTorch demands of a build, read from its files: importing it takes seconds, and may fail."""

from __future__ import annotations

import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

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
    spec = find_spec("torch")
    if not spec or not spec.origin:
        return None
    root = Path(spec.origin).parent
    facts = dict(re.findall(r"^(\w+)\b[^=\n]*= *['\"](.+?)['\"]", _read(root / "version.py"), re.M))
    if "__version__" not in facts:
        return None
    cuda = re.match(r"\d+\.\d+", facts.get("cuda", ""))

    headers = "\n".join(_read(root / "include" / name) for name in HEADERS).replace("\\\n", " ")
    refusals = " ".join(re.findall(r"^#\s*if(.*)\n\s*#\s*error", headers, re.M))
    floors = {"gcc": r"__GNUC__ < (\d+)", "clang": r"__clang_major__ < (\d+)"}

    builder = _read(root / "utils/cpp_extension.py")
    supported = " ".join(re.findall(r"supported_arches = \[(.*?)\]", builder, re.S))
    generations = re.findall(r"\(['\"]([A-Z][\w+]+)['\"], ['\"](\d+\.\d[\d.;+PTX]*)['\"]\)", builder)
    return PyTorch(
        str(root),
        facts["__version__"],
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
