"""The child processes of `load` and `doctor`, under callers and libraries that make them hard to follow."""

import pytest

from support.libraries import library
from support.process import cli, python

CALLERS = {
    "ignores": "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
    "reaps in a handler": "signal.signal(signal.SIGCHLD, lambda *_: reap(os.WNOHANG))",
    "reaps in a thread": "threading.Thread(target=lambda: [reap(0) for _ in itertools.count()], daemon=True).start()",
}


def starting_with(path, statements):
    headers = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "unistd"))
    return library(path, f"{headers}__attribute__((constructor)) static void start(void) {{ {statements} }}")


@pytest.mark.parametrize("caller", CALLERS)
def test_a_childs_end_is_known_whatever_the_caller_does_with_sigchld(caller, tmp_path):
    code = f"""
        import contextlib, gpushim, itertools, os, signal, sys, threading
        def reap(flags):
            with contextlib.suppress(ChildProcessError): os.waitpid(-1, flags)
        {CALLERS[caller]}
        for path in sys.argv[1:]: print([each.summary.partition(" (")[0] for each in gpushim.load(path)])
    """
    crashing = starting_with(tmp_path / "libcrash.so", "atexit(abort);")
    result = python(code, crashing, library(tmp_path / "libsound.so"))
    assert result.stdout.splitlines() == ["['the child died of signal 6']", "[]"], result


def test_a_child_that_is_killed_from_outside_says_nothing_of_its_library(tmp_path):
    killed = cli("load", starting_with(tmp_path / "libbig.so", 'system("kill -9 $PPID");'))
    assert (killed.status, "was not judged" in killed.stderr) == (2, True)
    assert cli("load", starting_with(tmp_path / "libcrash.so", "abort();")).status == 1


def test_a_child_that_prints_much_and_leaves_a_daemon_is_heard_to_its_end(tmp_path):
    flood = 'for (int i = 0; i < 400000; ++i) printf("line %d\\n", i); fflush(stdout);'
    daemon = 'if (fork() == 0) { setsid(); while (write(2, ".", 1) == 1) usleep(1000); _exit(0); }'
    answer = cli("load", "--json", starting_with(tmp_path / "libloud.so", flood + daemon)).json()
    assert (answer["loaded"], "line 399999\n" in answer["output"], "line 0\n" in answer["output"]) == (
        True,
        True,
        False,
    )
