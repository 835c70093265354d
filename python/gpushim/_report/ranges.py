"""Long lists of ranks and hosts, written short."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby

MOST_SHOWN = 8


def of_ranks(ranks: Iterable[int]) -> str:
    return _shortened(_runs(ranks, 0))


def of_hosts(hosts: Iterable[str]) -> str:
    """As Slurm writes them: n[01-04,07],login."""
    series: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    names = []
    for host in hosts:
        if numbered := re.fullmatch(r"(.*\D)(\d{1,9})", host, re.ASCII):
            series[numbered[1], len(numbered[2])].append(int(numbered[2]))
        else:
            names.append(host)
    for (stem, width), numbers in series.items():
        runs = _shortened(_runs(numbers, width))
        names.append(f"{stem}[{runs}]" if len(numbers) > 1 else stem + runs)
    return _shortened(sorted(names))


def for_exclude(hosts: Iterable[str]) -> str:
    """Slurm knows nodes without their domain. The list goes to a shell, so impossible names are left out."""
    named = (re.fullmatch(r"([\d.]+)|(\w[\w-]*)(?:\.[\w.-]*)?", host, re.ASCII) for host in hosts)
    return ",".join(sorted({name[1] or name[2] for name in named if name}))


def _runs(numbers: Iterable[int], width: int) -> list[str]:
    runs = []
    for _, pairs in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        first, *rest = (str(number).zfill(width) for _, number in pairs)
        runs.append(f"{first}-{rest[-1]}" if rest else first)
    return runs


def _shortened(parts: list[str]) -> str:
    return ",".join(parts[:MOST_SHOWN] + ["…"] * (len(parts) > MOST_SHOWN))
