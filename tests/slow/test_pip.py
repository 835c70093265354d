"""The ways through pip that compile gpushim on the user's machine."""

import shutil
import sys

import pytest

from support.installing import ELSEWHERE, check_installation, copy_sources, install_with_pip, make_repository, succeed
from support.languages import python


@pytest.fixture
def source(tmp_path):
    return copy_sources(tmp_path / "my checkout")


def test_an_sdist_on_the_oldest_python_and_build_tools(source, tmp_path, python39):
    succeed(sys.executable, "-m", "build", "--sdist", "--outdir", tmp_path, source)
    shutil.rmtree(source)
    oldest = tmp_path / "oldest.txt"
    oldest.write_text("scikit-build-core==1.1.0\npybind11==3.0.0\nsetuptools==64.0.0\n")
    sdist = next(tmp_path.glob("*.tar.gz"))
    options = {"PIP_CONSTRAINT": oldest, "PIP_BUILD_CONSTRAINT": oldest, "PIP_NO_CACHE_DIR": "1"}
    programs = install_with_pip(tmp_path, sdist, interpreter=python39, **options)
    check_installation(programs, tmp_path / "cache")

    # Python 3.9 has no exception notes.
    code = (
        "import gpushim, trainer; trainer.train(); print(gpushim.report()._repr_html_()); raise OSError('CUDA error')"
    )
    result = python(code, interpreter=programs / "python", GPUSHIM_PRINT="none", **ELSEWHERE)
    assert "\nOSError: CUDA error\ngpushim: error[no-kernel-image]" in result.stderr


def test_a_git_url(source, tmp_path):
    make_repository(source)
    programs = install_with_pip(tmp_path, "--no-cache-dir", f"git+{source.as_uri()}")
    shutil.rmtree(source)
    check_installation(programs, tmp_path / "cache")


def test_an_editable_install(source, tmp_path):
    check_installation(install_with_pip(tmp_path, "--editable", source), tmp_path / "cache")
