"""Merges the findings that have one cause."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from .._records import Finding
from .logs import SEVERITIES, Record

# Details that tell two causes of one code apart, and are the same on every rank. Summaries hold times and GPU numbers.
OF_A_FILE = ("file", "passed_by", "arch", "symbol", "cause")
OF_OTHERS = ("call", "error", "cause", "variable", "value", "winner", "loser")
# The same for the findings that name the cause of a dead context.
OF_FAULTS = {"kernel-fault": ("file", "kernel", "source", "launched", "fault"), "hardware-fault": ("gpu_uuid", "error")}
OUTCOMES = ("retry-recovered", "retry-exhausted")

Key = tuple[str, ...]


def key_of(record: Record) -> Key:
    details = record["details"]
    names = OF_FAULTS.get(record["code"]) or (OF_A_FILE if details.keys() & {"file", "passed_by"} else OF_OTHERS)
    parts = [str(details[name]) for name in names if name in details]
    return record["code"], *(parts or [re.sub(r"\d+", "", record["summary"])])


def with_one_dead_context(findings: list[Record]) -> list[Record]:
    """Drops a process's context-dead if another of its findings names the cause. Old logs always have both."""
    dead = next((each for each in findings if each["code"] == "context-dead"), None)
    if dead is None or not any(each["code"] in OF_FAULTS for each in findings):
        return findings
    # The earlier time counts: other ranks may have failed while this one read a dump or asked NVML.
    when = {name: dead.get(name) for name in ("time", "microsecond", "moment")}
    return [
        {**each, **when} if each["code"] in OF_FAULTS and dead["moment"] < each["moment"] else each
        for each in findings
        if each["code"] != "context-dead"
    ]


def _without_raised_notes(findings: list[Record]) -> list[Record]:
    """A note is logged before its cause is looked for, so the error that it became has a longer key."""
    raised = {
        key_of({**each, "details": {name: value for name, value in each["details"].items() if name != "cause"}})
        for each in findings
        if each["severity"] == "error"
    }
    return [each for each in findings if each["severity"] != "note" or key_of(each) not in raised]


@dataclass
class Cause:
    first: Record
    last_time: str
    processes: int = 0
    hosts: set[str] = field(default_factory=set)
    ranks: set[int] = field(default_factory=set)
    jobs: set[str] = field(default_factory=set)

    def add(self, record: Record) -> None:
        if _order(record) < _order(self.first):
            self.first = record
        self.last_time = max(self.last_time, record["time"])
        self.processes += 1
        self.hosts.add(record["host"])
        if record["rank"] is not None:
            self.ranks.add(record["rank"])
        if record["job"] is not None:
            self.jobs.add(record["job"])

    def finding(self) -> Finding:
        """The earliest, with the count of processes and where they were."""
        details = {
            **{name: value for name, value in self.first["details"].items() if is_plain(value)},
            "hosts": sorted(self.hosts),
            "ranks": sorted(self.ranks),
            "jobs": sorted(self.jobs),
            "last_time": self.last_time,
        }
        return Finding.from_dict({**self.first, "count": self.processes, "details": details, "text": ""})


def _order(record: Record) -> tuple[float, str, int]:
    return record["moment"], record["host"], record["pid"]


def is_plain(value: object, depth: int = 16) -> bool:
    """Whether the JSON writer takes it. A log that the core did not write may nest without end, or hold any number."""
    if isinstance(value, (dict, list)):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(is_plain(item, depth - 1) for item in items)
    return not isinstance(value, int) or value.bit_length() < 64


class Causes:
    def __init__(self) -> None:
        self._causes: dict[tuple[str, Key], Cause] = {}
        # A forked worker's note counts only if its parent did not fail, and report it as an error.
        self._workers_notes: list[Record] = []
        self._errors: set[tuple[str, str, str]] = set()

    def add_process(self, findings: list[Record]) -> None:
        """A process logs a finding again when it grows worse, and logs a wait before its outcome. Each counts once."""
        ended = {str(each["details"].get("call")) for each in findings if each["code"] in OUTCOMES}
        by_severity = sorted(_without_raised_notes(findings), key=lambda each: SEVERITIES[each["severity"]])
        for record in {key_of(each): each for each in by_severity}.values():
            if record["severity"] == "error":
                self._errors.add((record["code"], record["host"], str(record["pid"])))
            if record["severity"] == "note" and "parent_pid" in record["details"]:
                self._workers_notes.append(record)
            elif record["code"] != "retry-waiting" or str(record["details"].get("call")) not in ended:
                self._add(record)

    def _add(self, record: Record) -> None:
        self._causes.setdefault((record["severity"], key_of(record)), Cause(record, record["time"])).add(record)

    def findings(self) -> list[Finding]:
        """The worst and the most common first."""
        for note in self._workers_notes:
            if (note["code"], note["host"], str(note["details"]["parent_pid"])) not in self._errors:
                self._add(note)
        self._workers_notes.clear()
        ranked = sorted(self._causes.items(), key=lambda pair: (-SEVERITIES[pair[0][0]], -pair[1].processes, pair[0]))
        return [cause.finding() for _, cause in ranked]
