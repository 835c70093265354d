"""What every process pays: time to start, time to import, and resident memory."""

import re
import statistics

from support.process import CORE, EXECUTABLE, ROOT, python, run
from support.tools import build

IMPORT = "import time; start = time.perf_counter(); import gpushim; print(time.perf_counter() - start)"


def resident(result):
    return int(re.search(r"^Rss:\s*(\d+) kB", result.stdout, re.MULTILINE)[1])


def timed(*words):
    return map(float, run(build("timer", "spawn_timer.c"), *words).stdout.split())


def main():
    plain, ours = timed("/usr/bin/env", "/bin/true", "versus", EXECUTABLE, "run", "--", "/bin/true")
    print(f"gpushim run: {ours * 1e3:.3f} ms, env {plain * 1e3:.3f} ms, {ours / plain:.2f} x")

    bare, watched = timed("/bin/true", "versus", f"LD_PRELOAD={CORE}", "/bin/true")
    print(f"/bin/true: {bare * 1e3:.3f} ms bare, {(watched - bare) * 1e3:+.3f} ms preloaded, {watched / bare:.2f} x")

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
