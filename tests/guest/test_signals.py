"""A program's signals work as they do without gpushim: after an allocator's note or warning, and during a retry."""

import signal
import sys

import pytest

from support.allocators import ROOM_FOR_TLS, linked_in
from support.libraries import executable
from support.process import SELFTEST, cli, python, run
from support.stand_in import minimal_driver
from support.tools import FIXTURES, build, linking, program

SUSPECTS = {"note": ("arena", "hidden"), "warning": ("arena", "symbolic")}
CAUGHT = "grep SigCgt /proc/$PPID/status"


def compare(*command, severity, **options):
    """Runs it bare and watched, and returns the former."""
    bare, watched = run(*command, **options), run(*command, preload=True, **options)
    assert (watched.status, watched.stdout) == (bare.status, bare.stdout), watched
    assert watched.only("allocator-mismatch")["severity"] == severity
    return bare


@pytest.mark.parametrize("severity", SUSPECTS)
@pytest.mark.parametrize(
    ("scene", "status"),
    [
        ("look", 0),
        ("replace", 0),
        ("own-handler", 7),
        ("abort", -signal.SIGABRT),
        ("bad-memory", -signal.SIGBUS),
        ("sigsuspend", -signal.SIGABRT),
    ],
)
def test_a_program_cannot_tell_that_crashes_are_watched(scene, status, severity):
    job = build("signals", "harm/signals.c", "-Wl,-z,now")
    assert compare(job, scene, linked_in(*SUSPECTS[severity]), severity=severity).status == status


@pytest.mark.parametrize("how", ["linked", "opened by a constructor"])
def test_no_handler_is_there_when_main_begins(how):
    store = linked_in("arena", "hidden")
    opening = f'__attribute__((constructor)) void early(void) {{ dlopen("{store}", RTLD_NOW); }}'
    source = f"""
        #include <dlfcn.h>
        #include <stdlib.h>
        {opening if how != "linked" else ""}
        int main(void) {{ return system("{CAUGHT}"); }}
    """
    job = executable(source, *(linking(store) if how == "linked" else ()))
    assert "SigCgt" in run(job).stdout == run(job, preload=True, GPUSHIM_LOG=None).stdout
    assert run(job, preload=True).codes == ["allocator-mismatch"]


def test_python_finds_the_default_handlers():
    code = "import signal; print(signal.signal(signal.SIGABRT, signal.SIG_IGN), signal.getsignal(signal.SIGSEGV))"
    bare = compare(sys.executable, "-c", code, severity="note", LD_PRELOAD=linked_in("arena", "hidden"))
    assert "None" not in bare.stdout


@pytest.mark.full
def test_rust_still_reports_a_stack_overflow(tmp_path):
    (tmp_path / "job.rs").write_text("""
        #[allow(unconditional_recursion)]
        fn deeper(n: usize) -> usize { std::hint::black_box([n; 99])[deeper(n + 1)] }
        fn main() { deeper(0); }
    """)
    links = [f"-Clink-arg={flag}" for flag in linking(linked_in("arena", "hidden"))]
    assert run(program("rustc"), "job.rs", *links, cwd=tmp_path).status == 0
    assert compare(tmp_path / "job", severity="note").status == -signal.SIGABRT
    assert "overflowed its stack" in run(tmp_path / "job", preload=True).stderr


@pytest.mark.full
def test_a_jvm_that_checks_its_handlers_does_not_complain():
    command = [program("java"), "-Xcheck:jni", FIXTURES / "NullPointers.java", linked_in("arena", "hidden")]
    assert compare(*command, severity="note").stdout == "caught\n"


@pytest.mark.parametrize("name", ["arena", "jemalloc"])
@pytest.mark.parametrize("steps", ["{handle}; {load}; {crash}", "{load}; {handle}; {crash}"], ids=["earlier", "later"])
def test_load_explains_a_crash_that_the_programs_handler_takes(name, steps, tmp_path):
    load = f"import ctypes; store = ctypes.CDLL('{linked_in(name, 'hidden')}')"
    code = steps.format(handle="import faulthandler; faulthandler.enable()", load=load, crash="store.user_free_copy()")
    (tmp_path / "crashing.py").write_text(code)
    in_job = python(code, preload=True, **ROOM_FOR_TLS)
    assert (in_job.status < 0, "Fatal Python error" in in_job.stderr, "gpushim" in in_job.stderr) == (True, True, False)
    (finding,) = cli("load", "--json", "crashing", cwd=tmp_path, **ROOM_FOR_TLS).json()["findings"]
    assert (finding["code"], finding["severity"]) == ("allocator-mismatch", "error")


RETRYING = r"""
    #include <dlfcn.h>
    #include <signal.h>
    #include <stdio.h>
    #include <string.h>
    #include <sys/time.h>
    #include <unistd.h>
    static const char* scene;
    static void stop(int number) { _exit(7); }
    static void on_alarm(int number, siginfo_t* info, void* context) {
        if (strcmp(scene, "exec") == 0) execlp("grep", "grep", "SigBlk", "/proc/self/status", NULL);
        if (strcmp(scene, "block") == 0) sigaddset(&((ucontext_t*)context)->uc_sigmask, SIGTERM);
        if (strcmp(scene, "terminate") == 0) raise(SIGTERM);
    }
    int main(int count, char** words) {
        scene = words[1];
        void* driver = dlopen("libcuda.so.1", RTLD_NOW);
        *(int*)dlsym(driver, "failures_left") = -1;
        *(int*)dlsym(driver, "hangs_when_retried") = strcmp(words[2], "try") == 0;
        signal(SIGTERM, stop);
        signal(SIGINT, stop);
        sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = on_alarm, .sa_flags = SA_SIGINFO | SA_NODEFER}, NULL);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 100000}, {0, 100000}}, NULL);
        ((int (*)(unsigned))dlsym(driver, "cuInit"))(0);
        setitimer(ITIMER_REAL, &(struct itimerval){}, NULL);
        execlp("grep", "grep", "SigBlk", "/proc/self/status", NULL);
    }
"""


def retrying(scene, where, limit):
    options = {"LD_LIBRARY_PATH": minimal_driver().parent, "GPUSHIM_RETRY": limit, "timeout": 30}
    return run(executable(RETRYING), scene, where, preload=True, **options)


@pytest.mark.parametrize("where", ["pause", "try"])
def test_a_handler_that_runs_during_a_retry_has_the_programs_own_mask(where):
    assert int(retrying("exec", where, "1h").stdout.split()[1], 16) == 0
    assert retrying("terminate", where, "1h").status == 7


def test_a_mask_that_a_handler_sets_outlasts_the_retry():
    assert int(retrying("block", "pause", "1s").stdout.split()[1], 16) == 1 << (signal.SIGTERM - 1)


def test_a_signal_that_the_program_blocks_stays_pending_and_ends_no_wait():
    code = """
        import ctypes, os, signal
        signal.signal(signal.SIGTERM, print)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)
        print(ctypes.CDLL("libcuda.so.1").cuInit(0), signal.sigpending() == {signal.SIGTERM})
    """
    result = python(code, preload=True, LD_LIBRARY_PATH=SELFTEST, STAND_IN_FAIL="cuInit=999x3")
    assert result.stdout == "0 True\n"
