"""Runs something that may crash or hang in a child process, and collects its findings whatever becomes of it."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from . import _offline
from ._output import UsageError
from ._preload import with_core, without_core
from ._records import Finding

MAX_OUTPUT = 1 << 20
MAX_TIMEOUT = 86400
GRACE_SECONDS = 10
# The path is set before any import, so that the child sees the modules that its parent does, and no others.
CALL = """
import sys
module, arguments, answers, lifetime, *sys.path[:] = sys.argv[1:]
import importlib, json, signal
signal.alarm(int(lifetime))
for answer in importlib.import_module(module).main(**json.loads(arguments)):
    with open(answers, "a") as file:
        file.write(json.dumps(answer) + "\\n")
"""


@dataclass(frozen=True)
class Outcome:
    status: int | None  # negative for a signal, and None after a time-out
    stdout: str
    stderr: str
    findings: list[Finding]

    @property
    def ending(self) -> str:
        if self.status is None:
            return "timed out"
        if self.status < 0:
            return f"died of signal {-self.status} ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}"


def seconds(timeout: float) -> float:
    """Checks a time-out that a user gave."""
    if not isinstance(timeout, Real):
        raise UsageError(f"the time-out must be a number of seconds, not {timeout!r}")
    if not 0 < timeout <= MAX_TIMEOUT:
        raise UsageError(f"the time-out must be above 0 and at most {MAX_TIMEOUT} seconds, not {timeout:g}")
    return timeout


def run_child(
    command: Sequence[str], *, timeout: float, variables: Mapping[str, str] | None = None, watched: bool = True
) -> Outcome:
    """Of the user's options only GPUSHIM and GPUSHIM_HEAL reach the child; `variables` may set others."""
    dropped = {variable for flag, variable, _ in _offline.option_table() if flag != "heal"}
    inherited = {name: value for name, value in os.environ.items() if name not in dropped}
    with tempfile.TemporaryDirectory(prefix="gpushim-") as folder:
        environment = {**inherited, "GPUSHIM_LOG": folder, "GPUSHIM_PRINT": "none", **(variables or {})}
        out, err = Path(folder, "stdout"), Path(folder, "stderr")
        # Files, not pipes: a grandchild, or a child stuck in the driver, may hold them open for ever.
        with out.open("wb") as stdout, err.open("wb") as stderr:
            child = subprocess.Popen(
                command,
                env=with_core(environment) if watched else without_core(environment),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        try:
            status = _wait(child, timeout)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            _wait(child, 1)
        return Outcome(status, _tail(out), _tail(err), _logged_findings(Path(folder)))


def run_module(
    module: str, arguments: Mapping[str, Any], *, timeout: float, variables: Mapping[str, str] | None = None
) -> tuple[Outcome, dict[str, Any]]:
    """Runs the generator `main(**arguments)` of one of gpushim's modules, and merges the dicts that it got to yield."""
    with tempfile.TemporaryDirectory(prefix="gpushim-") as folder:
        answers = Path(folder, "answers.jsonl")
        # The last is for a gpushim that an editable install's finder supplies.
        search = [*map(str, sys.path), str(Path(__file__).parents[1])]
        command = [sys.executable, "-c", CALL, f"{__package__}.{module}", json.dumps(arguments), str(answers)]
        # With this a hung child ends even if its parent is killed first.
        command += [str(int(timeout) + GRACE_SECONDS), *search]
        outcome = run_child(command, timeout=timeout, variables=variables)
        return outcome, {name: value for answer in _records(Path(folder)) for name, value in answer.items()}


def _wait(child: subprocess.Popen[bytes], timeout: float) -> int | None:
    with suppress(subprocess.TimeoutExpired):
        return child.wait(timeout)
    return None


def _tail(path: Path) -> str:
    """The last words are the ones that explain an end."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - MAX_OUTPUT, 0))
        return file.read(MAX_OUTPUT).decode(errors="surrogateescape")


def _records(folder: Path) -> list[dict[str, Any]]:
    lines = [line for log in sorted(folder.glob("*.jsonl")) for line in log.read_bytes().splitlines(keepends=True)]
    return [json.loads(line) for line in lines if line.endswith(b"}\n")]


def _logged_findings(folder: Path) -> list[Finding]:
    return [Finding.from_dict(record) for record in _records(folder) if "code" in record]
