"""Whether the host compilers fit nvcc, PyTorch and the C++ standard."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from .._output import new_finding
from .._records import Finding, Severity
from . import compilers, nvcc
from .builds import ALLOW_UNSUPPORTED, NVCC_FLAGS, Build, cxx, setuptools_cxx
from .compilers import Compiler
from .programs import LAUNCHERS, Choice, Unusable, absolute, dotted, variable
from .pytorch import WAIVER, Limit, PyTorch
from .standards import FIRST_COMPILERS

# CUDA's headers test the upper limits only. This is from its installation guide.
OLDEST_GCC_OF_NVCC = 6


@dataclass(frozen=True)
class HostRules:
    build: Build
    torch: PyTorch | None
    standard: int | None

    def floor(self, family: str) -> tuple[int, str]:
        """The oldest major version that will do, and for what."""
        floors = [(OLDEST_GCC_OF_NVCC if family == "gcc" else 0, str(self.build.toolkit))]
        if self.standard:
            floors.append((FIRST_COMPILERS.get(self.standard, {}).get(family, 0), f"C++{self.standard}"))
        if self.torch:
            floors.append((self.torch.oldest.get(family, 0), f"PyTorch {self.torch.version}"))
        return max(floors)

    def too_old(self, compiler: Compiler) -> bool:
        return compiler.version[0] < self.floor(compiler.family)[0]

    def too_new(self, compiler: Compiler) -> bool:
        return compiler.version[0] > self.build.dry_run.newest.get(compiler.family, compiler.version[0])

    def span(self, family: str) -> str:
        oldest, newest = self.floor(family)[0], self.build.dry_run.newest.get(family)
        if newest is None:
            return f"{family} {oldest} or later"
        return f"{family} {oldest} to {newest}" if oldest else f"{family} {newest} or earlier"

    def cxx_limit(self, program: str) -> Limit | None:
        return self.torch.cxx_limit(program, self.build.toolkit.version) if self.torch else None

    def pytorch_refuses(self, program: str) -> bool:
        """Whether a setup.py stops when CXX starts with this word. It takes a launcher for version 0.0.0."""
        limit = self.cxx_limit(program)
        if not limit:
            return False
        if not program or os.path.basename(program) in LAUNCHERS:
            return True
        with suppress(Unusable):
            compiler = compilers.describe(absolute(program))
            return compiler is not None and not limit.admits(compiler.version)
        return False

    @cached_property
    def better(self) -> Compiler | None:
        """An installed compiler that fits, and that nvcc can run."""
        for compiler in compilers.installed():
            with suppress(Unusable):
                fits = not self.too_old(compiler) and not self.too_new(compiler)
                fits = fits and not self.pytorch_refuses(compiler.path)
                if fits and not nvcc.dry_run(self.build.compiler.path, compiler.path).failure:
                    return compiler
        return None

    def judge_host(self) -> Iterator[Finding]:
        if self.build.without_launcher is not self.build:
            yield self._not_one_program()
        yield from replace(self, build=self.build.without_launcher).judge_host_program()

    def judge_host_program(self) -> Iterator[Finding]:
        choice, failure = self.build.host, self.build.dry_run.failure
        compiler = None
        with suppress(Unusable):
            compiler = compilers.describe(choice.path)
        if compiler and self.too_new(compiler):
            flags = " ".join(map(variable, [*NVCC_FLAGS, "CUDAFLAGS"]))
            severity: Severity = "note" if ALLOW_UNSUPPORTED in flags else "error"
            yield self._finding(choice, compiler, f"{compiler} is too new for {self.build.toolkit}", severity)
        elif compiler and self.too_old(compiler):
            yield self._too_old(choice, compiler)
        elif failure and "host compiler" in failure:
            yield self._finding(
                choice, compiler, f"{self.build.toolkit} cannot run its host compiler", evidence=failure
            )

    def judge_cxx(self, choice: Choice) -> Iterator[Finding]:
        """nvcc never sees the compiler of .cpp files, so its upper limit does not apply."""
        try:
            compiler = compilers.describe(choice.path)
        except Unusable as error:
            yield self._finding(choice, None, f"the C++ compiler {error}")
            return
        if compiler and self.too_old(compiler):
            yield self._too_old(choice, compiler)

    def judge_pytorchs_limit(self) -> Iterator[Finding]:
        given, meant = setuptools_cxx(), cxx()
        if not self.torch or not given or not self.pytorch_refuses(given.path):
            return
        builder = f"PyTorch {self.torch.version}'s extension builder"
        why = f"a setup.py stops on this unless {WAIVER}=1; cpp_extension.load does not check"
        if not given.path or os.path.basename(given.path) in LAUNCHERS:
            yield new_finding(
                "host-compiler",
                "error",
                f"{builder} takes the first word of CXX as the compiler, but CXX is {os.environ.get('CXX')!r}",
                f"set CXX to {meant.path if meant else 'the compiler alone'}",
                why=why,
            )
            return
        path = absolute(given.path)
        compiler = compilers.describe(path)
        if compiler and self.too_old(compiler) and meant and os.path.realpath(meant.path) == os.path.realpath(path):
            return  # judge_cxx has said so
        name = os.path.basename(path)
        if name.startswith("clang") and shutil.which(name) and not self.pytorch_refuses(name):
            fix = f"set CXX to {name}, without a directory, or PyTorch holds it to gcc's limit"
        elif self.better:
            fix = f"use {self.better}: set CXX to {self.better.path}"
        else:
            fix = f"install a g++ {self.cxx_limit('g++') or self.cxx_limit(given.path)}, and point CXX at it"
        yield new_finding(
            "host-compiler",
            "error",
            f"{builder} refuses {compiler} with CUDA {dotted(self.build.toolkit.version)}",
            fix,
            file=path,
            found=f"{compiler}, from {given.origin}",
            needs=f"a version {self.cxx_limit(given.path)}",
            why=why,
        )

    def _not_one_program(self) -> Finding:
        given = self.build.host
        return new_finding(
            "host-compiler",
            "error",
            f"nvcc takes one program as its host compiler, but {given.origin} is {os.environ[given.origin]!r}",
            f"set {given.origin} to {self.build.without_launcher.host.path}; a launcher such as ccache can go in "
            "PYTORCH_NVCC or CMAKE_CUDA_COMPILER_LAUNCHER",
            file=given.path or None,
            evidence=self.build.dry_run.failure,
        )

    def _too_old(self, choice: Choice, compiler: Compiler) -> Finding:
        return self._finding(choice, compiler, f"{compiler} is too old for {self.floor(compiler.family)[1]}")

    def _finding(
        self, choice: Choice, compiler: Compiler | None, summary: str, severity: Severity = "error", **details: str
    ) -> Finding:
        if better := self.better:
            fix = f"use {better}: set CC to {compilers.c_twin(better.path)}, and CXX and CUDAHOSTCXX to {better.path}"
        else:
            fix = f"install {self.span('gcc')} with its g++, and point CC, CXX and CUDAHOSTCXX at it"
        if choice.origin in NVCC_FLAGS:
            fix = f"take -ccbin out of {choice.origin}, and {fix}"
        return new_finding(
            "host-compiler",
            severity,
            summary,
            fix,
            file=choice.path,
            found=f"{compiler}, from {choice.origin}" if compiler else f"named by {choice.origin}",
            needs=self.span(compiler.family if compiler else "gcc"),
            **details,
        )
