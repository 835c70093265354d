import shutil

import pytest

from support.installing import make_repository
from support.languages import HEALTHY, examples, julia
from support.process import CORE, PACKAGE, ROOT
from support.tools import program

pytestmark = pytest.mark.full
WHICH_CORE = "using GPUShim; print(report().core)"


@pytest.fixture
def depot(tmp_path):
    """It has an empty registry, so Pkg downloads none."""
    registry = tmp_path / "depot" / "registries" / "Empty"
    registry.mkdir(parents=True)
    (registry / "Registry.toml").write_text(
        'name = "Empty"\nuuid = "1d0f6f0c-3b0a-4a53-9d55-3c1f1f0e7a11"\n[packages]\n'
    )
    return {"JULIA_DEPOT_PATH": f"{tmp_path}/depot:", "JULIA_LOAD_PATH": None, "JULIA_PKG_OFFLINE": "true"}


def test_pkg_installs_it_without_a_registry_and_its_own_tests_pass(tmp_path, depot):
    package = shutil.copytree(ROOT / "julia", tmp_path / "GPUShim")
    result = julia(f'using Pkg; Pkg.develop(path="{package}"); Pkg.test("GPUShim")', **depot)
    assert (result.status, "GPUShim tests passed" in result.stderr) == (0, True), result


def test_pkg_installs_it_from_a_url(tmp_path, depot):
    shutil.copytree(ROOT / "julia", tmp_path / "repository/julia")
    make_repository(tmp_path / "repository")
    code = f'using Pkg; Pkg.add(url="file://{tmp_path}/repository", subdir="julia"); {WHICH_CORE}'
    assert julia(code, **depot, LD_LIBRARY_PATH=None, GPUSHIM_ROOT=PACKAGE).stdout == str(CORE)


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


def test_it_asks_the_python_packages_command(tmp_path):
    command = tmp_path / "gpushim"
    command.write_text(f'#!/bin/sh\nexec "{program("python3")}" -m gpushim "$@"')
    command.chmod(0o755)
    assert julia(WHICH_CORE, LD_LIBRARY_PATH=None, PATH=tmp_path).stdout == str(CORE)


def test_the_pages_examples():
    for example in examples("julia.md", "julia"):
        healthy = julia(example, **HEALTHY)
        assert (healthy.status, healthy.stderr) == (0, ""), example
        if "train()" in example:
            assert "no-kernel-image" in julia(example).stdout


def test_its_version_is_the_projects():
    assert julia("using GPUShim; print(pkgversion(GPUShim) == VersionNumber(report().version))").stdout == "true"
