"""Whether an architecture list is one that nvcc accepts, and that covers the GPUs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._output import UsageError, new_finding
from .._records import Finding, Severity
from .._tools import runs_on
from . import archs, nvcc, pytorch_archs
from .archs import ArchList, arch_of, number_of, ordered
from .builds import Build
from .programs import Version, dotted, variable
from .pytorch import PyTorch

# gpushim reads any spelling, but the programs that read these variables take only their own.
_PYTORCH_ENTRY = r"(\d+\.\d[af]?(\+PTX)?|[A-Z][a-z]+(\+Te[a-z]+)?)"
READERS = {
    "TORCH_CUDA_ARCH_LIST": ("PyTorch", rf"native|{_PYTORCH_ENTRY}([ ;]{_PYTORCH_ENTRY})*", archs.for_pytorch),
    "CUDAARCHS": ("CMake", r"all|all-major|native|;*(\d+[af]?(-real|-virtual)?(;+|$))+", archs.for_cmake),
}


@dataclass(frozen=True)
class Request:
    text: str
    origin: str
    parsed: ArchList | UsageError


def requests(typed: str | None, torch: PyTorch | None) -> list[Request]:
    """A bad `typed` raises UsageError. A bad variable is the environment's fault, and becomes a finding."""
    generations = torch.generations if torch else {}
    around = variable("NVCC_PREPEND_FLAGS"), variable("NVCC_APPEND_FLAGS")
    if typed is not None:
        return [Request(typed, "--archs", archs.parse(typed, generations, *around))]
    found = []
    for name in READERS:
        # PyTorch does not strip spaces from its variable.
        text = os.environ.get(name, "") if name == pytorch_archs.VARIABLE and torch else variable(name)
        if text and (name, text.upper()) != ("CUDAARCHS", "OFF"):
            try:
                found.append(Request(text, name, archs.parse(text, generations, *around)))
            except UsageError as error:
                found.append(Request(text, name, error))
    return found


@dataclass(frozen=True)
class ArchRules:
    build: Build
    torch: PyTorch | None
    gpus: Sequence[int]
    local_gpus: Sequence[int] | None  # None if the driver did not answer
    driver: Version | None  # of the machine that has `gpus`

    @property
    def plain(self) -> list[int]:
        return sorted(int(arch) for arch in self.build.toolkit.archs if arch.isdigit())

    @property
    def default(self) -> set[str]:
        arch = self.build.dry_run.default_arch or self.plain[0]
        return {f"sm_{arch}", f"compute_{arch}"}

    def accepts(self, image: str) -> bool:
        return arch_of(image) in self.build.toolkit.archs

    def images(self, request: Request | None) -> set[str]:
        """What the list stands for, with this nvcc on this machine."""
        if not request or not isinstance(request.parsed, ArchList):
            return set()
        images = request.parsed.images | set(filter(self.accepts, request.parsed.added))
        keywords = request.parsed.keywords
        majors = [self.plain[0], *(arch for arch in self.plain if arch % 10 == 0)]
        if keywords & {"all", "all-major"}:
            images |= {f"sm_{arch}" for arch in (self.plain if "all" in keywords else majors)}
            images.add(f"compute_{majors[-1]}")
        if "native" in keywords:
            images |= {f"sm_{gpu}" for gpu in self.local_gpus or ()} or self.default
        return images

    def best_image(self, gpu: int) -> str | None:
        images = [f"{kind}_{arch}" for kind in ("sm", "compute") for arch in reversed(self.plain)]
        return next((image for image in images if runs_on(image, gpu)), None)

    def working(self, request: Request | None) -> set[str]:
        """The list without what nvcc refuses, and with what the GPUs lack."""
        asked = set() if self._is_native_without_gpu(request) else self.images(request)
        images = set(filter(self.accepts, asked))
        for gpu in self.gpus:
            best = self.best_image(gpu)
            if best and not any(runs_on(image, gpu) for image in images if image.startswith("sm")):
                images.add(best)
        if not images:
            return self.images(Request("", "", ArchList(keywords={"all-major"})))
        # A refused entry may have been the one that served later GPUs.
        if any(not self.accepts(image) and not image.startswith("sm") for image in asked) or not asked:
            images.add(f"compute_{number_of(arch_of(ordered(images)[-1]))}")
        return images

    def for_pytorch(self, images: set[str]) -> set[str]:
        return pytorch_archs.nearest(images, self.torch, self.build.toolkit.archs)

    def judge_missing_list(self, requests: Sequence[Request]) -> Iterator[Finding]:
        """Without a list, PyTorch builds for the GPUs that it sees, and fails if there are none."""
        origins = {request.origin for request in requests}
        if not self._has_builder or self.local_gpus is None or self.local_gpus or origins - {"CUDAARCHS"}:
            return
        images = self.for_pytorch(self.working(requests[0] if requests else None))
        yield new_finding(
            "arch-not-covered",
            "warning" if origins else "error",  # CUDAARCHS alone suggests a CMake build
            f"a PyTorch build cannot start: {pytorch_archs.VARIABLE} is not set, and this machine shows no GPU",
            f'set {pytorch_archs.VARIABLE}="{archs.for_pytorch(images)}"; if the project has a list of its own, '
            "pass that with --archs",
            why="PyTorch's builder stops with `IndexError: list index out of range`",
        )

    def judge(self, request: Request | None) -> Iterator[Finding]:
        if request is None:
            # Projects have lists of their own, so only a GPU that no list could serve is a fault.
            yield from (self._beyond_nvcc(gpu) for gpu in self.gpus if not self.best_image(gpu))
            return
        listed = f"{request.text} (from {request.origin})"
        if not isinstance(request.parsed, ArchList):
            summary = f"{request.origin} is not a list of architectures"
            yield new_finding("unsupported-arch", "error", summary, self._fix(request), why=str(request.parsed))
            return
        images = self.images(request)
        if refused := [image for image in images | request.parsed.sources if not self.accepts(image)]:
            yield self._refusal(request, refused, listed)
        elif complaint := nvcc.complaint_about(self.build.toolkit.path, request.parsed.flags):
            summary = f"{self.build.toolkit} refuses these flags for architectures"
            yield new_finding("unsupported-arch", "error", summary, self._fix(request), found=listed, why=complaint)
        if lost := ", ".join(request.parsed.overridden):
            yield new_finding(
                "arch-not-covered",
                "warning",
                f"nvcc keeps only the last -arch, so {request.parsed.winner} drops {lost}",
                "give each architecture a flag of the form -gencode arch=compute_80,code=sm_80",
                found=listed,
            )
        if self.torch and self.torch.cuda and self.torch.archs and request.origin != "CUDAARCHS":
            yield from self._judge_for_builder(request, self.torch, listed)
        else:
            yield from self._judge_spelling(request, listed)
        if self._is_native_without_gpu(request) and self.local_gpus is not None:
            stops = request.origin == "CUDAARCHS" or self._has_builder
            yield new_finding(
                "arch-not-covered",
                "error" if stops else "warning",
                "`native` names no GPU on this machine, which has none",
                self._fix(request),
                found=listed,
                why=f"nvcc then builds for its default, {ordered(self.default)[0]}, and CMake and PyTorch stop",
            )
        for gpu in self.gpus:
            yield from self._judge_gpu(request, set(filter(self.accepts, images)), gpu)

    @property
    def _has_builder(self) -> bool:
        return bool(self.torch and self.torch.cuda)

    def _is_native_without_gpu(self, request: Request | None) -> bool:
        parsed = request.parsed if request else None
        return isinstance(parsed, ArchList) and "native" in parsed.keywords and not self.local_gpus

    def _fix(self, request: Request) -> str:
        images = self.working(request)
        if request.origin == pytorch_archs.VARIABLE:
            images = self.for_pytorch(images)
        if request.origin in READERS:
            return f'set {request.origin}="{READERS[request.origin][2](images)}"'
        return f'build for "{archs.for_pytorch(images)}", which CMake spells "{archs.for_cmake(images)}"'

    def _refusal(self, request: Request, refused: list[str], listed: str) -> Finding:
        names = ordered({f"sm_{arch_of(image)}" for image in refused})
        dropped = number_of(arch_of(names[0])) < self.plain[0]
        return new_finding(
            "unsupported-arch",
            "error",
            f"{self.build.toolkit} cannot compile for {', '.join(names)}",
            self._fix(request),
            file=self.build.toolkit.path,
            has=", ".join(f"sm_{arch}" for arch in self.plain),
            found=listed,
            why=f"if you need {names[0]}, it takes {'an older' if dropped else 'another'} toolkit",
            archs=names,
        )

    def _judge_spelling(self, request: Request, listed: str) -> Iterator[Finding]:
        """A warning, since some projects read the variables for themselves."""
        if request.origin not in READERS:
            return
        reader, spelling, _ = READERS[request.origin]
        if not re.fullmatch(spelling, request.text):
            summary = f"{request.origin} is not spelt as {reader} reads it"
            yield new_finding("unsupported-arch", "warning", summary, self._fix(request), found=listed)

    def _judge_for_builder(self, request: Request, torch: PyTorch, listed: str) -> Iterator[Finding]:
        """Only the variable is sure to reach the builder: --archs may stand for a project's own -gencode flags."""
        in_variable = request.origin == pytorch_archs.VARIABLE
        severity: Severity = "error" if in_variable else "warning"
        builder = f"PyTorch {torch.version}'s extension builder"
        images = ordered(image for image in self.images(request) if not pytorch_archs.knows(image, torch))
        # What nvcc refuses has a finding already, and what a keyword adds is not the user's choice.
        unknown = {archs.with_dot(arch_of(image)): image for image in images}
        typed = request.parsed.images if isinstance(request.parsed, ArchList) else set()
        if named := [arch for arch, image in unknown.items() if self.accepts(image) and image in typed]:
            nearest = archs.for_pytorch(self.for_pytorch(self.working(request)))
            yield new_finding(
                "unsupported-arch",
                severity,
                f"{builder} does not know {', '.join(named)}",
                f'set {pytorch_archs.VARIABLE}="{nearest}", or give nvcc its -gencode flags through extra_compile_args',
                found=listed,
            )
        elif in_variable:
            entries = pytorch_archs.rejected(request.text, torch)
            if entries := [entry for entry in entries if entry.removesuffix("+PTX") not in unknown]:
                quoted = ", ".join(repr(entry) if entry else "an empty entry" for entry in entries)
                yield new_finding(
                    "unsupported-arch",
                    severity,
                    f"{builder} rejects {quoted} in {request.origin}",
                    self._fix(request),
                    found=f"{request.text!r} (from {request.origin})",
                    why="it takes entries such as 8.6 and 9.0+PTX, with one semicolon or space between them",
                )

    def _beyond_nvcc(self, gpu: int) -> Finding:
        return new_finding(
            "arch-not-covered",
            "error",
            f"{self.build.toolkit} can build nothing that runs on sm_{gpu}",
            f"point CUDA_HOME at an older toolkit, whose `nvcc --list-gpu-code` has sm_{gpu}",
            file=self.build.toolkit.path,
            needs=f"sm_{gpu}",
        )

    def _judge_gpu(self, request: Request, images: set[str], gpu: int) -> Iterator[Finding]:
        usable = [image for image in images if runs_on(image, gpu)]
        best = self.best_image(gpu)
        if any(image.startswith("sm") for image in usable):
            return
        if not best:
            yield self._beyond_nvcc(gpu)
            return
        details = {"has": f"{', '.join(ordered(images)) or 'nothing'} (from {request.origin})", "needs": f"sm_{gpu}"}
        if not usable:
            summary = f"the build would have no code for sm_{gpu}"
            yield new_finding("arch-not-covered", "error", summary, self._fix(request), **details)
            return
        fix = self._fix(request) if best.startswith("sm") else f"use a newer toolkit, which knows sm_{gpu}"
        if self.driver and self.driver < self.build.toolkit.version:
            summary = (
                f"sm_{gpu} would get only PTX from {self.build.toolkit}, and the driver is for {dotted(self.driver)}"
            )
            yield new_finding("ptx-too-new", "error", summary, fix, **details)
        else:
            summary = f"sm_{gpu} would get only PTX, which the driver must compile at start-up"
            yield new_finding("jit-only", "warning", summary, fix, **details)
