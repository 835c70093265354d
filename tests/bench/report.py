"""`gpushim report` on 10,000 and 100,000 ranks, beside a loop that only parses the same files."""

import re
import sys
import tempfile

from support.cluster import fault, write_jobs
from support.process import python

from .timing import interleaved

PARSE = """
import json, os, sys
for entry in os.scandir(sys.argv[1]):
    with open(entry, "rb") as log:
        for line in log:
            json.loads(line)
"""
REPORT = """
import sys
from gpushim._cli import main
main(["report", sys.argv[1]])
print(open("/proc/self/status").read())
"""


def findings_of(job, host, gpu):
    """Every rank has a finding, and one host is bad."""
    slow = fault("jit-only", "warning", "libops.so has only PTX for GPU 0", file=f"/venv{job % 5}/libops.so")
    return [slow, fault("retry-waiting"), fault()] if host == "n07" or (job * 7 + int(host[1:])) % 53 == 0 else [slow]


def measure(ranks):
    with tempfile.TemporaryDirectory() as folder:
        write_jobs(folder, findings_of, jobs=ranks // 1000, hosts=125, gpus=8)
        times = interleaved({"parse": lambda: python(PARSE, folder), "report": lambda: python(REPORT, folder)}, 3)
        printed = python(REPORT, folder).stdout
    if "--exclude=n07\n" not in printed:
        sys.exit(f"the bad host was not found:\n{printed}")
    peak = int(re.search(r"VmHWM:\s*(\d+)", printed)[1]) / 1024
    seconds = times["report"]
    print(f"{ranks:,} ranks: {seconds:.2f} s, {seconds / times['parse']:.1f} x parsing alone; {peak:.0f} MB")
    return seconds, peak


def main():
    small, large = measure(10_000), measure(100_000)
    print(f"ten times the ranks: {large[0] / small[0]:.1f} x the time, {large[1] / small[1]:.1f} x the memory")
