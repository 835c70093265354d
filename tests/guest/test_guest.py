"""The core brings nothing along, and a job runs under it as it does without."""

import re
import signal
import sys
from pathlib import Path

import pytest

from support.allocators import allocator
from support.libraries import executable
from support.process import COMMAND, CORE, EXECUTABLE, PACKAGE, PYTHON_M, ROOT, SELFTEST, STAND_IN, cli, python, run
from support.stand_in import with_driver
from support.tools import FIXTURES, build, linking, matching, program, system_library

GLIBC = re.compile(r"(libc|libm|libdl|libpthread|ld-linux.*)\.so\.\d")


def exports(path):
    return {line.split()[-1] for line in run(program("nm"), "-D", "--defined-only", path).stdout.splitlines()}


def test_the_core_exports_only_its_api_the_hook_and_asans_options():
    declared = set(re.findall(r"^\w.*\b(gpushim_\w+)\(", (ROOT / "csrc/include/gpushim.h").read_text(), re.MULTILINE))
    assert len(declared) > 4
    assert exports(CORE) == declared | {"__gmon_start__", "__asan_default_options"}


@pytest.mark.parametrize(
    "path", [CORE, EXECUTABLE, *matching(PACKAGE, "*.so")], ids=lambda path: path.name.partition(".")[0]
)
def test_native_parts_need_only_glibc_and_no_static_tls(path):
    dynamic = run(program("readelf"), "-d", path).stdout
    needed = re.findall(r"NEEDED.*\[(.*)\]", dynamic)
    assert needed
    assert [name for name in needed if not GLIBC.fullmatch(name)] == []
    assert "STATIC_TLS" not in dynamic
    assert path in {CORE, EXECUTABLE} or [name[:7] for name in exports(path)] == ["PyInit_"]


def test_importing_brings_no_library_thread_or_descriptor():
    result = python("""
        import os
        def state():
            libraries = {os.path.basename(line.split()[-1]) for line in open("/proc/self/maps") if ".so" in line}
            return libraries, len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))
        before = state()
        import gpushim
        after = state()
        print(sorted(name.split(".")[0] for name in after[0] - before[0]), after[1:] == before[1:])
    """)
    assert result.stdout == "['_core', 'libgpushim'] True\n"


def test_pybind11s_internals_are_not_shared():
    tags = [set(re.findall(rb"__pybind11_internals_v\d+\w*", path.read_bytes())) for path in matching(PACKAGE, "*.so")]
    assert all(len(own) == 1 and b"gpushim" in min(own) for own in tags)


def test_hot_functions_are_not_wrapped():
    code = """
        def home(function):
            address = ctypes.cast(function, ctypes.c_void_p).value
            for line in open("/proc/self/maps"):
                if int(line.split("-")[0], 16) <= address < int(line.split()[0].split("-")[1], 16):
                    return os.path.basename(line.split()[-1])
        resolved = ctypes.c_void_p()
        cu.cuGetProcAddress(b"cuLaunchKernel", ctypes.byref(resolved), 12000, ctypes.c_uint64())
        hot = [resolved, cu.cuLaunchKernel, cu.cuMemcpyHtoD_v2, cu.cuMemAlloc_v2, cu.cuCtxSynchronize]
        libc = ctypes.CDLL(None)
        show(*set(map(home, hot)), home(cu.cuInit), *map(home, [libc.malloc, libc.free, libc.dlsym, libc.sigaction]))
    """
    hot, hooked, *of_libc = with_driver(code, preload=True).json()
    assert (hot, hooked, len(of_libc), "libgpushim.so" in of_libc) == ("libcuda.so.1", "libgpushim.so", 4, False)


@pytest.mark.parametrize("loading", ["preloaded", "imported first", "imported last"])
def test_dladdr_answers_as_it_does_without_the_hooks(loading):
    code = """
        import ctypes, sys
        if sys.argv[1] == "imported first": import gpushim
        libdl = ctypes.CDLL("libdl.so.2")
        if sys.argv[1] != "imported last": libdl.dladdr, libdl.dladdr1
        cu = ctypes.CDLL("libcuda.so.1")
        if sys.argv[1] == "imported last": import gpushim
        info, extra = (ctypes.c_void_p * 4)(), ctypes.c_void_p()
        for function in [cu.cuInit, cu.cuStreamCreate, cu.cuLaunchKernel, libdl.dladdr]:
            print(libdl.dladdr(function, info), ctypes.string_at(info[0]), ctypes.string_at(info[1], 4))
            print(ctypes.string_at(info[2]), info[3] == ctypes.cast(function, ctypes.c_void_p).value)
            print(libdl.dladdr1(function, info, ctypes.byref(extra), 2), extra.value == cu._handle)
            print(libdl.dladdr1(function, info, ctypes.byref(extra), 1), ctypes.string_at(extra, 8))
    """
    bare = python(code, "bare", LD_LIBRARY_PATH=SELFTEST)
    watched = python(code, loading, LD_LIBRARY_PATH=SELFTEST, preload=loading == "preloaded")
    assert (watched.stdout, "cuStreamCreate" in bare.stdout) == (bare.stdout, True)


def test_dladdr_in_a_program_that_is_linked_with_the_driver():
    source = """
        #include <dlfcn.h>
        int cuInit(unsigned), puts(const char*);
        int main(void) { Dl_info info; return !dladdr(cuInit, &info) || puts(info.dli_fname) < 0; }
    """
    job = executable(source, "-Wl,-z,now", *linking(STAND_IN))
    assert run(job, preload=True).stdout == f"{STAND_IN}\n"


@pytest.mark.parametrize(
    "script",
    [
        "echo out; echo err >&2; exit 7",
        "git init -q . && git status --short --branch",
        f"gcc -S -o - {FIXTURES}/nested_loader.c",
        f"{sys.executable} -c 'import ssl, sys; print(sys.argv)' --retry ''",
        "yes | head -n 2",
        "grep -E 'Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd",
        "env | grep -Ev '^(LD_PRELOAD|GPUSHIM_LOG|_)=' | sort",
        "kill -TERM $$",
    ],
)
@pytest.mark.parametrize("command", [COMMAND, PYTHON_M], ids=["executable", "python"])
def test_commands_behave_as_without_it(script, command, tmp_path):
    locale = {"LANG": "C", "LC_ALL": None, "LC_CTYPE": None}
    bare = run("sh", "-c", script, cwd=tmp_path, **locale)
    watched = run(*command, "run", "--", "sh", "-c", script, cwd=tmp_path, **locale)
    assert bare.stdout or bare.status == -signal.SIGTERM
    assert (watched.status, watched.stdout, watched.stderr) == (bare.status, bare.stdout, bare.stderr)


def test_run_keeps_other_preloads_and_does_not_repeat_itself():
    other = allocator("mimalloc")
    nested = [*PYTHON_M, "run", "--", "printenv", "LD_PRELOAD"]
    assert cli("run", "--", *nested, LD_PRELOAD=other).stdout == f"{other}:{CORE}\n"


def sanitized():
    return build("sanitized", "sanitized.c", "-fsanitize=address"), build("libclient.so", "driver_client.cpp")


@pytest.mark.parametrize("preloads", ["{core}", "{asan} {core}", "{core} {asan}"])
def test_addresssanitizer_runs_and_still_finds_bugs(preloads):
    options = {"LD_LIBRARY_PATH": SELFTEST, "STAND_IN_FAIL": "cuInit=999x1"}
    options["LD_PRELOAD"] = preloads.format(core=CORE, asan=system_library("libasan.so"))
    healthy = run(*sanitized(), **options)
    assert (healthy.status, sorted(healthy.codes)) == (0, ["fork-after-init", "retry-recovered"]), healthy.stderr
    assert "heap-buffer-overflow" in run(*sanitized(), "overflow", **options).stderr


@pytest.mark.full
@pytest.mark.parametrize("preloads", ["{core} {heaptrack}", "{heaptrack} {core}"])
def test_heaptrack_in_either_order(preloads, tmp_path):
    heaptrack = Path(program("heaptrack")).parents[1] / "lib/heaptrack/libheaptrack_preload.so"
    options = {
        "LD_LIBRARY_PATH": SELFTEST,
        "STAND_IN_FAIL": "cuInit=999x1",
        "DUMP_HEAPTRACK_OUTPUT": tmp_path / "trace",
    }
    preloads = preloads.format(core=CORE, heaptrack=heaptrack)
    result = run(build("client", "driver_client.cpp"), LD_PRELOAD=preloads, **options)
    assert (result.status, result.codes) == (0, ["retry-recovered"])
    assert re.search(r"^\+ ", (tmp_path / "trace").read_text(), re.MULTILINE)  # an allocation
