"""Whether PyTorch has CUDA, and nvcc is of the same release."""

from __future__ import annotations

from collections.abc import Iterator

from .._output import new_finding
from .._records import Finding
from . import nvcc
from .builds import Build
from .programs import dotted
from .pytorch import PyTorch


def replacement(build: Build, torch: PyTorch | None) -> nvcc.Nvcc | None:
    """An installed toolkit that is nearer to PyTorch's."""
    if not torch or not torch.cuda or build.toolkit.version == torch.cuda:
        return None
    major = torch.cuda[0]
    fitting = [toolkit for toolkit in nvcc.installed() if toolkit.version[0] == major]
    exact = next((toolkit for toolkit in fitting if toolkit.version == torch.cuda), None)
    return exact or (fitting[0] if fitting and build.toolkit.version[0] != major else None)


def without_cuda(torch: PyTorch) -> Finding:
    return new_finding(
        "toolkit-mismatch",
        "error",
        f"PyTorch {torch.version} was built without CUDA, so it cannot build a CUDA extension",
        "install a PyTorch for nvcc's CUDA release; if the build does not use PyTorch, pass --ignore toolkit-mismatch",
        file=torch.path,
        why="its builder says that CUDA_HOME is not set, whatever that holds",
    )


def judge(build: Build, torch: PyTorch | None) -> Iterator[Finding]:
    if not torch or not torch.cuda or build.toolkit.version == torch.cuda:
        return
    found, needed = dotted(build.toolkit.version), dotted(torch.cuda)
    fatal = build.toolkit.version[0] != torch.cuda[0]
    if better := replacement(build, torch):
        home = nvcc.home_of(better.path)
        fix = f"use CUDA {dotted(better.version)}: set CUDA_HOME to {home}, and CUDACXX to {better.path}"
    else:
        fix = f"install the CUDA {needed} toolkit and point CUDA_HOME at it, or install a PyTorch for CUDA {found}"
    yield new_finding(
        "toolkit-mismatch",
        "error" if fatal else "warning",
        f"nvcc is from CUDA {found}, and PyTorch {torch.version} was built with {needed}",
        fix,
        file=build.compiler.path,
        found=f"CUDA {found}, from {build.compiler.origin}",
        needs=f"CUDA {torch.cuda[0]}.x" if fatal else None,
        why=None if fatal else "PyTorch warns of another minor release, and the build usually works",
    )
