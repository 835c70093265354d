"""Python children that talk to the stand-in driver through ctypes."""

import shutil
import textwrap

from .process import SELFTEST, STAND_IN, python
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


# File modes that make system_faults.c refuse to open a fake machine's file.
REFUSED_BY_CGROUP = 0
REFUSED_BY_PERMISSIONS = 0o060
SIGNS_OF_A_CONTAINER = ("KUBERNETES_SERVICE_HOST", "APPTAINER_CONTAINER", "SINGULARITY_CONTAINER", "container")
# Files that make it a container, or another platform.
CONTAINER = {".dockerenv": ""}
WSL = {"dev/dxg": "", "dev/nvidiactl": None, "dev/nvidia-uvm": None, "usr/lib/wsl/lib/libcuda.so.1": ""}
JETSON = {
    "dev/nvgpu/igpu0/ctrl": "",
    "dev/nvmap": "",
    "dev/nvidia-uvm": None,
    "usr/lib/aarch64-linux-gnu/tegra/libcuda.so.1": "",
}


def fake_machine(root, *, gpus=1, withheld=False, uvm=True, module="580.65.06", files=None):
    """The variables that show a child a machine with so many GPUs, outside any container.

    `files` maps further paths to their text, to one of the modes above, or to None to leave one out.
    """
    made = {"dev/null": "", "dev/nvidiactl": "", "dev/nvidia-uvm": "" if uvm else None}
    for index in range(gpus):
        made[f"dev/nvidia{index}"] = REFUSED_BY_CGROUP if withheld else ""
        facts = f"Model: \t Stand-in\nGPU UUID: \t GPU-abc{index}1111-2222\nDevice Minor: \t {index}\n"
        made[f"proc/driver/nvidia/gpus/0000:0{index}:00.0/information"] = facts
        made["proc/driver/nvidia/version"] = f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {module}  Sun\n"
    for name, content in {**made, **(files or {})}.items():
        if content is not None:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(content) if isinstance(content, str) else (root / name).touch()
            (root / name).chmod(0o600 if isinstance(content, str) else content)
    return {"FAKE_ROOT": root, "LD_PRELOAD": system_faults(), **dict.fromkeys(SIGNS_OF_A_CONTAINER)}


def system_faults():
    """A preload that fakes or fails the system calls on NVIDIA's device files."""
    return build("libsystem_faults.so", "system_faults.c")


def driver_copy(folder, version=None):
    """The stand-in, installed as a driver of this version is. Returns the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(STAND_IN, folder / f"libcuda.so.{version or 1}")
    if version:
        (folder / "libcuda.so.1").unlink(missing_ok=True)
        (folder / "libcuda.so.1").symlink_to(f"libcuda.so.{version}")
    return folder


def seccomp_launcher():
    """A command that runs the rest under a filter: its first argument is the call to refuse, or "nothing"."""
    return build("with_seccomp", "with_seccomp.c")


def minimal_driver(*flags):
    return build("libcuda.so.1", "minimal_driver.c", "-Wl,-soname,libcuda.so.1", *flags)


def paused_clock():
    """For a test that needs more than two tries within a short retry limit."""
    return build("libpaused_clock.so", "paused_clock.c")


def stand_in_nvml():
    return build("libnvidia-ml.so.1", "stand_in_nvml.c")


def stand_in_uuid(index):
    """Of the stand-in driver's GPU, in it and in the stand-in NVML."""
    return "GPU-" + "-".join(f"a{index}" * size for size in (4, 2, 2, 2, 6))


def computing_driver():
    return build("libcuda.so.1", "computing_driver.cpp", "-O2", "-Wl,-soname,libcuda.so.1,-Bsymbolic")
