"""The manylinux wheel, in a root that holds glibc 2.28 and nothing newer."""

import re

import pytest

from support.healing import SOLVER, answering, returning
from support.healing import wheel as wheel_of
from support.installing import check_container_recipe, install_with_pip, succeed
from support.libraries import library
from support.process import run
from support.tools import matching, program, tool_file


@pytest.fixture(scope="module")
def programs(wheel, python39):
    return install_with_pip(wheel.parents[1], "--no-index", wheel, interpreter=python39)


@pytest.fixture(scope="module")
def on_old_glibc(programs, python39):
    libraries = tool_file("manylinux/*/sysroot/lib64")
    mounts = ["--ro-bind", libraries, "/lib64", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for folder in [python39.parents[1], programs.parent]:
        mounts += ["--ro-bind", folder, folder]
    return [program("bwrap"), *mounts, programs / "python"]


def test_it_is_tagged_and_has_no_run_path_of_the_builder(wheel, programs):
    assert "-manylinux_2_28_" in wheel.name
    files = matching(programs.parent, "lib/*/site-packages/gpushim/**/*.so*")
    dynamic = succeed(program("readelf"), "-d", *files).stdout
    assert set(re.findall(r"r(?:un)?path: \[(.*)\]", dynamic)) == {"$ORIGIN"}


def test_selftest_passes_on_glibc_2_28(on_old_glibc):
    assert succeed(*on_old_glibc, "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))").stdout == "glibc 2.28\n"
    for _ in range(40):  # where libraries land differs from run to run
        assert "4 of 4" in succeed(*on_old_glibc, "-m", "gpushim", "selftest").stdout


def test_a_late_import_works_there_too(on_old_glibc):
    code = """if True:
        import ctypes, gpushim, os
        driver = ctypes.CDLL(os.path.join(os.path.dirname(gpushim.__file__), "lib/selftest/libcuda.so.1"))
        print(driver.cuInit(0), *(finding.code for finding in gpushim.findings()))
        print(*gpushim.report().coverage["gaps"])
    """
    result = succeed(*on_old_glibc, "-c", code, STAND_IN_FAIL="cuInit=999x1")
    assert result.stdout == "0 retry-recovered\nspawned children are not watched; `children` changes that\n"


def test_a_library_is_healed_there(on_old_glibc, tmp_path):
    """Before glibc 2.34, dlopen is in libdl."""
    solver = wheel_of(tmp_path / "site-packages", SOLVER, returning(cusolverNew=2), flags=["-nostdlib"])
    older = library(tmp_path / "toolkit" / SOLVER, returning(cusolverOld=1), flags=["-nostdlib"])
    user = library(tmp_path / "site-packages/libuser.so", answering("cusolverNew"), links=[solver], flags=["-nostdlib"])
    *sandbox, interpreter = on_old_glibc
    code = f"import ctypes, gpushim; print(ctypes.CDLL({str(user)!r}).answer())"
    command = [*sandbox, "--ro-bind", tmp_path, tmp_path, interpreter, "-c", code]
    assert run(*command, LD_LIBRARY_PATH=older.parent, PYTHONPATH=None).status == 1
    result = succeed(*command, LD_LIBRARY_PATH=older.parent, GPUSHIM_HEAL="libraries")
    assert (result.stdout, f"and not from {older.parent}" in result.stderr) == ("2\n", True), result
    assert "gpushim" not in succeed(*command, LD_LIBRARY_PATH=solver.parent, GPUSHIM_HEAL="libraries").stderr


def test_the_container_recipe(wheel, python39, tmp_path):
    check_container_recipe(wheel, python39, tmp_path)
