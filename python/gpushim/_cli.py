"""The `gpushim` command. Each subcommand is a module of `commands` with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import NoReturn

from . import __version__, _offline
from ._output import UsageError, add_output_arguments

COMMANDS = {
    "run": "run a command with gpushim preloaded",
    "path": "print the core's path, for LD_PRELOAD",
    "selftest": "show each guard working on this machine",
    "scan": "judge the GPU code in files, wheels and directories without running it",
    "load": "load a library in a child process, and report what happened",
    "doctor": "check this machine and this Python environment",
    "toolchain": "check a CUDA build's settings before compiling",
    "report": "merge the logs of many ranks and jobs",
    "explain": "explain a finding's code",
}
WITHOUT_FINDINGS = {"run", "path"}
# Asking for the terminal's width imports three compression libraries.
FORMATTER = partial(argparse.HelpFormatter, width=100)


def _show_usage(argv: Sequence[str]) -> NoReturn:
    parser = argparse.ArgumentParser(prog="gpushim", description="Survive and explain faults in GPU jobs.")
    parser.add_argument("--version", action="version", version=f"gpushim {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparsers.add_parser(name, help=summary)
    parser.parse_args(argv)
    parser.error("the command must come first")


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    # Only the chosen command is imported and set up, since `run` is in front of every rank of a job.
    if not argv or argv[0] not in COMMANDS:
        _show_usage(argv)
    name = argv[0]
    command = import_module(f".commands.{name}", __package__)
    parser = argparse.ArgumentParser(f"gpushim {name}", description=COMMANDS[name], formatter_class=FORMATTER)
    command.add_arguments(parser)
    if name not in WITHOUT_FINDINGS:
        add_output_arguments(parser)
    args = parser.parse_args(argv[1:])

    # End quietly under `| head`, and on Ctrl-C, as other commands do.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        if sys.stdout is None and name != "run":
            raise UsageError("stdout is closed")
        status: int = command.run(args)
    except OSError as error:  # such as a full disk; status 1 would read as a finding
        print(f"gpushim {name}: {_offline.printable(str(error))}", file=sys.stderr, flush=True)
        os._exit(2)  # or Python would fail again to flush stdout, and change the status
    except UsageError as error:
        print(f"gpushim {name}: {_offline.printable(str(error))}", file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status
