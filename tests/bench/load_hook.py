"""What the load hook adds to `import torch`, and to loading many libraries."""

import shutil
import tempfile
from pathlib import Path

from support.allocators import host, plugin
from support.gpu import need_module
from support.process import python, run

from .timing import interleaved


def many_libraries():
    with tempfile.TemporaryDirectory() as folder:
        copies = [shutil.copy(plugin("none", "-DLATER"), Path(folder, f"lib{index}.so")) for index in range(2000)]
        for count in (250, 500, 1000, 2000):
            sides = {
                preload: lambda preload=preload, count=count: run(host(), *copies[:count], preload=preload).seconds
                for preload in (False, True)
            }
            bare, watched = interleaved(sides, rounds=21).values()
            print(f"{count:5} libraries: {bare * 1e3:6.1f} ms bare, {(watched - bare) / count * 1e6:+.1f} us each")


def import_torch():
    need_module("torch")
    code = "import time; start = time.perf_counter(); import torch; print(time.perf_counter() - start, flush=True)"
    code += "; import os; os._exit(0)"
    sides = {"bare": False, "bare again": False, "preloaded": True}
    times = interleaved(
        {label: lambda on=on: float(python(code, preload=on).stdout) for label, on in sides.items()}, rounds=21
    )
    for label, seconds in times.items():
        print(f"import torch, {label:10} {seconds * 1e3:.0f} ms  {seconds / times['bare']:.3f} x")


def main():
    many_libraries()
    import_torch()
