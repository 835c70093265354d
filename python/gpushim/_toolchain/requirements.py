"""Applies all the rules to one choice of programs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._records import Finding
from . import arch_rules, builds, pytorch, standards, toolkit_rules
from .arch_rules import ArchRules
from .builds import Build
from .host_rules import HostRules
from .programs import Version


@dataclass(frozen=True)
class Requirements:
    """What is asked of a build, whichever programs it takes."""

    torch: pytorch.PyTorch | None
    requests: list[arch_rules.Request]
    standard: standards.Standard | None
    gpus: Sequence[int]
    local_gpus: Sequence[int] | None
    driver: Version | None

    @property
    def request(self) -> arch_rules.Request | None:
        return self.requests[0] if self.requests else None

    def arch_rules(self, build: Build) -> ArchRules:
        return ArchRules(build, self.torch, self.gpus, self.local_gpus, self.driver)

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
        yield from self.host_rules(build).judge_pytorchs_limit()
        yield from standards.judge(self.standard, build.toolkit, self.torch)
        for request in [self.request, *self.requests[1:]]:
            yield from self.arch_rules(build).judge(request)
