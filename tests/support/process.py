"""Runs programs with and without gpushim. Hooks live for the whole of a process, so every test gets a child."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = Path(find_spec("gpushim").origin).parent  # importing it would load the core into pytest
CORE = (PACKAGE / "lib" / "libgpushim.so").resolve()  # in a prefix it is a link
SELFTEST = next(CORE.parent.glob("**/selftest"))
EXECUTABLE = PACKAGE / "bin" / "gpushim"
# The tests of each install set this, to run the command tests against its executable.
COMMAND = [os.environ.get("GPUSHIM_TEST_COMMAND", EXECUTABLE)]
PYTHON_M = [sys.executable, "-m", "gpushim"]
STAND_IN = SELFTEST / "libcuda.so.1"

# Put before a command, this makes file permissions apply even to root.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []

# Variables with these prefixes would change what a child does, so it does not inherit them.
INHERITED_NOISE = ("GPUSHIM", "STAND_IN", "LD_PRELOAD", "RANK", "SLURM", "NODE_NAME", "OMPI_COMM", "PMI")


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    records: list  # every log record of the process and its children
    seconds: float

    @property
    def findings(self):
        return [record for record in self.records if "code" in record]

    @property
    def codes(self):
        return [finding["code"] for finding in self.findings]

    @property
    def loud(self):
        """The findings above a note."""
        return [finding for finding in self.findings if finding["severity"] != "note"]

    def only(self, code):
        found = [finding for finding in self.findings if finding["code"] == code]
        assert len(found) == 1, self
        return found[0]

    def json(self):
        assert self.stdout, self
        return json.loads(self.stdout)


def environment(*, preload=False, **variables):
    """`preload` puts the core after any LD_PRELOAD in `variables`. A value of None unsets a variable."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith(INHERITED_NOISE)}
    if preload:
        variables["LD_PRELOAD"] = f"{variables.get('LD_PRELOAD') or ''} {CORE}".strip()
    return {name: str(value) for name, value in {**clean, **variables}.items() if value is not None}


def read_logs(folder):
    return [json.loads(line) for log in sorted(Path(folder).glob("*.jsonl")) for line in log.read_bytes().splitlines()]


def run(*command, cwd=None, timeout=300, input=None, **variables):
    with tempfile.TemporaryDirectory() as logs:
        start = time.monotonic()
        done = subprocess.run(
            [str(word) for word in command],
            env=environment(**{"GPUSHIM_LOG": logs, **variables}),
            cwd=cwd,
            input=input or "",
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=timeout,
        )
        return Result(done.returncode, done.stdout, done.stderr, read_logs(logs), time.monotonic() - start)


def python(code, *arguments, **options):
    return run(sys.executable, "-c", textwrap.dedent(code), *arguments, **options)


def cli(*arguments, **options):
    return run(*COMMAND, *arguments, **options)
