"""This machine's driver and GPUs. A child process asks, since CUDA may hang, and does not survive a later fork."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import dataclass, field
from typing import Any

from . import _offline
from ._child import run_child
from ._output import new_finding
from ._records import Finding

# The child's core diagnoses a failure, so that each rule is written once.
START_CUDA = """
import ctypes, json, sys
sys.path.insert(0, sys.argv[1])
import gpushim._core as core
driver = ctypes.CDLL("libcuda.so.1")
if driver.cuDriverGetVersion(ctypes.byref(ctypes.c_int())) == 0:
    driver.cuInit(0)
count = ctypes.c_int()
if driver.cuDeviceGetCount(ctypes.byref(count)) == 0:
    for device in range(count.value):  # the core asks no GPU for its name, but it keeps the answers that it sees
        driver.cuDeviceGetName(ctypes.create_string_buffer(256), 256, device)
print(json.dumps(core.report()))
"""


@dataclass(frozen=True)
class Machine:
    findings: list[Finding]
    module_version: str | None
    devices: list[dict[str, Any]] = field(default_factory=list)
    cuda: str | None = None
    driver_file: str | None = None
    timed_out: bool = False


def probe(timeout: float = 30, runtime: str | None = None) -> Machine:
    """Starts CUDA once. `runtime`, such as "13.0", is a CUDA release that the driver should support."""
    module_version = _offline.module_version() or None
    if absent := _offline.check_driver_present():
        return Machine([Finding.from_dict(absent)], module_version)

    package_parent = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    command = [sys.executable, "-I", "-S", "-c", START_CUDA, package_parent]
    child = run_child(command, timeout=timeout, variables={"GPUSHIM": "on", "GPUSHIM_RETRY": "1s"})
    findings = [finding for finding in child.findings if finding.code != "retry-waiting"]
    if child.status != 0:
        failure = new_finding(
            "gpu-test-failed",
            "error",
            f"a process that only starts CUDA {child.ending}",
            "have an administrator check `nvidia-smi`, and `dmesg` for Xid messages",
            evidence=child.stderr.strip().rpartition("\n")[2] or None,
        )
        return Machine([*findings, failure], module_version, timed_out=child.status is None)

    report = json.loads(child.stdout.splitlines()[-1])
    driver = report["driver"] or {}
    if runtime and driver.get("cuda"):
        major, minor = map(int, driver["cuda"].split("."))
        if too_old := _offline.check_driver_age(major, minor, int(runtime.partition(".")[0])):
            findings.append(Finding.from_dict(too_old))
    return Machine(findings, module_version, report["devices"], driver.get("cuda"), driver.get("file"))
