"""Which ranks waited for which, by the kernel-stalled notes.

Healthy jobs wait too, so a stall is a hang only if its process never went on. NCCL's watchdog ends a collective's
kernel before it kills the process, so one that ended counts too if another rank was still stuck or idle then.
"""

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
    record: Record
    ended: float  # infinite if it never did

    @property
    def began(self) -> float:
        return float(self.record["moment"])

    def says(self, detail: str) -> bool:
        return self.record["details"].get(detail) is True


class _Waits(NamedTuple):
    """A process's last stall, unless it went on afterwards, and its last idle time. It has at least one."""

    stall: _Wait | None
    idle: _Wait | None
    first: Record


class Hangs:
    def __init__(self) -> None:
        # Without a job, ranks are known by their user and by where they meet.
        self._waits: defaultdict[tuple[Launch, str], list[_Waits]] = defaultdict(list)
        self._ranks: defaultdict[Launch, dict[int, tuple[str, int]]] = defaultdict(dict)

    def add_process(self, process: Process) -> None:
        has_job = process.launch[0] is not None
        if process.gpus and process.rank is not None and has_job:
            self._ranks[process.launch][process.rank] = process.host, process.pid
        notes = [each for each in process.findings if each["code"] == CODE and is_plain(each["details"])]
        notes.sort(key=lambda each: each["moment"])
        stall, idle = _last(notes, "stalled", ("recovered", "finished")), _last(notes, "idle", ("finished",))
        if stall and stall.says("others_progress") and not stall.says("is_collective"):
            stall = None  # a kernel that is meant to stay, as in some servers
        if wait := stall or idle:
            peers = "" if has_job else f"{wait.record.get('user')} {wait.record['details'].get('peers')}"
            self._waits[process.launch, peers].append(_Waits(stall, idle, wait.record))

    def hangs(self) -> list[dict[str, Any]]:
        """The latest first."""
        found = [
            hang
            for (launch, _), pooled in self._waits.items()
            for processes in (_split(pooled) if launch[0] is None else [pooled])
            if (hang := self._describe(launch, processes))
        ]
        return sorted(found, key=lambda hang: hang["time"], reverse=True)

    def _describe(self, launch: Launch, processes: list[_Waits]) -> dict[str, Any] | None:
        stalls = _stalls_of_hang(processes)
        if not stalls:
            return None
        first = min(stalls, key=lambda each: each.began)
        idle = [each.idle for each in processes if each.idle and each.stall not in stalls]
        idle = [each for each in idle if each.ended > first.began]
        members = [{**each.record["details"], **_who(each.record)} for each in [*stalls, *idle]]
        seen = {each["rank"] for each in members}
        members += [
            {"rank": rank, "host": host, "pid": pid, "state": "unknown"}
            for rank, (host, pid) in self._ranks[launch].items()
            if rank not in seen
        ]
        absent = [*idle, *(each for each in stalls if each.says("is_in_own_kernel"))]
        is_collective = any(each.says("is_collective") for each in stalls)
        return {
            **dict(zip(("job", "array_task", "restart", "step"), launch)),
            "time": first.record["time"],
            "groups": group_processes(members),
            "absent_ranks": sorted({each.record["rank"] for each in absent if is_collective} - {None}),
        }


def _last(notes: list[Record], state: str, voided_by: tuple[str, ...]) -> _Wait | None:
    wait = None
    for note in notes:
        now = note["details"].get("state")
        if now == state:
            wait = _Wait(note, math.inf)
        elif now in voided_by:
            wait = None
        elif wait and now in ("ended", "stalled", "idle"):
            wait = _Wait(wait.record, min(wait.ended, note["moment"]))
    return wait


def _stalls_of_hang(processes: list[_Waits]) -> list[_Wait]:
    stalls = [each.stall for each in processes if each.stall]
    idle_ranks = [each.idle for each in processes if each.idle and each.idle.record["rank"] is not None]
    stuck_since = min((each.began for each in [*stalls, *idle_ranks] if each.ended == math.inf), default=math.inf)
    return [
        each for each in stalls if each.ended == math.inf or (each.says("is_collective") and stuck_since < each.ended)
    ]


def _who(record: Record) -> dict[str, Any]:
    return {name: record[name] for name in ("rank", "host", "pid")}


def _split(processes: list[_Waits]) -> Iterator[list[_Waits]]:
    launch: list[_Waits] = []
    ranks: set[int | None] = set()
    for process in sorted(processes, key=lambda each: each.first["moment"]):
        rank, moment = process.first["rank"], process.first["moment"]
        if (rank is not None and rank in ranks) or (launch and moment - launch[-1].first["moment"] > LONGEST_GAP):
            yield launch
            launch, ranks = [], set()
        launch.append(process)
        ranks.add(rank)
    yield launch
