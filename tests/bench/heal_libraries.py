"""What GPUSHIM_HEAL=libraries adds to a healthy start of PyTorch and of JAX."""

import sys

from support.process import SELFTEST, run
from support.released import jax_site, nvidia_wheel, torch_site

from .timing import interleaved

START = """
import json, sys, time
opened = []
sys.addaudithook(lambda event, words: event in ("import", "ctypes.dlopen") and opened.append(words[event == "import"]))
start = time.perf_counter()
exec(sys.argv[1])
seconds = time.perf_counter() - start
files = sorted({line.split(maxsplit=5)[-1] for line in open("/proc/self/maps") if ".so" in line})
print(json.dumps([seconds, files, [str(name) for name in opened if name]]))
"""
# The start's own noise is several times the cost, so its loads are also timed alone.
REPLAY = """
import contextlib, ctypes, os, sys, time
start = time.perf_counter()
for name in sys.argv[1:]:
    with contextlib.suppress(OSError):
        ctypes.CDLL(name)
os.write(1, str(time.perf_counter() - start).encode())
os._exit(0)
"""
SIDES = {"off": None, "off again": None, "on": "libraries"}


def compare(label, code, site, *path):
    def python(heal, *arguments):
        variables = {"PYTHONPATH": site, "LD_LIBRARY_PATH": ":".join(map(str, [*path, SELFTEST])), "GPUSHIM_HEAL": heal}
        result = run(sys.executable, "-S", "-c", *arguments, preload=True, **variables)
        assert (result.status, result.loud) == (0, []), result.stderr
        return result.json()

    starts = [python(heal, START, code) for heal in (None, "libraries") * 3]
    whole, (_, files, opened) = min(start[0] for start in starts[::2]), starts[0]
    same = "the same" if all(start[1] == files for start in starts) else "NOT the same"
    print(f"{label}: {whole * 1e3:.0f} ms, {same} {len(files)} files. Its {len(opened)} loads alone take, at best:")
    times = interleaved(
        {side: lambda heal=heal: python(heal, REPLAY, *opened) for side, heal in SIDES.items()}, 31, min
    )
    for side, seconds in times.items():
        print(f"  {side:10} {seconds * 1e3:.1f} ms, which makes the start {1 + (seconds - times['off']) / whole:.3f} x")


def main():
    compare("import torch", "import torch", torch_site())
    compare("JAX's start", "import jax; jax.devices()", jax_site())
    newer = {"cudnn": "9.10.2.21", "nvjitlink": "12.9.86"}
    path = [nvidia_wheel(name, release) / f"nvidia/{name}/lib" for name, release in newer.items()]
    compare("import torch, with a newer cuDNN and nvJitLink on the path", "import torch", torch_site(), *path)
