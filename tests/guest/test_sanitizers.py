"""The core itself under each sanitizer preset."""

import pytest

from support.device_code import cuda_library, image, library_exporting
from support.installing import succeed
from support.process import ROOT, STAND_IN, run
from support.stand_in import minimal_driver, paused_clock
from support.tools import build, linking, program

pytestmark = pytest.mark.full
FAILING = {"STAND_IN_FAIL": "cuStreamCreate=999x500", "GPUSHIM_RETRY": "2ms", "GPUSHIM_PRINT": "none"}
FLAGS = {"asan": "-fsanitize=address,undefined", "tsan": "-fsanitize=thread"}


@pytest.fixture(scope="module", params=FLAGS)
def preset(request):
    succeed("cmake", "--preset", request.param, cwd=ROOT)
    succeed("cmake", "--build", "--preset", request.param, cwd=ROOT)
    return request.param


def sanitized(*command, **options):
    # Their shadow memory does not fit the widest address randomisation.
    return run(program("setarch"), "-R", *command, **options)


def on_core(preset, name, source, *flags):
    return build(name, source, "-O1", FLAGS[preset], *flags, *linking(ROOT / "build" / preset / "libgpushim.so"))


def test_the_unit_tests(preset):
    result = sanitized("ctest", "--preset", preset, cwd=ROOT)
    assert (result.status, "100% tests passed" in result.stdout) == (0, True), result.stdout


def test_threads_that_load_unload_fail_and_read(preset):
    plugin = build("libplugin.so", "nested_loader.c")
    stress = on_core(preset, "stress", "stress.cpp", *linking(paused_clock()))
    result = sanitized(stress, "threads", STAND_IN, plugin, **FAILING)
    assert (result.status, result.stderr) == (0, "")
    assert {"no-kernel-image", "retry-waiting"} <= set(result.codes)


@pytest.mark.parametrize("deleted", [False, True])
def test_every_guard(preset, deleted, tmp_path):
    wrong = library_exporting(tmp_path / "libwrong.so", image=image("sm_80.fatbin").read_bytes())
    cuda_library(tmp_path / "liblate.so", "sm_80")
    options = {"LD_LIBRARY_PATH": f"{minimal_driver().parent}:{tmp_path}", "GPUSHIM_RETRY": "50ms"}
    host = on_core(preset, "every_hook", "harm/every_hook.cpp")
    result = sanitized(host, "delete" if deleted else "keep", "_Z5storePi", wrong, GPUSHIM_PRINT="none", **options)
    assert (result.status, result.stderr) == (0, "")
    assert {"retry-recovered", "no-kernel-image", "gpu-memory-full", "driver-mismatch"} <= set(result.codes)
