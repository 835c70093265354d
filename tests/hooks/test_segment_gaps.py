"""The kernel leaves the gaps between an object's segments unmapped, and a library may be loaded into one.

That happens by chance on RHEL 8, whose loader has a gap of 2 MB. Here it is arranged, with the executable's.
"""

from support.languages import c
from support.libraries import library

DRIVER = "int cuInit(unsigned flags) { static int calls; return calls++ == 0 ? 999 : 0; }"
HOST = r"""
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((section(".far"))) char far_end = 1;

int main(void) {
  void* driver = dlopen(getenv("DRIVER"), RTLD_NOW);
  int (*init)(unsigned) = __extension__(int (*)(unsigned)) dlsym(driver, "cuInit");
  char* place = dlsym(driver, "marker");
  printf("%s %d\n", place < &far_end ? "inside" : "outside", init(0));
}
"""


def test_a_library_in_a_gap_is_watched(tmp_path):
    driver = library(tmp_path / "libcuda.so.1", f"{DRIVER} char marker;", flags=["-Wl,-Ttext-segment=0x10000000"])
    result = c(HOST, flags=["-no-pie", "-Wl,--section-start=.far=0x20000000"], DRIVER=driver, preload=True)
    assert (result.stdout, result.codes) == ("inside 0\n", ["retry-recovered"]), result
