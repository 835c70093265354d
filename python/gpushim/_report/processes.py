"""Gathers records into processes, however their logs were joined, rotated or copied."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator

from . import logs
from .files import LogFile, Skipped
from .logs import Launch, Record


class Process:
    """Keeps only a summary of its events, to save memory: a joined log holds many processes."""

    __slots__ = ("findings", "fingerprints", "gpus", "host", "is_new", "launch", "moment", "pid", "rank", "used")

    def __init__(self, first: Record, launch: Launch) -> None:
        self.host = sys.intern(first["host"])
        self.pid: int = first["pid"]
        self.launch = launch
        self.moment: float = first["moment"]  # of its earliest record, which also gives the rank
        self.rank: int | None = first["rank"]
        self.used = False  # it tried to start CUDA
        self.gpus: list[object] = []  # the UUIDs of those on which it got a context
        self.findings: list[Record] = []
        self.fingerprints: set[int] = set()
        self.is_new = True  # no other log had a part of it

    def add(self, record: Record) -> None:
        if record["fingerprint"] in self.fingerprints:
            return
        self.fingerprints.add(record["fingerprint"])
        if record["moment"] < self.moment:
            self.moment, self.rank = record["moment"], record["rank"]
        if "code" in record:
            self.findings.append(record)
        elif record["event"] in ("cuda-used", "gpu-used"):
            self.used = True
            if record["event"] == "gpu-used":
                self.gpus.append(record["details"].get("gpu_uuid"))


def read_processes(found: Iterable[list[LogFile]], since: float, skipped: Skipped) -> Iterator[Process]:
    """With the records from `since` on, each of them once."""
    seen: set[int] = set()
    for files in found:
        # Containers repeat hosts and pids, so those tell processes apart only within one log.
        processes: dict[tuple[str, int, Launch], Process] = {}
        for file in files:
            for record in logs.read(file, skipped):
                if record["moment"] >= since:
                    key = record["host"], record["pid"], logs.launch_of(record)
                    if key not in processes:
                        processes[key] = Process(record, key[2])
                    processes[key].add(record)
        for process in processes.values():
            if process.fingerprints <= seen:
                continue
            process.is_new = seen.isdisjoint(process.fingerprints)
            process.findings = [record for record in process.findings if record["fingerprint"] not in seen]
            seen |= process.fingerprints
            yield process
