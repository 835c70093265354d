from support.process import CORE, STAND_IN, run
from support.stand_in import paused_clock
from support.tools import build, linking

FAILING = {"STAND_IN_FAIL": "cuStreamCreate=999x500", "GPUSHIM_RETRY": "2ms", "GPUSHIM_PRINT": "none"}


def stress():
    return build("stress", "stress.cpp", "-O1", *linking(CORE))


def plugin():
    return build("libplugin.so", "nested_loader.c")


def test_threads_that_load_unload_fail_read_and_fork():
    for _ in range(3):
        result = run(stress(), "threads", STAND_IN, plugin(), "fork", LD_PRELOAD=paused_clock(), **FAILING)
        assert (result.status, result.stderr) == (0, "")
        assert {"no-kernel-image", "fork-after-init", "retry-waiting"} <= set(result.codes)


def test_calls_during_exit():
    for _ in range(10):
        result = run(stress(), "exit", STAND_IN, **FAILING)
        assert (result.status, result.stderr) == (0, "")
        assert "no-kernel-image" in result.codes
