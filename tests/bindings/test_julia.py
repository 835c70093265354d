import shutil

import pytest

from support.allocators import allocator
from support.installing import make_repository
from support.languages import HEALTHY, examples, julia
from support.process import CORE, PACKAGE, ROOT
from support.tools import give_away

pytestmark = pytest.mark.full
WHICH_CORE = "using GPUShim; print(report().core)"


def test_pkg_installs_it_without_a_registry_and_its_own_tests_pass(tmp_path, julia_depot):
    package = shutil.copytree(ROOT / "julia", tmp_path / "GPUShim")
    result = julia(f'using Pkg; Pkg.develop(path="{package}"); Pkg.test("GPUShim")', **julia_depot)
    assert (result.status, "GPUShim tests passed" in result.stderr) == (0, True), result


def test_pkg_installs_it_from_a_url(tmp_path, julia_depot):
    shutil.copytree(ROOT / "julia", tmp_path / "repository/julia")
    make_repository(tmp_path / "repository")
    code = f'using Pkg; Pkg.add(url="file://{tmp_path}/repository", subdir="julia"); {WHICH_CORE}'
    assert julia(code, **julia_depot, LD_LIBRARY_PATH=None, GPUSHIM_ROOT=PACKAGE).stdout == str(CORE)


def test_the_core_is_found_at_load_time_and_not_when_precompiling(tmp_path):
    (tmp_path / "Client" / "src").mkdir(parents=True)
    (tmp_path / "Client" / "src" / "Client.jl").write_text("module Client\nusing GPUShim\nend")
    nowhere = {"JULIA_LOAD_PATH": f"{tmp_path}:{ROOT}/julia:@stdlib", "LD_LIBRARY_PATH": None, "PATH": "/nonexistent"}
    assert julia('Base.compilecache(Base.identify_package("Client"))', **nowhere).status == 0

    missing = julia(WHICH_CORE, **nowhere)
    assert (missing.status, "libgpushim.so was not found: preload it" in missing.stderr) == (1, True)
    assert "cmake --install" in missing.stderr
    assert 'GPUSHIM_ROOT is "/absent"' in julia(WHICH_CORE, **nowhere, GPUSHIM_ROOT="/absent").stderr
    assert julia(WHICH_CORE, **nowhere, GPUSHIM_ROOT=f"{PACKAGE}/").stdout == str(CORE)

    copy = shutil.copy(CORE, tmp_path)
    assert julia(WHICH_CORE, **{**nowhere, "LD_LIBRARY_PATH": tmp_path}).stdout == str(copy)


def installation(prefix, folder):
    """Its command leaves a mark if it is run. Returns its core."""
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/gpushim").write_text(f"#!/bin/sh\n: > {prefix}/was-run")
    (prefix / "bin/gpushim").chmod(0o755)
    (prefix / folder).mkdir(parents=True)
    return shutil.copy(CORE, prefix / folder)


@pytest.mark.parametrize("folder", ["lib64", "lib/python3.12/site-packages/gpushim/lib", "lib/lua/5.1/gpushim"])
def test_the_core_is_found_beside_the_command_without_running_it(folder, tmp_path):
    core = installation(tmp_path / "prefix", folder)
    (tmp_path / "gpushim").symlink_to("prefix/bin/gpushim")  # as pipx makes
    assert julia(WHICH_CORE, LD_LIBRARY_PATH=None, PATH=tmp_path).stdout == core
    assert not (tmp_path / "prefix/was-run").exists()


def test_another_users_core_or_command_is_passed_over(tmp_path):
    core = installation(tmp_path, "lib")
    variables = {"LD_LIBRARY_PATH": None, "PATH": tmp_path / "bin"}
    give_away(core)
    assert "libgpushim.so was not found" in julia(WHICH_CORE, **variables).stderr
    give_away(tmp_path / "bin/gpushim")
    result = julia('using GPUShim; GPUShim.load("libm.so.6")', **variables, LD_PRELOAD=shutil.copy(CORE, tmp_path))
    assert ("must belong to you" in result.stderr, (tmp_path / "was-run").exists()) == (True, False)


def test_under_an_allocator_that_was_preloaded_by_hand_it_starts_no_process():
    code = """
        using GPUShim
        try GPUShim.load("libm.so.6") catch refusal print(refusal.msg) end
        flush(stdout)
        ccall(:_exit, Cvoid, (Cint,), 0)  # Julia's own exit crashes under such a preload
    """
    result = julia(code, LD_PRELOAD=allocator("jemalloc"), LD_LIBRARY_PATH=None, PATH=PACKAGE / "bin")
    assert (result.status, "gpushim run --allocator" in result.stdout) == (0, True), result


def test_the_pages_examples():
    for example in examples("julia.md", "julia"):
        healthy = julia(example, **HEALTHY)
        assert (healthy.status, healthy.stderr) == (0, ""), example
        if "train()" in example:
            assert "no-kernel-image" in julia(example).stdout


def test_its_version_is_the_projects():
    assert julia("using GPUShim; print(pkgversion(GPUShim) == VersionNumber(report().version))").stdout == "true"
