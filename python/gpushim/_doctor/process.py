"""What every process here starts with: the preloads, and gpushim's own hooks."""

from __future__ import annotations

import os
import re
import sys

from .. import _offline
from .._child import run_child
from .._libraries import defines, trace
from .._live import findings, report
from .._output import new_finding
from .._preload import SELFTEST_FILES
from .check import Check, skipped

REFUSED = re.compile(r"object '(.+)' from (\S+) cannot be preloaded \((.+)\)")


def preloads() -> Check:
    entries = [entry for entry in re.split("[ :]", os.environ.get("LD_PRELOAD", "")) if entry]
    if os.access("/etc/ld.so.preload", os.R_OK):
        with open("/etc/ld.so.preload", errors="surrogateescape") as file:
            entries += re.sub("#.*", "", file.read()).split()
    if not entries:
        return Check("none")
    resolved = trace(sys.executable)
    problems = [
        new_finding(
            "missing-library",
            "warning",
            f"the preload {name} is left out of every process",
            f"correct it, or remove it from {source}",
            file=name,
            evidence=reason,
        )
        for name, source, reason in REFUSED.findall(resolved.complaints)
    ]
    summary = ", ".join(entries)
    files = [resolved.found.get(os.path.basename(entry), "") for entry in entries]
    healing = report().options["heal"] == _offline.normalise_option("heal", "allocator")
    if not healing and any(defines(file, "malloc") for file in files):
        summary += "; malloc is replaced, so deep-bound libraries, such as Julia's, need GPUSHIM_HEAL=allocator"
    return Check(summary, problems)


def hooks(timeout: float) -> Check:
    """A staged fault is survived only if both hooks work behind the user's own preloads."""
    bad_options = [finding for finding in findings() if finding.code == "bad-option"]
    if not report().coverage["enabled"]:
        return skipped("turned off by the variable GPUSHIM", bad_options)
    command = [os.path.join(SELFTEST_FILES, "faulty_program"), "start", os.path.join(SELFTEST_FILES, "libcuda.so.1")]
    child = run_child(command, timeout=timeout, variables={"STAND_IN_FAIL": "cuCtxCreate=999x1"})
    if any(finding.code == "retry-recovered" for finding in child.findings):
        return Check("the load hook and the driver hook work", bad_options)
    blind = new_finding(
        "unwatched",
        "warning",
        "gpushim did not see a fault that was staged with its stand-in driver",
        "run `gpushim selftest`, which leaves your preloads out; if that passes, one of them is in the way",
        evidence=f"the test program {child.ending}",
    )
    return Check("they do not work here", [*bad_options, blind])
