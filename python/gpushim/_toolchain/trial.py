"""Builds an empty kernel with the settings that will be printed.

It does so in the user's environment plus the settings, which is what pasting them gives. It then links again with the
settings alone, to learn whether they depend on a search path that they do not name.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from . import archs, compilers
from .programs import Unusable, ask, variable, words_of
from .settings import Plan, Settings

TIMEOUT = 300  # for one step, which takes a second for each architecture on an idle machine
# Long, and mostly beside the point, so the settings name these only if the build fails without them.
SEARCH_PATHS = ["PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH"]
KERNEL = "__global__ void empty();\n__global__ void empty() {}\n"


@dataclass(frozen=True)
class Step:
    action: str  # completes "nvcc cannot …"
    command: list[str]
    by_nvcc: bool = True  # or else by the C++ compiler
    flags_from: str | None = None  # a variable whose words are in the command


@dataclass(frozen=True)
class Failure:
    step: Step
    output: str


@dataclass(frozen=True)
class Outcome:
    settings: Settings  # with any search path that they turned out to need
    failure: Failure | None = None
    complete: bool = True  # False if they need some other variable of this shell, as a compiler's wrapper may


def run(plan: Plan, settings: Settings) -> Outcome:
    """Raises Unusable if there is no verdict."""
    try:
        with tempfile.TemporaryDirectory(prefix="gpushim-") as scratch:
            compiles, links = _steps(plan, settings, Path(scratch))
            if failure := _first_failure([*compiles, *links], settings.environment, inherit=True):
                return Outcome(settings, failure)
            needed = _needed_paths(links, settings)
            return Outcome(settings.adding(needed or {}), complete=needed is not None)
    except OSError as error:
        raise Unusable(f"could not write its files: {error.strerror or error}") from None


def _steps(plan: Plan, settings: Settings, scratch: Path) -> tuple[list[Step], list[Step]]:
    """Those that compile the kernel, and the quick ones that use the result."""
    kernel, host, extension = (scratch / name for name in ("empty.cu", "host.cpp", "extension.cpp"))
    # PyTorch's own headers are too slow to compile here. They include this one, which a partial toolkit cannot compile.
    kernel.write_text(("#include <cuda_fp16.h>\n" if plan.for_pytorch else "") + KERNEL)
    extension.write_text("#include <cuda_runtime.h>\n")
    host.write_text("#include <cstddef>\n")
    compiled, linked = str(scratch / "empty.o"), str(scratch / "empty.so")

    # A -keep among the user's flags must not fill the working directory.
    extra = ["-Xcompiler=-fPIC", f"-keep-dir={scratch}"]
    standard = [f"-std=c++{plan.standard:02}"] if plan.standard else []
    action = "compile an empty kernel" + (" with cuda_fp16.h, which PyTorch includes" if plan.for_pytorch else "")
    compiles = [Step(action, [*settings.nvcc, *extra, "-c", str(kernel), "-o", compiled])]

    def variant(condition: str, ccbin: str, flags: list[str], images: set[str]) -> Step:
        target = archs.for_nvcc({archs.ordered(images)[0]})
        command = [settings.nvcc[0], "-ccbin", ccbin, *flags, target, *standard, *extra, "-c", str(kernel)]
        return Step(f"compile an empty kernel {condition}", [*command, "-o", str(scratch / "variant.o")])

    if plan.for_pytorch and plan.cc != compilers.c_twin(plan.host):
        compiles.append(variant("with CC as its host compiler, as PyTorch does", plan.cc, [], plan.pytorch_images))
    if variable("CUDAFLAGS"):
        step = variant("with CUDAFLAGS, as CMake does", plan.host, words_of("CUDAFLAGS"), plan.images)
        compiles.append(replace(step, flags_from="CUDAFLAGS"))

    links = [Step("link an empty kernel", [*settings.nvcc, *extra, "-shared", str(host), compiled, "-o", linked])]
    cxx = [*plan.cxx, *words_of("CXXFLAGS"), *standard, "-fPIC"]
    if plan.cxx and plan.for_pytorch:
        include = [] if plan.build.home == "/usr" else [f"-I{plan.build.home}/include"]
        command = [*cxx, *include, "-shared", str(extension), compiled, f"-L{plan.pytorch_libraries}", "-lcudart"]
        action = "build an empty extension as PyTorch does"
        links.append(Step(action, [*command, "-o", linked], by_nvcc=False, flags_from="CXXFLAGS"))
    elif plan.cxx:
        command = [*cxx, "-c", str(host), "-o", str(scratch / "host.o")]
        links.append(Step("compile an empty file", command, by_nvcc=False, flags_from="CXXFLAGS"))
    return compiles, links


def _first_failure(steps: Iterable[Step], variables: Mapping[str, str], *, inherit: bool) -> Failure | None:
    prefix = [*([] if inherit else ["-i"]), *(f"{name}={value}" for name, value in variables.items())]
    for step in steps:
        # The shell is there because env would take a program with "=" in its path for a variable.
        worked, output = ask(
            "/usr/bin/env", *prefix, "/bin/sh", "-c", 'exec "$@"', "sh", *step.command, seconds=TIMEOUT
        )
        if not worked:
            return Failure(step, output)
    return None


def _needed_paths(steps: list[Step], settings: Settings) -> dict[str, str] | None:
    """Those that a clean shell lacks, or None if all of them together are not enough."""
    bare = {"PATH": "/usr/bin:/bin", "TMPDIR": tempfile.gettempdir(), "HOME": variable("HOME"), **settings.environment}
    if not _first_failure(steps, bare, inherit=False):
        return {}
    needed = {name: os.environ[name] for name in SEARCH_PATHS if variable(name) and name not in settings.environment}
    if _first_failure(steps, {**bare, **needed}, inherit=False):
        return None
    for name in list(needed):
        fewer = {other: value for other, value in needed.items() if other != name}
        if not _first_failure(steps, {**bare, **fewer}, inherit=False):
            needed = fewer
    return needed
