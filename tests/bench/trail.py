"""The trail's own time and memory, over a hundred million launches on a stand-in driver."""

import tempfile
from pathlib import Path

from support.queueing import Job

CODE = """
    def resident(): return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
    def timed(times, depth):
        if depth: return timed(times, depth - 1)
        start = time.perf_counter()
        launcher.launch_here(cu.cuLaunchKernel, kernel("good"), c_long(times))
        return (time.perf_counter() - start) / times
    before = resident()
    shallow, deep, early = timed(1_000_000, 0), timed(1_000_000, 50), resident()
    timed({}, 0)
    show(shallow, deep, early - before, resident() - before)
"""


def main():
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder))
        bare, _, _, _ = job.run(CODE.format(1), GPUSHIM_LOCATE=None).json()
        shallow, deep, early, late = job.run(CODE.format(100_000_000)).json()
    print(f"a launch: {bare * 1e9:.0f} ns bare, {shallow * 1e9:.0f} ns with the trail and its mark")
    print(f"  under 50 more Python frames: {deep * 1e9:.0f} ns")
    print(f"memory added: {early >> 10} KB after two million launches, {late >> 10} KB after a hundred million more")
