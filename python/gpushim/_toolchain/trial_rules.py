"""What a failed trial build means. A cause is named only if the compiler's message shows it."""

from __future__ import annotations

import glob
import os
import re
import shlex

from .._output import new_finding
from .._records import Finding
from .programs import variable
from .settings import Plan, Settings
from .trial import Failure

# A message, the code that it belongs under, and the fix.
CAUSES = [
    (
        r"Unsupported gpu architecture|not defined for option 'gpu-(architecture|code|name)'",
        "unsupported-arch",
        "take that architecture out of the flags",
    ),
    (
        r"not defined for option 'std'|(unrecognized|invalid value).*-std=",
        "cxx-standard",
        "choose a standard that both nvcc and the host compiler know",
    ),
    (
        r"unsupported (GNU|clang) version|host compiler|cc1plus': |fatal error: '?(cstddef|cmath|new)\b",
        "host-compiler",
        "point CC, CXX and CUDAHOSTCXX at a complete C++ compiler that this nvcc takes",
    ),
    (
        r'identifier "_Float\d+x?" is undefined',
        "host-compiler",
        "this nvcc cannot read the system's headers as this compiler sees them; use an older one, or a newer toolkit",
    ),
    (
        r"math\w*\.h\b.*exception specif",
        "build-failed",
        "CUDA's headers and the C library's declare a math function differently, as happens when glibc is newer than "
        "the toolkit; use a newer toolkit, or a host compiler with older C headers, such as conda's",
    ),
    (
        r"Unsupported \.version",
        "build-failed",
        "ptxas is older than the compiler that feeds it; install all of the toolkit's packages from one release "
        "(on PyPI: nvidia-cuda-nvcc, nvidia-nvvm and nvidia-cuda-crt)",
    ),
    (
        r"fatal error: '?nv/target",
        "build-failed",
        "install the toolkit's CCCL headers: nvidia-cuda-cccl from PyPI, or cuda-cccl from conda",
    ),
    (
        r"fatal error: '?cuda_runtime\.h|cannot find -lcuda(rt|devrt)",
        "build-failed",
        "install the CUDA runtime's development files beside this nvcc, or point CUDA_HOME at a complete toolkit",
    ),
]


def judge(failure: Failure, plan: Plan, settings: Settings) -> Finding:
    step = failure.step
    steering = {**settings.common, **({step.flags_from: variable(step.flags_from)} if step.flags_from else {})}
    shown = " ".join(f"{name}={shlex.quote(value)}" for name, value in steering.items() if value and variable(name))
    unknown = "mend what the compiler reports" + (", which may come from the variables above" if shown else "")
    code, fix = next(
        ((code, fix) for message, code, fix in CAUSES if re.search(message, _complaints(failure.output))),
        ("build-failed", unknown),
    )
    if re.search(r"-lcudart\b", failure.output) and (link := _missing_link(plan)):
        fix = f"the toolkit lacks the name that -lcudart looks for, as PyPI's does; run {link}"
    program = plan.build.toolkit if step.by_nvcc else "the C++ compiler"
    return new_finding(
        code,
        "error",
        f"{program} cannot {step.action}",
        fix,
        file=step.command[0],
        found=shown or None,
        evidence=_complaints(failure.output) or "it failed in silence",
    )


def _complaints(output: str) -> str:
    """The first errors, without the warnings and the chains of included files around them."""
    lines = [" ".join(line.split()) for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"\b(error|fatal|cannot|not found|No such file)\b", line)]
    return "; ".join((errors or lines)[:3])


def _missing_link(plan: Plan) -> str | None:
    """The command that gives a versioned libcudart its plain name."""
    plain = os.path.join(plan.pytorch_libraries, "libcudart.so")
    versioned = sorted(glob.glob(f"{glob.escape(plain)}.[0-9]*"))
    if os.path.exists(plain) or not versioned:
        return None
    return shlex.join(["ln", "-sf", os.path.basename(versioned[0]), plain])
