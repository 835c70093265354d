from __future__ import annotations

import argparse
import os
import sys

from .._preload import core_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: LD_PRELOAD=$(gpushim path) luajit train.lua"


def run(args: argparse.Namespace) -> int:
    sys.stdout.buffer.write(os.fsencode(core_path()) + b"\n")
    sys.stdout.buffer.flush()
    return 0
