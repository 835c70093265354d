from __future__ import annotations

import argparse
import os
import textwrap
from dataclasses import dataclass

from .._child import Outcome, run_child
from .._output import finish, render, say
from .._preload import SELFTEST_FILES

TIMEOUT = 30


@dataclass(frozen=True)
class Fault:
    guard: str
    story: str
    arguments: tuple[str, str]  # of the faulty program: a mode, and a file beside it
    variables: dict[str, str]
    code: str
    kills_bare: bool
    kills_watched: bool


FAULTS = [
    Fault(
        "retry",
        "creating a context fails twice with error 999",
        ("start", "libcuda.so.1"),
        {"STAND_IN_FAIL": "cuCtxCreate=999x2"},
        "retry-recovered",
        kills_bare=True,
        kills_watched=False,
    ),
    Fault(
        "kernel-image",
        "a kernel built for sm_80 meets an sm_90 GPU, and the program ignores the error",
        ("image", "libcuda.so.1"),
        {},
        "no-kernel-image",
        kills_bare=False,
        kills_watched=False,
    ),
    Fault(
        "allocator",
        "a deep-bound library frees one of glibc's blocks with its own allocator",
        ("load", "libfaulty_plugin.so"),
        {},
        "allocator-mismatch",
        kills_bare=True,
        kills_watched=True,
    ),
]


@dataclass(frozen=True)
class Trial:
    fault: Fault
    bare: Outcome
    watched: Outcome

    @property
    def passed(self) -> bool:
        return (
            (self.bare.status != 0) == self.fault.kills_bare
            and (self.watched.status != 0) == self.fault.kills_watched
            and any(finding.code == self.fault.code for finding in self.watched.findings)
        )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It needs no GPU, and fails if a guard does not fire."


def run(args: argparse.Namespace) -> int:
    trials = [Trial(fault, _meet(fault, watched=False), _meet(fault, watched=True)) for fault in FAULTS]
    checks = [
        {
            "guard": trial.fault.guard,
            "passed": trial.passed,
            "without": trial.bare.ending,
            "with": trial.watched.ending,
            "findings": [finding.as_dict() for finding in trial.watched.findings],
        }
        for trial in trials
    ]
    # The faults are staged, so their findings are not this command's own.
    finish(args, [], lambda _: _show(trials), driver="stand-in", checks=checks)
    return int(not all(trial.passed for trial in trials))


def _meet(fault: Fault, *, watched: bool) -> Outcome:
    mode, file = fault.arguments
    command = [os.path.join(SELFTEST_FILES, "faulty_program"), mode, os.path.join(SELFTEST_FILES, file)]
    # The user's own preloads and repairs would change the faults.
    variables = {"LD_PRELOAD": "", "GPUSHIM_HEAL": "", "STAND_IN_FAIL": "", **fault.variables}
    return run_child(command, timeout=TIMEOUT, variables=variables, watched=watched)


def _show(trials: list[Trial]) -> None:
    say("Each fault is staged with a bundled stand-in driver or allocator. No GPU is used.")
    for trial in trials:
        shown = [finding for finding in trial.watched.findings if finding.code == trial.fault.code]
        say(f"\n[{'ok' if trial.passed else 'FAILED'}] {trial.fault.guard}: {trial.fault.story}")
        say(f"  without gpushim: {trial.bare.ending}, with no explanation")
        say(f"  with gpushim:    {trial.watched.ending}{', and said' if shown else f'; no {trial.fault.code} arose'}")
        for finding in shown:
            say(textwrap.indent(render(finding), "    "))
    passed = sum(trial.passed for trial in trials)
    say(f"\n{passed} of {len(trials)} guards work.")
    if passed < len(trials) and "GPUSHIM" in os.environ:
        say("The variable GPUSHIM is set, and may have turned them off.")
