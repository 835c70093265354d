"""What `report` and `toolchain` share: their errors, their findings, --ignore, --json and the exit status."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from typing import Any

from . import _tools
from ._records import Finding, Severity


class UsageError(ValueError):
    """Bad usage or unreadable input. The message names the cause."""


def run_command(name: str, words: list[str]) -> int:
    """Runs the module of `commands` with that name, which has `add_arguments` and `run`."""
    command = import_module(f".commands.{name}", __package__)
    # Asking for the terminal's width imports three compression libraries.
    parser = argparse.ArgumentParser(f"gpushim {name}", formatter_class=partial(argparse.HelpFormatter, width=100))
    parser.register("action", None, _LastCounts)
    command.add_arguments(parser)
    _add_output_arguments(parser)
    args = parser.parse_args(words)
    try:
        if sys.stdout is None:
            raise UsageError("stdout is closed")
        status: int = command.run(args)
    except (OSError, UsageError) as error:  # such as a full disk; status 1 would mean that a fault was found
        print(f"gpushim {name}: {_tools.printable(str(error))}", file=sys.stderr, flush=True)
        os._exit(2)  # or Python could fail again to flush stdout, and change the status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception as error:  # Python's own status for it is 1
        sys.excepthook(type(error), error, error.__traceback__)
        return _tools.exit_status(False, False)
    return status


def new_finding(code: str, severity: Severity, summary: str, help: str, **details: Any) -> Finding:
    """A finding of this process. csrc/model/findings/finding.cpp lists the details that are printed."""
    record = {"code": code, "severity": severity, "summary": summary, "help": help, "details": details}
    return Finding.from_dict(_tools.stamp(record))


def _ignore_rules(value: str) -> str:
    try:
        return _tools.normalise_option("ignore", value)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


class _LastCounts(argparse.Action):
    """Stores a value, as argparse does by default, but says so when it replaces an earlier one."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) not in (self.default, values):
            notice = f"{option_string} is given more than once; only the last value, {values!r}, counts"
            print(f"{parser.prog}: {notice}", file=sys.stderr)
        setattr(namespace, self.dest, values)


def _add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        type=_ignore_rules,
        metavar="CODE[:GLOB]",
        help="lower these findings to notes, besides those in GPUSHIM_IGNORE",
    )


@cache  # so that a bad variable is reported only once
def ignore_rules(flags: tuple[str, ...]) -> str:
    """Those of --ignore and GPUSHIM_IGNORE, for `_tools.ignores`."""
    rules = ",".join(flags)
    try:
        rules += "," + _tools.normalise_option("ignore", os.environ.get("GPUSHIM_IGNORE", ""))
    except ValueError as error:
        print(f"gpushim: GPUSHIM_IGNORE is not valid, and has no effect: {error}", file=sys.stderr)
    return rules


def _apply_ignore(findings: Iterable[Finding], flags: Iterable[str]) -> list[Finding]:
    """Lowers what --ignore and GPUSHIM_IGNORE name to notes."""
    rules = ignore_rules(tuple(flags))
    return [
        replace(finding, severity="note", text="")
        if _tools.ignores(rules, finding.code, str(finding.details.get("file", "")))
        else finding
        for finding in findings
    ]


def render(finding: Finding) -> str:
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return _tools.render(finding.as_dict(), colour).rstrip("\n")


def say(text: str = "") -> None:
    """Prints UTF-8 whatever the locale. Pass anything that came from outside through `_tools.printable` first."""
    sys.stdout.buffer.write(f"{text}\n".encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()


def _json_pieces(record: dict[str, Any]) -> Iterator[str]:
    """Converts lists one item at a time, to save memory."""
    for index, (name, value) in enumerate(record.items()):
        yield f"{', ' if index else '{'}{_tools.to_json(name)}: "
        if isinstance(value, list):
            yield "["
            yield from (f"{', ' if place else ''}{_tools.to_json(item)}" for place, item in enumerate(value))
            yield "]"
        else:
            yield _tools.to_json(value)
    yield "}"


def finish(
    args: argparse.Namespace,
    findings: Iterable[Finding],
    show: Callable[[list[Finding]], None],
    *,
    judged_all: bool = True,
    **extra: Any,
) -> int:
    """Prints the JSON object, with `extra` as further fields, or else calls `show`. Returns the exit status."""
    kept = _apply_ignore(findings, args.ignore)
    if args.json:
        record = {"schema": _tools.SCHEMA, "findings": [each.as_dict() for each in kept], **extra}
        sys.stdout.buffer.writelines(piece.encode() for piece in _json_pieces(record))
        say()
    else:
        show(kept)
    return _tools.exit_status(any(finding.severity == "error" for finding in kept), judged_all)
