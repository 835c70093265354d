"""Editable installs, laid out as each build backend does it."""

import json
import sys

import pytest

from support.device_code import fatbin
from support.process import PACKAGE, run

HOOK = """
import importlib.machinery, sys
class Finder:
    @staticmethod
    def find_spec(name, *_):
        return importlib.machinery.PathFinder.find_spec(name, [{folder!r}]) if name == "ops" else None
sys.meta_path.append(Finder)
"""


def write(path, content=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def checkout(tmp_path):
    write(tmp_path / "my ops/pyproject.toml")
    return tmp_path / "my ops"


def install(site, checkout, link, *, names=None, editable=True):
    info = site / "ops-1.dist-info"
    write(site / "ops.pth", f"{link}\n")
    write(info / "RECORD", "ops.pth,,\n")
    write(info / "direct_url.json", json.dumps({"dir_info": {"editable": editable}, "url": checkout.as_uri()}))
    if names:
        write(info / "top_level.txt", names)


def scan_environment(site, checkout):
    """The status, and the package of each file."""
    code = f"import site, sys; site.addsitedir({str(site)!r}); from gpushim._cli import main; sys.exit(main())"
    result = run(sys.executable, "-S", "-c", code, "scan", "--gpu=H100", "--json", PYTHONPATH=PACKAGE.parent)
    return result.status, {
        each["path"].removeprefix(f"{checkout}/"): each["package"] for each in result.json()["files"]
    }


def build(checkout, folder):
    write(checkout / folder / "__init__.py", "raise SystemExit('it was imported')")
    write(checkout / folder / "k.fatbin", fatbin(("cubin", 80, 1 << 20)))


@pytest.mark.parametrize(("source", "names"), [("src", "ops"), ("src", None), (".", None)])
def test_a_path_in_a_pth_file(tmp_path, checkout, source, names):
    build(checkout, f"{source}/ops")
    write(checkout / "build/stale.fatbin", fatbin(("cubin", 70, 1 << 20)))
    install(tmp_path / "site", checkout, checkout / source, names=names)
    assert scan_environment(tmp_path / "site", checkout) == (1, {f"{source}/ops/k.fatbin".removeprefix("./"): "ops 1"})


def test_an_import_hook(tmp_path, checkout):
    build(checkout, "python/ops")
    write(checkout / "build/stale.fatbin", fatbin(("cubin", 70, 1 << 20)))
    write(tmp_path / "site/ops_hook.py", HOOK.format(folder=str(checkout / "python")))
    install(tmp_path / "site", checkout, "import ops_hook", names="ops")
    assert scan_environment(tmp_path / "site", checkout) == (1, {"python/ops/k.fatbin": "ops 1"})


@pytest.mark.parametrize(("editable", "expected"), [(True, (1, {"build/cp311/k.fatbin": "ops 1"})), (False, (0, {}))])
def test_a_hook_that_names_no_modules(tmp_path, checkout, editable, expected):
    build(checkout, "build/cp311")
    build(checkout, "venv/other")
    write(checkout / "venv/pyvenv.cfg")
    install(tmp_path / "site", checkout, "import os", editable=editable)
    assert scan_environment(tmp_path / "site", checkout) == expected


def test_setup_py_develop(tmp_path, checkout):
    build(checkout, "ops")
    write(tmp_path / "site-packages/ops.egg-link", f"{checkout}\n.")
    assert scan_environment(tmp_path / "site-packages", checkout) == (1, {"ops/k.fatbin": None})
