from __future__ import annotations

import argparse
import errno
import os
import signal
from pathlib import Path
from typing import NoReturn

from .. import _offline
from .._output import UsageError, option_type
from .._preload import with_core

LISTS = {"heal", "strict", "ignore"}
# These may be given without a value.
SWITCHES = {"heal", "strict"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "gpushim run [options] -- COMMAND...   (after a bare --strict or --heal, the -- is needed)"
    for flag, variable, summary in _offline.option_table():
        parser.add_argument(
            f"--{flag}",
            action="append",
            type=option_type(flag),
            nargs="?" if flag in SWITCHES else None,
            const="on" if flag in SWITCHES else None,
            help=f"{summary} [{variable}]",
        )
    parser.add_argument(
        "--allocator",
        metavar="NAME|PATH",
        help="use jemalloc, tcmalloc, mimalloc, glibc or this library throughout; implies --heal allocator",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command or not command[0]:
        raise UsageError("no command was given; write it after --, as in `gpushim run -- python train.py`")
    environment = _own_environment()
    if args.allocator is not None:
        if not _offline.is_enabled():
            raise UsageError("--allocator needs healing, and GPUSHIM is off; drop one of the two")
        from .._allocators import with_allocator  # slow to import, and seldom wanted

        environment["LD_PRELOAD"] = with_allocator(environment.get("LD_PRELOAD", ""), args.allocator)
        environment["GPUSHIM_HEAL"] = "allocator"  # or every deep-bound library would free into glibc
    for flag, variable, _ in _offline.option_table():
        if values := getattr(args, flag):
            environment[variable] = ",".join(values) if flag in LISTS else values[-1]
    # Python ignores this and SIGPIPE for itself, and an ignored signal would outlive the exec.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        _become(command, with_core(environment))
    except OSError as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126  # the shell's
        raise UsageError(f"{command[0]}: {error.strerror}", status) from None


def _become(command: list[str], environment: dict[str, str]) -> NoReturn:
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A script without a #! line, which a shell runs itself.
    os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command], environment)


def _own_environment() -> dict[str, str]:
    """The environment without the LC_CTYPE that Python adds for itself in the C locale."""
    environment = dict(os.environ)
    if environment.get("LC_CTYPE") in {"C.UTF-8", "C.utf8", "UTF-8"}:
        del environment["LC_CTYPE"]
        for entry in Path("/proc/self/environ").read_bytes().split(b"\0"):
            if entry.startswith(b"LC_CTYPE="):
                environment["LC_CTYPE"] = os.fsdecode(entry.partition(b"=")[2])
    return environment
