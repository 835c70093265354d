"""malloc and free in a healed library, beside the same library where it needed no healing."""

from support.allocators import ROOM_FOR_TLS, plugin
from support.process import python

from .timing import interleaved

PAIRS = 20_000_000
CHURN = f"""
    import ctypes, os, sys, time
    library = ctypes.CDLL(sys.argv[1], os.RTLD_DEEPBIND)
    start = time.perf_counter()
    library.churn(ctypes.c_long({PAIRS}))
    print(time.perf_counter() - start)
"""


def main():
    def side(kind, **options):
        return lambda: float(python(CHURN, plugin(kind), **ROOM_FOR_TLS, **options).stdout)

    healed = side("jemalloc", preload=True, GPUSHIM_HEAL="allocator")
    times = interleaved({"glibc": side("none"), "glibc again": side("none"), "healed": healed}, rounds=15)
    for label, seconds in times.items():
        print(f"{label:12} {seconds / PAIRS * 1e9:.2f} ns a pair  {seconds / times['glibc']:.3f} x")
