"""What every process pays: time to start, time to import, resident memory, and the size of the core."""

import re
import shutil
import statistics
import tempfile
from pathlib import Path

from support.libraries import library
from support.process import CORE, EXECUTABLE, ROOT, python, run
from support.tools import build, program

IMPORT = "import time; start = time.perf_counter(); import gpushim; print(time.perf_counter() - start)"


def resident(result):
    return int(re.search(r"^Rss:\s*(\d+) kB", result.stdout, re.MULTILINE)[1])


def timed(*commands):
    """The median seconds and page faults of each command, which may start with NAME=VALUE words."""
    words = [word for command in commands for word in ("versus", *command)][1:]
    lines = run(build("timer", "spawn_timer.c"), *words).stdout.splitlines()
    return [tuple(map(float, line.split())) for line in lines]


def compare_preloads(folder):
    # Both are copies in one folder, since the path and the way that a file was written change the time to map it.
    empty, core = library(folder / "libempty.so"), shutil.copy(CORE, folder)
    sides = {
        "bare again": [],
        "an empty library": [f"LD_PRELOAD={empty}"],
        "the core": [f"LD_PRELOAD={core}"],
        "the core, GPUSHIM=off": [f"LD_PRELOAD={core}", "GPUSHIM=off"],
    }
    (bare, bare_faults), *others = timed(*([*variables, "/bin/true"] for variables in [[], *sides.values()]))
    costs = {label: (seconds - bare, faults - bare_faults) for label, (seconds, faults) in zip(sides, others)}
    print(f"/bin/true: {bare * 1e6:.0f} us and {bare_faults:.0f} page faults bare")
    for label, (cost, faults) in costs.items():
        ratio = cost / costs["an empty library"][0]
        print(f"  {label}: {cost * 1e6:+.0f} us, {ratio:.2f} x an empty library's cost, {faults:+.0f} page faults")


def main():
    (plain, _), (ours, _) = timed(["/usr/bin/env", "/bin/true"], [EXECUTABLE, "run", "--", "/bin/true"])
    print(f"gpushim run: {ours * 1e3:.3f} ms, env {plain * 1e3:.3f} ms, {ours / plain:.2f} x")

    with tempfile.TemporaryDirectory() as folder:
        compare_preloads(Path(folder))
    text = run(program("size"), CORE).stdout.splitlines()[1].split()[0]
    print(f"the core's text: {int(text) / 1000:.0f} KB")

    bytecode = {"PYTHONDONTWRITEBYTECODE": None, "PYTHONPYCACHEPREFIX": ROOT / "build/bytecode"}  # as when installed
    runs = [python(IMPORT, **bytecode) for _ in range(51)]
    imported, whole = (statistics.median(times) for times in zip(*((float(r.stdout), r.seconds) for r in runs)))
    print(f"import gpushim: {imported * 1e3:.2f} ms, {imported / whole:.1%} of an interpreter's start and end")

    usage = "/proc/self/smaps_rollup"
    for label, sides in {
        "preloaded into cat": [run("cat", usage, preload=preload) for preload in (False, True)],
        "imported": [python(f"{code}\nprint(open('{usage}').read())") for code in ("", "import gpushim")],
    }.items():
        bare, watched = map(resident, sides)
        print(f"resident, {label}: {bare} kB bare, {watched - bare:+} kB, {watched / bare:.2f} x")
