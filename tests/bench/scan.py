"""The scanner beside cuobjdump, its growth and memory, and what the live check costs PyTorch.

It reads this Python's PyTorch, or else downloads one.
"""

import shutil
import statistics
import subprocess
import tempfile
import zipfile
from pathlib import Path

from support.device_code import fatbin, library_holding
from support.libraries import site_with_torch
from support.process import EXECUTABLE, STAND_IN, cli, environment, python
from support.tools import tool_file

from .timing import interleaved

# The kernel keeps no peak of private memory, so it is sampled.
SAMPLE_MEMORY = """
    import re, subprocess, sys, time
    scan = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
    peak = 0
    while scan.poll() is None:
        found = re.search(r"RssAnon:\\s*(\\d+)", open(f"/proc/{scan.pid}/status").read())
        peak = max(peak, int(found[1]) if found else 0)
        time.sleep(0.002)
    print(round(peak / 1000))
"""
# The stand-in makes a context at once, so that call's time is the check's.
LIVE_CHECK = """
    import ctypes, sys, time
    sys.path.insert(0, sys.argv[1])
    start = time.perf_counter()
    driver = ctypes.CDLL(sys.argv[2])
    import torch
    driver.cuInit(0)
    imported = time.perf_counter()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
    print(imported - start, time.perf_counter() - imported)
"""


def quietly(*command):
    return subprocess.run(command, env=environment(), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def scan(path):
    def once():
        assert quietly(EXECUTABLE, "scan", path, "--gpu=sm_90").stderr == b""

    return once


def beside_cuobjdump(label, path):
    program = shutil.which("cuobjdump") or tool_file("cuobjdump-13/bin/cuobjdump")
    # It is spared the search, and given only the files that have device code.
    files = [file["path"] for file in cli("scan", path, "--gpu=sm_90", "--json").json()["files"]]

    def list_all():
        for file in files:
            quietly(program, "-all", "-lelf", "-lptx", file)

    ours, theirs = interleaved({"scan": scan(path), "cuobjdump": list_all}, 3).values()
    print(f"{label}: {ours * 1e3:.0f} ms, cuobjdump {theirs:.1f} s, {theirs / ours:.0f} x")


def package_of_cubins(site, count):
    names = [f"kernels/{index}.fatbin" for index in range(count)]
    (site / "kernels").mkdir(parents=True)
    for name in names:
        (site / name).write_bytes(fatbin(("cubin", 80, 1 << 20)))
    (site / "kernels-1.dist-info").mkdir()
    (site / "kernels-1.dist-info/RECORD").write_text(",,\n".join(names))
    return site


def growth_and_memory(site, scratch):
    few, many = (package_of_cubins(scratch / str(count), count) for count in (5000, 50_000))
    short, long = interleaved({"few": scan(few), "many": scan(many)}, 3).values()
    print(f"5,000 files: {short:.2f} s; 50,000: {long:.2f} s, {long / short:.1f} x")

    with zipfile.ZipFile(scratch / "large.whl", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
        wheel.write(site / "torch/lib/libtorch_cuda.so", "libtorch_cuda.so")
    with zipfile.ZipFile(scratch / "crowded.whl", "w") as wheel:
        for index in range(120_000):
            wheel.writestr(f"{index:x}", "")
    payload = fatbin(("cubin", 90, 1 << 20)) + fatbin(("cubin", 80, 48 << 20))
    inputs = {
        "the environment": site,
        "a wheel of libtorch_cuda.so": scratch / "large.whl",
        "a wheel with the longest index allowed": scratch / "crowded.whl",
        "the largest payload allowed": library_holding(scratch / "payload.so", payload),
        "50,000 files with device code": many,
    }
    for label, path in inputs.items():
        peak = python(SAMPLE_MEMORY, EXECUTABLE, "scan", path, "--gpu=90", "--json").stdout.strip()
        print(f"private memory, {label}: {peak} MB")


def live_check(site):
    runs = [python(LIVE_CHECK, site, STAND_IN, preload=True).stdout.split() for _ in range(6)]
    imported, checked = (statistics.median(map(float, times)) for times in zip(*runs[1:]))
    print(f"live check: {checked * 1e3:.1f} ms, {checked / imported:.2%} of `import torch` ({imported:.2f} s)")


def main():
    site = site_with_torch()
    live_check(site)
    with tempfile.TemporaryDirectory() as scratch:
        growth_and_memory(site, Path(scratch))
    beside_cuobjdump("libtorch_cuda.so", site / "torch/lib/libtorch_cuda.so")
    beside_cuobjdump("the environment", site)
