"""What all commands share: their errors, their findings, --ignore, --json and the exit status."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from . import _offline
from ._records import Finding, Severity


class UsageError(ValueError):
    """Bad usage or unreadable input. The message names the cause."""

    def __init__(self, message: str, status: int = 2) -> None:
        super().__init__(message)
        self.status = status


def new_finding(code: str, severity: Severity, summary: str, help: str, **details: Any) -> Finding:
    """A finding of this process. csrc/findings/finding.cpp lists the details that are printed."""
    return Finding.from_dict(_offline.make_finding(code, severity, summary, help, details))


def option_type(flag: str) -> Callable[[str], str]:
    """An argparse type that checks a value by the core's own rules."""

    def normalise(value: str) -> str:
        try:
            return _offline.normalise_option(flag, value)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return normalise


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        type=option_type("ignore"),
        metavar="CODE[:GLOB]",
        help="lower these findings to notes, besides those in GPUSHIM_IGNORE",
    )


def apply_ignore(findings: Iterable[Finding], flags: Iterable[str] = ()) -> list[Finding]:
    """Lowers what --ignore and GPUSHIM_IGNORE name to notes."""
    rules = ",".join(flags)
    with suppress(ValueError):  # the core has warned of a bad variable already
        rules += "," + _offline.normalise_option("ignore", os.environ.get("GPUSHIM_IGNORE", ""))
    return [
        replace(finding, severity="note", text="")
        if _offline.ignores(rules, finding.code, str(finding.details.get("file", "")))
        else finding
        for finding in findings
    ]


def use_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def render(finding: Finding) -> str:
    return _offline.render(finding.as_dict(), use_colour()).rstrip("\n")


def say(text: str = "") -> None:
    """Prints UTF-8 whatever the locale. Pass anything that came from outside through `_offline.printable` first."""
    sys.stdout.buffer.write(f"{text}\n".encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()


def _json_pieces(record: dict[str, Any]) -> Iterator[str]:
    """Lists go item by item, as a long one would be held three times over."""
    for index, (name, value) in enumerate(record.items()):
        yield f"{', ' if index else '{'}{_offline.to_json(name)}: "
        if isinstance(value, list):
            yield "["
            yield from (f"{', ' if place else ''}{_offline.to_json(item)}" for place, item in enumerate(value))
            yield "]"
        else:
            yield _offline.to_json(value)
    yield "}"


def finish(
    args: argparse.Namespace, findings: Iterable[Finding], show: Callable[[list[Finding]], None], **extra: Any
) -> int:
    """Prints the JSON object, with `extra` as further fields, or else calls `show`. Returns the exit status."""
    kept = apply_ignore(findings, args.ignore)
    if args.json:
        record = {"schema": _offline.SCHEMA, "findings": [each.as_dict() for each in kept], **extra}
        sys.stdout.buffer.writelines(piece.encode() for piece in _json_pieces(record))
        say()
    else:
        show(kept)
    return int(any(finding.severity == "error" for finding in kept))
