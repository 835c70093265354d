"""Every program that inherits the preload starts, and the core calls nothing before it may."""

import re

import pytest

from support.libraries import executable, library
from support.process import CORE, STAND_IN, cli, run
from support.tools import build, linking, program

# The core finds its own place with one of the first two, and asks the next two whether main has begun. The last three
# mark libc, are called by every library's start files, and serve the wrappers below.
NOT_WRAPPED = {"_dl_find_object", "dladdr1", "__pthread_register_cancel", "__pthread_unregister_cancel"}
NOT_WRAPPED |= {"gnu_get_libc_version", "__cxa_finalize", "dlsym"}
CUDA_JOB = "int cuInit(unsigned); int main(void) { return cuInit(0); }"


def imported_functions():
    symbols = run(program("readelf"), "--dyn-syms", "-W", CORE).stdout
    return sorted(set(re.findall(r"FUNC .* UND (\w+)@", symbols)) - NOT_WRAPPED)


def text_size():
    return int(re.search(r"LOAD +(?:\w+ ){4}(\w+) R E", run(program("readelf"), "-lW", CORE).stdout)[1], 16)


def wrapping(folder, names):
    """A preload that finds the real functions in its constructor. It prints how often the core called them."""
    stubs = "".join(
        f'void* real_{name} __attribute__((visibility("hidden")));'
        f'asm(".pushsection .text; .globl {name}; .type {name}, @function");'
        f'asm("{name}: mov (%rsp), %r11; call count; jmp *real_{name}(%rip); .popsection");'
        for name in names
    )
    lookups = "".join(f'real_{name} = dlsym(RTLD_NEXT, "{name}");' for name in names)
    source = f"""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        __attribute__((visibility("hidden"))) long calls, core_start, core_size = {text_size()};
        asm(".pushsection .text; count: sub core_start(%rip), %r11; cmp core_size(%rip), %r11");
        asm("adcq $0, calls(%rip); ret; .popsection");
        {stubs}
        __attribute__((constructor)) static void set_up(void) {{
            {lookups}
            Dl_info core;
            void* function = dlsym(RTLD_DEFAULT, "gpushim_report");
            if (function && dladdr(function, &core)) core_start = (long)core.dli_fbase;
        }}
        int printf(const char*, ...);
        __attribute__((destructor)) static void tell(void) {{ printf("%ld", calls); }}
    """
    return library(folder / "libprofiler.so", source, flags=["-fno-builtin", "-w", "-ldl"])


@pytest.mark.parametrize("order", ["{wrapper} {core}", "{core} {wrapper}"])
def test_a_wrapper_that_sets_itself_up_in_its_constructor(order, tmp_path):
    names = imported_functions()
    assert {"malloc", "fstat", "sigaction", "strlen", "syscall", "dl_iterate_phdr"} < set(names)
    preloads = order.format(wrapper=wrapping(tmp_path, names), core=CORE)
    job = executable(CUDA_JOB, *linking(build("libcuda.so.1", "minimal_driver.c", "-Wl,-soname,libcuda.so.1")))
    result = run(job, LD_PRELOAD=preloads)
    assert (result.status, [record["event"] for record in result.records]) == (0, ["cuda-used"])
    assert int(result.stdout) > 0


def test_a_wrapper_that_the_program_is_linked_with(tmp_path):
    job = executable("int main(void) {}", *linking(wrapping(tmp_path, ["fstat", "getpid"])))
    assert run(job, preload=True).status == 0


@pytest.mark.parametrize("flags", [[], ["-no-pie"], ["-pg"]], ids=str)
def test_a_job_behind_a_wrapper_is_retried(flags, tmp_path):
    job = executable(CUDA_JOB, *flags, *linking(STAND_IN))
    wrapper = library(tmp_path / "libwrapper.so", "long syscall(long); int getpid(void) { return syscall(39); }")
    result = run(job, preload=True, LD_PRELOAD=wrapper, STAND_IN_FAIL="cuInit=999x1", cwd=tmp_path)
    assert (result.status, result.codes) == (0, ["retry-recovered"])


def test_off_calls_only_what_reads_the_variable(tmp_path):
    pure = {"strlen", "memchr", "memcmp", "memcpy", "memmove", "memset"}
    wrapper = wrapping(tmp_path, sorted(set(imported_functions()) - pure))
    job = executable('#include <dlfcn.h>\nint main(void) { return !dlopen("libm.so.6", RTLD_NOW); }')
    off, on = (run(job, preload=True, LD_PRELOAD=wrapper, GPUSHIM=switch) for switch in (" Off", "on"))
    assert (off.status, off.stdout, on.status, int(on.stdout) > 0) == (0, "0", 0, True)


@pytest.mark.full
def test_a_musl_program_runs_unwatched_beside_those_that_are_watched(tmp_path):
    (tmp_path / "main.c").write_text('int puts(const char*); int main(void) { puts("ran"); return 7; }')
    assert run(program("musl-gcc"), "main.c", "-o", "musl", cwd=tmp_path).status == 0
    for variables in [{}, {"GPUSHIM": "off"}, {"GPUSHIM_STRICT": "no-driver"}]:
        result = run(tmp_path / "musl", LD_PRELOAD=cli("path").stdout.strip(), **variables)
        assert (result.status, result.stdout, result.stderr) == (7, "ran\n", "")
    script = f"./musl; {executable(CUDA_JOB, *linking(STAND_IN))}"
    result = cli("run", "--", "sh", "-c", script, cwd=tmp_path, STAND_IN_FAIL="cuInit=999x1")
    assert (result.status, result.stdout, result.codes) == (0, "ran\n", ["retry-recovered"])


@pytest.mark.full
def test_a_32_bit_program_runs_after_the_loaders_complaint(tmp_path):
    (tmp_path / "main.c").write_text("int main(void) { return 7; }")
    assert run("gcc", "-m32", "main.c", "-o", "narrow", cwd=tmp_path).status == 0
    narrow = run(tmp_path / "narrow", preload=True)
    assert (narrow.status, "cannot be preloaded (wrong ELF class: ELFCLASS64): ignored" in narrow.stderr) == (7, True)
