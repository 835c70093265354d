from __future__ import annotations

import argparse
import os
import platform
import sys
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from .. import __version__
from .._child import seconds
from .._doctor import builds, gpus, libraries, process
from .._doctor.check import Check, skipped
from .._machine import Machine, probe
from .._offline import printable
from .._output import apply_ignore, finish, render, say
from .._toolchain import pytorch

MARKS = {"ok": "[ok]", "skipped": "[skip]", "warning": "[warn]", "error": "[FAIL]"}
MAX_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout", type=float, default=30, metavar="SECONDS", help="the wait for the driver, and for each GPU (30)"
    )
    parser.epilog = "It checks the Python environment that it runs in. A machine without a GPU is not an error."


def run(args: argparse.Namespace) -> int:
    timeout = seconds(args.timeout)
    torch = pytorch.find()
    about = {
        "gpushim": __version__,
        "python": f"{platform.python_version()} ({sys.executable})",
        "system": f"Linux {os.uname().release} {os.uname().machine}, {os.confstr('CS_GNU_LIBC_VERSION')}",
        "torch": torch.version if torch else None,
    }
    if not args.json:
        say("\n".join(printable(f"{name:8}{text}") for name, text in about.items() if text) + "\n")
    done: dict[str, Check] = {}
    for name, work in _plan(torch, timeout):
        check = _survive(work)
        done[name] = replace(check, findings=apply_ignore(check.findings, args.ignore))
        # At once, so that a wait shows where it is.
        if not args.json:
            _show(name, done[name])
    checks = [
        {"name": name, "status": check.status, "summary": check.summary, "codes": [f.code for f in check.findings]}
        for name, check in done.items()
    ]
    findings = [finding for check in done.values() for finding in check.findings]
    return finish(args, findings, lambda _: say(f"\n{_tally(done)}"), about=about, checks=checks)


def _plan(torch: pytorch.PyTorch | None, timeout: float) -> Iterator[tuple[str, Callable[[], Check]]]:
    """Each is run before the next is asked for."""
    machine = Machine([], None)

    def start_driver() -> Check:
        nonlocal machine
        machine = probe(timeout, ".".join(map(str, torch.cuda)) if torch and torch.cuda else None)
        return gpus.driver(machine)

    yield "driver", start_driver
    yield "devices", partial(gpus.devices, machine)
    for device in machine.devices:
        yield f"GPU {device['index']}", partial(gpus.kernel_test, device, timeout)
    yield "kernel images", partial(builds.kernel_images, machine)
    yield "libraries", partial(libraries.conflicts, torch.path if torch else None)
    yield "preloads", process.preloads
    yield "toolchain", partial(builds.toolchain, machine)
    yield "hooks", partial(process.hooks, timeout)


def _survive(work: Callable[[], Check]) -> Check:
    try:
        return work()
    except Exception as error:  # on a broken machine, the other checks are needed all the more
        return skipped(f"could not run: {type(error).__name__}: {error}")


def _show(name: str, check: Check) -> None:
    say(printable(f"{MARKS[check.status]:7}{name:15}{check.summary}"))
    problems = [
        finding for severity in ("error", "warning") for finding in check.findings if finding.severity == severity
    ]
    for finding in problems[:MAX_SHOWN]:
        say(textwrap.indent(render(finding), " " * 7))
    if len(problems) > MAX_SHOWN:
        say(f"{'':7}and {len(problems) - MAX_SHOWN} more, which --json lists")


def _tally(done: dict[str, Check]) -> str:
    statuses = [check.status for check in done.values()]
    words = {"error": "failed", "warning": "with warnings", "ok": "passed", "skipped": "skipped"}
    return "Checks: " + ", ".join(f"{statuses.count(key)} {word}" for key, word in words.items() if key in statuses)
