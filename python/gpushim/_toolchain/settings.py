"""Settings that work, in each build system's spelling."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass

from . import archs, nvcc
from .builds import NVCC_FLAGS, Build
from .compilers import Compiler
from .programs import variable


@dataclass(frozen=True)
class Settings:
    environment: dict[str, str]  # serves PyTorch, and a CMake project that sets no architectures of its own
    cmake: list[str]
    nvcc: list[str]


def spell(build: Build, images: set[str], standard: int | None, host: Compiler | None, *, pin_nvcc: bool) -> Settings:
    """`host` replaces the compilers. With `pin_nvcc`, every build system is told which nvcc to take."""
    path = os.path.abspath(build.compiler.path)
    environment = {"TORCH_CUDA_ARCH_LIST": archs.for_pytorch(images), "CUDAARCHS": archs.for_cmake(images)}
    cmake = [f"-DCMAKE_CUDA_ARCHITECTURES={archs.for_cmake(images)}"]
    command = [path, *archs.for_nvcc(images).split()]
    if standard:
        cmake += [f"-DCMAKE_{language}_STANDARD={standard:02}" for language in ("CXX", "CUDA")]
        command.append(f"-std=c++{standard:02}")
    if pin_nvcc:
        home = nvcc.home_of(path)
        in_home = path == os.path.join(home, "bin", "nvcc")  # not so for a wrapper, or ccache's link
        environment.update({"CUDA_HOME": home} if in_home else {}, CUDACXX=path)
        if not in_home or variable("PYTORCH_NVCC"):
            environment["PYTORCH_NVCC"] = path
        cmake.append(f"-DCMAKE_CUDA_COMPILER={path}")
    if host:
        environment.update(CC=host.c_compiler, CXX=host.path, CUDAHOSTCXX=host.path)
        cmake += [f"-DCMAKE_{role}_COMPILER={host.path}" for role in ("CXX", "CUDA_HOST")]
        if build.host.origin in NVCC_FLAGS:  # of two, nvcc takes the last
            flags = f"{variable('NVCC_APPEND_FLAGS')} -ccbin {shlex.quote(host.path)}"
            environment["NVCC_APPEND_FLAGS"] = flags.strip()
    if ccbin := host or build.ccbin:
        command += ["-ccbin", ccbin.path]
    return Settings(environment, cmake, command)
