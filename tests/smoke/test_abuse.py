from support.process import CORE, ROOT, STAND_IN, run
from support.tools import build, linking, program

FAILING = {"STAND_IN_FAIL": "cuStreamCreate=999x500", "GPUSHIM_RETRY": "2ms", "GPUSHIM_PRINT": "none"}


def stress(core=CORE, *flags):
    return build("stress", "stress.cpp", "-O1", *linking(core), *flags)


def plugin():
    return build("libplugin.so", "nested_loader.c")


def test_threads_that_load_unload_fail_read_and_fork():
    for _ in range(3):
        result = run(stress(), "threads", STAND_IN, plugin(), "fork", **FAILING)
        assert (result.status, result.stderr) == (0, "")
        assert {"no-kernel-image", "fork-after-init", "retry-waiting"} <= set(result.codes)


def test_the_same_under_threadsanitizer():
    folder = ROOT / "build" / "tsan"
    assert run("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", "-DCMAKE_CXX_FLAGS=-fsanitize=thread -g1").status == 0
    assert run("cmake", "--build", folder, "--target", "gpushim", timeout=1200).status == 0
    # Its shadow memory does not fit the widest address randomisation.
    launcher = [program("setarch"), "-R"]
    result = run(
        *launcher, stress(folder / "libgpushim.so", "-fsanitize=thread"), "threads", STAND_IN, plugin(), **FAILING
    )
    assert (result.status, result.stderr) == (0, "")
    assert "no-kernel-image" in result.codes


def test_calls_during_exit():
    for _ in range(10):
        result = run(stress(), "exit", STAND_IN, **FAILING)
        assert (result.status, result.stderr) == (0, "")
        assert "no-kernel-image" in result.codes
