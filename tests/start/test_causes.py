"""The cause and the fix, when the driver fails in a live process."""

import os
import shutil

import pytest

from support.device_code import toolkit_libraries
from support.gpu import answer_program
from support.process import SELFTEST, STAND_IN, python, run
from support.stand_in import fake_machine, paused_clock, stand_in_nvml, with_driver
from support.tools import build, linking


def with_nvml():
    return f"{SELFTEST}:{stand_in_nvml().parent}"


def logging(*lines, then="", **options):
    code = f"start()\nfor line in {lines!r}: cu.stand_in_log(line.encode())\n{then}"
    return with_driver(code, **options)


@pytest.mark.full
def test_the_toolkits_stub_on_the_path(tmp_path):
    shutil.copy(toolkit_libraries() / "stubs/libcuda.so", tmp_path / "libcuda.so.1")
    result = run(answer_program(), preload=True, LD_LIBRARY_PATH=f"/nowhere:{tmp_path}/:{SELFTEST}")
    finding = result.only("stub-driver")
    assert (result.stdout, finding["details"]["file"]) == ("error 34\n", f"{tmp_path}/libcuda.so.1")
    assert finding["help"] == f"take {tmp_path}/ out of LD_LIBRARY_PATH"
    assert run(answer_program(), preload=True, LD_LIBRARY_PATH=f"{SELFTEST}:{tmp_path}").findings == []


@pytest.mark.parametrize("error", [803, 804])
def test_a_compat_driver_that_shadows_the_hosts(error, tmp_path):
    compat = tmp_path / "compat"
    compat.mkdir()
    (compat / "libcuda.so.1").symlink_to(shutil.copy(STAND_IN, compat / "libcuda.so.575.57.08"))
    result = with_driver("start()", fail=f"cuInit={error}", LD_LIBRARY_PATH=compat, **fake_machine(tmp_path))
    finding = result.only("driver-mismatch")
    assert (finding["severity"], finding["details"]["found"]) == ("error", "libcuda 575.57.08, kernel module 580.65.06")
    assert finding["help"].startswith(f"take {compat} out of LD_LIBRARY_PATH")


def test_a_driver_that_is_only_tried_by_its_path_gets_a_note():
    result = python(f"import ctypes, gpushim; ctypes.CDLL('{STAND_IN}').cuInit(0)", STAND_IN_FAIL="cuInit=803")
    assert (result.stderr, result.codes) == ("", ["driver-mismatch"])


@pytest.mark.parametrize("between", ["", "_ctypes.dlclose(tried._handle)"])
def test_that_note_does_not_hide_the_error_when_the_same_driver_is_then_found_by_name(between):
    code = f"""
        import _ctypes, ctypes, gpushim
        (tried := ctypes.CDLL("{STAND_IN}")).cuInit(0)
        {between}
        ctypes.CDLL("libcuda.so.1").cuInit(0)
    """
    result = python(code, STAND_IN_FAIL="cuInit=803", LD_LIBRARY_PATH=SELFTEST)
    assert [finding["severity"] for finding in result.findings] == ["note", "error"]
    assert result.stderr.count("error[driver-mismatch]") == 1


def test_error_35_from_an_old_driver(tmp_path):
    machine = fake_machine(tmp_path, module="550.54.15")
    old = run(answer_program(), preload=True, LD_LIBRARY_PATH=SELFTEST, STAND_IN_VERSION=12040, **machine)
    assert (old.stdout, old.only("driver-too-old")["details"]["needs"]) == ("error 35\n", "driver 580 or later")
    assert run(answer_program(), preload=True, LD_LIBRARY_PATH=SELFTEST).findings == []


def test_asking_an_old_driver_for_a_new_function_is_no_fault():
    code = 'cu.cuGetProcAddress(b"cuInit", out(), 13000, ctypes.c_uint64()); cu.cuDriverGetVersion(out())'
    assert with_driver(code, STAND_IN_VERSION=12040).findings == []


@pytest.mark.parametrize(("gpus", "severity"), [(0, "note"), (1, "warning")])
def test_error_35_from_no_driver(gpus, severity, tmp_path):
    machine = {**fake_machine(tmp_path, gpus=gpus), "LD_AUDIT": build("libhide.so", "hide_driver.c")}
    runtime = toolkit_libraries() / "libcudart.so"
    code = f"import ctypes, gpushim; print(ctypes.CDLL('{runtime}').cudaFree(None)); gpushim.report()"
    result = python(code, **machine)
    assert (result.stdout, result.only("no-driver")["severity"]) == ("35\n", severity)
    assert python("import gpushim; gpushim.report()", **machine).findings == []


@pytest.mark.parametrize(
    ("value", "error", "severity", "advice"),
    [
        ("", 100, "note", "nothing"),
        ("-1", 100, "note", "nothing"),
        ("NoDevFiles", 100, "note", "nothing"),
        ("5", 100, "error", "use 0 to 1; a scheduler"),
        ('"0"', 100, "error", "remove the quotes"),
        ("0,1,0", 101, "error", "name each GPU once"),
        ("GPU-dead", 100, "error", "nvidia-smi -L"),
        ("all", 100, "error", "use 0 to 1"),
    ],
)
def test_visible_devices_that_select_nothing(value, error, severity, advice, tmp_path):
    machine = {**fake_machine(tmp_path, gpus=2), "GPUSHIM_PRINT": "note"}
    finding = with_driver("start()", fail=f"cuInit={error}", CUDA_VISIBLE_DEVICES=value, **machine).only(
        "no-visible-device"
    )
    assert (finding["severity"], finding["details"]["value"]) == (severity, value)
    assert advice in finding["help"]
    assert "GPU-abc11111-2222" in finding["details"]["found"]


def test_a_forked_child_is_told_which_library_initialised_cuda():
    code = """
        ctypes.CDLL(sys.argv[1]).start_cuda()
        if os.fork() == 0:
            if sys.argv[2] == "uses": cu.cuCtxGetCurrent(out())
            os._exit(0)
        os.wait()
    """
    library = build("libclient.so", "driver_client.cpp", "-DLINKED", *linking(STAND_IN))
    finding = with_driver(code, library, "uses").only("fork-after-init")
    assert (finding["details"]["file"], "spawn" in finding["help"]) == (str(library), True)
    assert with_driver(code, library, "abstains").findings == []


def test_a_full_card_is_waited_for_and_then_its_holders_are_named():
    options = {"GPUSHIM_RETRY": "100ms", "LD_LIBRARY_PATH": with_nvml(), "LD_PRELOAD": paused_clock()}
    result = with_driver("show(start())", fail="cuCtxCreate=2", **options)
    assert (result.json(), result.codes) == ([2], ["retry-waiting", "retry-exhausted", "gpu-memory-full"])
    largest, own = result.findings[-1]["details"]["holders"]
    assert largest.endswith(f"(pid {os.getpid()}) 61440 MiB")
    assert own.startswith("this process")
    assert "gpu-memory-full" not in with_driver("start()", fail="cuCtxCreate=2x1", **options).codes


def test_nvml_waits_for_the_report_while_another_thread_may_be_loading():
    code = """
        import threading
        loader = threading.Thread(target=ctypes.CDLL, args=[sys.argv[1]])
        loader.start(), loader.join()
        start()
        show("nvidia-ml" in open("/proc/self/maps").read(), len(gpushim.report().findings[-1].details["holders"]))
    """
    options = {"GPUSHIM_RETRY": 0, "LD_LIBRARY_PATH": with_nvml()}
    assert with_driver(code, build("libsome.so", "nested_loader.c"), fail="cuCtxCreate=2", **options).json() == [
        False,
        2,
    ]


def test_a_failed_allocation_is_a_note_and_nvml_waits_for_the_report():
    then = 'show("nvidia-ml" in open("/proc/self/maps").read(), gpushim.report().findings[0].details["holders"])'
    result = logging(
        "Returning 2 (CUDA_ERROR_OUT_OF_MEMORY) from cuMemAlloc_v2", then=then, LD_LIBRARY_PATH=with_nvml()
    )
    loaded_early, holders = result.json()
    assert (result.stderr, loaded_early, len(holders)) == ("", False, 2)


@pytest.mark.parametrize(("ignored", "shown"), [(None, True), ("gpu-memory-full", False)])
def test_an_uncaught_out_of_memory_error_shows_the_holders(ignored, shown):
    line = "Returning 2 (CUDA_ERROR_OUT_OF_MEMORY) from cuMemAlloc_v2"
    options = {"LD_LIBRARY_PATH": with_nvml(), "GPUSHIM_IGNORE": ignored}
    assert ("61440 MiB" in logging(line, then="raise RuntimeError('CUDA out of memory')", **options).stderr) == shown
    assert "gpushim" not in logging(line, then="raise RuntimeError('CUDA error: invalid argument')", **options).stderr


def test_an_uncaught_lack_of_gpus_shows_why(tmp_path):
    code = "start(); raise RuntimeError('No CUDA GPUs are available')"
    result = with_driver(code, fail="cuInit=100", CUDA_VISIBLE_DEVICES="", **fake_machine(tmp_path))
    assert "hides every GPU" in result.stderr


def test_a_failed_launch_is_reported_with_the_drivers_reason():
    result = logging("Block too large (4096,1,1)", "Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuLaunchKernel")
    assert result.only("launch-failed")["details"]["why"] == "Block too large (4096,1,1)"


@pytest.mark.parametrize(("ignored", "severity", "status"), [(None, "warning", 86), ("launch-failed", "note", 0)])
def test_a_failed_launch_is_a_warning_at_which_strict_and_check_stop(ignored, severity, status):
    line = "Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuLaunchKernel"
    result = logging(line, GPUSHIM_IGNORE=ignored)
    assert (result.status, result.only("launch-failed")["severity"]) == (0, severity)
    assert logging(line, GPUSHIM_IGNORE=ignored, GPUSHIM_STRICT="on").status == status
    assert ("CheckError" in logging(line, then="gpushim.check()", GPUSHIM_IGNORE=ignored).stderr) == (not ignored)


def test_a_dead_context_is_reported_once_with_its_first_error():
    lines = [
        "Returning 700 (CUDA_ERROR_ILLEGAL_ADDRESS) from cuStreamSynchronize",
        "Returning 719 (CUDA_ERROR_LAUNCH_FAILED) from cuLaunchKernel",
    ]
    result = logging(*lines)
    assert (result.status, result.codes, result.findings[0]["details"]["error"]) == (0, ["context-dead"], 700)
    assert logging(*lines, GPUSHIM_STRICT="context-dead").status == 86
    assert with_driver("start()", fail="cuStreamCreate=719", STAND_IN_VERSION=12040).codes == ["context-dead"]


def test_what_healthy_jobs_write_in_the_log_is_passed_over():
    result = logging(
        "Returning 201 (CUDA_ERROR_INVALID_CONTEXT) from cuCtxGetDevice",
        "Kernel (x) cannot be found in library",
        "Returning 209 (CUDA_ERROR_NO_BINARY_FOR_GPU) from cuLibraryGetKernel",
        "Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuPointerGetAttribute",
        "Returning 2 (CUDA_ERROR_OUT_OF_MEMORY) from cuMemAllocHost_v2",
        "Returning 901 (CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) from cuLaunchKernel",
        "Returning 4 (CUDA_ERROR_DEINITIALIZED) from cuLaunchKernel",
        GPUSHIM_STRICT="context-dead,launch-failed",
    )
    assert (result.status, result.findings) == (0, [])


@pytest.mark.parametrize(("line", "version"), [("", 12040), ("cuLaunchKernel -> CUDA_ERROR_LAUNCH_FAILED", 14000)])
def test_a_missing_or_unknown_log_lowers_coverage_and_warns_only_if_relied_on(line, version):
    options = {"then": "show(*gpushim.report().coverage['gaps'])", "STAND_IN_VERSION": version}
    plain = logging(line, **options)
    assert plain.findings == []
    assert any("error log" in gap for gap in plain.json())
    assert logging(line, GPUSHIM_STRICT="context-dead", **options).only("unwatched")["severity"] == "warning"
