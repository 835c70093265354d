from __future__ import annotations

import argparse
import os
import re
import sys
import time
from collections import defaultdict
from itertools import takewhile

from .._offline import printable
from .._output import finish, render, say
from .._records import Finding
from .._scanner import REQUIREMENTS, Scan, ScannedFile, Scanner, make_request, parse_requirement

WORST_FIRST = ("unrunnable", "partial", "unknown", "jit", "native", "optional", "-")
# Errors that stop a file whatever its verdict.
BLOCKING = ("driver-too-old", "stale-rpath", "invalid-image")
MAX_ALSO = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="files, wheels or directories (default: this Python environment)"
    )
    parser.add_argument(
        "--gpu",
        action="append",
        nargs="+",
        metavar="LIST",
        help="such as sm_90, 8.6 or 'A100, RTX 4090' (default: this machine's)",
    )
    parser.add_argument("--driver", metavar="VERSION", help="such as 12.4 or 550.54.14 (default with --gpu: any)")
    parser.add_argument(
        "--require",
        type=parse_requirement,
        choices=REQUIREMENTS,
        help="as a release gate: also fail on unknown verdicts and on finding no device code; native forbids PTX alone",
    )


def run(args: argparse.Namespace) -> int:
    # --gpu takes all the words after it, so that "RTX 4090" needs no quotes. Paths may be among them.
    gpus, paths = [], list(args.paths)
    for first, *rest in args.gpu or []:
        words = list(takewhile(lambda word: not is_path(word), rest))
        gpus.append(" ".join([first, *words]))
        paths += rest[len(words) :]
    progress = Progress()
    scanner = Scanner(make_request(gpus or None, args.driver, args.require), progress.show)
    try:
        result = scanner.run(paths)
    finally:
        progress.clear()
    files = [vars(file) for file in result.files]
    status = finish(
        args, result.findings, lambda kept: show(result, kept), files=files, gpus=result.gpus, driver=result.driver
    )
    return 2 if paths and scanner.unread_arguments == len(paths) else status


def is_path(word: str) -> bool:
    return os.path.lexists(word) or re.search(r"/|\.[a-z]", word) is not None


class Progress:
    """One line on a terminal, once a scan has proved long."""

    def __init__(self) -> None:
        self.enabled = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self.due = time.monotonic() + 0.5
        self.count = 0
        self.shown = False

    def show(self, path: str) -> None:
        self.count += 1
        if self.enabled and time.monotonic() >= self.due:
            self.due = time.monotonic() + 0.1
            self.shown = True
            # With wrapping off, a long name cannot leave lines behind.
            self._write(f"\033[?7lscanning file {self.count}: {printable(os.path.basename(path))}\033[?7h")

    def clear(self) -> None:
        if self.shown:
            self._write("")

    def _write(self, text: str) -> None:
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def show(result: Scan, findings: list[Finding]) -> None:
    if not result.files:
        say("No device code was found.")
    elif result.gpus:
        show_table(verdict_rows(result, findings))
    else:
        say("There is no GPU here, so these are the GPUs that each file supports. Name yours with --gpu.\n")
        show_table(support_rows(result.files))
    show_findings(findings)
    if result.files and result.gpus:
        errors = sum(finding.severity == "error" for finding in findings)
        driver = f"a driver for CUDA {result.driver}" if result.driver else "any driver"
        say(
            f"\n{counted(len(result.files), 'file')} with device code, judged for {driver}: {counted(errors, 'error')}."
        )


def counted(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"


def verdict_rows(result: Scan, findings: list[Finding]) -> list[list[str]]:
    optional = {(each.details["file"], each.details["arch"]) for each in findings if each.details.get("optional")}
    blocked = defaultdict(set)
    for each in findings:
        if each.severity == "error" and each.code in BLOCKING and "file" in each.details:
            blocked[each.details.get("package") or each.details["file"]].add(each.code)
    packages: dict[str, list[ScannedFile]] = {name: [] for name in blocked}
    for file in result.files:
        packages.setdefault(file.package or file.path, []).append(file)
    ranked = []
    for name, files in packages.items():
        cells, ranks = [], []
        for gpu in result.gpus:
            verdicts = ["optional" if (file.path, gpu) in optional else file.verdicts[gpu] for file in files]
            worst = min(verdicts, key=WORST_FIRST.index, default="-")
            is_share = worst != "native" and verdicts.count(worst) < len(files)
            cells.append(f"{worst} ({verdicts.count(worst)} of {len(files)})" if is_share else worst)
            ranks.append(WORST_FIRST.index(worst))
        causes = ", ".join(sorted(blocked.get(name, ())))
        ranked.append((not causes, min(ranks), [name, str(len(files)), *cells, causes]))
    header = ["package", "files", *result.gpus, "blocked by" if blocked else ""]
    return [header, *(row for _, _, row in sorted(ranked))]


def support_rows(files: list[ScannedFile]) -> list[list[str]]:
    def gpus(file: ScannedFile, wanted: str) -> str:
        archs = [gpu[3:] for gpu, verdict in file.verdicts.items() if verdict == wanted]
        return f"sm_{','.join(archs)}" if archs else "-"

    def name(file: ScannedFile) -> str:
        return f"{file.package}: {os.path.basename(file.path)}" if file.package else file.path

    return [["file", "native", "jit"], *sorted([name(file), gpus(file, "native"), gpus(file, "jit")] for file in files)]


def show_table(rows: list[list[str]]) -> None:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    say("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def show_findings(findings: list[Finding]) -> None:
    """The files of a package mostly share a fault and its fix, so one speaks for the others."""
    alike = defaultdict(list)
    for finding in findings:
        details = finding.details
        is_shared = "package" in details and finding.code != "invalid-image"  # damage has a cause for each file
        owner = details["package"] if is_shared else id(finding)
        alike[owner, finding.code, finding.severity, finding.help, details.get("arch")].append(finding)
    for first, *others in sorted(alike.values(), key=lambda group: group[0].severity == "note"):
        say(f"\n{render(first)}")
        if others:
            names = [printable(os.path.basename(each.details["file"])) for each in others[:MAX_ALSO]]
            more = f" and {len(others) - MAX_ALSO} more" if len(others) > MAX_ALSO else ""
            say(f"  also:    {', '.join(names)}{more}")
