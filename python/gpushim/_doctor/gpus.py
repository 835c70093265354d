"""The driver, its devices, and a kernel on each."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any

from .._child import run_module
from .._machine import Machine
from .._output import new_finding
from .check import Check, skipped

DEVICE_CODES = {"no-visible-device"}
# The user's settings for the PTX compiler are about their own kernels.
TEST_VARIABLES = {"GPUSHIM": "on", "GPUSHIM_RETRY": "1s", "CUDA_DISABLE_PTX_JIT": "0", "CUDA_CACHE_DISABLE": "1"}
# These say nothing of the hardware.
OBSTACLES = {2: "its memory is full", 46: "it is busy or unavailable", 221: "the driver's PTX compiler is missing"}


def driver(machine: Machine) -> Check:
    findings = [finding for finding in machine.findings if finding.code not in DEVICE_CODES]
    module = f"kernel module {machine.module_version}" if machine.module_version else "no kernel module seen"
    if machine.driver_file is None:
        absent = any(finding.code == "no-driver" for finding in findings)
        return skipped(f"{'none is installed' if absent else 'it did not start'}; {module}", findings)
    return Check(
        ", ".join(filter(None, [machine.cuda and f"CUDA {machine.cuda}", module, machine.driver_file])), findings
    )


def devices(machine: Machine) -> Check:
    findings = [finding for finding in machine.findings if finding.code in DEVICE_CODES]
    kinds = Counter(f"{device['name']} ({device['arch']})" for device in machine.devices)
    summary = ", ".join(f"{count} x {kind}" for kind, count in kinds.items()) or "CUDA sees no GPU"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        summary += f"; CUDA_VISIBLE_DEVICES={visible}"
    return Check(summary, findings, ran=bool(kinds))


def kernel_test(device: dict[str, Any], timeout: float) -> Check:
    arguments = {"index": device["index"]}
    child, state = run_module("_doctor.kernel_child", arguments, timeout=timeout, variables=TEST_VARIABLES)
    findings = [finding for finding in child.findings if finding.code != "retry-waiting"]
    if "absent" in state:
        return skipped(f"this driver has no {state['absent']}", findings)
    if state.get("code") in OBSTACLES:
        return skipped(f"not tested, as {OBSTACLES[state['code']]}", findings)

    stage = state.get("stage", "starting")
    if state.get("wrong_rounds"):
        fault = f"gave wrong answers in {state['wrong_rounds']} of {state['rounds']} runs"
        evidence = state["first_wrong"]
    elif "code" in state:
        fault, evidence = f"failed while {stage}", f"{state['call']} returned {state['code']}"
    elif child.status is None:
        fault, evidence = f"hung while {stage}", f"no answer in {timeout:g} s"
    elif child.status != 0:
        fault = f"failed while {stage}: the test {child.ending}"
        evidence = child.stderr.strip().rpartition("\n")[2]
    else:
        return Check(f"{state['rounds']} runs of a kernel agree with the CPU", findings)
    failure = new_finding(
        "gpu-test-failed",
        "error",
        f"GPU {device['index']} ({device['name']}) {fault}",
        "keep jobs off this GPU, and have an administrator check `nvidia-smi -q`, and `dmesg` for Xid messages",
        evidence=evidence or None,
        device=device["index"],
        uuid=device["uuid"],
    )
    return Check(fault, [*findings, failure])
