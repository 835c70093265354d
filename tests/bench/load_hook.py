"""What the load hook adds to `import torch`, and to loading many libraries."""

import shutil
import statistics
import tempfile
from pathlib import Path

from support.allocators import host, plugin
from support.libraries import variables_for_torch
from support.process import python, run

from .timing import interleaved

IMPORT = """
    import time
    start = time.perf_counter()
    import torch
    print(time.perf_counter() - start)
    files = dict.fromkeys(line.split()[-1] for line in open("/proc/self/maps") if " r-xp " in line and ".so" in line)
    print(*reversed(files), sep="\\n")  # the loader maps downwards, so this is the order of loading
"""
# The same libraries without the Python code, whose noise is larger than the hook's whole cost.
LOAD = """
    import ctypes, os, sys, time
    start = time.perf_counter()
    for file in sys.argv[1:]:
        ctypes.CDLL(file)
    os.write(1, str(time.perf_counter() - start).encode())
    os._exit(0)
"""


def many_libraries():
    with tempfile.TemporaryDirectory() as folder:
        copies = [shutil.copy(plugin("none", "-DLATER"), Path(folder, f"lib{index}.so")) for index in range(5001)]
        passing = copies.pop()
        for between, counts in [([], (250, 500, 1000, 2000)), (["close", passing], (625, 1250, 2500, 5000))]:
            for count in counts:
                arguments = [word for copy in copies[:count] for word in (copy, *between)]
                sides = {
                    preload: lambda preload=preload, words=arguments: run(host(), *words, preload=preload).seconds
                    for preload in (False, True)
                }
                bare, watched = interleaved(sides, rounds=5 if between else 11).values()
                label = f"{count:5} libraries{', with another opened and closed after each' if between else ''}"
                each = (watched - bare) / count * 1e6
                print(f"{label}: {bare * 1e3:.0f} ms bare, {each:+.0f} us each, {watched / bare:.2f} x")


def import_torch():
    variables = variables_for_torch()
    imports = [python(IMPORT, **variables).stdout.splitlines() for _ in range(5)]
    whole, files = statistics.median(float(lines[0]) for lines in imports), imports[0][1:]
    sides = {"bare": False, "bare again": False, "preloaded": True}
    times = interleaved(
        {label: lambda on=on: float(python(LOAD, *files, preload=on).stdout) for label, on in sides.items()}, rounds=31
    )
    print(f"import torch: {whole * 1e3:.0f} ms, with {len(files)} libraries, which alone take:")
    for label, seconds in times.items():
        print(f"  {label:10} {seconds * 1e3:.1f} ms, {(seconds - times['bare']) / whole:+.2%} of the import")


def main():
    many_libraries()
    import_torch()
