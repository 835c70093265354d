import lzma

import pytest

from support.gpu import need_gpu
from support.process import run
from support.tools import tool_file


@pytest.fixture(autouse=True)
def _gpu():
    need_gpu()


@pytest.fixture(scope="session")
def old_libcuda(tmp_path_factory):
    """A folder with the libcuda of driver 575, whose name does not give it away."""
    version = run("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader").stdout
    if int(version.partition(".")[0]) < 580:
        pytest.skip("this machine's driver is no newer than 575")
    packed = tool_file("compat-575/libcuda.so.575.*.xz")
    folder = tmp_path_factory.mktemp("lib")
    (folder / packed.stem).write_bytes(lzma.decompress(packed.read_bytes()))
    (folder / "libcuda.so.1").symlink_to(packed.stem)
    return folder
