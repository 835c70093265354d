"""The live check of whole libraries, against the stand-in driver."""

import pytest

from support.device_code import COMPRESSED, cuda_library, cuda_object, fatbin, image, library_holding
from support.libraries import record
from support.process import STAND_IN, python, run
from support.tools import build

# Each argument is a step: a device to make a context on, a library to load, or "use:N", which asks the driver for the
# Nth fatbin of the last library.
JOB = """
    import ctypes, sys
    driver, context, handle = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p(), ctypes.byref(ctypes.c_void_p())
    driver.cuInit(0)
    for step in sys.argv[2:]:
        if step.isdigit():
            assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), int(step)) == 0
            driver.cuCtxSetCurrent(context)
        elif step.startswith("use:"):
            offset = -1
            for _ in range(int(step[4:])):
                offset = data.index(bytes.fromhex("50ed55ba01001000"), offset + 1)
            start = min(int(line.partition("-")[0], 16) for line in open("/proc/self/maps") if path in line)
            print(driver.cuModuleLoadData(handle, ctypes.c_void_p(start + offset)))
        else:
            ctypes.CDLL(path := step)
            data = open(path, "rb").read()
"""
LARGE = 1 << 20


def job(*steps, **variables):
    result = python(JOB, STAND_IN, *steps, preload=True, **variables)
    assert result.status == 0, result
    return result


def said(result):
    return [(finding["severity"], finding["code"]) for finding in result.findings]


@pytest.mark.parametrize("loaded_first", [True, False])
def test_a_library_with_nothing_usable_is_a_warning_when_it_meets_the_gpu(tmp_path, loaded_first):
    file = cuda_library(tmp_path / "k2/libk2context.so", "sm_80")
    record(tmp_path, "k2", "1.24.4", "k2")
    result = job(*([file, 0] if loaded_first else [0, file]), 0)
    assert said(result) == [("warning", "no-kernel-image")]
    assert "libk2context.so has no code for GPU 0 (Stand-in GPU, sm_90)" in result.stderr
    assert f"{file} (package k2 1.24.4)" in result.stderr
    assert job(file).findings == job(file, 0, STAND_IN_GPUS=86).findings == []


def test_the_program_itself_is_checked(tmp_path):
    source = tmp_path / "main.cu"
    source.write_text("""
        #include <dlfcn.h>
        int main(int, char** argv) {
          void *driver = dlopen(argv[1], RTLD_NOW), *context;
          ((int (*)(int))dlsym(driver, "cuInit"))(0);
          return ((int (*)(void**, int))dlsym(driver, "cuDevicePrimaryCtxRetain"))(&context, 0);
        }
    """)
    # Its own fatbins are for sm_75 and have PTX, but no kernels.
    program = build("trainer", source, cuda_object("sm_80"))
    assert run(program, STAND_IN, preload=True).only("no-kernel-image")["details"]["file"] == str(program)
    assert run(program, STAND_IN, preload=True, STAND_IN_GPUS=80).findings == []


def test_the_warning_becomes_an_error_when_the_driver_refuses(tmp_path):
    file = library_holding(tmp_path / "libk.so", image("sm_80.fatbin").read_bytes())
    result = job(0, file, "use:1")
    assert said(result) == [("warning", "no-kernel-image"), ("error", "no-kernel-image")]
    assert [result.stderr.count(line) for line in ("gpushim:", "kernel:", "has:", "help:")] == [2, 1, 1, 1]


def test_a_gpu_that_could_not_be_described_at_first_is_checked_at_the_next_step(tmp_path):
    file = library_holding(tmp_path / "libk.so", image("sm_80.fatbin").read_bytes())
    assert said(job(file, 0, 0, STAND_IN_FAIL="cuDeviceGetAttribute=999x1")) == [("warning", "no-kernel-image")]


def test_a_hopper_only_library_is_a_note_until_it_is_called(tmp_path):
    file = library_holding(tmp_path / "libhopper.so", image("sm_90a.fatbin").read_bytes())
    unused = job(0, file, STAND_IN_GPUS=80)
    assert (said(unused), unused.stderr) == ([("note", "no-kernel-image")], "")
    assert "error[no-kernel-image]: libhopper.so" in job(0, file, "use:1", STAND_IN_GPUS=80).stderr


@pytest.mark.parametrize(
    ("names", "severity"),
    [
        (["sm_90", "sm_100f"], "note"),
        (["sm_90+compute_120", "compute_120"], "note"),
        (["sm_90", "sm_80", "sm_75", "sm_120"], "note"),
        (["sm_90", "sm_80"], "error"),
    ],
)
def test_the_refusal_of_an_optional_fatbin_is_a_note(tmp_path, names, severity):
    file = library_holding(tmp_path / "libk.so", b"".join(image(f"{name}.fatbin").read_bytes() for name in names))
    result = job(0, file, "use:1", "use:2", "use:2")
    assert (result.stdout.split(), said(result)) == (["0", "209", "209"], [(severity, "no-kernel-image")])


def test_eager_loading_gets_the_benefit_of_the_doubt(tmp_path):
    file = library_holding(tmp_path / "libk.so", fatbin(("cubin", 90, LARGE)) + fatbin(("cubin", 75, LARGE)))
    assert said(job(0, file, "use:2", CUDA_MODULE_LOADING="EAGER")) == [("note", "no-kernel-image")]
    assert said(job(0, file, "use:2")) == [("error", "no-kernel-image")]


def test_a_few_kernels_with_ptx_too_new_are_told_at_once(tmp_path):
    file = cuda_library(tmp_path / "libserve.so", "sm_80+sm_90", "sm_80+compute_80")
    result = job(0, file, STAND_IN_VERSION=12040)
    assert said(result) == [("warning", "ptx-too-new")]
    assert "CUDA 13.0 (580 or later)" in result.stderr
    assert job(0, file).findings == job(0, file, STAND_IN_VERSION=12040, STAND_IN_GPUS=80).findings == []


@pytest.mark.parametrize(("native_fatbins", "expected"), [(500, [("warning", "ptx-too-new")]), (600, [])])
def test_reading_past_the_first_usable_image_is_bounded(tmp_path, native_fatbins, expected):
    data = fatbin(("cubin", 90, LARGE)) * native_fatbins + fatbin(("ptx", 80, LARGE))
    assert said(job(0, library_holding(tmp_path / "libk.so", data), STAND_IN_VERSION=12040)) == expected


def test_jit_only_is_a_note_for_a_small_library_and_a_warning_for_a_large_one(tmp_path):
    small = job(0, cuda_library(tmp_path / "libsmall.so", "compute_80"))
    assert (said(small), small.stderr) == ([("note", "jit-only")], "")
    large = job(0, library_holding(tmp_path / "liblarge.so", fatbin(("ptx", 80, LARGE)) * 20), CUDA_CACHE_PATH="/cache")
    assert said(large) == [("warning", "jit-only")]
    assert "cached in /cache" in large.stderr


def test_jit_disabled(tmp_path):
    file = cuda_library(tmp_path / "libk.so", "sm_80+compute_80")
    assert said(job(0, file, CUDA_DISABLE_PTX_JIT=1)) == [("warning", "jit-disabled")]
    assert job(0, file, CUDA_DISABLE_PTX_JIT=1, STAND_IN_GPUS=80).findings == []


def test_a_gpu_too_old_for_the_build(tmp_path):
    result = job(0, cuda_library(tmp_path / "libk.so", "sm_80+compute_80"), STAND_IN_GPUS=70)
    assert "the GPU is too old for this build; a newer driver will not help" in result.stderr


def test_only_the_devices_in_use_count(tmp_path):
    file = cuda_library(tmp_path / "libk.so", "sm_80")
    assert job(file, 0, STAND_IN_GPUS="80,90").findings == []
    assert job(file, 0, 1, STAND_IN_GPUS="80,90").only("no-kernel-image")["details"]["device"] == 1


def test_what_needs_unpacking_stays_quiet(tmp_path):
    # As cuFFT 13's only declared fatbin is: small, compressed and for another GPU.
    assert job(0, cuda_library(tmp_path / "libfft.so", cuda_object("sm_80", *COMPRESSED, kernel=None))).findings == []
    large = library_holding(tmp_path / "liblarge.so", fatbin(("cubin", 80, LARGE)))
    assert said(job(0, large)) == [("warning", "no-kernel-image")]


@pytest.mark.parametrize(("name", "severity"), [("libnccl.so.2", "note"), ("libserve.so", "warning")])
def test_a_gap_in_nvidias_own_library_is_a_note_until_the_driver_refuses(tmp_path, name, severity):
    data = b"".join(image(f"{targets}.fatbin").read_bytes() for targets in ("sm_90", "sm_80+compute_80"))
    file = library_holding(tmp_path / name, data)
    assert said(job(0, file, STAND_IN_VERSION=12040)) == [(severity, "ptx-too-new")]
    assert said(job(0, file, "use:2", STAND_IN_VERSION=12040))[-1] == ("error", "ptx-too-new")


@pytest.mark.parametrize("flags", [(), COMPRESSED])
def test_a_large_table_gets_no_warning(tmp_path, flags):
    data = cuda_object("sm_75+compute_75", "-DTABLE=50000", *flags, kernel=None)
    assert job(cuda_library(tmp_path / "libk.so", "sm_90", data), 0, STAND_IN_VERSION=12040).findings == []
