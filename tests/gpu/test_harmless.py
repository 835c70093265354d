import shutil
import sys
from pathlib import Path

import pytest

from support.allocators import allocator
from support.device_code import cuda_library
from support.gpu import answer_program, need_module
from support.process import cli, python, run
from support.stand_in import fake_machine, system_faults
from support.tools import TOOLS

NCCL_JOB = """
    import ctypes, os, sys
    path, fate = sys.argv[1:]
    if fate == "memfd":
        with open(path, "rb") as file, open(os.memfd_create("nccl"), "wb", closefd=False) as copy:
            copy.write(file.read())
            path = f"/proc/self/fd/{copy.fileno()}"
    nccl = ctypes.CDLL(path)
    if fate == "deleted": os.remove(path)
    print(nccl.ncclCommInitAll(ctypes.byref(ctypes.c_void_p()), 1, None))
"""


@pytest.mark.parametrize("fate", ["kept", "deleted", "memfd"])
def test_a_strict_job_starts_nccl_whatever_has_become_of_its_file(fate, tmp_path):
    [folder] = need_module("nvidia.nccl").submodule_search_locations
    copy = shutil.copy(Path(folder, "lib/libnccl.so.2"), tmp_path)
    result = python(NCCL_JOB, copy, fate, preload=True, GPUSHIM_STRICT="on", NCCL_SOCKET_IFNAME="lo")
    print(fate, [finding["summary"] for finding in result.findings], result.seconds)
    assert (result.status, result.stdout, result.loud) == (0, "0\n", [])


def test_a_late_import_checks_what_pytorch_has_already_made(tmp_path):
    need_module("torch")
    code = "import ctypes, sys, torch; ctypes.CDLL(sys.argv[1]); torch.ones(1, device='cuda'); import gpushim"
    file = cuda_library(tmp_path / "libk.so", "sm_75")
    loud = python(code, file).loud
    assert [(each["code"], each["details"].get("file")) for each in loud] == [
        ("late-attach", None),
        ("no-kernel-image", str(file)),
    ]


def test_listing_a_gpu_that_is_not_in_use_does_not_reach_the_kernel():
    code = """
        import ctypes, gpushim, sys
        calls = ctypes.c_long.in_dll(ctypes.CDLL(sys.argv[1]), "ioctl_calls")
        driver = ctypes.CDLL("libcuda.so.1")
        driver.cuInit(0)
        before = calls.value
        device = gpushim.report().devices[0]
        driver.cuDevicePrimaryCtxGetState(0, *[ctypes.byref(ctypes.c_int())] * 2)
        print(before > 0, calls.value - before, device["uuid"][:4], device["arch"][:3], device["used"])
    """
    assert python(code, system_faults(), LD_PRELOAD=system_faults()).stdout == "True 0 GPU- sm_ False\n"


@pytest.mark.parametrize("hidden_by", ["variable", "missing nodes"])
def test_no_wait_where_no_gpu_could_be_visible(hidden_by, tmp_path):
    fault = {"LD_PRELOAD": system_faults(), "FAULT_OPEN": "/dev/nvidia-uvm", "FAULT_MS": 3_600_000}
    hiding = {"CUDA_VISIBLE_DEVICES": ""} if hidden_by == "variable" else fake_machine(tmp_path, gpus=0)
    result = run(answer_program(), preload=True, GPUSHIM_RETRY="1h", timeout=60, **{**fault, **hiding})
    assert (result.stdout.startswith("error"), result.codes, result.stderr) == (True, ["no-visible-device"], "")


def test_a_refused_kernel_is_named_on_the_smallest_thread_that_the_driver_allows():
    code = """
        import ctypes, sys, threading
        cu, context, library = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
        cu.cuInit(0), cu.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        cu.cuLibraryLoadData(ctypes.byref(library), b".version 8.7\\n.target sm_120\\n", *[None, None, 0] * 2)
        def ask():
            cu.cuCtxSetCurrent(context)
            print(cu.cuLibraryGetKernel(ctypes.byref(ctypes.c_void_p()), library, sys.argv[1].encode()) != 0)
        threading.stack_size(int(sys.argv[2]) << 10)
        threading.Thread(target=ask).start()
    """
    name = "_Z6kernelI" + "4WrapIi" * 110 + "i" + "E" * 111 + "vv"
    size = next(size for size in (32, 64, 128, 256, 1024) if python(code, name, size).status == 0)
    result = python(code, name, size, preload=True)
    assert (result.status, result.stdout, result.loud[0]["details"]["kernel"]) == (0, "True\n", "kernel<…>")


def test_dladdr_names_the_real_driver():
    code = """
        import ctypes
        info = (ctypes.c_char_p * 4)()
        print(ctypes.CDLL(None).dladdr(ctypes.CDLL("libcuda.so.1").cuInit, info), info[0], info[2])
    """
    assert "libcuda.so" in python(code).stdout == python(code, preload=True).stdout


@pytest.mark.parametrize("preload", [True, False])
def test_a_strict_exit_keeps_pytorchs_output_and_shows_its_line(preload):
    need_module("torch")
    code = f"""
        import torch{"" if preload else ", gpushim"}
        def training_step(): return torch.nn.Embedding(10, 4).cuda()(torch.tensor([1000], device="cuda")).cpu()
        print("epoch 1")
        training_step()
    """
    result = python(code, preload=preload, GPUSHIM_STRICT="on", PYTHONUNBUFFERED=None)
    print(result.stderr, result.seconds)
    assert (result.status, result.stdout, "in training_step" in result.stderr) == (86, "epoch 1\n", True)


def test_pytorch_runs_under_a_chosen_allocator():
    need_module("torch")
    code = "import torch; print(torch.nn.Conv2d(3, 4, 3).cuda()(torch.ones(2, 3, 8, 8, device='cuda')).numel())"
    jemalloc = min(TOOLS.glob("debian/usr/lib/*/libjemalloc.so.2"), default=None) or allocator("jemalloc")
    result = cli("run", "--allocator", jemalloc, "--", sys.executable, "-c", code)
    assert (result.status, result.stdout, result.stderr) == (0, "288\n", "")
