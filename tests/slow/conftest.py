import pytest

from support.installing import copy_sources, succeed
from support.tools import tool_file


@pytest.fixture(scope="session")
def python39():
    return tool_file("python39/bin/python3")


@pytest.fixture(scope="session")
def wheel(tmp_path_factory, python39):
    """The manylinux wheel, for Python 3.9."""
    folder = tmp_path_factory.mktemp("manylinux")
    script = copy_sources(folder / "source") / "packaging" / "manylinux-wheel"
    succeed(script, folder / "dist", PYTHON=python39, TOOLCHAIN=tool_file("manylinux"))
    return next(folder.glob("dist/*.whl"))
