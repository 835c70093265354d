from __future__ import annotations

import argparse
import shlex
import sys
from dataclasses import asdict

from .._calls import this_python
from .._inside import as_json
from .._output import UsageError, finish, render, say
from .._records import Finding
from .._toolchain import Review, Settings, check
from .._tools import parse_gpus, printable, probe

PROBE_TIMEOUT = 10
NO_START = "CUDA did not start on this machine"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--archs",
        action="extend",
        nargs="+",
        metavar="LIST",
        help="architectures in PyTorch's, CMake's or nvcc's spelling (default: TORCH_CUDA_ARCH_LIST and CUDAARCHS)",
    )
    parser.add_argument(
        "--gpu",
        action="append",
        nargs="+",
        metavar="LIST",
        help="GPUs that must run the build (default: this machine's)",
    )
    parser.add_argument("--std", metavar="N", help="the build's C++ standard (default: -std in CUDAFLAGS or CXXFLAGS)")
    parser.epilog = "A value that starts with a dash needs an equals sign: --archs=-arch=sm_90"


def run(args: argparse.Namespace) -> int:
    try:
        asked = parse_gpus("\n".join(map(" ".join, args.gpu))) if args.gpu else None
    except ValueError as error:
        raise UsageError(str(error)) from None
    archs, driver, gpus_hidden = probe(this_python(), PROBE_TIMEOUT)
    local = sorted(set(archs))
    gpus = asked or local
    review = check(
        # An empty list is what --archs "$UNSET" gives.
        " ".join(args.archs or []).strip() or None,
        gpus,
        args.std,
        local_gpus=None if gpus_hidden else local,
        driver=None if asked else driver,
        building=True,
    )
    if not gpus:
        why = NO_START if gpus_hidden else "this machine shows none"
        review.skipped.append(f"the GPUs to cover: {why}, so name them with --gpu")
    names = [f"sm_{gpu}" for gpu in gpus]
    gap = review.nvcc_problem or review.trial_problem or (NO_START if gpus_hidden and not asked else None)
    status = finish(
        args,
        review.findings,
        lambda findings: _show(review, names, findings),
        judged_all=not gap,
        tools=[asdict(tool) for tool in review.tools],
        archs=review.images,
        gpus=names,
        standard=review.standard,
        settings=asdict(review.settings) if review.settings else None,
        trial=review.trial,
        skipped=review.skipped,
    )
    if gap and status == 2:
        raise UsageError(gap)  # so that stderr says why
    return status


def answer_doctor(driver: str, *gpus: str) -> None:
    """For `gpushim doctor`, which has asked the machine already. It must be quick, so nothing is compiled."""
    local = sorted(set(map(int, gpus)))
    review = check(gpus=local, local_gpus=local, driver=driver or None)
    summary = f"{review.summary}; no build was tried"
    findings = [finding.as_dict() for finding in review.findings]
    sys.stdout.buffer.write(as_json({"summary": summary, "nvcc_problem": review.nvcc_problem, "findings": findings}))


def _show(review: Review, gpus: list[str], findings: list[Finding]) -> None:
    rows = [
        (tool.role, f"{tool.version or 'unknown'}, {tool.path}" + (f" (from {tool.origin})" if tool.origin else ""))
        for tool in review.tools
    ]
    if review.standard:
        rows.append(("PyTorch needs", f"C++{review.standard} or later"))
    rows.append(("architectures", ", ".join(review.images) or review.listed or "not set, so the build chooses"))
    if gpus:
        rows.append(("GPUs", ", ".join(gpus)))
    if review.trial:
        built = "built" if review.trial == "passed" else "did not build"
        rows.append(("trial", f"an empty kernel {built} with the settings below"))
    rows += [("not checked", reason) for reason in review.skipped]
    width = max(len(label) for label, _ in rows) + 2
    for label, text in rows:
        say(f"{label + ':':{width}}{printable(text)}")
    for finding in findings:
        say(f"\n{render(finding)}")
    if review.settings:
        if review.trial == "passed":
            say("\nSettings for the build:" if findings else "\nNo problem was found. Settings for the build:")
        else:
            say("\nSettings that failed:" if review.trial else "\nSettings that could not be tried:")
        _show_settings(review.settings)


def _show_settings(settings: Settings) -> None:
    common = f"{_export(settings.common)}; " if settings.common else ""
    say(printable(f"  PyTorch: {_export(settings.environment)}"))
    say(printable(f"  CMake:   {common}cmake {shlex.join(settings.cmake)}"))
    say(printable(f"  nvcc:    {common}{shlex.join(settings.nvcc)}"))


def _export(variables: dict[str, str]) -> str:
    return "export " + " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
