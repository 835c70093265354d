"""A wheel that is built from the sdist. tests/slow has the other ways through pip, each of which compiles again."""

import shutil
import sys
import sysconfig
import zipfile

import pytest

from support.installing import (
    ELSEWHERE,
    check_commands,
    check_container_recipe,
    check_explained,
    check_installation,
    copy_sources,
    install_with_pip,
    succeed,
)
from support.languages import python, trainer
from support.process import CORE, run

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    succeed(sys.executable, "-m", "build", "--outdir", folder, copy_sources(folder / "my checkout"))
    shutil.rmtree(folder / "my checkout")
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def programs(wheel):
    return install_with_pip(wheel.parent, "--no-index", wheel)


def test_it_works_in_a_path_with_a_space(programs, tmp_path):
    check_installation(programs, tmp_path)


def test_the_command_tests_pass_against_its_executable(wheel, tmp_path):
    succeed(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    succeed(sys.executable, "-m", "pip", "--python", tmp_path / "bin/python", "install", "--no-index", wheel)
    assert (tmp_path / "bin/gpushim").read_bytes()[:4] == b"\x7fELF"
    check_commands(tmp_path / "bin/gpushim", tmp_path / "bin/python")


def test_the_container_recipe(wheel, tmp_path):
    check_container_recipe(wheel, sys.executable, tmp_path)


def test_it_holds_the_typed_package_and_the_plugin_alone(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    tops = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    assert tops == {"gpushim", "pytest_gpushim.py", wheel.name.partition("-cp")[0] + ".data"}
    assert {"gpushim/py.typed", "gpushim/_core.pyi"} <= set(names)


def test_children_get_a_private_link_to_the_core(programs, tmp_path):
    code = """
        import gpushim, os, subprocess, sys
        gpushim.configure(children=True)
        subprocess.run([sys.executable, "-c", "import trainer; trainer.train()"])
        print(os.environ["LD_PRELOAD"])
    """
    result = python(code, interpreter=programs / "python", XDG_CACHE_HOME=tmp_path, **ELSEWHERE)
    check_explained(result)
    assert result.stdout.startswith(f"{tmp_path}/gpushim/")
    assert (tmp_path / "gpushim").stat().st_mode & 0o777 == 0o700


def test_a_preloaded_core_from_another_install_serves_it(programs):
    code = "import gpushim, trainer; trainer.train(); print(gpushim.report().core, len(gpushim.findings()))"
    result = python(code, interpreter=programs / "python", preload=True, **ELSEWHERE)
    assert (result.stdout, result.codes) == (f"{CORE} 1\n", ["no-kernel-image"])


def test_pytest_finds_the_plugin(programs, tmp_path):
    (tmp_path / "test_it.py").write_text("from trainer import train\ndef test_it(): train()")
    variables = {"PYTHONPATH": f"{trainer().parent}:{sysconfig.get_path('purelib')}", "TRAINER": trainer()}
    for flags, outcome in [([], "1 passed"), (["--gpushim"], "1 failed")]:
        assert outcome in run(programs / "python", "-m", "pytest", *flags, cwd=tmp_path, **variables).stdout
