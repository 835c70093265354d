"""Checks a CUDA build's settings, and tries them on an empty kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from .._records import Finding
from . import arch_rules, builds, compilers, nvcc, planning, pytorch, standards, toolkit_rules, trial, trial_rules
from .archs import ArchList, ordered
from .builds import Build
from .programs import Choice, Unusable, dotted, version_of
from .requirements import Requirements
from .settings import Plan, Settings, spell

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
    trial: str | None = None  # "passed" or "failed", if an empty kernel was built with the settings
    trial_problem: str | None = None  # why the trial gave no verdict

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
    building: bool = False,
) -> Review:
    """`gpus`, such as [90], are those to cover, and `driver` is the CUDA release that their driver supports.

    `local_gpus` are this machine's, or None if that is not known. `building` says that the user is about to build: the
    settings are then tried, which takes seconds, and what is normal on a machine that only runs jobs counts as a fault.
    Only a bad `archs` or `std` raises UsageError.
    """
    torch = pytorch.find()
    supported = version_of(driver) if driver else None
    requests = arch_rules.requests(archs, torch)
    required = Requirements(torch, requests, standards.chosen(std), gpus, local_gpus, supported)
    review = Review(standard=torch.standard if torch else None)
    if request := required.request:
        review.listed = f"{request.text} (from {request.origin})"
        # What `all` and `native` stand for is added once nvcc has answered.
        if isinstance(request.parsed, ArchList):
            review.images = ordered(request.parsed.images | request.parsed.added)
    build = builds.stated(has_pytorch=torch is not None)
    try:
        if build:
            _review_builds(review, build, required, building=building)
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
        if not torch.cuda and building:
            review.findings.insert(0, toolkit_rules.without_cuda(torch))
        elif not torch.cuda:
            review.skipped.append("nvcc against PyTorch: this PyTorch was built without CUDA")
        if not torch.standard:
            review.skipped.append("the C++ standard: this PyTorch's headers name none")
    return review


def _review_builds(review: Review, build: Build, required: Requirements, *, building: bool) -> None:
    review.findings = list(required.judge(build))
    review.images = ordered(required.arch_rules(build).images(required.request))
    own = _tools(build)
    review.tools = own[:]
    if cxx := builds.cxx():
        review.tools.append(_compiler("C++ compiler", cxx))
    review.skipped += _gaps(build.without_launcher, review)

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
    if building:
        plan = planning.plan(build, others, required)
        review.findings += required.arch_rules(plan.build).judge_missing_list(required.requests)
        review.settings = spell(plan)
        _try(review, plan, review.settings, required)


def _of_other_build(system: str, build: Build, required: Requirements, known: list[Finding]) -> list[Finding]:
    """The one place where toolchain changes a severity: the user may never run that build system, so it warns."""
    said = {finding.summary for finding in known}
    return [
        replace(finding, severity="warning", summary=f"in a {system} build, {finding.summary}", text="")
        for finding in required.judge(build)
        if finding.severity == "error" and finding.summary not in said
    ]


def _tools(build: Build) -> list[Tool]:
    toolkit = Tool("nvcc", str(build.toolkit), build.compiler.path, build.compiler.origin)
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


def _try(review: Review, plan: Plan, settings: Settings, required: Requirements) -> None:
    try:
        outcome = trial.run(plan, settings)
    except Unusable as error:
        review.trial_problem = f"the trial build {error}"
        review.skipped.append(f"the settings: {review.trial_problem}")
        return
    review.settings = outcome.settings
    review.trial = "failed" if outcome.failure else "passed"
    if not outcome.complete:
        review.skipped.append("the settings in another shell: they need a variable of this one that they do not name")
    if outcome.failure and not _is_explained(review, plan, required):
        review.findings.append(trial_rules.judge(outcome.failure, plan, outcome.settings))


def _is_explained(review: Review, plan: Plan, required: Requirements) -> bool:
    """Whether an error that was already reported, and that the settings do not fix, explains the failed trial."""
    rules = required.host_rules(Build(plan.build.compiler, Choice(plan.host, "CUDAHOSTCXX")))
    kept = [*rules.judge_host_program(), *standards.judge(None, plan.build.toolkit, required.torch)]
    if plan.cxx:
        kept += rules.judge_cxx(Choice(plan.cxx[0], "CXX"))
    reported = {finding.code for finding in review.findings if finding.severity == "error"}
    return any(finding.severity == "error" and finding.code in reported for finding in kept)
