"""Settings that name all that a build needs, in each build system's spelling."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from . import archs
from .builds import ALLOW_UNSUPPORTED, NVCC_FLAGS, Build
from .programs import absolute, variable
from .pytorch import WAIVER

# These decide which headers and compiler passes are used, so a shell without them would build something else.
CARRIED = ["CPATH", "CPLUS_INCLUDE_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX"]


@dataclass(frozen=True)
class Plan:
    """A build with every fault fixed that can be."""

    build: Build
    host: str  # nvcc's host compiler
    cc: str  # the one that PyTorch gives it
    cxx: list[str]  # the compiler of .cpp files, then its flags; empty if there is none
    standard: int | None
    images: set[str]
    pytorch_images: set[str]
    for_pytorch: bool  # whether a PyTorch with CUDA is installed

    @property
    def pytorch_libraries(self) -> str:
        """The one directory of the toolkit that PyTorch gives the linker."""
        wide, plain = (os.path.join(self.build.home, name) for name in ("lib64", "lib"))
        return plain if os.path.exists(plain) and not os.path.exists(wide) else wide


@dataclass(frozen=True)
class Settings:
    environment: dict[str, str]  # serves PyTorch, and a CMake project that sets no architectures of its own
    common: dict[str, str]  # the part of it that the two commands need too
    cmake: list[str]
    nvcc: list[str]

    def adding(self, variables: Mapping[str, str]) -> Settings:
        return replace(self, environment={**self.environment, **variables}, common={**self.common, **variables})


def spell(plan: Plan) -> Settings:
    path, home = absolute(plan.build.compiler.path), plan.build.home
    environment = {
        "TORCH_CUDA_ARCH_LIST": archs.for_pytorch(plan.pytorch_images),
        "CUDAARCHS": archs.for_cmake(plan.images),
        "CUDA_HOME": home,
        "CUDACXX": path,
        "CC": plan.cc,
        "CUDAHOSTCXX": plan.host,
    }
    cmake = [
        f"-DCMAKE_CUDA_ARCHITECTURES={archs.for_cmake(plan.images)}",
        f"-DCMAKE_CUDA_COMPILER={path}",
        f"-DCMAKE_CUDA_HOST_COMPILER={plan.host}",
    ]
    command = [path, *archs.for_nvcc(plan.images).split(), "-ccbin", plan.host]
    if plan.cxx:
        environment["CXX"] = " ".join(plan.cxx)
        cmake.append(f"-DCMAKE_CXX_COMPILER={absolute(plan.cxx[0])}")
    if plan.standard:
        cmake += [f"-DCMAKE_{language}_STANDARD={plan.standard:02}" for language in ("CXX", "CUDA")]
        command.append(f"-std=c++{plan.standard:02}")
    if path != os.path.join(home, "bin", "nvcc") or "PYTORCH_NVCC" in os.environ:
        environment["PYTORCH_NVCC"] = path
    if variable(WAIVER):
        environment[WAIVER] = variable(WAIVER)

    common = {**{name: os.environ[name] for name in CARRIED if variable(name)}, **_nvcc_flags(plan.standard)}
    # The nvcc from PyPI looks in lib64, and its wheels fill lib.
    if libraries := _unsearched("libcudart_static.a", plan.build.dry_run.libraries, [os.path.join(home, "lib")]):
        command.append(f"-L{libraries}")
        common["LIBRARY_PATH"] = _first_in("LIBRARY_PATH", libraries)
    environment.update(common)
    if plan.for_pytorch:
        environment.update(_beyond_pytorchs_search(plan))
    return Settings(environment, common, cmake, command)


def _nvcc_flags(standard: int | None) -> dict[str, str]:
    """nvcc's flag variables, without what would overrule the other settings."""
    flags = {}
    for name in filter(variable, NVCC_FLAGS):
        text = re.sub(r"""(?<!\S)--?(ccbin|compiler-bindir)(=|\s+)("[^"]*"|'[^']*'|\S+)\s*""", "", variable(name))
        if standard:
            text = re.sub(r"(?<!\S)--?std[= ]\S+", f"-std=c++{standard:02}", text)
        flags[name] = text.strip()
    # Only CMake reads CUDAFLAGS.
    if ALLOW_UNSUPPORTED in variable("CUDAFLAGS") and ALLOW_UNSUPPORTED not in " ".join(flags.values()):
        flags["NVCC_APPEND_FLAGS"] = f"{flags.get('NVCC_APPEND_FLAGS', '')} {ALLOW_UNSUPPORTED}".strip()
    return flags


def _beyond_pytorchs_search(plan: Plan) -> dict[str, str]:
    """PyTorch looks directly under CUDA_HOME, and conda keeps the toolkit's files under targets/."""
    of_nvcc = plan.build.dry_run
    folders = {
        "CPATH": _unsearched("cuda_runtime.h", [os.path.join(plan.build.home, "include")], of_nvcc.includes),
        "LIBRARY_PATH": _unsearched("libcudart.so", [plan.pytorch_libraries], of_nvcc.libraries),
    }
    return {name: _first_in(name, folder) for name, folder in folders.items() if folder}


def _unsearched(name: str, searched: Iterable[str], others: Iterable[str]) -> str | None:
    """The first of `others` that has the file, if none of `searched` does."""
    if any(os.path.exists(os.path.join(folder, name)) for folder in searched):
        return None
    return next((folder for folder in others if os.path.exists(os.path.join(folder, name))), None)


def _first_in(name: str, folder: str) -> str:
    return ":".join(dict.fromkeys([folder, *filter(None, variable(name).split(":"))]))
