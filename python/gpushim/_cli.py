"""`python -m gpushim`, and `gpushim-python`, through which the executable reaches this package.

`report` and `toolchain` are here, each a module of `commands`. The rest is handed to the executable.
"""

from __future__ import annotations

import os
import signal
import sys

from . import _CORE, _PACKAGE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import NoReturn

# Only these, and --allocator, need a description of this Python. It takes time, and `run` starts every rank of a job.
WANT_THIS_PYTHON = {"scan", "load", "doctor"}
RUN_MAIN = (
    "import sys; sys.argv[0], sys.path[:] = 'gpushim-python', {!a}; from gpushim._cli import main; sys.exit(main())"
)


def main(argv: Sequence[str] | None = None) -> int:
    name, *words = (sys.argv[1:] if argv is None else argv) or [""]
    # Python ignores these for itself, and an ignored signal would outlive an exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if name in {"report", "toolchain"}:
        from ._output import run_command

        return run_command(name, words)
    if name == "--describe":
        from ._inside import as_json, describe

        sys.path[0] = ""  # in place of this script's directory, so that a module is found as `python -m` would find it
        sys.stdout.buffer.write(as_json({**describe(), "core": _CORE}))
    elif name == "--toolchain-check":
        from .commands.toolchain import answer_doctor

        answer_doctor(*words)
    else:
        _become_executable([name, *words] if name else [])
    return 0


def _become_executable(words: list[str]) -> NoReturn:
    environment = _environment_as_given()
    if WANT_THIS_PYTHON.intersection(words[:1]) or any(word.startswith("--a") for word in words):
        from ._inside import as_json, describe

        # The extra entry finds gpushim itself in an editable install, where it may not be on sys.path.
        command = [sys.executable, "-c", RUN_MAIN.format([*sys.path, os.path.dirname(_PACKAGE)])]
        environment[b"_GPUSHIM_PYTHON"] = as_json({**describe(), "command": command})
    executable = os.path.join(_PACKAGE, "bin", "gpushim")
    os.execve(executable, [executable, *words], environment)


def _environment_as_given() -> dict[bytes, bytes]:
    """Without the LC_CTYPE that Python adds for itself in the C locale."""
    environment = dict(os.environb)
    if environment.get(b"LC_CTYPE") in {b"C.UTF-8", b"C.utf8", b"UTF-8"}:
        del environment[b"LC_CTYPE"]
        with open("/proc/self/environ", "rb") as file:
            given = (entry.partition(b"=") for entry in file.read().split(b"\0"))
            environment.update((name, value) for name, _, value in given if name == b"LC_CTYPE")
    return environment
