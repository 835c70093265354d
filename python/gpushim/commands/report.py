from __future__ import annotations

import argparse
import os
from dataclasses import asdict

from .._output import UsageError, finish, render, say
from .._records import Finding
from .._report import ranges
from .._report.merge import Merged, merge
from .._report.since import parse_since
from .._tools import normalise_option, printable

LONGEST_SUMMARY = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="DIR", help="log directories or files (default: GPUSHIM_LOG)")
    parser.add_argument("--since", metavar="WHEN", help="leave out older records: 12h, 7d, 2026-01-31")


def run(args: argparse.Namespace) -> int:
    paths = args.paths or [_default_directory()]
    if not all(paths):
        raise UsageError("name the directory that the jobs had in GPUSHIM_LOG")
    merged = merge(paths, parse_since(args.since) if args.since is not None else "")
    causes, suspects = merged.causes.findings(), merged.nodes.findings()
    exclude = ranges.for_exclude(finding.host for finding in suspects)
    return finish(
        args,
        [*causes, *suspects],
        lambda findings: _show(merged, findings[: len(causes)], findings[len(causes) :], exclude),
        processes=merged.processes,
        jobs=len(merged.jobs),
        hosts=len(merged.hosts),
        skipped=asdict(merged.skipped),
        exclude=exclude,
    )


def _default_directory() -> str:
    try:
        return normalise_option("log", os.environ.get("GPUSHIM_LOG", ""))
    except ValueError as error:
        raise UsageError(f"GPUSHIM_LOG: {error}") from None


def _show(merged: Merged, causes: list[Finding], suspects: list[Finding], exclude: str) -> None:
    if merged.processes:
        spread = f"{_spread(merged.processes, len(merged.jobs))} on {_some(len(merged.hosts), 'host')}"
        say(f"{spread}{':' if causes else ', and no findings.'}")
    else:
        say("No records were found. A process writes some when GPUSHIM_LOG is set and it uses CUDA.")
    for finding in causes:
        say(printable(_line(finding)))
    for finding in suspects:
        say(f"\n{render(finding)}")
    if exclude:
        say(f"\nFor sbatch and srun: --exclude={exclude}")
    skipped = {
        "torn or damaged line": merged.skipped.lines,
        "foreign file": merged.skipped.files,
        "unreadable file": merged.skipped.unreadable,
    }
    if any(skipped.values()):
        say(f"\nSkipped {', '.join(_some(count, what) for what, count in skipped.items() if count)}.")


def _line(finding: Finding) -> str:
    details = finding.details
    where = [_spread(finding.count, len(details["jobs"]))]
    if details["ranks"]:
        where.append(f"{_noun(len(details['ranks']), 'rank')} {ranges.of_ranks(details['ranks'])}")
    where.append(f"{_noun(len(details['hosts']), 'host')} {ranges.of_hosts(details['hosts'])}")
    if "file" in details:
        where.append(str(details["file"]))
    return f"{finding.severity}[{finding.code}]: {finding.summary[:LONGEST_SUMMARY]} ({'; '.join(where)})"


def _spread(processes: int, jobs: int) -> str:
    return _some(processes, "process") + (f" of {_some(jobs, 'job')}" if jobs else "")


def _some(count: int, noun: str) -> str:
    return f"{count:,} {_noun(count, noun)}"


def _noun(count: int, noun: str) -> str:
    return noun if count == 1 else noun + ("es" if noun.endswith("s") else "s")
