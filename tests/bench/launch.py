"""The time of a kernel launch. A second bare side shows the noise."""

import os
from pathlib import Path

from support.gpu import answer_program, need_gpu
from support.process import run
from support.tools import build, program

from .timing import interleaved


def main():
    need_gpu()
    sides = {"bare": {}, "bare again": {}, "gpushim": {"preload": True}}
    if cupti := min(Path(program("nvcc")).resolve().parents[1].glob("**/libcupti.so*"), default=None):
        subscriber = build("libsubscriber.so", "cupti_subscriber.c")
        sides["empty CUPTI subscriber"] = {"LD_PRELOAD": subscriber, "CUPTI_LIBRARY": cupti}

    core = max(os.sched_getaffinity(0))

    def side(variables):
        return lambda: float(run("taskset", "-c", core, answer_program(), "time", **variables).stdout)

    times = interleaved({label: side(variables) for label, variables in sides.items()}, rounds=25)
    for label, seconds in times.items():
        print(f"{label:24} {seconds * 1e6:.2f} us  {seconds / times['bare']:.3f} x")
