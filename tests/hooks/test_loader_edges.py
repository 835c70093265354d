"""Awkward things that hosts do with the dynamic loader, and the tools that they run under."""

import pytest

from support.allocators import allocator
from support.libraries import library
from support.process import CORE, SELFTEST, STAND_IN, python, run
from support.stand_in import with_driver
from support.tools import FIXTURES, build, linking, program

ONCE = {"LD_LIBRARY_PATH": SELFTEST, "STAND_IN_FAIL": "cuInit=999x1"}


def test_a_driver_that_is_reopened_is_hooked_wherever_its_dependencies_land(tmp_path):
    dependencies = [
        library(tmp_path / f"libdep{index}.so", f"char pad{index}[1 << {12 + index}];") for index in range(4)
    ]
    source = "int cuInit(unsigned flags) { static int calls; return calls++ ? 0 : 999; }"
    driver = library(tmp_path / "libcuda.so.1", source, links=dependencies, run_path=tmp_path)
    code = """
        import _ctypes, ctypes, mmap, random, sys
        random.seed(1)
        results, litter = set(), []
        for _ in range(300):
            driver = ctypes.CDLL(sys.argv[1])
            results.add(driver.cuInit(0))
            _ctypes.dlclose(driver._handle)
            litter = [*litter[-2:], mmap.mmap(-1, 4096 * random.randint(1, 16))]
        print(results)
    """
    assert python(code, driver, preload=True).stdout == "{0}\n"


def test_a_library_that_is_rebuilt_and_reopened_is_looked_at_afresh(tmp_path):
    uses_heap = "#include <stdlib.h>\nvoid drop(void* block) { free(block); }\n"
    plain = library(tmp_path / "plain.so", uses_heap)
    split = library(tmp_path / "split.so", uses_heap, links=[allocator("mimalloc")])
    code = """
        import _ctypes, os, sys, gpushim
        for build in sys.argv[1:]:
            os.replace(build, "hot.so")
            _ctypes.dlclose(_ctypes.dlopen("./hot.so", os.RTLD_DEEPBIND))
            print(len(gpushim.findings()))
    """
    assert python(code, plain, split, cwd=tmp_path).stdout.split() == ["0", "1"]


@pytest.mark.parametrize("closed", range(1, 13))
def test_a_second_namespace_does_not_hide_unloads(closed, tmp_path):
    code = """
        import _ctypes, ctypes, shutil, sys
        handles = [_ctypes.dlopen(shutil.copy(sys.argv[1], f"./{index}.so")) for index in range(int(sys.argv[2]))]
        for handle in handles:
            _ctypes.dlclose(handle)
        assert ctypes.CDLL(None).dlmopen(ctypes.c_long(-1), b"libz.so.1", 2) != 0
        print(ctypes.CDLL("libcuda.so.1").cuInit(0))
    """
    assert (
        python(code, build("libsome.so", "nested_loader.c"), closed, cwd=tmp_path, preload=True, **ONCE).stdout == "0\n"
    )


def test_a_plugin_that_links_both_core_and_driver_survives_a_failed_load_in_its_own_start(tmp_path):
    source = '#include <dlfcn.h>\n__attribute__((constructor)) void probe(void) { dlopen("libbroken.so", RTLD_NOW); }'
    library(tmp_path / "libbroken.so", "void absent(void); void use(void) { absent(); }")
    prober = library(tmp_path / "libprober.so", source, run_path=tmp_path)
    plugin = build(
        "libclient.so", "driver_client.cpp", "-DLINKED", *linking(STAND_IN), *linking(prober), *linking(CORE)
    )
    result = python("import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).start_cuda())", plugin, **ONCE)
    assert (result.stdout, result.codes) == ("0\n", ["retry-recovered"])


def test_a_hook_that_chains_back_to_the_core_does_not_recurse(tmp_path):
    source = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        void __gmon_start__(void) { void (*next)(void) = dlsym(RTLD_NEXT, "__gmon_start__"); if (next) next(); }
    """
    assert run("echo", "ran", preload=True, LD_PRELOAD=library(tmp_path / "libchain.so", source)).stdout == "ran\n"


def test_a_closed_library_is_not_blamed_for_what_now_lies_in_its_place(tmp_path):
    code = """
        import _ctypes, mmap
        start()
        _ctypes.dlclose(_ctypes.dlopen(sys.argv[1]))
        pages = mmap.mmap(-1, 7 << 20)
        pages.write(b".version 8.0\\n.target sm_120\\n")
        cu.cuModuleLoadData(out(), ctypes.byref(ctypes.c_char.from_buffer(pages)))
    """
    result = with_driver(code, library(tmp_path / "innocent.so", "char room[8 << 20];"))
    assert "innocent" not in str(result.only("no-kernel-image")["details"])


def test_a_library_opened_through_a_descriptor_does_not_cost_the_host_a_lock(tmp_path):
    code = """
        import fcntl
        number = os.memfd_create("library")
        os.write(number, open(sys.argv[1], "rb").read())
        ctypes.CDLL(f"/proc/self/fd/{number}")
        os.close(number)
        data = open(sys.argv[2], "w")
        assert data.fileno() == number
        fcntl.lockf(data, fcntl.LOCK_EX)
        start(), gpushim.report()
        show("POSIX" in open(f"/proc/self/fdinfo/{number}").read())
    """
    assert with_driver(code, build("libsome.so", "nested_loader.c"), tmp_path / "database").json() == [True]


@pytest.mark.full
@pytest.mark.parametrize(("compiler", "sanitizer"), [("gcc", "thread"), ("clang", "thread"), ("clang", "memory")])
def test_a_sanitized_host_reports_nothing_of_the_core(compiler, sanitizer, tmp_path):
    host = tmp_path / "host"
    source = "int cuInit(unsigned f) { return 0; }\nint cuModuleLoadData(void** m, const void* image) { return 0; }"
    driver = library(tmp_path / "libcuda.so.1", source)
    assert (
        run(
            program(compiler), f"-fsanitize={sanitizer}", FIXTURES / "threaded_host.c", "-o", host, *linking(driver)
        ).status
        == 0
    )
    result = run(program("setarch"), "-R", host, preload=True)
    assert (result.status, result.stderr, len(result.records)) == (0, "", 1)


@pytest.mark.full
def test_valgrind_says_nothing():
    result = run(
        program("valgrind"), "-q", build("client", "driver_client.cpp"), preload=True, LD_LIBRARY_PATH=SELFTEST
    )
    assert (result.status, result.stderr) == (0, "")
    assert result.records
