"""What an nvcc supports. It is run and asked, since a table of releases would go stale."""

from __future__ import annotations

import glob
import os
import re
import shlex
import shutil
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .programs import Unusable, Version, ask, dotted, variable, version_of


@dataclass(frozen=True)
class Nvcc:
    path: str
    version: Version
    archs: frozenset[str]  # such as "90" and "90a"
    standards: frozenset[int]

    def __str__(self) -> str:
        return f"nvcc {dotted(self.version)}"


@dataclass(frozen=True)
class DryRun:
    """How nvcc would compile a file."""

    host_compiler: str | None
    default_arch: str | None
    newest: dict[str, int]  # the last major version of "gcc" and of "clang" that it takes
    failure: str | None
    bin: str | None  # the directory of the real nvcc, behind any wrapper
    includes: list[str]  # where it looks for CUDA's headers
    libraries: list[str]  # and for its libraries


@cache
def describe(path: str) -> Nvcc:
    release = re.search(r"release (\d+\.\d+)", ask(path, "--version")[1])
    if not release:
        raise Unusable("is not an nvcc")
    usage = ask(path, "--help")[1]
    # Only the help has the `a` and `f` forms.
    archs = re.findall(r"^sm_(\d+)$", ask(path, "--list-gpu-code")[1], re.M) + re.findall(r"'sm_(\d+[af]?)'", usage)
    if not archs:
        raise Unusable("lists no architectures")
    standards = map(int, re.findall(r"'c\+\+(\d\d)'", usage))
    return Nvcc(path, version_of(release[1]), frozenset(archs), frozenset(standards))


@cache
def dry_run(path: str, host_compiler: str | None) -> DryRun:
    """This reflects every setting of nvcc's: NVCC_CCBIN, NVCC_PREPEND_FLAGS, a wrapper, a gcc in its own directory."""
    ccbin = [] if host_compiler is None else ["-ccbin", host_compiler]
    worked, text = ask(path, "--dryrun", *ccbin, "-c", "gpushim.cu")
    profile = dict(re.findall(r"^#\$ (\w+)=(.*)$", text, re.M))
    command = re.search(r'^#\$ ((?:"[^"]*"|[^\s"])+) .* -E -x c\+\+ ', text, re.M)
    host = command[1].replace('"', "") if command else None
    arch = re.search(r"-D__CUDA_ARCH__=(\d+)0 ", text)
    complaints = [" ".join(line.split()) for line in text.splitlines() if line.strip() and not line.startswith("#$")]
    includes = _folders(profile.get("INCLUDES", ""), "-I")
    return DryRun(
        shutil.which(host, path=profile.get("PATH")) if host else None,
        arch[1] if arch else None,
        _newest_compilers(path, includes),
        None if worked else "; ".join(complaints[:4]) or "it failed in silence",
        profile.get("_HERE_"),
        includes,
        _folders(profile.get("LIBRARIES", ""), "-L"),
    )


def complaint_about(path: str, arch_flags: Sequence[str]) -> str | None:
    """Why nvcc refuses these together. It checks them before it looks for a host compiler."""
    printed = ask(path, "--dryrun", "-rdc=true", *arch_flags, "-c", "gpushim.cu")[1] if arch_flags else ""
    fatal = re.search(r"^nvcc fatal *: *(.*(?:arch|code).*)$", printed, re.M)
    return fatal[1].strip() if fatal else None


def _folders(flags: str, prefix: str) -> list[str]:
    return [os.path.abspath(flag[2:]) for flag in shlex.split(flags) if flag.startswith(prefix)]


def _newest_compilers(path: str, folders: list[str]) -> dict[str, int]:
    for folder in [*folders, os.path.join(home_of(path), "include"), "/usr/include"]:
        with suppress(OSError):
            header = Path(folder, "crt/host_config.h").read_text(errors="replace")
            gcc = re.search(r"^#if __GNUC__ > (\d+)", header, re.M)
            # The header tests several vendors' clangs. Only the message tells the ordinary one.
            clang = re.search(r"__clang_major__ >= +(\d+).*\s+#error -- unsupported clang", header)
            return {**({"gcc": int(gcc[1])} if gcc else {}), **({"clang": int(clang[1]) - 1} if clang else {})}
    return {}


def home_of(path: str) -> str:
    """The value of CUDA_HOME that selects this nvcc."""
    return os.path.dirname(os.path.dirname(os.path.abspath(path)))


def installed() -> Iterator[Nvcc]:
    homes = [
        *map(variable, ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]),
        *sorted(glob.glob("/usr/local/cuda*") + glob.glob("/opt/cuda*")),
        *glob.glob(os.path.join(glob.escape(sysconfig.get_path("platlib")), "nvidia/cu[0-9]*")),
    ]
    for folder in dict.fromkeys([*os.get_exec_path(), *(os.path.join(home, "bin") for home in homes if home)]):
        if path := shutil.which("nvcc", path=folder):
            with suppress(Unusable):
                yield describe(path)
