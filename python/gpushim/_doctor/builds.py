"""What has been built in this environment, and what would be."""

from __future__ import annotations

from collections import Counter

from .. import _toolchain
from .._machine import Machine
from .._scanner import scan
from .check import Check, at_most, skipped


def kernel_images(machine: Machine) -> Check:
    if not machine.devices:
        return skipped("there is no GPU to judge them against; `gpushim scan --gpu NAME` needs none")
    result = scan(gpu=[device["arch"] for device in machine.devices], driver=machine.cuda)
    verdicts = Counter(f"{verdict} on {arch}" for file in result.files for arch, verdict in file.verdicts.items())
    summary = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    said = {finding.code for finding in machine.findings}
    return Check(summary or "no file has GPU code", [each for each in result.findings if each.code not in said])


def toolchain(machine: Machine) -> Check:
    gpus = sorted({int(device["arch"].removeprefix("sm_")) for device in machine.devices})
    review = _toolchain.check(gpus=gpus, driver=machine.cuda)
    # Most jobs compile nothing, so these cannot fail a machine.
    findings = [at_most("warning", finding) for finding in review.findings]
    if review.nvcc_problem:
        return skipped(review.nvcc_problem, findings)
    troubled = any(finding.severity == "warning" for finding in findings)
    return Check(review.summary + ("; matters only if you compile, see `gpushim toolchain`" * troubled), findings)
