"""The report for people, a paragraph at a time. One with nothing to say is empty."""

from __future__ import annotations

from typing import Any

from .._output import render
from .._records import Finding
from .._tools import printable
from . import ranges
from .files import Skipped
from .merge import Merged

NO_RECORDS = "No records were found. A process writes some when GPUSHIM_LOG is set and it uses CUDA."
LONGEST_SUMMARY = 300
MOST_LAUNCHES = 5
MOST_GROUPS = 20
# Hosts that keep time by NTP agree at least this well.
CLOCK_ERROR_MS = 50


def of_unreadable(merged: Merged) -> str:
    """Every killed job may leave a torn line, so those alone do not spoil a report."""
    skipped = merged.skipped
    if not skipped.unreadable:
        return "No record could be read, as the logs are damaged." if skipped.lines and not merged.processes else ""
    what = "1 log or directory" if skipped.unreadable == 1 else f"{skipped.unreadable:,} logs or directories"
    return f"This report is incomplete: {what} could not be read, such as {printable(skipped.example)}."


def of_causes(merged: Merged, causes: list[Finding], has_hangs: bool) -> str:
    if not merged.processes:
        return "" if of_unreadable(merged) else NO_RECORDS
    spread = f"{_spread(merged.processes, len(merged.jobs))} on {_some(len(merged.hosts), 'host')}"
    ending = ":" if causes else "." if has_hangs else ", and no findings."
    return "\n".join([spread + ending, *(printable(_line(each)) for each in causes)])


def of_hangs(hangs: list[dict[str, Any]]) -> str:
    lines = []
    for hang in hangs[:MOST_LAUNCHES]:
        absent = hang["absent_ranks"]
        late = f"; {_noun(len(absent), 'rank')} {ranges.of_ranks(absent)} did not arrive" if absent else ""
        lines.append(printable(f"  {_launch_label(hang)}stalled for a minute by {hang['time']}{late}"))
        lines += [f"    {group}" for group in hang["groups"][:MOST_GROUPS]]
    if len(hangs) > MOST_LAUNCHES:
        lines.append(f"  and {len(hangs) - MOST_LAUNCHES:,} earlier, which --json lists")
    return "\n".join(["Hangs:", *lines]) if lines else ""


def of_firsts(firsts: list[dict[str, Any]]) -> str:
    lines = [f"  {printable(_first_line(each))}" for each in firsts[:MOST_LAUNCHES]]
    if len(firsts) > MOST_LAUNCHES:
        lines.append(f"  and {len(firsts) - MOST_LAUNCHES:,} earlier, which --json lists")
    return "\n".join(["First to fail:", *lines]) if lines else ""


def of_suspects(suspects: list[Finding], exclude: str) -> list[str]:
    return [*map(render, suspects), exclude and f"For sbatch and srun: --exclude={exclude}"]


def of_recovered(hosts: list[dict[str, Any]]) -> str:
    return "\n".join(
        f"{printable(each['host'])} is no longer a suspect: {_some(each['clean_runs'], 'clean run')} since its last "
        f"fault, at {each['last_time']}."
        for each in hosts
    )


def of_skipped(skipped: Skipped) -> str:
    counts = {"torn or damaged line": skipped.lines, "foreign file": skipped.files}
    listed = ", ".join(_some(count, what) for what, count in counts.items() if count)
    return listed and f"Skipped {listed}."


def _launch_label(record: dict[str, Any]) -> str:
    labels = {"job": "job", "array_task": "task", "restart": "restart", "step": "step"}
    launch = " ".join(f"{label} {record[name]}" for name, label in labels.items() if record[name] is not None)
    return launch and launch + ": "


def _first_line(first: dict[str, Any]) -> str:
    line = f"{_launch_label(first)}rank {first['rank']} on {first['host']}, with {first['code']} at {first['time']}"
    second = first["next"]
    if not second:
        return f"{line}; no other rank logged an error"
    lead = second["after_ms"]
    line += f"; rank {second['rank']} followed after {f'{lead} ms' if lead < 1000 else f'{lead / 1000:,.1f} s'}"
    if second["host"] != first["host"] and lead < CLOCK_ERROR_MS:
        line += ", which is too close to call between hosts"
    return line + (f" ({first['failed_ranks']:,} ranks failed)" if first["failed_ranks"] > 2 else "")


def _line(finding: Finding) -> str:
    details = finding.details
    where = [_spread(finding.count, len(details["jobs"]))]
    if details["ranks"]:
        where.append(f"{_noun(len(details['ranks']), 'rank')} {ranges.of_ranks(details['ranks'])}")
    where.append(f"{_noun(len(details['hosts']), 'host')} {ranges.of_hosts(details['hosts'])}")
    where += [str(details[name]) for name in ("launched", "source", "file") if name in details]
    return f"{finding.severity}[{finding.code}]: {finding.summary[:LONGEST_SUMMARY]} ({'; '.join(where)})"


def _spread(processes: int, jobs: int) -> str:
    return _some(processes, "process") + (f" of {_some(jobs, 'job')}" if jobs else "")


def _some(count: int, noun: str) -> str:
    return f"{count:,} {_noun(count, noun)}"


def _noun(count: int, noun: str) -> str:
    return noun if count == 1 else noun + ("es" if noun.endswith("s") else "s")
