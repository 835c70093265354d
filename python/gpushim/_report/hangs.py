"""Which ranks waited for which, by the kernel-stalled notes. Healthy jobs wait too, so only unended waits count."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._tools import group_processes
from .causes import is_plain
from .logs import Launch, Record
from .processes import Process

CODE = "kernel-stalled"
# Processes without a job are taken for one launch if their waits begin within so many seconds of each other.
LONGEST_GAP = 600


class _Wait(NamedTuple):
    """A process's last wait."""

    record: Record
    ended: float  # infinite if it never did

    @property
    def is_stall(self) -> bool:
        return bool(self.record["details"]["state"] == "stalled")

    @property
    def is_collective(self) -> bool:
        return self.record["details"].get("is_collective") is True


class Hangs:
    def __init__(self) -> None:
        self._waits: defaultdict[Launch, list[_Wait]] = defaultdict(list)
        self._ranks: defaultdict[Launch, dict[int, tuple[str, int]]] = defaultdict(dict)

    def add_process(self, process: Process) -> None:
        if process.gpus and process.rank is not None and process.launch[0] is not None:
            self._ranks[process.launch][process.rank] = process.host, process.pid
        notes = sorted((each for each in process.findings if each["code"] == CODE), key=lambda each: each["moment"])
        states = [each["details"].get("state") for each in notes]
        if "finished" in states:
            return
        begun = [index for index, state in enumerate(states) if state in ("stalled", "idle")]
        # NCCL's watchdog ends the collective's kernel, and its process may then be idle for minutes before it dies.
        if states[-3:] == ["stalled", "ended", "idle"] and _is_brief(notes[-2], notes[-1]):
            begun.pop()
        if begun and is_plain(notes[begun[-1]]["details"]):
            end = next((each for each in notes[begun[-1] :] if each["details"].get("state") == "ended"), None)
            self._waits[process.launch].append(_Wait(notes[begun[-1]], end["moment"] if end else math.inf))

    def hangs(self) -> list[dict[str, Any]]:
        """The latest first."""
        found = [
            hang
            for launch, pooled in self._waits.items()
            for waits in (_split(pooled) if launch[0] is None else [pooled])
            if (hang := self._describe(launch, waits))
        ]
        return sorted(found, key=lambda hang: hang["time"], reverse=True)

    def _describe(self, launch: Launch, waits: list[_Wait]) -> dict[str, Any] | None:
        idle = [each for each in waits if not each.is_stall]
        # A collective that ended while a rank was still idle did not complete: it was aborted.
        absent = [each.record for each in idle if each.ended == math.inf and each.record["rank"] is not None]
        absent_since = min((each["moment"] for each in absent), default=math.inf)
        stalls = [
            each
            for each in waits
            if each.is_stall and (each.ended == math.inf or (each.is_collective and absent_since < each.ended))
        ]
        if not stalls:
            return None
        first = min((each.record for each in stalls), key=lambda record: record["moment"])
        members = [_member(each.record) for each in [*stalls, *(each for each in idle if each.ended > first["moment"])]]
        seen = {each["rank"] for each in members}
        members += [
            {"rank": rank, "host": host, "pid": pid, "state": "unknown"}
            for rank, (host, pid) in self._ranks[launch].items()
            if rank not in seen
        ]
        return {
            **dict(zip(("job", "array_task", "restart", "step"), launch)),
            "time": first["time"],
            "groups": group_processes(members),
            "absent_ranks": sorted(
                each["rank"]
                for each in members
                if each["state"] != "stalled" and each["rank"] is not None and any(one.is_collective for one in stalls)
            ),
        }


def _is_brief(end: Record, idle: Record) -> bool:
    """Whether the process fell idle as soon as its stall had ended. Idleness is logged a minute after it begins."""
    return bool(idle["moment"] - end["moment"] < 65)


def _member(record: Record) -> dict[str, Any]:
    return {**record["details"], "rank": record["rank"], "host": record["host"], "pid": record["pid"]}


def _split(waits: list[_Wait]) -> Iterator[list[_Wait]]:
    launch: list[_Wait] = []
    ranks: set[int] = set()
    for wait in sorted(waits, key=lambda each: each.record["moment"]):
        if wait.record["rank"] in ranks or (
            launch and wait.record["moment"] - launch[-1].record["moment"] > LONGEST_GAP
        ):
            yield launch
            launch, ranks = [], set()
        launch.append(wait)
        if wait.record["rank"] is not None:
            ranks.add(wait.record["rank"])
    yield launch
