"""An environment of links into a cache, as `uv pip install --link-mode symlink` makes."""

import shutil
import sys
from pathlib import Path

import pytest

from support.installing import check_explained
from support.languages import trainer
from support.process import EXECUTABLE, PACKAGE, run
from support.tools import matching


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("linked")
    site = root / "venv/lib/python{}.{}/site-packages".format(*sys.version_info)
    shutil.copytree(PACKAGE, root / "cache/gpushim", ignore=shutil.ignore_patterns("gpushim-python"))  # as a wheel
    shutil.copytree(
        root / "cache/gpushim", site / "gpushim", copy_function=lambda file, link: Path(link).symlink_to(file)
    )
    for folder in ("cache/gpushim-0.data/scripts", "venv/bin", "tools"):
        (root / folder).mkdir(parents=True)
    (root / "venv/bin/gpushim").symlink_to(shutil.copy(EXECUTABLE, root / "cache/gpushim-0.data/scripts"))
    (root / "tools/gpushim").symlink_to("../venv/bin/gpushim")  # as `uv tool install` adds
    entry_point = f"import sys; sys.path.insert(1, {str(site)!r}); from gpushim._cli import main; sys.exit(main())"
    (root / "venv/bin/gpushim-python").write_text(f"#!{sys.executable}\n{entry_point}")
    (root / "venv/bin/gpushim-python").chmod(0o755)
    return root


@pytest.mark.parametrize("command", ["run -- /bin/true", "selftest", "doctor", "load json", "report --help"])
def test_each_command_finds_its_files(root, command):
    result = run(root / "venv/bin/gpushim", *command.split(), PYTHONPATH=None, PATH="/absent", CUDA_HOME="/absent")
    assert (result.status, result.stderr) == (0, ""), result


def test_so_does_a_relative_link_to_the_link(root):
    assert run("./gpushim", "path", cwd=root / "tools").stdout == f"{root}/cache/gpushim/lib/libgpushim.so\n"


def test_a_jobs_finding_is_explained(root):
    job = [sys.executable, "-c", "import trainer; trainer.train()"]
    options = {"cwd": trainer().parent, "TRAINER": trainer(), "PATH": "/absent"}
    check_explained(run(root / "venv/bin/gpushim", "run", "--", *job, **options))
    [site] = matching(root, "venv/lib/*/site-packages")
    check_explained(run(*job, LD_PRELOAD=site / "gpushim/lib/libgpushim.so", **options))
