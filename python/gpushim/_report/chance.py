"""Whether faults gather on a place, a host or a GPU, beyond what chance explains.

A place is accused when all of these hold:

1. It has FEWEST_FAULTS faulty visits or more, at LEAST_RATIO times the other places' rate or more.
2. Fisher's one-sided exact test, multiplied by the number of places tested, is within the rate of false alarms.
3. If most of its faults came in jobs that were clean nowhere, the same test over whole jobs agrees.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

# The false-alarm rate: at most this share of reports on a sound cluster name a suspect host, and as many a GPU.
FALSE_ALARMS = 0.005
FEWEST_FAULTS = 3
LEAST_RATIO = 2
# A job that faults on all of its places, and has at least this many, is itself the cause.
JOB_WIDE = 4


class Visit(NamedTuple):
    """One job's processes on one place."""

    place: Hashable
    job: Hashable  # or one launch of a job
    ranks: int
    faulty: bool


@dataclass(frozen=True)
class Evidence:
    faults: int
    visits: int
    other_faults: int
    other_visits: int
    chance: float  # that any place would look this bad


def suspects(visits: Iterable[Visit], false_alarms: float = FALSE_ALARMS, tries: int = 0) -> dict[Hashable, Evidence]:
    """`tries` is the number of places that share `false_alarms`, if there are others than these."""
    remaining = list(visits)
    places = tries or len({visit.place for visit in remaining})
    found: dict[Hashable, Evidence] = {}
    # A very bad place raises the rate that the others are held against, so look again without it.
    while fresh := _Population(remaining).outliers(places, false_alarms):
        found.update(fresh)
        remaining = [visit for visit in remaining if visit.place not in fresh]
    return found


class _Population:
    def __init__(self, visits: list[Visit]) -> None:
        sizes = Counter(visit.job for visit in visits)
        self.jobs = len(sizes)
        self.all_faulty_jobs = sizes.keys() - {visit.job for visit in visits if not visit.faulty}
        self.jobs_at: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        self.counted: defaultdict[Hashable, list[Visit]] = defaultdict(list)
        for visit in visits:
            self.jobs_at[visit.place].append(visit.job)
            if visit.job not in self.all_faulty_jobs or sizes[visit.job] < JOB_WIDE:
                self.counted[visit.place].append(visit)
        counted = [visit for each in self.counted.values() for visit in each]
        self.visits = len(counted)
        self.faults = sum(visit.faulty for visit in counted)
        self.rank_is_clean = _clean_rate(Counter(visit.ranks for visit in counted), self.faults)

    def outliers(self, places: int, false_alarms: float) -> dict[Hashable, Evidence]:
        found = {}
        for place, visits in self.counted.items():
            faults = sum(visit.faulty for visit in visits)
            other_faults, other_visits = self.faults - faults, self.visits - len(visits)
            if faults < FEWEST_FAULTS or faults * other_visits < LEAST_RATIO * other_faults * len(visits):
                continue
            chance = places * max(self._among_visits(visits, faults), self._among_jobs(place, visits, faults))
            if chance <= false_alarms:
                found[place] = Evidence(faults, len(visits), other_faults, other_visits, chance)
        return found

    def _among_visits(self, visits: list[Visit], faults: int) -> float:
        """The p-value among visits. A place that runs more ranks expects more faults, so it counts as more visits."""
        due = sum(1 - self.rank_is_clean**visit.ranks for visit in visits)
        draws = max(len(visits), round(due * self.visits / self.faults))
        return at_least(faults, min(draws, self.visits), self.faults, self.visits)

    def _among_jobs(self, place: Hashable, visits: list[Visit], faults: int) -> float:
        """Where most faults had no clean place beside them, the jobs may be to blame: compare with other jobs."""
        if 2 * sum(visit.job in self.all_faulty_jobs for visit in visits) <= faults:
            return 0
        own = self.jobs_at[place]
        left_out = len(own) - len(visits)
        elsewhere = len(self.all_faulty_jobs) - sum(job in self.all_faulty_jobs for job in own)
        return at_least(faults + left_out, len(own), faults + left_out + elsewhere, self.jobs)


def _clean_rate(sizes: Counter[int], faults: int) -> float:
    """The chance that a rank starts cleanly, if ranks fault independently and that makes `faults` faulty visits."""
    low, high = 0.0, 1.0
    for _ in range(50):
        middle = (low + high) / 2
        expected = sum(visits * (1 - middle**ranks) for ranks, visits in sizes.items())
        low, high = (middle, high) if expected > faults else (low, middle)
    return low


def at_least(hits: int, draws: int, marked: int, total: int) -> float:
    """The hypergeometric tail, which is Fisher's one-sided exact test."""
    possible = range(max(hits, draws + marked - total), min(draws, marked) + 1)
    ways = _log_choose(total, draws)
    terms = (math.exp(_log_choose(marked, k) + _log_choose(total - marked, draws - k) - ways) for k in possible)
    return min(sum(terms), 1)


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
