"""Released packages, as PyPI has them."""

import pytest

from support.libraries import from_pypi
from support.process import STAND_IN, python
from support.scanning import Scanned
from support.tools import tool_file

MEET_THE_GPU = """
    import ctypes, sys
    for library in sys.argv[2:]:
        ctypes.CDLL(library)
    driver = ctypes.CDLL(sys.argv[1])
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0
"""


def test_pytorch_scans_clean_for_the_gpus_that_it_supports():
    scanned = Scanned(from_pypi("torch==2.11.0"), "--gpu=A100,H100", "--driver=13.0", "--require=runnable")
    assert (scanned.status, scanned.loud) == (0, [])
    assert scanned.files["libtorch_cuda.so"]["package"] == "torch 2.11.0"
    for name in ("libtorch_cuda.so", "libcufft.so.12", "libnccl.so.2", "libcudnn_cnn.so.9"):
        assert scanned.of(name) == ["native", "native"]


def test_pytorch_is_unrunnable_on_a_gpu_that_it_dropped():
    scanned = Scanned(from_pypi("torch==2.11.0") / "torch", "--gpu=V100")
    assert (scanned.status, scanned.of("libtorch_cuda.so")) == (1, ["unrunnable"])


@pytest.mark.parametrize(("gpu", "warned"), [(80, False), (90, False), (70, True)])
def test_pytorch_in_a_live_process(gpu, warned):
    site = from_pypi("torch==2.11.0")
    libraries = [site / "torch/lib/libtorch_cuda.so", *sorted(site.glob("nvidia/cudnn/lib/libcudnn*.so.9"))]
    result = python(MEET_THE_GPU, STAND_IN, STAND_IN, *libraries, preload=True, STAND_IN_GPUS=gpu)
    assert result.status == 0, result
    assert ("libtorch_cuda.so has no code" in result.stderr, bool(result.loud)) == (warned, warned)


def test_k2s_wheel():
    scanned = Scanned(tool_file("k2-wheel/*.whl"), "--gpu=V100,A100,H100")
    assert scanned.of("libk2context.so") == ["native", "native", "jit"]
    assert (scanned.status, scanned.files["libk2context.so"]["package"]) == (0, "k2 1.23.4")


@pytest.mark.parametrize("gpu", [75, 80, 100])
def test_nvidias_libraries_are_sound_on_an_older_driver_of_their_major_release(gpu):
    """Both have fatbins whose PTX would fit these GPUs, and is too new for the driver."""
    site = tool_file("cuda-12.8")
    assert Scanned(site, f"--gpu={gpu}", "--driver=535").loud == []
    libraries = [
        site / "nvidia/nvjitlink/lib/libnvJitLink.so.12",
        site / "nvidia/cusparse/lib/libcusparse.so.12",
        site / "nvidia/cublas/lib/libcublasLt.so.12",
    ]
    result = python(MEET_THE_GPU, STAND_IN, *libraries, preload=True, STAND_IN_GPUS=gpu, STAND_IN_VERSION=12020)
    assert (result.status, result.stderr) == (0, "")
