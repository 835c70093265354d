from __future__ import annotations

import argparse
import math
import os
import sys
from contextlib import suppress

from .._output import UsageError, finish, ignore_rules, say
from .._records import Finding
from .._report import ranges, text
from .._report.merge import merge
from .._report.prometheus import metrics
from .._report.since import parse_since
from .._tools import exit_status, ignores, normalise_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="DIR", help="log directories or files (default: GPUSHIM_LOG)")
    parser.add_argument("--since", metavar="WHEN", help="leave out older records: 12h, 7d, 2026-01-31")
    parser.add_argument("--suspects", action="store_true", help="show only suspect nodes, and exit with 1 for any")
    parser.add_argument("--prometheus", action="store_true", help="print metrics for the node exporter")


def run(args: argparse.Namespace) -> int:
    with suppress(MemoryError):
        return _report(args)
    # Raised outside the handler, where the traceback no longer holds the memory.
    raise UsageError("out of memory; read fewer logs with --since, or raise this process's limit")


def _report(args: argparse.Namespace) -> int:
    paths = args.paths or [_default_directory()]
    if not all(paths):
        raise UsageError("name the directory that the jobs had in GPUSHIM_LOG")
    if args.prometheus and (args.json or args.suspects):
        raise UsageError(f"--prometheus cannot be combined with {'--json' if args.json else '--suspects'}")
    since = parse_since(args.since) if args.since is not None else -math.inf
    rules = ignore_rules(tuple(args.ignore))
    merged = merge(paths, since, lambda record: ignores(rules, record["code"], str(record["details"].get("file", ""))))
    causes = [] if args.suspects else merged.causes.findings()
    verdicts, firsts = merged.nodes.judge(), merged.failures.firsts()
    hangs = [] if ignores(rules, "kernel-stalled", "") else merged.hangs.hangs()
    exclude = ranges.for_exclude(finding.host for finding in verdicts.suspects)
    unreadable = text.of_unreadable(merged)

    def show(findings: list[Finding]) -> None:
        kept, suspects = findings[: len(causes)], findings[len(causes) :]
        if args.prometheus:
            say("\n".join(metrics(merged, kept, suspects)))
            if unreadable:
                print(f"gpushim report: {unreadable}", file=sys.stderr)
            return
        # Cron mails any output, so --suspects is silent for a sound cluster. It is not silent if no log was read.
        if args.suspects and merged.processes:
            parts = text.of_suspects(suspects, exclude)
        else:
            parts = [text.of_causes(merged, kept, bool(hangs)), text.of_hangs(hangs), text.of_firsts(firsts)]
            parts += text.of_suspects(suspects, exclude)
            parts += [text.of_recovered(verdicts.recovered), text.of_skipped(merged.skipped)]
        if unreadable or any(parts):
            say("\n\n".join(filter(None, [unreadable, *parts])))

    status = finish(
        args,
        [*causes, *verdicts.suspects],
        show,
        judged_all=not unreadable,
        processes=merged.processes,
        jobs=len(merged.jobs),
        hosts=len(merged.hosts),
        skipped=merged.skipped.counts(),
        exclude=exclude,
        recovered=verdicts.recovered,
        first_failures=firsts,
        hangs=hangs,
    )
    if args.suspects or args.prometheus:
        accuses = args.suspects and bool(verdicts.suspects) and not ignores(rules, "suspect-node", "")
        return exit_status(accuses, not unreadable)
    return status


def _default_directory() -> str:
    try:
        return normalise_option("log", os.environ.get("GPUSHIM_LOG", ""))
    except ValueError as error:
        raise UsageError(f"GPUSHIM_LOG: {error}") from None
