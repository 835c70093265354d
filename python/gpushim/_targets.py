"""GPUs and drivers as people type them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Union

from . import _scan
from ._output import UsageError

# Patterns, so that a series is one entry. A space stands for any gap, or none.
NAMES = {
    35: "k20[cmx]?|k40[cm]?",
    37: "k80",
    50: "m10",
    52: "m[46]0?|m[2456]000|(gtx )?9[5-8]0|gtx titan x",
    60: "g?p100",
    61: r"p40?|p6|p[46]00|p620|p[12456]000|p2200|(gtx )?10[5-8]0|gt 1030|titan xp|titan x \(?pascal",
    70: "g?v100s?|v100dx?|titan v",
    72: "xavier",
    75: "t4g?|t10|t[456]00|t550|t[12]000|t1200|(gtx )?16[356]0|(rtx )?20[6-8]0|titan rtx|quadro rtx [3-8]000|mx[45]50",
    80: "a100[dx]?|a30x?|a800|rtx a800",
    86: "a10[gm]?|a16|a2|a40|(rtx )?30[5-9]0|rtx 2050|(rtx )?a([1-6][05]00|[45]00)|mx570",
    87: "orin",
    89: "l[24]|l20|l40[gs]?|(rtx )?40[5-9]0( d)?|rtx ([1-6][058][08]0|500)( sff)? ada",
    90: "h20|h100l?|h200|h800|gh200",
    100: "b100|g?b200",
    103: "g?b300",
    110: "thor",
    120: "(rtx )?50[5-9]0( d)?|rtx pro ([1-6][05]00d?|500)",
    121: "gb10|dgx spark",
}
ARCHITECTURES = {*NAMES, 30, 32, 53, 62, 88, 101}
FUTURE = range(130, 200)

_GAP = r"[\s_-]*"
_END = r"(?![a-z0-9.])"
_NUMBER = re.compile(rf"(?:(?:sm|compute|cc){_GAP})?(\d\d?)\.?(\d)[af]?(?:\+ptx|-real|-virtual)?{_END}", re.I)
# The rest of a name as nvidia-smi prints it.
_FILLER = re.compile(
    r"[\s,;\"'\[\]()_-]+|("
    r"nvidia|geforce|tesla|quadro(?![\s_-]*rtx)|grid|jetson|agx|nano|nx|nvgpu|ti|super|v2|laptop|embedded|gpu|generation"
    r"|blackwell|workstation|server|edition|with|max-q|design|active|ac|ls|sff|pcie|nvl|sxm\d?|dgxs|fhhl|pg\d+-\d+"
    r"|hbm\de?|3e|\d+ ?g(i?b)?"  # memory
    r"|\d+[cq]|mig \dg\.\d+gb"  # a virtual GPU's share, and a MIG instance
    rf"){_END}",
    re.I,
)

Gpus = Union[str, bytes, float, Iterable["Gpus"]]


def gpus_as_text(gpus: Gpus) -> str:
    """From Python values. A pair such as (9, 0) is one GPU, as torch.cuda.get_device_capability() gives it."""
    if isinstance(gpus, bytes):
        return gpus.decode(errors="replace")
    if isinstance(gpus, str) or not isinstance(gpus, Iterable):
        return str(gpus)
    parts = ",".join(map(gpus_as_text, gpus))
    return parts.replace(",", ".") if re.fullmatch(r"1?\d,\d", parts) else parts


def parse_gpus(text: str) -> list[int]:
    """The distinct architectures in a list, in its order: 90 for sm_90."""
    found: list[int] = []
    rest = text
    while rest:
        if filler := _FILLER.match(rest):
            rest = rest[filler.end() :]
            continue
        arch, size = _leading_gpu(rest)
        found.append(arch)
        rest = rest[size:]
    if not found:
        raise _not_a_gpu(text)
    return list(dict.fromkeys(found))


def _leading_gpu(text: str) -> tuple[int, int]:
    """The architecture that `text` starts with, and the length of its spelling."""
    if number := _NUMBER.match(text):
        arch = int(number[1] + number[2])
        if arch in ARCHITECTURES or arch in FUTURE:
            return arch, number.end()
    for arch, names in NAMES.items():
        if named := re.match(f"({names.replace(' ', _GAP)})(ti)?{_END}", text, re.I):
            return arch, named.end()
    raise _not_a_gpu(re.split("[,;]", text)[0])


def _not_a_gpu(text: str) -> UsageError:
    return UsageError(
        f"{text.strip()!r} is not a GPU; give an architecture (sm_90, 90 or 9.0) or a name (V100, T4, A100, L40S, "
        "RTX 4090, H100, B200), separated by commas, spaces or semicolons. The architectures are "
        + ", ".join(map(str, sorted(ARCHITECTURES)))
    )


def parse_driver(text: str) -> str:
    """The CUDA release that a driver supports, such as "12.4", from that or from the driver's own number."""
    if typed := re.fullmatch(r"(?:cuda|r|v)?[\s-]*(\d{1,3})(?:\.(\d{1,3}))?(?:\.\d+)?", text.strip().lower(), re.ASCII):
        major, minor = int(typed[1]), int(typed[2] or 0)
        if 9 <= major < 100 and minor < 10:
            return f"{major}.{minor}"
        if cuda := _scan.cuda_of_driver(major):
            return cuda
    raise UsageError(
        f"{text.strip()!r} is not a driver; give the CUDA version that it supports (12.4) or its own (550.54.14), as "
        "nvidia-smi shows them, from CUDA 9.0 or driver 384 on"
    )


def runs_on(image: str, gpu: int) -> bool:
    """Whether code such as "sm_86", "sm_90a" or "compute_80" runs on a GPU, given a driver that is new enough."""
    return _scan.runs_on(image, gpu)
