"""Jobs that run bare, in conditions that are hard on a guest. Each must run as well with the core."""

import itertools
import shutil

import pytest

from support.allocators import linked_in, plugin
from support.device_code import cuda_library, fatbin, library_exporting
from support.libraries import executable, library, record
from support.process import CORE, SELFTEST, STAND_IN, python, run
from support.stand_in import minimal_driver, stand_in_nvml, with_driver
from support.tools import build, linking, program

LARGE = 1 << 20
# As long as PyTorch's longest, and one that a demangler expands to terabytes.
NESTED = "_Z6kernelI" + "4WrapIi" * 110 + "i" + "E" * 111 + "vv"
DOUBLING = "_Z6kernelI1AIiE" + "".join(f"S0_IS{n}_S{n}_E" for n in "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") + "Evv"

ACCEPTING_DRIVER = "".join(
    f"int {name}(void) {{ return 0; }}"
    for name in ["cuInit", "cuDevicePrimaryCtxRetain", "cuCtxSetCurrent", "cuStreamCreate", "cuModuleLoad"]
)


def host(name, *arguments, **options):
    executable = build(name, f"harm/{name}.cpp", "-O1", "-pthread", "-Wl,-z,now")
    return run(executable, *arguments, **{"LD_LIBRARY_PATH": minimal_driver().parent, "timeout": 120, **options})


@pytest.fixture
def ptx_only(tmp_path):
    """A healthy library, which gets a note."""
    return library_exporting(tmp_path / "libptx.so", image=fatbin(("ptx", 80, LARGE)))


@pytest.mark.parametrize("preload", [False, True])
def test_a_healthy_job_never_has_its_environment_read_once_cuda_is_up(preload, ptx_only):
    result = host("environment", "unreadable", ptx_only, preload=preload, RANK=3)
    assert (result.status, result.stderr) == (0, "")
    assert [(finding["code"], finding["rank"]) for finding in result.findings] == [("jit-only", 3)] * preload


def test_racing_with_setenv(ptx_only):
    assert {host("environment", "racing", ptx_only, preload=True).status for _ in range(20)} == {0}


def test_what_a_program_sets_before_it_starts_cuda_is_seen():
    code = "os.environ['RANK'] = '4'; cu.cuInit(0); os.environ['RANK'] = '5'; start()"
    assert [(each["event"], each["rank"]) for each in with_driver(code).records] == [("cuda-used", 4), ("gpu-used", 5)]


@pytest.mark.parametrize("kernel", [NESTED, DOUBLING, "k" * 100_000], ids=["nested", "doubling", "huge"])
@pytest.mark.parametrize("fate", ["keep", "delete"])
def test_a_16_kb_thread_survives_every_hook(kernel, fate, tmp_path):
    site = tmp_path.joinpath(*"deep" * 20)
    wrong = library_exporting(site / "k2/libwrong.so", image=fatbin(("cubin", 80, LARGE)))
    shutil.copy(wrong, tmp_path / "liblate.so")
    record(site, "k2", "1.0", "k2")
    arguments = [kernel, wrong, shutil.copy(plugin("mimalloc", "-DLATER"), tmp_path)]
    options = {
        "LD_LIBRARY_PATH": f"{minimal_driver().parent}:{tmp_path}:{stand_in_nvml().parent}",
        "GPUSHIM_RETRY": "50ms",
        "GPUSHIM_HEAL": "allocator",
        "GPUSHIM_IGNORE": "jit-only:*[a-z]*",
        "GPUSHIM_PRINT": "note",  # a full GPU among several is only a note
    }
    assert host("every_hook", "keep", *arguments, **options).status == 0
    result = host("every_hook", fate, *arguments, preload=True, **options)
    assert result.status == 0
    met = {
        "allocator-healed",
        "retry-recovered",
        "no-kernel-image",
        "gpu-memory-full",
        "driver-mismatch",
        "context-dead",
    }
    assert met <= set(result.codes)
    assert "61440 MiB" in result.stderr
    assert kernel[0] == "k" or "kernel:  kernel<…>" in result.stderr


@pytest.mark.parametrize(("failing", "preload"), [("once", True), ("onwards", False)])
def test_any_of_the_cores_allocations_may_fail(failing, preload, tmp_path):
    wrong = library_exporting(tmp_path / "libwrong.so", image=fatbin(("cubin", 80, LARGE)))
    options = {"GPUSHIM_LOG": None, "GPUSHIM_HEAL": "allocator", "preload": preload}
    # There are thousands of runs, so only the preloaded core has an explainer to start.
    core = CORE if preload else shutil.copy(CORE, tmp_path)
    result = host("no_memory", failing, core, wrong, plugin("mimalloc", "-DLATER"), timeout=900, PATH="", **options)
    *bad_runs, allocations = result.stdout.splitlines()
    assert (result.status, bad_runs) == (0, [])
    assert int(allocations) > 500


@pytest.mark.parametrize("preload", [False, True])
def test_a_full_heap(preload):
    result = host("no_memory", "full", CORE, preload=preload)
    assert (result.status, result.stderr) == (0, "")


@pytest.mark.parametrize("way", ["exit", "cancel", "longjmp"])
@pytest.mark.parametrize(("where", "limit"), [("pause", "1h"), ("try", "1h"), ("anywhere", "1ms")])
def test_a_thread_leaves_a_wait_as_it_would_the_bare_call(way, where, limit):
    for preload in (False, True):
        result = host("leaving", way, where, preload=preload, GPUSHIM_RETRY=limit, timeout=20)
        assert (result.status, result.stdout) == (0, "as it began\n"), result.stderr


@pytest.mark.parametrize("fate", ["keep", "delete"])
def test_another_thread_may_close_a_library_at_any_moment_of_its_check(fate, tmp_path):
    original = cuda_library(tmp_path / "liboriginal.so", "sm_90")
    for look in itertools.count(1):
        result = host("unloading", fate, shutil.copy(original, tmp_path / "libclosed.so"), look, preload=True)
        assert (result.status, result.stderr) == (0, ""), look
        if result.stdout != "closing\n":
            break
    assert look > 2


def test_a_gpu_that_the_job_does_not_use_is_asked_nothing():
    code = """
        def asked(): return [ctypes.c_uint.in_dll(cu, bits).value for bits in ("gpus_asked", "names_asked")]
        cu.cuInit(0)
        cu.cuDevicePrimaryCtxRetain(out(), 2)
        unasked = asked()
        cu.cuDeviceGetName(ctypes.create_string_buffer(64), 64, 1)
        show(unasked, [device["name"] for device in gpushim.report().devices], asked()[1])
    """
    unasked, names, names_asked = with_driver(code, LD_LIBRARY_PATH=minimal_driver().parent).json()
    assert (unasked, names_asked) == ([0b100, 0b100], 0b110)
    assert names == ["unnamed", "Minimal", "Minimal", *["unnamed"] * 5]


def test_a_package_list_is_read_for_a_note_only_when_somebody_asks(tmp_path):
    file = library_exporting(tmp_path / "ext/libptx.so", image=fatbin(("ptx", 80, LARGE)))
    record(tmp_path, "ext", "1.0", "ext")
    code = """
        watch = ctypes.CDLL(None).inotify_init1(os.O_NONBLOCK)
        ctypes.CDLL(None).inotify_add_watch(watch, os.fsencode(sys.argv[2]), 0x20)  # IN_OPEN
        def was_read(): return bool(__import__("select").select([watch], [], [], 0)[0])
        ctypes.CDLL(sys.argv[1])
        start()
        show(was_read(), gpushim.findings()[0].details["package"], was_read())
    """
    arguments = [file, tmp_path / "ext-1.0.dist-info/RECORD"]
    assert with_driver(code, *arguments).json() == [False, "ext 1.0", True]
    assert "(package ext 1.0)" in with_driver(code, *arguments, GPUSHIM_PRINT="note").stderr


def test_off_leaves_no_heap_block():
    counter = build("heap_blocks", "harm/heap_blocks.c", "-fno-builtin")
    bare, off, on = (run(counter, preload=bool(switch), GPUSHIM=switch).stdout for switch in (None, "off", "on"))
    assert bare == off != on


FULL_PIPE = """
    import threading
    start()
    reader, writer = os.pipe()
    os.dup2(writer, 2)
    os.set_blocking(2, False)
    try:
        while os.write(2, bytes(4096)): pass
    except BlockingIOError:
        os.set_blocking(2, sys.argv[1] == "blocking")
    def refused(): cu.cuModuleLoadData(out(), b".version 8.0\\n.target sm_120\\n")
    def drain(): return os.read(reader, 1 << 20).replace(b"\\0", b"").decode()
"""


@pytest.mark.parametrize("kind", ["blocking", "non-blocking"])
def test_a_finding_outlives_a_pipe_that_is_briefly_full(kind):
    code = f"""{FULL_PIPE}
    heard = []
    reading = threading.Timer(0.2, lambda: heard.append(drain()))
    reading.start(), refused(), reading.join(), os.write(2, b".")
    show((heard[0] + drain()).count("error[no-kernel-image]"))
    """
    assert with_driver(code, kind).json() == [1]


def test_a_pipe_that_stays_full_does_not_hang_the_job_and_gets_the_finding_later():
    code = f"""{FULL_PIPE}
    refused()
    before = drain()
    cu.cuInit(0), os.write(2, b".")
    show(before, drain().count("error[no-kernel-image]"))
    """
    assert with_driver(code, "blocking", timeout=60).json() == ["", 1]


def test_a_program_that_is_started_through_the_dynamic_loader_is_named():
    faulty = SELFTEST / "faulty_program"
    loader = run(program("readelf"), "-p.interp", faulty).stdout.split()[-1]
    result = run(loader, "./faulty_program", "image", STAND_IN, cwd=SELFTEST, preload=True)
    assert result.only("no-kernel-image")["details"]["file"] == str(faulty.resolve())


def test_a_late_attach_checks_the_contexts_and_libraries_that_exist(tmp_path):
    file = library_exporting(tmp_path / "libk.so", image=fatbin(("cubin", 80, LARGE)))
    code = """
        import ctypes, sys
        cu = ctypes.CDLL(sys.argv[1])
        retain, context = cu.cuDevicePrimaryCtxRetain, ctypes.byref(ctypes.c_void_p())
        ctypes.CDLL(sys.argv[2]), cu.cuInit(0), retain(context, int(sys.argv[3]))
        import gpushim
        print(*[finding.code for finding in gpushim.findings()])
        retain(context, 1)
        print(*[finding.code for finding in gpushim.findings()])
    """
    both = "late-attach no-kernel-image\n"
    assert python(code, STAND_IN, file, 1, STAND_IN_GPUS="80,90").stdout == both * 2
    assert python(code, STAND_IN, file, 0, STAND_IN_GPUS="80,90").stdout == "late-attach\n" + both


def test_a_module_file_that_another_rank_cuts_short_gives_no_sigbus(tmp_path):
    # It cuts the file short as soon as anything has mapped memory of its size.
    source = """
        #define _GNU_SOURCE
        #include <sys/syscall.h>
        #include <unistd.h>
        long mmap(long at, long size, long protection, long flags, long fd, long offset) {
            const long mapped = syscall(SYS_mmap, at, size, protection, flags, fd, offset);
            if (size == 123456) truncate("kernel.ptx", 0);
            return mapped;
        }
    """
    (tmp_path / "kernel.ptx").write_text(".version 8.0\n.target sm_80\n.visible .entry k() { ret; }\n".ljust(123456))
    code = "start(); show(cu.cuModuleLoad(out(), b'kernel.ptx'), os.path.getsize('kernel.ptx'))"
    driver = library(tmp_path / "libcuda.so.1", ACCEPTING_DRIVER)
    result = with_driver(
        code, cwd=tmp_path, LD_PRELOAD=library(tmp_path / "librank.so", source), LD_LIBRARY_PATH=driver.parent
    )
    assert (result.status, result.json(), result.stderr) == (0, [0, 0], "")


@pytest.mark.full
def test_a_clean_program_stays_clean_under_valgrind():
    source = r"""
        #include <dlfcn.h>
        #include <stdlib.h>
        #include <string.h>
        int cuInit(int), cuDevicePrimaryCtxRetain(void**, int), cuCtxSetCurrent(void*), cuModuleLoadData(void**, void*);
        int main(int count, char** words) {
            void* handle;
            if (cuInit(0) || cuDevicePrimaryCtxRetain(&handle, 0) || cuCtxSetCurrent(handle)) return 3;
            char* ptx = strdup(".version 8.0\n.target sm_80\n.visible .entry k() { ret; }\n");
            if (cuModuleLoadData(&handle, ptx) || !dlopen(words[1], RTLD_NOW)) return 3;
            free(ptx);
            return count > 2 ? *(volatile char*)ptx : 0;
        }
    """
    job = [executable(source, *linking(STAND_IN)), linked_in("arena", "hidden")]
    valgrind = [program("valgrind"), "-q", "--error-exitcode=9", "--leak-check=full"]
    clean = run(*valgrind, *job, preload=True, STAND_IN_FAIL="cuInit=999x2", GPUSHIM_PRINT="error")
    assert (clean.status, clean.stderr, "retry-recovered" in clean.codes) == (0, "", True)
    assert "Invalid read" in run(*valgrind, *job, "use after free", preload=True).stderr
