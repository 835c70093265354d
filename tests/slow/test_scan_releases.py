"""Released packages, as PyPI has them."""

import subprocess
import sys

import pytest

from support.libraries import from_pypi, on_python_path
from support.process import SELFTEST, STAND_IN, cli, python
from support.scanning import Scanned
from support.tools import TOOLS, matching, tool_file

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
    libraries = [site / "torch/lib/libtorch_cuda.so", *matching(site, "nvidia/cudnn/lib/libcudnn*.so.9")]
    result = python(MEET_THE_GPU, STAND_IN, STAND_IN, *libraries, preload=True, STAND_IN_GPUS=gpu)
    assert result.status == 0, result
    assert ("libtorch_cuda.so has no code" in result.stderr, bool(result.loud)) == (warned, warned)


def test_k2s_wheel():
    scanned = Scanned(tool_file("k2-wheel/*.whl"), "--gpu=V100,A100,H100")
    assert scanned.of("libk2context.so") == ["native", "native", "jit"]
    assert (scanned.status, scanned.files["libk2context.so"]["package"]) == (0, "k2 1.23.4")


@pytest.mark.parametrize("gpu", [75, 80, 90])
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


def wheel(requirement):
    folder = TOOLS / "wheels" / requirement
    if not any(folder.glob("*.whl")):
        options = ["-q", "--no-deps", "--only-binary=:all:", "--python-version=3.12", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, requirement], check=True)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize(
    ("requirement", "fleet", "row", "named"),
    [
        ("nvidia-curand==10.4.5.76", "H100@580", ["native"], []),
        ("flashinfer-python==0.7.8", "T4,H100", ["run time"] * 2, []),
        ("bitsandbytes==0.50.2", "H100@550,V100@535,B200@580", ["native"] * 3, []),
        ("transformer-engine-cu12==2.21.0", "A100", ["partial"], ["libnccl_ep.so"]),
        ("vllm==0.35.0", "T4@580", ["partial"], ["_vllm_fa2_C.abi3.so"]),
        ("sgl-kernel==0.3.21", "B200@580", ["partial"], ["flash_ops.abi3.so"]),
        ("cuequivariance-ops-cu12==0.13.0", "V100@580,T4@580", ["partial", "native"], ["libcue_ops.so"]),
        ("triton==3.4.0", "B200,B300", ["run time", "no compiler"], ["ptxas"]),
        (
            "torchao==0.18.0",
            "A100@580",
            ["partial"],
            ["_C_cutlass_90a.abi3.so", "_C_mxfp8.cpython-310-x86_64-linux-gnu.so"],
        ),
    ],
)
def test_packages_that_work_get_no_error(requirement, fleet, row, named):
    scanned = Scanned(wheel(requirement), f"--gpu={fleet}")
    assert (scanned.status, scanned.row(requirement.partition("=")[0].replace("-", "_"))) == (0, row)
    assert [name for _, _, name in scanned.loud] == named


@pytest.mark.parametrize(
    ("requirement", "gpu"),
    [
        ("faiss-gpu-cu12==1.14.1.post1", "H100"),
        ("onnxruntime-gpu==1.23.0", "RTX 5090"),
        ("lmdeploy==0.9.2", "RTX 5090"),
        ("sgl-kernel==0.1.9", "RTX 5090"),
        ("fbgemm-gpu==1.7.0", "B300"),
        ("bitsandbytes==0.50.2", "B200@535"),
        ("mlx-cuda-12==0.32.5", "V100"),
    ],
)
def test_packages_that_do_not_work_get_one(requirement, gpu):
    scanned = Scanned(wheel(requirement), f"--gpu={gpu}")
    assert (scanned.status, scanned.row(requirement.partition("=")[0].replace("-", "_"))) == (1, ["unrunnable"])


def test_the_solver_that_cvcuda_links_is_no_support_for_a_gpu_that_it_dropped():
    scanned = Scanned(wheel("cvcuda-cu12==0.19.0"), "--gpu=V100,T4", "--require=native")
    assert (scanned.status, scanned.row("cvcuda_cu12")) == (1, ["partial", "native"])


def test_pycolmaps_dense_stereo_is_ptx_on_blackwell():
    scanned = Scanned(wheel("pycolmap-cuda12==4.2.1"), "--gpu=H100@580,B200@580,RTX 5090@580,B200@570")
    assert (scanned.status, scanned.row("pycolmap_cuda12")) == (0, ["native", "jit", "jit", "partial"])
    assert scanned.json["packages"][0]["oldest_driver"] == 575


def test_openmm_needs_a_driver_as_new_as_its_nvrtc():
    wheels = [wheel("openmm-cuda-12==8.6.1"), wheel("nvidia-cuda-nvrtc-cu12==12.9.86")]
    scanned = Scanned(*wheels, "--gpu=H100@535,H100@550,H100@575")
    assert scanned.row("openmm_cuda_12") == ["unrunnable", "unrunnable", "run time"]
    assert set(scanned.loud) == {("error", "ptx-too-new", "libOpenMMCUDA.so")}
    assert "nvidia_cuda_nvrtc_cu12 12.9.86" in scanned.findings[0]["summary"]
    assert scanned.json["packages"][0]["oldest_driver"] == 575


def test_cutensors_stub_is_no_support_for_a_gpu_that_it_dropped():
    scanned = Scanned(wheel("cutensor-cu12==2.8.1"), "--gpu=V100@535,V100@580,T4@535")
    assert scanned.row("cutensor_cu12") == ["unrunnable", "unrunnable", "native"]
    assert {code for _, code, _ in scanned.loud} == {"no-kernel-image"}


def test_vllms_kernels_that_matter_are_named():
    findings = Scanned(wheel("vllm==0.35.0"), "--gpu=H100@580").findings
    assert findings[0]["details"]["kernel"] == "marlin::Marlin<…>"


def test_vllm_on_an_old_driver_has_that_error_alone():
    scanned = Scanned(wheel("vllm==0.35.0"), "--gpu=A100@550,H100@550")
    assert {code for severity, code, _ in scanned.said if severity == "error"} == {"driver-too-old"}


@pytest.mark.parametrize("gpu", [75, 100, 120])
def test_stock_pytorch_is_silent_and_passes_on_a_driver_older_than_its_libraries(gpu):
    site = from_pypi("torch==2.16.0")
    assert Scanned(site, f"--gpu={gpu}@580").status == 0
    libraries = [site / "torch/lib/libtorch_cuda.so", *matching(site, "nvidia/*/lib/libcusolver.so.*")]
    result = python(MEET_THE_GPU, STAND_IN, STAND_IN, *libraries, preload=True, STAND_IN_GPUS=gpu)
    assert (result.status, result.stderr) == (0, "")
    checks = cli(
        "doctor", "--json", PYTHONPATH=on_python_path(site), LD_LIBRARY_PATH=SELFTEST, STAND_IN_GPUS=gpu
    ).json()["checks"]
    assert [check["status"] for check in checks if check["name"] == "kernel images"] == ["ok"]
