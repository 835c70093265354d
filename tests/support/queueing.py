"""Python jobs that queue work on the stand-in driver that has streams and graphs. They import nothing of gpushim's."""

import subprocess
import sys
import textwrap
from contextlib import contextmanager

from .process import environment, run
from .tools import build

# Installed as part of PyTorch, so that its frames are the framework's.
FRAMEWORK = """
import ctypes, json, os, sys, threading, time
from contextlib import contextmanager
from ctypes import byref, c_long, c_void_p
cu = ctypes.CDLL("libcuda.so.1")
launcher = ctypes.CDLL(os.environ["LAUNCHER"])
def made(function, *arguments):
    handle = c_void_p()
    assert function(byref(handle), *arguments) == 0
    return handle
def start(): cu.cuInit(0), made(cu.cuDevicePrimaryCtxRetain, 0)
def load(): return made(cu.cuModuleLoadData, b".version 8.0\\n.target sm_90\\n")
kernels = {}
def kernel(name):
    if name not in kernels: kernels[name] = made(cu.cuModuleGetFunction, load(), name.encode())
    return kernels[name]
def launch(name, stream=0, threads=1, by="cuLaunchKernel"):
    handle = kernel(name) if isinstance(name, str) else name
    return getattr(cu, by)(handle, 1, 1, 1, threads, 1, 1, 0, c_void_p(stream), None, None)
def launch_without_frames(name): launcher.launch_in_thread(cu.cuLaunchKernel, kernel(name), c_long(1))
def copy(target, stream=0): cu.cuMemcpyAsync(c_void_p(target), None, None, c_void_p(stream))
def wait(stream): cu.cuStreamWaitEvent(c_void_p(stream), None, 0)
@contextmanager
def capture(stream=9):
    graph = c_void_p()
    cu.cuStreamBeginCapture_v2(c_void_p(stream), 0)
    yield graph
    cu.cuStreamEndCapture(c_void_p(stream), byref(graph))
def ready(graph): return made(cu.cuGraphInstantiateWithFlags, graph, None)
def replay(executable, stream=0): cu.cuGraphLaunch(executable, c_void_p(stream))
def show(*values): print(json.dumps(values), flush=True)
def sync(): show(cu.cuCtxSynchronize())
def pause(): print(flush=True), sys.stdin.readline()
"""


class Job:
    """Its script is train.py, in its working directory. Line 1 starts CUDA, so the code's first line is line 2."""

    def __init__(self, folder):
        self.folder = folder
        self.packages = folder / "venv/site-packages"
        (self.packages / "torch").mkdir(parents=True)
        (self.packages / "torch/__init__.py").write_text(FRAMEWORK)

    def command(self, code, python=sys.executable, first="start()"):
        text = f"from torch import *; {first}\n" + textwrap.dedent(code).lstrip("\n")
        (self.folder / "train.py").write_text(text, encoding="utf-8")
        return [python, "train.py"]

    def variables(self, driver=(), **more):
        stand_in = build("libcuda.so.1", "queueing_driver.cpp", "-O1", "-Wl,-soname,libcuda.so.1,-Bsymbolic", *driver)
        inherited = environment().get("PYTHONPATH", "")
        usual = {"preload": True, "GPUSHIM_LOCATE": "on", "PYTHONPATH": f"{self.packages}:{inherited}"}
        return {**usual, "LD_LIBRARY_PATH": stand_in.parent, "LAUNCHER": build("liblauncher.so", "launcher.c"), **more}

    def run(self, code, python=sys.executable, first="start()", **more):
        return run(*self.command(code, python, first), cwd=self.folder, **self.variables(**more))

    def fault(self, code, **more):
        """The details of the kernel-fault that `code` leads to."""
        result = self.run(textwrap.dedent(code) + "\nsync()", **more)
        assert [each["code"] for each in result.loud] == ["kernel-fault"], result
        return {**result.loud[0]["details"], **result.loud[0]}

    @contextmanager
    def paused(self, code, **more):
        """The process, once it has called pause(). A line on its stdin lets it go on."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        variables = environment(**self.variables(**more))
        with subprocess.Popen(self.command(code), cwd=self.folder, env=variables, **pipes) as process:
            try:
                assert process.stdout.readline() == "\n"
                yield process
            finally:
                process.kill()
