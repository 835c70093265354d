"""`gpushim run --heal libraries` for the libraries that a program links."""

import pytest

from support.healing import SOLVER, repairs, returning, stub, wheel
from support.libraries import executable, library
from support.process import SELFTEST, STAND_IN, cli
from support.stand_in import driver_copy

# It prints its answer, and then runs its argument in a shell.
MAIN = """#include <stdio.h>
#include <stdlib.h>
int FUNCTION(int);
int main(int count, char** words) {
  printf("%d\\n", FUNCTION(0)); fflush(stdout);
  return count > 1 && system(words[1]);
}
"""


def linked(function, file, *flags):
    return executable(MAIN.replace("FUNCTION", function), file, *flags)


def healed(*command, **variables):
    return cli("run", "--heal", "libraries", "--", *command, **variables)


@pytest.fixture
def solver(tmp_path):
    return wheel(tmp_path / "env/lib/python3.99/site-packages", SOLVER, returning(cusolverNew=2))


def test_a_missing_library(solver, tmp_path):
    program, active = linked("cusolverNew", solver), {"VIRTUAL_ENV": tmp_path / "env"}
    assert cli("run", "--", program, **active).status == 127
    result = healed(program, **active)
    assert (result.stdout, repairs(result)) == ("2\n", [(solver, None)])
    assert healed(program, LD_LIBRARY_PATH=solver.parent, **active).findings == []
    assert healed(program, GPUSHIM="off", **active).status == 127


def test_a_copy_that_lacks_a_function_is_healed_and_shown_by_load(solver, tmp_path):
    older = library(tmp_path / "toolkit" / SOLVER, returning(cusolverOld=1))
    program = linked("cusolverNew", solver, f"-Wl,--enable-new-dtags,-rpath,{solver.parent}")
    result = healed(program, LD_LIBRARY_PATH=older.parent)
    assert (result.stdout, repairs(result)) == ("2\n", [(solver, older)])
    plain = cli("load", program, LD_LIBRARY_PATH=older.parent)
    assert (plain.status, f"would load {solver}, under `gpushim run`" in plain.stdout) == (1, True), plain
    tried = cli("load", program, LD_LIBRARY_PATH=older.parent, GPUSHIM_HEAL="libraries")
    assert (tried.status, "warning[library-healed]" in tried.stdout) == (0, True), tried


def test_the_install_that_a_variable_names_replaces_a_copy_that_lacks_a_function(tmp_path):
    right = library(tmp_path / "nccl/lib/libnccl.so.77", returning(ncclOld=1, ncclNew=2))
    older = library(tmp_path / "system/libnccl.so.77", returning(ncclOld=7))
    variables = {"NCCL_HOME": tmp_path / "nccl", "LD_LIBRARY_PATH": older.parent}
    result = healed(linked("ncclNew", right), **variables)
    assert (result.stdout, repairs(result)) == ("2\n", [(right, older)])
    content = healed(linked("ncclOld", right), **variables)
    assert (content.stdout, content.findings) == ("7\n", [])


def test_its_children_get_the_environment_that_they_would_have(tmp_path):
    wrong, program = stub(tmp_path / "stubs"), linked("cuInit", STAND_IN)
    variables = {"LD_LIBRARY_PATH": f"{wrong.parent}:{SELFTEST}", "LD_PRELOAD": "libm.so.6"}
    show = f"env | grep -v ^GPUSHIM_ | sort; {program}"
    bare, result = cli("run", "--", program, show, **variables), healed(program, show, **variables)
    assert result.codes == ["library-healed", "stub-driver"]
    assert f"would load {STAND_IN}, under `gpushim run`" in result.stderr
    (first, *rest), (bare_first, *bare_rest) = result.stdout.splitlines(), bare.stdout.splitlines()
    assert (first, bare_first, rest[-1], rest) == ("0", "34", "34", bare_rest)


def test_the_rest_of_the_driver_follows_libcuda(tmp_path):
    stub(tmp_path / "stubs")
    library(tmp_path / "stubs/libnvidia-ml.so.1", returning(nvmlInit=9))
    nvml = library(driver_copy(tmp_path / "host") / "libnvidia-ml.so.1", returning(nvmlInit=0))
    program = linked("nvmlInit", nvml, "-Wl,--no-as-needed", STAND_IN)
    result = healed(program, LD_LIBRARY_PATH=f"{tmp_path}/stubs:{nvml.parent}")
    assert (result.stdout, len(repairs(result))) == ("0\n", 1)


@pytest.mark.parametrize("fault", ["any user can write", "LD_PRELOAD cannot hold"])
def test_a_refusal_is_told_before_the_loader_fails(fault, tmp_path):
    prefix = tmp_path / ("my env" if "LD_PRELOAD" in fault else "env")
    copy = library(prefix / "lib" / SOLVER, returning(cusolverNew=2))
    copy.chmod(0o777 if "write" in fault else 0o755)
    result = healed(linked("cusolverNew", copy), CONDA_PREFIX=prefix)
    assert (result.status, f"healing: not possible: {fault} {copy}" in result.stderr) == (127, True), result


def test_a_copy_that_would_lose_its_users_run_path_as_a_preload_is_refused(tmp_path):
    helper = library(tmp_path / "app/private/libhelper.so")
    copy = library(tmp_path / "env/lib" / SOLVER, links=[helper])
    inherited = ["-Wl,--disable-new-dtags,-rpath,$ORIGIN/private"]
    app = library(tmp_path / "app/libapp.so", returning(answer=1), links=[copy], flags=inherited)
    program = linked("answer", app, f"-Wl,--enable-new-dtags,-rpath,{app.parent}")
    result = healed(program, CONDA_PREFIX=tmp_path / "env")
    assert f"not possible: as a preload, {SOLVER} would not find libhelper.so" in result.stderr
    assert f"{SOLVER}: cannot open" in result.stderr


def test_scripts_static_programs_and_absent_ones_start_as_ever(tmp_path):
    (tmp_path / "script").write_text("#!/bin/sh\nexit 5\n")
    (tmp_path / "script").chmod(0o755)
    static = executable("int main(void) { return 6; }", "-static")
    assert [(each.status, each.stderr) for each in map(healed, [tmp_path / "script", static])] == [(5, ""), (6, "")]
    assert healed("no-such-program").status == 127
