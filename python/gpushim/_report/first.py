"""Which rank of a job failed first. The others usually fail because it did."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from .logs import Launch, Record
from .processes import Process

# Ranks without a job are taken for one launch while their errors come within so many seconds of each other.
LONGEST_GAP = 60


class _Failure(NamedTuple):
    moment: float
    rank: int
    host: str
    pid: int
    code: str
    time: str


class Failures:
    def __init__(self) -> None:
        self._failures: defaultdict[Launch, list[_Failure]] = defaultdict(list)
        self._with_several_ranks: set[Launch] = set()

    def add_process(self, process: Process, errors: list[Record]) -> None:
        if process.rank:
            self._with_several_ranks.add(process.launch)
        # A job's ranks often fail within one second, so records without microseconds cannot be ordered.
        errors = [each for each in errors if each["rank"] is not None and each.get("microsecond") is not None]
        if not errors:
            return
        first = min(errors, key=lambda each: each["moment"])
        if first["rank"]:  # a program may set its own rank after it has started CUDA
            self._with_several_ranks.add(process.launch)
        failure = _Failure(first["moment"], first["rank"], process.host, process.pid, first["code"], first["time"])
        self._failures[process.launch].append(failure)

    def firsts(self) -> list[dict[str, Any]]:
        """One for each launch of several ranks that had an error, the latest first."""
        launches = [
            (failures, launch)
            for launch, pooled in self._failures.items()
            if launch in self._with_several_ranks
            for failures in (_split(sorted(pooled)) if launch[0] is None else [sorted(pooled)])
        ]
        launches.sort(key=lambda pair: pair[0][0], reverse=True)
        return [_describe(launch, failures) for failures, launch in launches]


def _split(failures: list[_Failure]) -> Iterator[list[_Failure]]:
    launch: dict[int, _Failure] = {}
    latest = failures[0].moment
    for failure in failures:
        if failure.rank in launch or failure.moment - latest > LONGEST_GAP:
            yield list(launch.values())
            launch = {}
        launch[failure.rank] = failure
        latest = failure.moment
    yield list(launch.values())


def _describe(launch: Launch, failures: list[_Failure]) -> dict[str, Any]:
    first = failures[0]
    second = next((each for each in failures if each.rank != first.rank), None)
    lead_ms = second and round((second.moment - first.moment) * 1000)
    return {
        **dict(zip(("job", "array_task", "restart", "step"), launch)),
        **{name: value for name, value in first._asdict().items() if name != "moment"},
        "failed_ranks": len({each.rank for each in failures}),
        "next": second and {"rank": second.rank, "host": second.host, "after_ms": lead_ms},
    }
