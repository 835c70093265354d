"""Runs something that may crash or hang in a child process, and collects its findings whatever becomes of it."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import _offline
from ._preload import with_core, without_core
from ._records import Finding

MAX_OUTPUT = 1 << 20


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
        return Outcome(status, _head(out), _head(err), _logged_findings(Path(folder)))


def _wait(child: subprocess.Popen[bytes], timeout: float) -> int | None:
    with suppress(subprocess.TimeoutExpired):
        return child.wait(timeout)
    return None


def _head(path: Path) -> str:
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        return file.read(MAX_OUTPUT)


def _logged_findings(folder: Path) -> list[Finding]:
    lines = [line for log in sorted(folder.glob("*.jsonl")) for line in log.read_bytes().splitlines(keepends=True)]
    records = [json.loads(line) for line in lines if line.endswith(b"}\n")]
    return [Finding.from_dict(record) for record in records if "code" in record]
