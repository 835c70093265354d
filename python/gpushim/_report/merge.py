"""One pass over the logs, which keeps counts and not records."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from . import logs
from .causes import Causes
from .logs import Record, Skipped
from .nodes import Nodes


@dataclass
class Merged:
    causes: Causes = field(default_factory=Causes)
    nodes: Nodes = field(default_factory=Nodes)
    skipped: Skipped = field(default_factory=Skipped)
    processes: int = 0
    hosts: set[str] = field(default_factory=set)
    jobs: set[str] = field(default_factory=set)

    def add_process(self, records: list[Record]) -> None:
        self.processes += 1
        self.hosts.add(records[0]["host"])
        if records[0]["job"] is not None:
            self.jobs.add(records[0]["job"])
        self.nodes.add_process(records)
        if findings := [record for record in records if "code" in record]:
            self.causes.add_process(findings)


def merge(paths: Sequence[str], since: str = "") -> Merged:
    merged = Merged()
    for file in logs.read(paths, merged.skipped):
        # The core writes a file for each process, but people join them.
        processes: defaultdict[tuple[str, int, str | None], list[Record]] = defaultdict(list)
        for record in file:
            if record["time"] >= since:
                record["host"] = sys.intern(record["host"])
                processes[record["host"], record["pid"], record["job"]].append(record)
        for records in processes.values():
            merged.add_process(records)
    return merged
