"""One pass over the logs, which keeps counts and not records."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .causes import Causes, with_one_dead_context
from .files import Skipped, find_logs
from .first import Failures
from .hangs import CODE as STALL_CODE
from .hangs import Hangs
from .logs import Record
from .nodes import Nodes
from .processes import read_processes


@dataclass
class Merged:
    causes: Causes = field(default_factory=Causes)
    nodes: Nodes = field(default_factory=Nodes)
    failures: Failures = field(default_factory=Failures)
    hangs: Hangs = field(default_factory=Hangs)
    skipped: Skipped = field(default_factory=Skipped)
    processes: int = 0
    hosts: set[str] = field(default_factory=set)
    jobs: set[str] = field(default_factory=set)


def merge(paths: Sequence[str], since: float, is_ignored: Callable[[Record], bool]) -> Merged:
    merged = Merged()
    for process in read_processes(find_logs(paths, since, merged.skipped), since, merged.skipped):
        merged.processes += process.is_new
        merged.hosts.add(process.host)
        if (job := process.launch[0]) is not None:
            merged.jobs.add(job)
        merged.nodes.add_process(process)
        merged.hangs.add_process(process)
        findings = with_one_dead_context([each for each in process.findings if each["code"] != STALL_CODE])
        if findings:
            merged.causes.add_process(findings)
        errors = [each for each in findings if each["severity"] == "error" and not is_ignored(each)]
        merged.failures.add_process(process, errors)
    return merged
