"""Chooses what the settings name: the user's own programs where they fit, and installed ones where they do not."""

from __future__ import annotations

import os
from itertools import dropwhile

from . import builds, compilers, toolkit_rules
from .builds import Build
from .host_rules import HostRules
from .programs import LAUNCHERS, Choice, absolute, words_of
from .requirements import Requirements
from .settings import Plan


def plan(build: Build, others: dict[str, Build], required: Requirements) -> Plan:
    """`others` are the builds that CMake and PyTorch would make."""
    better = toolkit_rules.replacement(build, required.torch)
    compiler = Choice(better.path, "CUDACXX") if better else build.compiler
    # With that nvcc in all of them, build systems differ only in what they give it as its host compiler.
    variants = {system: Build(compiler, other.ccbin).without_launcher for system, other in others.items()}
    build = Build(compiler, build.ccbin).without_launcher
    rules = required.host_rules(build)

    faults = [finding for each in [build, *variants.values()] for finding in required.judge_compilers(each)]
    if any(fault.severity == "error" for fault in faults) and rules.better:
        host, cc, cxx = rules.better.path, compilers.c_twin(rules.better.path), [rules.better.path]
    else:
        host = compilers.cxx_twin(absolute(build.host.path))
        pytorchs = variants.get("PyTorch")
        cc = absolute(pytorchs.host.path) if pytorchs and pytorchs.ccbin else compilers.c_twin(host)
        cxx = _cxx(rules)

    arch_rules = required.arch_rules(build)
    images = arch_rules.working(required.request)
    for_pytorch = bool(required.torch and required.torch.cuda)
    return Plan(build, host, cc, cxx, rules.standard, images, arch_rules.for_pytorch(images), for_pytorch)


def _cxx(rules: HostRules) -> list[str]:
    """The user's C++ compiler and its flags, without a launcher, under a name that PyTorch takes."""
    own = builds.cxx()
    if not own:
        return []
    words = list(dropwhile(lambda word: os.path.basename(word) in LAUNCHERS, words_of("CXX")))
    path = absolute(own.path)
    # Only without its directory does PyTorch take clang++ for a clang.
    bare = os.path.basename(path)
    for name in [path, bare] if absolute(bare) == path else [path]:
        if not rules.pytorch_refuses(name):
            return [name, *words[1:]]
    return [rules.better.path] if rules.better else [path, *words[1:]]
