"""From a failure to its explained finding, beside a bare start of the `gpushim` executable."""

import statistics
import tempfile
from pathlib import Path

from support.device_code import image, library_exporting
from support.libraries import record
from support.process import EXECUTABLE, SELFTEST
from support.stand_in import stand_in_nvml, with_driver

JOB = """
import subprocess
held = bytearray(2 << 30)
{before}
began = time.perf_counter()
{failure}
between = time.perf_counter()
subprocess.run([{executable!r}, "--version"], capture_output=True)
show(between - began, time.perf_counter() - between)
"""
DYING = "cu.stand_in_log(b'Returning 719 (CUDA_ERROR_LAUNCH_FAILED) from cuStreamSynchronize')"


def measure(label, code, before, failure, **options):
    job = JOB.format(before=before, failure=failure, executable=str(EXECUTABLE))
    results = [with_driver(job, **options) for _ in range(11)]
    assert all("explained" not in result.only(code)["details"] for result in results)
    explained, bare = map(statistics.median, zip(*(result.json() for result in results)))
    print(f"{label}: {explained * 1e3:.1f} ms, {explained / bare:.1f} x a bare start ({bare * 1e3:.1f} ms)")


def main():
    measure("a stub", "stub-driver", "", "cu.cuInit(0)", fail="cuInit=34")
    measure("a dead context", "context-dead", "start()", DYING, LD_LIBRARY_PATH=f"{SELFTEST}:{stand_in_nvml().parent}")
    with tempfile.TemporaryDirectory() as folder:
        site = Path(folder)
        for other in range(300):
            listing = site / f"other{other}-1.0.dist-info" / "RECORD"
            listing.parent.mkdir()
            listing.write_text("".join(f"other{other}/file{file}.py,,\n" for file in range(300)))
        wrong = library_exporting(site / "kernels/libwrong.so", image=image("sm_80.fatbin").read_bytes())
        record(site, "last_to_be_read", "1.0", "kernels")
        measure("a library among 300 packages", "no-kernel-image", "start()", f"ctypes.CDLL({str(wrong)!r})")
