"""Checks a CUDA build's settings without compiling anything."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from .._records import Finding
from . import arch_rules, builds, compilers, nvcc, pytorch, standards, toolkit_rules
from .arch_rules import ArchRules
from .archs import ArchList, ordered
from .builds import Build
from .host_rules import HostRules
from .programs import Choice, Unusable, dotted, version_of
from .settings import Settings, spell

__all__ = ["Review", "Settings", "Tool", "check"]


@dataclass(frozen=True)
class Tool:
    role: str
    version: str | None
    path: str
    origin: str | None = None


@dataclass
class Review:
    findings: list[Finding] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # why a check could not run
    tools: list[Tool] = field(default_factory=list)
    images: list[str] = field(default_factory=list)  # what the architecture list stands for
    listed: str | None = None  # that list as it was given
    standard: int | None = None  # the oldest that PyTorch's headers take
    settings: Settings | None = None
    nvcc_problem: str | None = None

    @property
    def summary(self) -> str:
        named = [tool.version for tool in self.tools if tool.role in {"nvcc", "host compiler", "PyTorch"}]
        return "no usable nvcc" if self.nvcc_problem else ", ".join(filter(None, named))


def check(
    archs: str | None = None,
    gpus: Sequence[int] = (),
    std: int | str | None = None,
    *,
    local_gpus: Sequence[int] | None = None,
    driver: str | None = None,
) -> Review:
    """`gpus`, such as [90], are those to cover, and `driver` is the CUDA release that their driver supports.

    `local_gpus` are what `native` means, if not the same. Only a bad `archs` or `std` raises UsageError.
    """
    torch = pytorch.find()
    required = _Requirements(
        torch,
        arch_rules.requests(archs, torch),
        standards.chosen(std),
        gpus,
        gpus if local_gpus is None else local_gpus,
        driver,
    )
    review = Review(standard=torch.standard if torch else None)
    if request := required.request:
        review.listed = f"{request.text} (from {request.origin})"
        # What `all` and `native` stand for is added once nvcc has answered.
        review.images = ordered(request.parsed.images) if isinstance(request.parsed, ArchList) else []
    build = builds.stated(has_pytorch=torch is not None)
    try:
        if build:
            _review_builds(review, build, required)
        else:
            review.nvcc_problem = "no nvcc is on PATH, under CUDA_HOME or in CUDACXX"
    except Unusable as error:
        other = next(nvcc.installed(), None)
        review.nvcc_problem = f"{build and build.compiler} {error}" + (f"; {other.path} works" if other else "")
    if review.nvcc_problem:
        review.skipped.append(f"all that depends on nvcc: {review.nvcc_problem}")
        review.findings = list(standards.judge(required.standard, None, torch))
    if torch:
        cuda = f"CUDA {dotted(torch.cuda)}" if torch.cuda else "no CUDA"
        review.tools.append(Tool("PyTorch", f"PyTorch {torch.version} ({cuda})", torch.path))
        if not torch.cuda:
            review.skipped.append("nvcc against PyTorch: this PyTorch was built without CUDA")
        if not torch.standard:
            review.skipped.append("the C++ standard: this PyTorch's headers name none")
    return review


@dataclass(frozen=True)
class _Requirements:
    """What is asked of a build, whichever programs it takes."""

    torch: pytorch.PyTorch | None
    requests: list[arch_rules.Request]
    standard: standards.Standard | None
    gpus: Sequence[int]
    local_gpus: Sequence[int]
    driver: str | None

    @property
    def request(self) -> arch_rules.Request | None:
        return self.requests[0] if self.requests else None

    def arch_rules(self, build: Build) -> ArchRules:
        return ArchRules(
            build, self.torch, self.gpus, self.local_gpus, version_of(self.driver) if self.driver else None
        )

    def host_rules(self, build: Build) -> HostRules:
        return HostRules(build, self.torch, standards.working(self.standard, build.toolkit, self.torch))

    def judge_compilers(self, build: Build) -> list[Finding]:
        rules, cxx = self.host_rules(build), builds.cxx()
        found = list(rules.judge_host())
        if cxx:
            found += [each for each in rules.judge_cxx(cxx) if each.summary not in {seen.summary for seen in found}]
        return found

    def judge(self, build: Build) -> Iterator[Finding]:
        yield from toolkit_rules.judge(build, self.torch)
        yield from self.judge_compilers(build)
        yield from standards.judge(self.standard, build.toolkit, self.torch)
        for request in [self.request, *self.requests[1:]]:
            yield from self.arch_rules(build).judge(request)


def _review_builds(review: Review, build: Build, required: _Requirements) -> None:
    review.findings = list(required.judge(build))
    review.images = ordered(required.arch_rules(build).images(required.request))
    review.tools = _tools(build)
    if cxx := builds.cxx():
        review.tools.append(_compiler("C++ compiler", cxx))
    review.skipped += _gaps(build.without_launcher, review)

    own = _tools(build)
    others = {}
    for system, other in builds.of_build_systems(has_pytorch=required.torch is not None).items():
        try:
            differing = [theirs for theirs, ours in zip(_tools(other), own) if not _same(theirs, ours)]
            if differing:
                review.findings += _of_other_build(system, other, required, review.findings)
        except Unusable as error:
            review.skipped.append(f"a {system} build: {other.compiler} {error}")
            continue
        others[system] = other
        review.tools += [replace(tool, role=f"{system}'s {tool.role}") for tool in differing]
    review.settings = _settings(build, list(others.values()), required)


def _of_other_build(system: str, build: Build, required: _Requirements, known: list[Finding]) -> list[Finding]:
    """Warnings only, since the user may never run that build system."""
    said = {finding.summary for finding in known}
    return [
        replace(finding, severity="warning", summary=f"in a {system} build, {finding.summary}", text="")
        for finding in required.judge(build)
        if finding.severity == "error" and finding.summary not in said
    ]


def _tools(build: Build) -> list[Tool]:
    toolkit = Tool("nvcc", f"nvcc {dotted(build.toolkit.version)}", build.compiler.path, build.compiler.origin)
    return [toolkit, _compiler("host compiler", build.host)]


def _compiler(role: str, choice: Choice) -> Tool:
    compiler = None
    with suppress(Unusable):
        compiler = compilers.describe(choice.path)
    return Tool(role, str(compiler) if compiler else None, choice.path, choice.origin)


def _same(one: Tool, other: Tool) -> bool:
    """gcc and g++ of one release count as the same, and so do an nvcc and a wrapper around it."""
    return one.version == other.version and (one.version is not None or one.path == other.path)


def _gaps(build: Build, review: Review) -> Iterator[str]:
    blamed = {finding.details.get("file") or "" for finding in review.findings if finding.code == "host-compiler"}
    for tool in review.tools:
        if tool.version is None and tool.path not in blamed:
            yield f"the {tool.role}: {tool.path} is neither gcc nor clang"
    if build.dry_run.failure and not blamed:
        yield f"nvcc's own choice of host compiler: {build.dry_run.failure}"
    if not build.dry_run.newest:
        yield "the newest host compiler that nvcc takes: its crt/host_config.h was not found"


def _settings(build: Build, others: list[Build], required: _Requirements) -> Settings:
    better = toolkit_rules.replacement(build, required.torch)
    pin_nvcc = bool(better) or any(other.toolkit.version != build.toolkit.version for other in others)
    if better:
        build = Build(Choice(better.path, "CUDACXX"), build.ccbin)
    # With that nvcc in all of them, build systems differ only in what they give it as its host compiler.
    variants = [build, *(Build(build.compiler, other.ccbin) for other in others)]
    plain_compilers = {
        each.host.origin: each.without_launcher.host.path for each in variants if each.without_launcher is not each
    }
    variants = [each.without_launcher for each in variants]
    build = variants[0]
    misfit = any(finding.severity == "error" for each in variants for finding in required.judge_compilers(each))
    rules = required.host_rules(build)
    images = required.arch_rules(build).working(required.request)
    settings = spell(build, images, rules.standard, rules.better if misfit else None, pin_nvcc=pin_nvcc)
    for name, path in plain_compilers.items():
        settings.environment.setdefault(name, path)
    return settings
