"""Situations from public bug reports, each as its reporter met it, and then with the fix that ended the thread."""

import shutil
from pathlib import Path

import pytest

from support.allocators import plugin
from support.device_code import image
from support.libraries import library, on_python_path, record, torch_wheel
from support.process import SELFTEST, STAND_IN, cli, python
from support.stand_in import (
    CONTAINER,
    JETSON,
    REFUSED_BY_CGROUP,
    REFUSED_BY_PERMISSIONS,
    WSL,
    driver_copy,
    fake_machine,
    with_driver,
)
from support.toolchain import STEERING, first_on_path, review, script
from support.tools import program

# What PyTorch raises for a code that it has no words of its own for.
UNEXPECTED = (
    "Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before calling NumCudaDevices() that "
    "might have already set an error? Error {}"
).format


def job(message, root, files, *, step="start()", gpus=0, **options):
    """It raises `message` if `step` fails. Nothing is printed as findings arise, so only the exception's notes show."""
    options = {"GPUSHIM_RETRY": "1ms", "GPUSHIM_PRINT": "none", "CUDA_VISIBLE_DEVICES": None, **options}
    code = f"if {step}: raise RuntimeError({message!r})"
    return with_driver(code, **options, **fake_machine(root, gpus=gpus, files=files))


def assert_explained(result, code, cause, fix):
    finding = result.only(code)
    assert (finding["severity"], finding["details"].get("cause")) == ("error", cause), finding
    assert (result.stderr.count(f"[{code}]"), fix in result.stderr) == (1, True), result.stderr


def assert_silent(result):
    assert (result.status, result.stderr, result.loud) == (0, "", []), result


def test_a_linux_driver_package_inside_wsl(tmp_path):
    """NVIDIA/cuml#6218"""
    message = "Error at driver init: Call to cuInit results in CUDA_ERROR_NO_DEVICE (100)"
    packaged = driver_copy(tmp_path / "run/opengl-driver/lib", "535.104.05")
    failed = job(message, tmp_path, WSL, fail="cuInit=100", LD_LIBRARY_PATH=packaged)
    assert_explained(failed, "retry-exhausted", "other-platform", "uninstall the Linux driver's packages")
    assert_silent(job(message, tmp_path, WSL))


def test_a_container_under_wsl_that_lacks_a_newer_drivers_library(tmp_path):
    """NVIDIA/nvidia-container-toolkit#520"""
    message, store = UNEXPECTED("500: named symbol not found"), "usr/lib/wsl/drivers/nv_dispi.inf_amd64_1"
    old_toolkit = {**WSL, **CONTAINER, f"{store}/libcuda.so.1.1": ""}
    failed = job(message, tmp_path, old_toolkit, fail="cuInit=500")
    assert_explained(failed, "start-failed", "wsl-library-missing", "update Docker Desktop")
    # Earlier drivers have no such library.
    assert_silent(job(message, tmp_path, old_toolkit))
    mounted = job(message, tmp_path, {**old_toolkit, f"{store}/libnvdxgdmal.so.1": ""}, fail="cuInit=500")
    assert_explained(mounted, "start-failed", None, "not known")


@pytest.mark.parametrize("error", ["801: operation not supported", "999: unknown error"])
def test_a_jetsons_user_outside_the_video_group(error, tmp_path):
    """JuliaGPU/CUDA.jl#2435"""
    closed = dict.fromkeys(["dev/nvgpu/igpu0/ctrl", "dev/nvmap"], REFUSED_BY_PERMISSIONS)
    failed = job(UNEXPECTED(error), tmp_path / "closed", {**JETSON, **closed}, fail=f"cuInit={error[:3]}")
    assert_explained(failed, "no-visible-device", "node-permissions", "usually video")
    assert_silent(job(UNEXPECTED(error), tmp_path / "open", JETSON))


@pytest.mark.parametrize(
    ("fail", "message", "code"),
    [
        ("cuInit=100", "No CUDA GPUs are available", "no-visible-device"),
        # This process had started CUDA before the reload.
        ("cuCtxCreate=304", "CUDA error: CUDA-capable device(s) is/are busy or unavailable", "retry-exhausted"),
        ("cuCtxCreate=800", "CUDA error: operation not permitted", "start-failed"),
    ],
)
def test_a_container_that_lost_its_gpus_at_a_systemd_reload(fail, message, code, tmp_path):
    """NVIDIA/nvidia-container-toolkit#48"""
    lost = dict.fromkeys(["dev/nvidia0", "dev/nvidiactl", "dev/nvidia-uvm"], REFUSED_BY_CGROUP)
    failed = job(message, tmp_path / "lost", {**CONTAINER, **lost}, gpus=1, fail=fail)
    assert_explained(failed, code, "container-lost-gpus", "start the container again")
    assert_silent(job(message, tmp_path / "kept", CONTAINER, gpus=1))
    assert "daemon-reload" not in job(message, tmp_path / "kept", CONTAINER, gpus=1, fail=fail).stderr


def test_tcmalloc_linked_into_an_extension():
    """jpuigcerver/rnn2d#3"""
    code = "import gpushim, ctypes, sys; ctypes.CDLL('libstdc++.so.6'); ctypes.CDLL(sys.argv[1])"
    assert "warning[allocator-mismatch]: libplugin.so uses tcmalloc" in python(code, plugin("tcmalloc")).stderr
    assert_silent(python(code, plugin("none")))


def test_cudnns_files_are_gone_and_its_wheel_is_still_listed(tmp_path):
    """sgl-project/sglang#22719; uninstalling a sibling wheel leaves the same."""
    site = tmp_path / "site-packages"
    front = library(site / "nvidia/cudnn/lib/libcudnn.so.77")  # a release that this machine cannot supply
    record(site, "nvidia_cudnn_cu12", "9.10.2.21", "nvidia/cudnn")
    torch_wheel(site, links=[front], run_path=front.parent)
    assert_silent(python("import gpushim, torch", PYTHONPATH=on_python_path(site)))
    shutil.rmtree(site / "nvidia/cudnn")
    failed = python("import gpushim, torch", PYTHONPATH=on_python_path(site))
    assert "pip install --force-reinstall --no-deps nvidia-cudnn-cu12==9.10.2.21" in failed.stderr


@pytest.mark.parametrize("cuda", [None, "13.0"])
def test_conda_chose_the_cpu_build_of_pytorch(cuda, tmp_path):
    """astooke/rlpyt#146"""
    library(tmp_path / "torch/lib/libtorch_cpu.so")
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/version.py").write_text(f"__version__ = '2.9.0'\ncuda = {cuda!r}\n")
    record(tmp_path, "torch", "2.9.0", "torch", installer="conda")
    said = cli("doctor", PYTHONPATH=on_python_path(tmp_path), LD_LIBRARY_PATH=SELFTEST, PATH="/absent").stdout
    assert ("[cpu-only-build]" in said, "conda install" in said) == (cuda is None, cuda is None), said


@pytest.mark.parametrize("loader", ["cuda_utils.so", "cuda_utils.cpython-312-x86_64-linux-gnu.so"])
def test_tritons_own_ptxas_is_newer_than_the_driver(loader, tmp_path):
    """pytorch/pytorch#119054"""
    source = "int cuModuleLoadData(void**, void*); int load(void* data) { void* m; return cuModuleLoadData(&m, data); }"
    file = library(tmp_path / loader, source, links=[STAND_IN])
    step = f"start() or ctypes.CDLL({str(file)!r}).load(open({str(image('sm_90.cubin'))!r}, 'rb').read())"
    message = "Triton Error [CUDA]: device kernel image is invalid"
    failed = job(message, tmp_path, {}, step=step, gpus=1, fail="image=200", STAND_IN_VERSION=12040)
    assert_explained(failed, "driver-too-old", None, "point TRITON_PTXAS_PATH at the ptxas of CUDA 12")
    assert f"an image that {loader} loaded is built for CUDA 13" in failed.stderr
    assert_silent(job(message, tmp_path, {}, step=step, gpus=1))


def test_the_drivers_ptx_compiler_is_not_installed(tmp_path):
    """anduril/jetpack-nixos#184"""
    message = "CUDA error: PTX JIT compiler library not found (code 221, ERROR_JIT_COMPILER_NOT_FOUND)"
    step = f"start() or cu.cuModuleLoad(out(), {bytes(image('compute_80.ptx'))!r})"
    failed = job(message, tmp_path, JETSON, step=step, fail="image=221")
    assert_explained(failed, "jit-disabled", None, "libnvidia-ptxjitcompiler.so.1")
    assert_silent(job(message, tmp_path, JETSON, step=step))


def test_the_default_gcc_has_no_cxx_front_end(tmp_path):
    """ggml-org/llama.cpp#6727"""
    complaint = "gcc: fatal error: cannot execute 'cc1plus': execvp: No such file or directory"
    text = f'case "$*" in *c++*|*.cpp*) echo "{complaint}" >&2; exit 1;; esac; exec {program("gcc")} "$@"'
    gcc, nvcc = script(tmp_path / "gcc", text), Path(program("nvcc"))
    options = {**dict.fromkeys(STEERING.split()), "PATH": first_on_path(gcc), "PYTHONPATH": without_torch(tmp_path)}
    report = review(nvcc, "--archs=8.0", **options)
    [finding] = report["findings"]
    assert (finding["code"], finding["details"]["file"], report["trial"]) == ("host-compiler", str(gcc), "passed")
    assert "cc1plus" in finding["details"]["evidence"]
    assert review(nvcc, "--archs=8.0", **{**options, **report["settings"]["environment"]})["findings"] == []


def without_torch(folder):
    (folder / "torch").mkdir()
    (folder / "torch/__init__.py").touch()
    return on_python_path(folder)
