"""Python children that talk to the stand-in driver through ctypes."""

import textwrap

from .process import SELFTEST, python
from .tools import build

PRELUDE = """
import ctypes, json, os, sys, time
import gpushim
cu = ctypes.CDLL("libcuda.so.1")
def out(): return ctypes.byref(ctypes.c_void_p())
context = ctypes.c_void_p()
def use(device): return cu.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) or cu.cuCtxSetCurrent(context)
def start(device=0): return cu.cuInit(0) or use(device) or cu.cuStreamCreate(out(), 0)
def show(*values): print(json.dumps(values), flush=True)
"""


def with_driver(code, *arguments, fail=None, **options):
    """Runs `code` after PRELUDE. `fail` is a value of STAND_IN_FAIL."""
    options = {"LD_LIBRARY_PATH": SELFTEST, "STAND_IN_FAIL": fail, **options}
    return python(PRELUDE + textwrap.dedent(code), *arguments, **options)


def fake_machine(root, *, gpus=1, withheld=False, uvm=True):
    """The variables that show a child so many device nodes, and a kernel module 580.65.06."""
    (root / "dev").mkdir()
    for index in range(gpus):
        (root / f"dev/nvidia{index}").touch(0 if withheld else 0o600)
        facts = root / f"proc/driver/nvidia/gpus/0000:0{index}:00.0"
        facts.mkdir(parents=True)
        (facts / "information").write_text(f"Model: \t Stand-in\nGPU UUID: \t GPU-abc{index}1111-2222\n")
        (facts.parents[1] / "version").write_text("NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.65.06  Sun\n")
    if uvm:
        (root / "dev/nvidia-uvm").touch()
    return {"FAKE_ROOT": root, "LD_PRELOAD": build("libsystem_faults.so", "system_faults.c")}


def minimal_driver(*flags):
    return build("libcuda.so.1", "minimal_driver.c", "-Wl,-soname,libcuda.so.1", *flags)


def stand_in_nvml():
    return build("libnvidia-ml.so.1", "stand_in_nvml.c")
