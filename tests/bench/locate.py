"""What the trail of launches costs, beside the usual ways of finding a faulting kernel. Each side has the GPU alone."""

import json
import os
import sys

from support.gpu import need_gpu, need_module
from support.process import run
from support.tools import FIXTURES, program

ROUNDS = 20
TURNS = 3
TRAIL = {"preload": True, "GPUSHIM_LOCATE": "on"}


def seconds_under(*before, rounds=ROUNDS, **variables):
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[-4:]))
    result = run("taskset", "-c", cores, *before, sys.executable, FIXTURES / "timed_steps.py", rounds, **variables)
    assert "seconds " in result.stdout, result.stderr
    return json.loads(result.stdout.partition("seconds ")[2].splitlines()[0])


def main():
    need_gpu()
    need_module("transformers")
    turns = [(seconds_under(), seconds_under(**TRAIL)) for _ in range(TURNS)]
    blocking = seconds_under(rounds=3, CUDA_LAUNCH_BLOCKING=1)
    sanitized = seconds_under(program("compute-sanitizer"), rounds=1)
    for name in blocking:
        bare, traced = ([side[name] for side in sides] for sides in zip(*turns))
        best = min(bare)
        print(f"{name}: {best * 1e3:.2f} ms bare; the slowest bare run {max(bare) / best:.3f} x")
        print(f"  GPUSHIM_LOCATE=on      {min(traced) / best:.3f} x")
        print(f"  CUDA_LAUNCH_BLOCKING=1 {blocking[name] / best:.2f} x")
        print(f"  compute-sanitizer      {sanitized[name] / best:.1f} x")
