"""GPUSHIM_STRICT loses none of the program's output, and says what it cannot watch."""

import json

import pytest

from support.libraries import calling, defining, executable, library
from support.process import SELFTEST, STAND_IN, python, run
from support.stand_in import driver_copy, fake_machine, minimal_driver, with_driver
from support.tools import linking

FAILING = {"STAND_IN_FAIL": "cuInit=803", "GPUSHIM_STRICT": "on", "PYTHONUNBUFFERED": None, "timeout": 60}
NO_DRIVER = {"LD_LIBRARY_PATH": None, "GPUSHIM_STRICT": "no-driver"}


@pytest.mark.parametrize(
    "hindrance",
    [
        "",
        "flockfile(stdout);",
        "std::thread([] { flockfile(stdout); pause(); }).detach(); usleep(50000);",
        "int ends[2]; pipe(ends); dup2(ends[0], 0); std::thread(getchar).detach(); usleep(50000);",
        'int ends[2]; pipe(ends); std::thread(getc, fdopen(ends[0], "r")).detach(); usleep(50000);',
    ],
    ids=["none", "own lock", "another thread's lock", "a thread that reads stdin", "one that reads a later stream"],
)
def test_c_and_cxx_streams_are_flushed(hindrance, tmp_path):
    source = f"""
        #include <unistd.h>
        #include <cstdio>
        #include <iostream>
        #include <thread>
        extern "C" int cuInit(unsigned);
        int main() {{
            std::ios::sync_with_stdio(false);
            std::printf("from C\\n");
            std::cout << "from C++\\n";
            std::fputs("progress", std::fopen("log", "w"));
            {hindrance}
            cuInit(0);
            std::printf("too far");
        }}
    """
    result = run(executable(source, *linking(STAND_IN), suffix=".cpp"), preload=True, cwd=tmp_path, **FAILING)
    assert (result.status, result.stdout, (tmp_path / "log").read_text()) == (86, "from C\nfrom C++\n", "progress")


@pytest.mark.parametrize("calls", ["CDLL", "PyDLL"], ids=["without the GIL", "with the GIL"])
@pytest.mark.parametrize("preload", [True, False])
def test_pythons_files_are_flushed_and_its_stack_is_shown(calls, preload, tmp_path):
    code = f"""
        import ctypes, threading{"" if preload else ", gpushim"}
        log, type, reversed = open("log", "w"), "resnet", __import__("gc").freeze()
        print("epoch 1"), log.write("loss 0.5")
        def training_step(): ctypes.{calls}("libcuda.so.1").cuInit(0), print("too far")
        threading.Thread(target=training_step).start()
    """
    result = python(code, preload=preload, cwd=tmp_path, LD_LIBRARY_PATH=SELFTEST, **FAILING)
    assert (result.status, result.stdout, (tmp_path / "log").read_text()) == (86, "epoch 1\n", "loss 0.5")
    assert result.stderr.startswith("gpushim: error[driver-mismatch]")
    assert result.stderr.endswith("line 5, in training_step\n")


def test_json_on_stderr_stays_json():
    assert json.loads(with_driver("start()", GPUSHIM_FORMAT="json", **FAILING).stderr)["code"] == "driver-mismatch"


def test_a_forked_child_does_not_write_its_parents_buffer(tmp_path):
    code = """
        with open("log", "w") as log:
            log.write("once")
            show(os.waitstatus_to_exitcode(os.wait()[1])) if os.fork() else start()
    """
    assert (with_driver(code, cwd=tmp_path, **FAILING).json(), (tmp_path / "log").read_text()) == ([86], "once")


def test_a_main_thread_that_returns_meanwhile_does_not_change_the_status():
    source = """
        #include <pthread.h>
        #include <stdio.h>
        #include <unistd.h>
        void* cuInit(void*);
        int main(void) {
            flockfile(stdout);  // which holds up the strict exit
            pthread_create(&(pthread_t){0}, NULL, cuInit, NULL);
            while (lseek(2, 0, SEEK_END) == 0) continue;
            usleep(20000);
        }
    """
    job = executable(source, *linking(STAND_IN))
    assert run("sh", "-c", f"exec {job} 2>$GPUSHIM_LOG/stderr", preload=True, **FAILING).status == 86


def test_nor_does_a_python_thread_that_leaves_by_os_exit():
    code = """
        import io, threading
        class Slow(io.RawIOBase):
            def writable(self): return True
            def flush(self): flushing.set(), time.sleep(0.2)
        flushing, slow = threading.Event(), Slow()
        threading.Thread(target=start).start()
        flushing.wait(), os._exit(0)
    """
    assert with_driver(code, **FAILING).status == 86


def test_output_is_kept_under_a_false_clock_and_a_huge_stack_limit(tmp_path):
    yesterday = "long syscall(); int clock_gettime(int id, long* t) { syscall(228, id, t); return *t -= 86400, 0; }"
    job = executable('int cuInit(), puts(); int main(void) { puts("kept"); cuInit(0); }', *linking(STAND_IN))
    clock = library(tmp_path / "libclock.so", yesterday)
    result = run(
        "sh", "-c", f"ulimit -s 4000000; ulimit -v 3000000; exec {job}", preload=True, LD_PRELOAD=clock, **FAILING
    )
    assert (result.status, result.stdout) == (86, "kept\n")


def test_a_full_pipe_and_a_stuck_gil_do_not_keep_the_job_alive():
    code = """
        import threading
        os.dup2(os.pipe()[1], 1)
        os.set_blocking(1, False)
        try:
            while os.write(1, bytes(4096)): pass
        except BlockingIOError:
            os.set_blocking(1, True)
        libc = ctypes.PyDLL(None)
        libc.printf(b"more")
        libc.pthread_create(out(), None, cu.cuInit, None), libc.pause()
    """
    assert with_driver(code, **FAILING).status == 86


@pytest.fixture
def older_nccl(tmp_path):
    """libapp.so calls a function that the NCCL on the path lacks. It loads, since it binds lazily."""
    own = library(tmp_path / "wheel/libnccl.so.2", defining("ncclCommRegister"))
    library(tmp_path / "wheel/libapp.so", calling("ncclCommRegister"), links=[own], run_path="$ORIGIN")
    library(tmp_path / "system/libnccl.so.2", defining("ncclSend"))
    return {"LD_LIBRARY_PATH": f"{tmp_path}/system:{tmp_path}/wheel", "GPUSHIM_STRICT": "mixed-libraries"}


@pytest.mark.parametrize("call", ["training_step()", "threading.Thread(target=training_step).start()"])
def test_the_programs_traceback_comes_before_the_exit(call, older_nccl):
    code = f"""
        import gpushim, ctypes, os, threading
        ctypes.CDLL(None).dlopen(b"libapp.so", os.RTLD_LAZY)
        def training_step(): raise RuntimeError("CUDA error: unknown error")
        {call}
    """
    result = python(code, **older_nccl)
    assert result.status == 86
    assert result.stderr.index("RuntimeError: CUDA error") < result.stderr.index("[mixed-libraries]")
    assert "Stack (" not in result.stderr


def test_a_check_that_waits_to_be_asked_runs_at_the_exit(older_nccl):
    code = "import ctypes, os, sys; ctypes.CDLL(None).dlopen(sys.argv[1].encode(), os.RTLD_LAZY); print('done')"
    mixed, sound = (python(code, name, preload=True, **older_nccl) for name in ["libapp.so", "libnccl.so.2"])
    assert (mixed.status, mixed.stdout, mixed.codes) == (86, "done\n", ["mixed-libraries"])
    assert (sound.status, sound.stderr) == (0, "")


def test_no_driver_fails_a_job_on_a_machine_that_has_none(tmp_path):
    machine = fake_machine(tmp_path / "machine", gpus=0)
    code = "import ctypes.util\ntry: ctypes.CDLL('libcuda.so.1')\nexcept OSError: print('on the CPU')"
    result = python(code, preload=True, **machine, **NO_DRIVER)
    assert (result.status, result.stdout, result.codes) == (86, "on the CPU\n", ["no-driver"])
    assert run("ls", "/", preload=True, **machine, **NO_DRIVER).status == 0  # it could not have said why
    for twin in [{"LD_LIBRARY_PATH": SELFTEST}, {"GPUSHIM_STRICT": "on"}]:
        result = python(code, preload=True, **machine, **{**NO_DRIVER, **twin})
        assert (result.status, result.stderr) == (0, "")


@pytest.mark.parametrize("value", ["driver-mismatch,contxt-dead", "contxt-dead driver-mismatch", "'oops; on'"])
def test_a_misspelt_code_does_not_drop_the_others(value):
    result = with_driver("start()", fail="cuInit=803", GPUSHIM_STRICT=value)
    assert (result.status, result.codes) == (86, ["bad-option", "driver-mismatch"])
    assert "it is read as" in result.findings[0]["summary"]


def test_nor_does_a_bad_item_in_another_list():
    code = "options = gpushim.report().options; show(options['heal'], options['ignore'])"
    result = with_driver(code, GPUSHIM_HEAL="pxt,allocator", GPUSHIM_IGNORE="jit-onyl,:a,jit-only:a*")
    assert (result.json(), result.codes) == (["allocator", "jit-only:a*"], ["bad-option"] * 2)


@pytest.mark.parametrize(
    ("strict", "warns"), [("on", True), ("hardware-fault", True), ("jit-only", False), (None, False)]
)
def test_a_driver_without_an_error_log_is_told_of_if_strict_needs_it(strict, warns):
    result = with_driver("cu.cuInit(0), cu.cuInit(0)", LD_LIBRARY_PATH=minimal_driver().parent, GPUSHIM_STRICT=strict)
    assert (result.status, result.stderr.count("warning[unwatched]")) == (0, warns)
    assert with_driver("start()", GPUSHIM_STRICT=strict).stderr == ""


@pytest.mark.parametrize(("strict", "severity"), [("on", "warning"), (None, "note")])
def test_a_driver_that_is_not_hooked_is_told_of_under_strict(strict, severity, tmp_path):
    result = with_driver("ctypes.CDLL(sys.argv[1])", driver_copy(tmp_path) / "libcuda.so.1", GPUSHIM_STRICT=strict)
    assert result.only("unwatched")["severity"] == severity


@pytest.mark.parametrize(
    ("strict", "warns"),
    [("missing-library", True), ("kernel-fault", True), ("kernel-fault,context-dead", False), ("jit-only", False)],
)
def test_a_code_that_cannot_arise_in_this_job_is_told_of(strict, warns):
    for result in [with_driver("start()", GPUSHIM_STRICT=strict), with_driver(f"gpushim.configure(strict='{strict}')")]:
        assert (result.status, result.stderr.count(f"[unwatched]: GPUSHIM_STRICT names {strict}")) == (0, warns)
