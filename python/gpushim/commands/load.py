from __future__ import annotations

import argparse

from .._loading import TIMEOUT, Attempt, attempt
from .._offline import printable
from .._output import finish, render, say
from .._records import Finding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "library", metavar="LIB", help="a path, a name such as libcudnn.so.9, or a Python module's name"
    )
    parser.add_argument("--deepbind", action="store_true", help="load it with RTLD_DEEPBIND, as Julia does")
    parser.add_argument("--after", action="append", default=[], metavar="LIB", help="load this first; may be repeated")
    parser.add_argument("--timeout", type=float, default=TIMEOUT, metavar="SECONDS", help="default: %(default)g")
    parser.epilog = "The library's constructors run, so load only what you trust. `gpushim scan` runs nothing."


def run(args: argparse.Namespace) -> int:
    result = attempt(args.library, deepbind=args.deepbind, after=args.after, timeout=args.timeout)
    status = finish(
        args,
        result.findings,
        lambda findings: _show(result, findings),
        library=result.library,
        loaded=result.loaded,
        ending=result.ending,
        output=result.output,
    )
    # --ignore cannot make a failed load pass.
    return status or int(not result.loaded)


def _show(result: Attempt, findings: list[Finding]) -> None:
    for finding in findings:
        # After a failure, a note may be the only lead.
        if finding.severity != "note" or not result.loaded:
            say(render(finding))
    say(printable(f"{result.library}: {'loaded' if result.loaded else 'FAILED'}"))
