"""Allocation functions that a program looks up with dlsym, as Julia's are, belong to the process's allocator."""

from pathlib import Path

import pytest

from support.allocators import ROOM_FOR_TLS, allocator, host, plugin
from support.libraries import executable, library
from support.process import cli, python, run
from support.tools import program

CHOICES = ["jemalloc", "tcmalloc", "mimalloc"]
LOOKING_UP = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <stdlib.h>
    #include <string.h>
    __attribute__((constructor)) static void work(void) {
        void (*release)(void*) = dlsym(RTLD_DEFAULT, "free");
        for (int i = 0; i < 100; ++i) release(malloc(100));
    }
"""
THROUGH_A_HANDLE = """
    import ctypes
    libc, process = ctypes.CDLL("libc.so.6"), ctypes.CDLL(None)
    names = ["malloc", "calloc", "realloc", "free", "posix_memalign", "aligned_alloc", "malloc_usable_size"]
    print({ctypes.cast(libc[name], ctypes.c_void_p).value == ctypes.cast(process[name], ctypes.c_void_p).value
           for name in names})
"""


def looking_up(folder, *links):
    return library(folder / "liblooks.so", LOOKING_UP, links=links, flags=["-fno-builtin"])


@pytest.mark.parametrize("name", CHOICES)
def test_a_deep_bound_library_that_looks_up_free_works_under_a_chosen_allocator(name, tmp_path):
    result = cli("run", "--allocator", name, "--", host(), "deep", looking_up(tmp_path))
    assert (result.status, result.stderr, result.codes) == (0, "", ["allocator-healed"])


@pytest.mark.parametrize("name", CHOICES)
def test_healing_does_not_break_a_library_that_looks_up_its_own_allocator(name, tmp_path):
    command = [host(), "deep", looking_up(tmp_path, allocator(name))]
    assert run(*command, **ROOM_FOR_TLS).status == 0
    result = run(*command, preload=True, GPUSHIM_HEAL="allocator", **ROOM_FOR_TLS)
    assert (result.status, result.codes) == (0, ["allocator-healed"])


def test_the_same_when_gpushim_comes_after_a_preloaded_allocator(tmp_path):
    code = "import ctypes, os, sys, gpushim; ctypes.CDLL(sys.argv[1], os.RTLD_DEEPBIND)"
    result = python(code, looking_up(tmp_path), LD_PRELOAD=allocator("jemalloc"), GPUSHIM_HEAL="allocator")
    assert (result.status, result.codes) == (0, ["allocator-healed"])


@pytest.mark.parametrize("now", [[], ["now"]])
def test_a_later_library_on_the_same_allocator_is_judged_for_itself(now):
    first = ["deep", plugin("jemalloc")]
    options = {"preload": True, "GPUSHIM_HEAL": "allocator", **ROOM_FOR_TLS}
    assert run(host(), *first, "deep", *now, plugin("jemalloc", "-O1"), **options).status == 0
    source = (
        "void *mallocx(long, int), free(void*); __attribute__((constructor)) void f(void) { free(mallocx(64, 0)); }"
    )
    native = executable(source, "-shared", "-fPIC", "-fno-builtin", allocator("jemalloc"))
    result = run(host(), *first, "deep", *now, native, **options)
    assert (result.status, "mallocx" in result.only("allocator-mismatch")["details"]["healing"]) == (0, True)


@pytest.mark.parametrize(("heal", "agree"), [("allocator", True), (None, False)])
def test_libcs_own_handle_gives_the_processs_functions_only_under_healing(heal, agree):
    result = python(THROUGH_A_HANDLE, preload=True, LD_PRELOAD=allocator("jemalloc"), GPUSHIM_HEAL=heal)
    assert result.stdout == f"{{{agree}}}\n"


@pytest.mark.parametrize("behind", [None, "jemalloc"])
def test_a_wrapper_is_never_led_back_to_itself(behind, tmp_path):
    source = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #define NEXT(name) ((void* (*)(long, long, long))dlsym(RTLD_NEXT, #name))
        #define PASS_ON(name) void* name(long a, long b, long c) { return NEXT(name)(a, b, c); }
        PASS_ON(valloc) PASS_ON(pvalloc) PASS_ON(reallocarray) PASS_ON(strdup) PASS_ON(malloc)
    """
    wrapper = library(tmp_path / "libwrap.so", source, flags=["-fno-builtin", "-w"])
    work = 'free(valloc(1)); free(pvalloc(1)); free(reallocarray(0, 1, 1)); free(strdup("a"));'
    job = executable(
        f"#include <malloc.h>\n#include <stdlib.h>\n#include <string.h>\nint main(void) {{ {work} }}", "-fno-builtin"
    )
    preloads = f"{wrapper} {allocator(behind) if behind else ''}"
    assert run(job, preload=True, LD_PRELOAD=preloads, GPUSHIM_HEAL="allocator").status == 0


@pytest.mark.parametrize("binding", ["lazy", "now"])
def test_the_function_that_jemalloc_leaves_out_is_supplied(binding):
    source = """
        #include <malloc.h>
        int main(void) {
            char* block = pvalloc(4097);
            const long size = malloc_usable_size(block);
            return free(block), size < 8192;
        }
    """
    assert cli("run", "--allocator", "jemalloc", executable(source, "-fno-builtin", f"-Wl,-z,{binding}")).status == 0


def test_glibcs_second_names_move_with_the_first():
    code = """
        import ctypes
        libc = ctypes.CDLL("libc.so.6")
        libc["free"](ctypes.c_void_p(ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_long)(("__libc_malloc", libc))(64)))
    """
    assert python(code, preload=True, LD_PRELOAD=allocator("jemalloc"), GPUSHIM_HEAL="allocator").status == 0


@pytest.mark.full
def test_heaptrack_is_not_taken_for_the_heap(tmp_path):
    heaptrack = Path(program("heaptrack")).parents[1] / "lib/heaptrack/libheaptrack_preload.so"
    source = "void *memalign(long, long), free(void*); __attribute__((constructor)) void f() { free(memalign(64, 9)); }"
    aligning = library(tmp_path / "libaligns.so", source, flags=["-fno-builtin"])
    options = {"GPUSHIM_HEAL": "allocator", "DUMP_HEAPTRACK_OUTPUT": tmp_path / "trace", "timeout": 30}
    result = run(host(), "deep", aligning, preload=True, LD_PRELOAD=f"{heaptrack} {allocator('jemalloc')}", **options)
    assert (result.status, result.loud) == (0, [])


JULIA_AT_WORK = """
    using LinearAlgebra, Pkg
    Pkg.activate("project"; io=devnull); Pkg.develop(path="Tiny"; io=devnull); Pkg.precompile(io=devnull)
    using Tiny
    texts = fetch.([Threads.@spawn (GC.gc(false); read(pipeline(`echo $i`, `cat`), String)) for i in 1:8])
    Libc.free(ccall(:strdup, Ptr{Cvoid}, (Cstring,), "a block from libc"))
    A = rand(300, 300) + 300I
    print(sum(parse.(Int, texts)), " ", A * inv(A) ≈ I, " ", factorial(big(30)) % 31, " ", readline())
"""


@pytest.mark.full
@pytest.mark.parametrize("name", CHOICES)
def test_julia_does_real_work_under_a_chosen_allocator(name, tmp_path, julia_depot):
    (tmp_path / "Tiny/src").mkdir(parents=True)
    (tmp_path / "Tiny/src/Tiny.jl").write_text("module Tiny end")
    (tmp_path / "Tiny/Project.toml").write_text('name = "Tiny"\nuuid = "5c9c3d0e-7b1a-4c55-8f0d-2f6f1b7a9e01"\n')
    julia = [program("julia"), "--startup-file=no", "--threads=4", "-O0", "-e", JULIA_AT_WORK]
    result = cli("run", "--allocator", name, "--", *julia, cwd=tmp_path, input="piped\n", **julia_depot)
    assert (result.status, result.stdout, result.stderr) == (0, "36 true 30 piped", "")
    assert set(result.codes) == {"allocator-healed"}
    assert list(tmp_path.glob("depot/compiled/*/Tiny/*.ji"))
