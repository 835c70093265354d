"""A cross build for aarch64, run under qemu-user."""

import shutil
from pathlib import Path

import pytest

from support.device_code import image
from support.healing import SOLVER, answering, job, repairs, returning
from support.installing import succeed
from support.process import ROOT, run
from support.tools import FIXTURES, program

GOOGLETEST = Path("/usr/src/googletest")
TARGETS = ["gpushim", "gpushim_command", "unit_tests", "stand_in_driver", "faulty_plugin", "faulty_program"]
OPENER = """#include <dlfcn.h>
#include <stdio.h>
int main(int count, char** words) { return !dlopen(words[1], RTLD_NOW) && puts(dlerror()); }
"""


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aarch64")
    if not GOOGLETEST.exists():
        pytest.skip("googletest is not installed")
    compilers = {"CC": program("aarch64-linux-gnu-gcc"), "CXX": program("aarch64-linux-gnu-g++")}
    succeed("cmake", "-S", GOOGLETEST, "-B", folder / "gtest", "-DBUILD_GMOCK=OFF", **compilers)
    succeed("cmake", "--build", folder / "gtest")
    succeed("cmake", "--install", folder / "gtest", "--prefix", folder / "prefix")
    succeed(
        "cmake",
        "-S",
        ROOT,
        "-B",
        folder / "build",
        "-DGPUSHIM_TESTS=ON",
        CMAKE_PREFIX_PATH=folder / "prefix",
        **compilers,
    )
    succeed("cmake", "--build", folder / "build", "--target", *TARGETS)
    return folder / "build"


@pytest.fixture
def qemu():
    return [program("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu"]


def test_the_unit_tests(build, qemu):
    assert "[  PASSED  ]" in succeed(*qemu, build / "tests" / "unit_tests").stdout


@pytest.mark.parametrize(
    ("mode", "file", "failures", "code", "kills"),
    [
        ("start", "libcuda.so.1", "cuCtxCreate=999x2", "retry-recovered", (True, False)),
        ("image", "libcuda.so.1", "", "no-kernel-image", (False, False)),
        ("load", "libfaulty_plugin.so", "", "allocator-mismatch", (True, True)),
    ],
)
def test_the_selftests_checks(build, qemu, mode, file, failures, code, kills):
    """The command cannot start them itself, since each program needs qemu in front."""
    command = [build / "selftest/faulty_program", mode, build / "selftest" / file]
    preload = ["-E", f"LD_PRELOAD={build / 'libgpushim.so'}"]
    bare, watched = (run(*qemu, *words, *command, STAND_IN_FAIL=failures) for words in ([], preload))
    assert (bare.status != 0, watched.status != 0) == kills, watched
    assert (bare.codes, code in watched.codes) == ([], True), watched


def test_the_dlopen_hook_keeps_the_callers_run_path_and_sees_a_failure(build, qemu, tmp_path):
    """A script stands in for the explainer, which the job could not start without qemu in front."""
    compiler = program("aarch64-linux-gnu-gcc")
    (tmp_path / "private").mkdir()
    (tmp_path / "main.c").write_text(OPENER)
    succeed(compiler, "-shared", "-xc", "/dev/null", "-o", tmp_path / "private/libfound.so")
    succeed(compiler, tmp_path / "main.c", "-o", tmp_path / "main", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/private")
    (tmp_path / "gpushim").write_text(f"#!/bin/sh\ncat > {tmp_path}/facts\n")
    (tmp_path / "gpushim").chmod(0o755)
    opener = [*qemu, "-E", f"LD_PRELOAD={shutil.copy(build / 'libgpushim.so', tmp_path)}", tmp_path / "main"]
    assert (run(*opener, "libfound.so").status, (tmp_path / "facts").exists()) == (0, False)
    result = run(*opener, "libabsent.so.3")
    assert (result.status, result.stdout.startswith("libabsent.so.3: cannot open")) == (1, True), result
    assert result.stdout.strip().encode() in (tmp_path / "facts").read_bytes()


@pytest.mark.parametrize("variables", [{}, {"DEEP": 1}, {"THREADS": 1}], ids=str)
def test_a_library_is_healed(variables, build, qemu, tmp_path):
    """A script puts qemu in front of the explainer."""

    def compiled(path, source, *flags):
        path.parent.mkdir(parents=True, exist_ok=True)
        result = run(program("aarch64-linux-gnu-gcc"), "-fPIC", "-xc", "-", "-xnone", "-o", path, *flags, input=source)
        assert result.status == 0, result.stderr
        return path

    named = ["-shared", f"-Wl,-soname,{SOLVER}"]
    solver = compiled(tmp_path / "site-packages/nvidia/cusolver/lib" / SOLVER, returning(cusolverNew=2), *named)
    older = compiled(tmp_path / "toolkit" / SOLVER, returning(cusolverOld=1), *named)
    user = compiled(tmp_path / "site-packages/libuser.so", answering("cusolverNew"), "-shared", solver)
    opener = compiled(tmp_path / "opener", (FIXTURES / "opener.c").read_text())
    (tmp_path / "gpushim").write_text(f"#!/bin/sh\nexec {' '.join(qemu)} {build / 'gpushim'} $*\n")
    (tmp_path / "gpushim").chmod(0o755)
    command = [*qemu, "-E", f"LD_PRELOAD={shutil.copy(build / 'libgpushim.so', tmp_path)}", opener]
    options = {"command": command, "preload": False, **variables}
    assert job(user, path=[older.parent], heal=None, **options).status == 1
    result = job(user, path=[older.parent], **options)
    assert (result.answers, repairs(result)) == ([2], [(solver, older)])
    assert job(user, path=[solver.parent], **options).findings == []


def test_the_command_scans(build, qemu):
    result = run(*qemu, build / "gpushim", "scan", image("sm_80.fatbin"), "--gpu=90")
    assert (result.status, "error[no-kernel-image]" in result.stdout) == (1, True), result


def test_healing(build, qemu):
    command = [build / "selftest" / "faulty_program", "load", build / "selftest" / "libfaulty_plugin.so"]
    result = run(*qemu, "-E", f"LD_PRELOAD={build / 'libgpushim.so'}", *command, GPUSHIM_HEAL="allocator")
    assert (result.status, "allocator-healed" in result.codes) == (0, True), result
