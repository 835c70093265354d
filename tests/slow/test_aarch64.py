"""A cross build for aarch64, run under qemu-user."""

import sys
from pathlib import Path

import pytest

from support.installing import succeed
from support.process import ROOT, python, run
from support.tools import program

GOOGLETEST = Path("/usr/src/googletest")
TARGETS = ["gpushim", "unit_tests", "stand_in_driver", "faulty_plugin", "faulty_program"]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aarch64")
    if not GOOGLETEST.exists():
        pytest.skip("googletest is not installed")
    compilers = {"CC": program("aarch64-linux-gnu-gcc"), "CXX": program("aarch64-linux-gnu-g++")}
    succeed("cmake", "-S", GOOGLETEST, "-B", folder / "gtest", "-DBUILD_GMOCK=OFF", **compilers)
    succeed("cmake", "--build", folder / "gtest")
    succeed("cmake", "--install", folder / "gtest", "--prefix", folder / "prefix")
    # The selftest's programs come with the Python package. Its modules are not built, so the host's Python will do.
    options = ["-DGPUSHIM_TESTS=ON", "-DGPUSHIM_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}"]
    succeed("cmake", "-S", ROOT, "-B", folder / "build", *options, CMAKE_PREFIX_PATH=folder / "prefix", **compilers)
    succeed("cmake", "--build", folder / "build", "--target", *TARGETS)
    return folder / "build"


@pytest.fixture
def qemu():
    return [program("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu"]


def test_the_unit_tests(build, qemu):
    assert "[  PASSED  ]" in succeed(*qemu, build / "tests" / "unit_tests").stdout


def selftest_faults():
    return python("""
        import json
        from gpushim.commands.selftest import FAULTS
        print(json.dumps([vars(fault) for fault in FAULTS]))
    """).json()


@pytest.mark.parametrize("fault", selftest_faults(), ids=lambda fault: fault["guard"])
def test_the_selftests_checks(build, qemu, fault):
    files = build / "python" / "gpushim" / "lib"
    mode, file = fault["arguments"]
    command = [files / "selftest" / "faulty_program", mode, files / "selftest" / file]
    preload = ["-E", f"LD_PRELOAD={files / 'libgpushim.so'}"]
    bare, watched = run(*qemu, *command, **fault["variables"]), run(*qemu, *preload, *command, **fault["variables"])
    assert (bare.status != 0, watched.status != 0) == (fault["kills_bare"], fault["kills_watched"]), watched
    assert (bare.codes, fault["code"] in watched.codes) == ([], True), watched


def test_healing(build, qemu):
    files = build / "python" / "gpushim" / "lib"
    command = [files / "selftest" / "faulty_program", "load", files / "selftest" / "libfaulty_plugin.so"]
    result = run(*qemu, "-E", f"LD_PRELOAD={files / 'libgpushim.so'}", *command, GPUSHIM_HEAL="allocator")
    assert (result.status, "allocator-healed" in result.codes) == (0, True), result
