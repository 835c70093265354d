"""The runs of jobs on each place, a host or a GPU, and which places are suspect.

A run is one step, restart or array task of a job on one place. chance.py is asked three questions about each place:
its jobs against other places' jobs; its runs against other places' runs in the same job; and, for the faults that no
job can bring along, its runs against all other runs. A suspect is cleared by enough later runs that got a context.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from .chance import FEWEST_FAULTS, Evidence, Visit, at_least, suspects
from .logs import Launch

# The false-alarm rate of each of the two tests over runs. They add to that of the test over whole jobs.
FALSE_ALARMS_BY_RUNS = 0.001
FEWEST_CLEAN_RUNS = 10
# The chance that a place which is as bad as ever runs clean for long enough to be cleared.
FALSE_CLEARINGS = 0.01


class Run:
    """One launch's processes on one place."""

    __slots__ = ("certain", "fault", "ranks", "start", "worked")

    def __init__(self, start: float) -> None:
        self.start = start
        self.ranks: set[int] = set()
        self.worked = False  # it got a context
        self.fault: float | None = None  # when the last one came
        self.certain = False  # it had a fault that no mistake in a job could cause

    def add_fault(self, moment: float, certain: bool) -> None:
        self.fault = max(moment, self.fault or moment)
        self.certain |= certain


class Charge(NamedTuple):
    evidence: Evidence
    unit: str  # what the evidence counts: "jobs" or "runs"
    job: str | None = None  # the one in which it was gathered


class Tally:
    def __init__(self) -> None:
        self.runs: defaultdict[Hashable, dict[Launch, Run]] = defaultdict(dict)

    def run(self, place: Hashable, launch: Launch, rank: int, start: float) -> Run:
        runs = self.runs[place]
        run = runs.get(launch) or runs.setdefault(launch, Run(start))
        run.start = min(run.start, start)
        run.ranks.add(rank)
        return run

    def charges(self) -> dict[Hashable, Charge]:
        """If several tests flag a place, the test over jobs is reported, or else the one with the lowest p-value."""
        faulty = [(launch, run) for _, launch, run in self._all() if run.fault is not None]
        if len(faulty) < FEWEST_FAULTS:
            return {}
        by_runs = [*self._within_jobs({launch[0] for launch, _ in faulty})]
        if struck := {launch for launch, run in faulty if run.certain}:
            by_runs += self._by_certain_faults(struck)
        by_runs.sort(key=lambda pair: -pair[1].evidence.chance)
        return dict([*by_runs, *self._by_jobs()])

    def clean_runs_after(self, place: Hashable, moment: float) -> int:
        """A run that got no context, such as a probe with every GPU hidden, does not count."""
        return sum(run.worked and run.fault is None and run.start > moment for run in self.runs[place].values())

    def faults(self, place: Hashable) -> list[float]:
        return sorted(run.fault for run in self.runs[place].values() if run.fault is not None)

    def is_cleared_by(self, place: Hashable, clean_runs: int) -> bool:
        """Whether so many clean runs are unlikely at the rate at which it failed."""
        faults = self.faults(place)
        during = sum(run.fault is not None or faults[0] < run.start <= faults[-1] for run in self.runs[place].values())
        chance = at_least(len(faults), during, len(faults), during + clean_runs)
        return clean_runs >= FEWEST_CLEAN_RUNS and chance <= FALSE_CLEARINGS

    def _all(self) -> Iterator[tuple[Hashable, Launch, Run]]:
        return ((place, launch, run) for place, runs in self.runs.items() for launch, run in runs.items())

    def _by_jobs(self) -> list[tuple[Hashable, Charge]]:
        visits = []
        for place, runs in self.runs.items():
            jobs: defaultdict[str, list[Run]] = defaultdict(list)
            for launch, run in runs.items():
                jobs[launch[0]].append(run)
            for job, own in jobs.items():
                ranks = len({rank for run in own for rank in run.ranks})
                visits.append(Visit(place, job, ranks, any(run.fault is not None for run in own)))
        return [(place, Charge(evidence, "jobs")) for place, evidence in suspects(visits).items()]

    def _within_jobs(self, faulty_jobs: set[str]) -> Iterator[tuple[Hashable, Charge]]:
        """A job's runs share its mistakes, so they are compared only with each other."""
        jobs: defaultdict[str, list[Visit]] = defaultdict(list)
        for place, launch, run in self._all():
            if launch[0] in faulty_jobs:
                jobs[launch[0]].append(Visit(place, launch, len(run.ranks), run.fault is not None))
        # The test is conditional on a job's number of faults, so jobs with too few need no share of the false alarms.
        tested = {
            job: visits
            for job, visits in jobs.items()
            if sum(visit.faulty for visit in visits) >= FEWEST_FAULTS
            and len({visit.job for visit in visits}) >= FEWEST_FAULTS
        }
        tries = sum(len({visit.place for visit in visits}) for visits in tested.values())
        for job, visits in tested.items():
            for place, evidence in suspects(visits, FALSE_ALARMS_BY_RUNS, tries).items():
                yield place, Charge(evidence, "runs", job)

    def _by_certain_faults(self, struck: set[Launch]) -> list[tuple[Hashable, Charge]]:
        """Only the places of a launch with such a fault are dependent: one's broken NVLink can fault them all."""
        visits = (
            Visit(place, launch if launch in struck else (place, launch), len(run.ranks), run.certain)
            for place, launch, run in self._all()
        )
        return [(place, Charge(evidence, "runs")) for place, evidence in suspects(visits, FALSE_ALARMS_BY_RUNS).items()]
