import json
import sys
import textwrap

import pytest

from support.languages import HEALTHY, python, trainer
from support.libraries import calling, defining, extension, library, on_python_path
from support.process import STAND_IN, run
from support.stand_in import fake_machine, with_driver

NOTE = "gpushim: error[no-kernel-image]"
NO_IMAGE = 'RuntimeError("CUDA error: no kernel image is available for execution on the device")'


def after_training(code, *, before="", **options):
    """Nothing is printed as findings arise, so any that appears is a note."""
    lines = [before, "import gpushim, trainer; trainer.train()", textwrap.dedent(code)]
    return python("\n".join(lines), GPUSHIM_PRINT="none", **options)


@pytest.mark.parametrize(
    "error",
    [
        NO_IMAGE,
        'RuntimeError("cuda runtime error (8) : invalid device function at /tmp/build/THCTensorMath.cu:35")',
        'RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED")',
        'RuntimeError("CUBLAS_STATUS_NOT_SUPPORTED when calling cublasSgemm")',
        'RuntimeError("INTERNAL: Failed to load PTX text as a module: CUDA_ERROR_UNSUPPORTED_PTX_VERSION")',
        'RuntimeError("Triton Error [CUDA]: device kernel image is invalid")',
        'RuntimeError("UNKNOWN: PTX JIT compiler library not found")',
        'type("CUDADriverError", (RuntimeError,), {})("209")',
    ],
)
def test_a_cuda_error_is_shown_with_its_finding(error):
    bare = after_training(f"raise {error}", GPUSHIM="off")
    result = after_training(f"raise {error}")
    assert result.status == bare.status == 1
    assert result.stderr.removeprefix(bare.stderr).startswith(NOTE)
    assert result.stderr.count(NOTE) == 1
    assert after_training(f"raise {error}", **HEALTHY).stderr == bare.stderr


@pytest.mark.parametrize(
    "code",
    [
        "1 / 0",
        'open("/data/cuda/error.txt")',
        'raise RuntimeError("Expected all tensors to be on the same device, but found cuda:0 and cpu")',
        'raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")',
        "import cuda_error_of_no_such_name",
        "raise KeyboardInterrupt",
        "raise SystemExit('CUDA error')",
        "exec('def')",
        "def f(): f()\nf()",
        "class Mute(Exception):\n  __str__ = None\nraise Mute",
        "a, b = ValueError(1), ValueError(2); a.__cause__ = b; b.__cause__ = a; raise a",
        f"try: raise {NO_IMAGE}\nexcept RuntimeError: raise KeyError(1) from None",
        f"import sys; sys.stderr = None; raise {NO_IMAGE}",
        "import sys; sys.modules['gpushim._notes'] = None; 1 / 0",
        "import threading; threading.Thread(target=lambda: 1 / 0).start()",
        "import code; console = code.InteractiveConsole(); console.write = print; console.push('1 / 0')",
    ],
)
def test_other_exceptions_read_as_they_do_without_gpushim(code):
    bare, result = after_training(code, GPUSHIM="off"), after_training(code)
    assert result.codes == ["no-kernel-image"]
    assert (result.status, result.stdout) == (bare.status, bare.stdout)
    assert result.stderr == bare.stderr or "lost sys.stderr" in bare.stderr


@pytest.mark.parametrize(
    "code",
    [
        f"try: raise {NO_IMAGE}\nexcept RuntimeError as error: raise ValueError('step 3') from error",
        f"import asyncio\nasync def step(): raise {NO_IMAGE}\nasyncio.run(step())",
        f"import threading\ndef step(): raise {NO_IMAGE}\nthreading.Thread(target=step).start()",
        f"import sys; sys.excepthook = lambda *args: sys.__excepthook__(*args); raise {NO_IMAGE}",
        "gpushim.check()",
    ],
)
@pytest.mark.parametrize("before", ["", "import threading"])
def test_it_is_shown_once_however_it_was_raised(code, before):
    assert after_training(code, before=before).stderr.count(NOTE) == 1


def test_an_earlier_hook_is_called_with_the_same_exception():
    hook = "import sys; sys.excepthook = lambda kind, error, _: print(kind, error.args, getattr(error, '__notes__', 0))"
    result = after_training("raise RuntimeError('CUDA error: unknown error')", before=hook)
    assert result.stdout.startswith("<class 'RuntimeError'> ('CUDA error: unknown error',) ")
    assert NOTE in (result.stdout if sys.version_info >= (3, 11) else result.stderr)


def test_an_ignored_finding_is_left_out():
    assert "gpushim" not in after_training(f"raise {NO_IMAGE}", GPUSHIM_IGNORE="no-kernel-image").stderr


@pytest.mark.parametrize("statement", ["import native", "import ctypes; ctypes.CDLL(file)"])
@pytest.mark.parametrize("code", ["missing-library", "missing-symbol"])
def test_a_native_library_that_fails_to_load_is_explained(statement, code, tmp_path):
    helper = library(tmp_path / "libs" / "libhelper.so.1", defining("assist"))
    file = extension(tmp_path, "native", calling("assist"), links=[helper] if code == "missing-library" else [])
    job = f"import gpushim; file = {str(file)!r}; {statement}"
    path = on_python_path(tmp_path)
    bare, result = python(job, PYTHONPATH=path, GPUSHIM="off"), python(job, PYTHONPATH=path)
    assert result.stderr.removeprefix(bare.stderr).startswith(f"gpushim: error[{code}]"), result
    assert (
        python(job.replace(";", f"; gpushim.configure(ignore='{code}');", 1), PYTHONPATH=path).stderr.count("[miss")
        == 0
    )
    healthy = python(job, PYTHONPATH=path, LD_PRELOAD=helper)
    assert (healthy.status, healthy.stderr) == (0, "")


def test_off_installs_no_hook():
    code = "import sys; before = sys.excepthook; import gpushim; print(sys.excepthook is before)"
    assert [python(code, GPUSHIM=switch).stdout for switch in ["off", "on"]] == ["True\n", "False\n"]


@pytest.mark.full
@pytest.mark.parametrize("way", ["cell", "%run"])
@pytest.mark.parametrize(("error", "notes"), [(NO_IMAGE, 1), ("KeyError(1)", 0)])
def test_ipython(way, error, notes, tmp_path):
    code = f"import gpushim, trainer; trainer.train(); raise {error}"
    (tmp_path / "job.py").write_text(code)
    cell = f"import trainer\n%run {tmp_path}/job.py" if way == "%run" else code
    options = {"cwd": trainer().parent, "TRAINER": trainer(), "IPYTHONDIR": tmp_path, "GPUSHIM_PRINT": "none"}
    result = run(sys.executable, "-m", "IPython", "--colors=nocolor", "-c", cell, **options)
    assert f"\n{error.partition('(')[0]}: " in result.stdout
    assert (result.stdout + result.stderr).count(NOTE) == notes


@pytest.mark.parametrize(
    ("error", "message", "notes"),
    [
        (999, "CUDA unknown error - this may be due to an incorrectly set up environment", 1),
        (999, "cudaErrorUnknown", 1),
        (46, "CUDA-capable device(s) is/are busy or unavailable", 1),
        (802, "Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized", 1),
        (805, "CUDA_ERROR_MPS_CONNECTION_FAILED", 1),
        (304, "CUDA driver initialization failed, you might not have a CUDA gpu.", 1),
        (999, "CUDA error: device-side assert triggered", 0),
        (999, "unknown error", 0),
    ],
)
def test_a_failed_start_is_explained_with_retries_off(error, message, notes):
    job = f"import gpushim, ctypes; ctypes.CDLL({str(STAND_IN)!r}).cuInit(0); raise RuntimeError({message!r})"
    result = python(job, GPUSHIM_RETRY=0, STAND_IN_FAIL=f"cuInit={error}")
    assert result.codes == ["retry-exhausted"]
    assert result.stderr.count("gpushim: note[retry-exhausted]") == notes
    assert "gpushim" not in python(job, GPUSHIM_RETRY=0).stderr.partition("RuntimeError: ")[2]


@pytest.mark.parametrize(
    "statement",
    [
        "ctypes.CDLL('./libu.so')",
        "ctypes.cdll.LoadLibrary(b'libu.so')",
        "try: ctypes.PyDLL('./libu.so')\nexcept OSError as error: raise RuntimeError(f'no plugin: {error}')",
        """raise OSError("cannot load library 'libu.so': libdep.so.1: cannot open shared object file: No such file")""",
    ],
)
def test_the_library_that_needs_a_missing_one_is_named(statement, tmp_path):
    gone = library(tmp_path / "libdep.so.1", defining("assist"))
    user = library(tmp_path / "libu.so", calling("assist"), links=[gone])
    gone.unlink()
    result = python(f"import gpushim, ctypes\n{statement}", cwd=tmp_path, LD_LIBRARY_PATH=tmp_path)
    assert result.stderr.count("[missing-library]") == result.stderr.count("]: libu.so needs libdep.so.1") == 1
    assert str(user) in result.stderr


def notes_for(staging, messages, **options):
    """For each message, the codes of the findings that an exception with it would be shown with."""
    code = f"""{staging}
import re
from gpushim._notes import explain
show({{text: re.findall(r"gpushim: \\w+\\[(.+?)\\]", str(explain(RuntimeError(text)))) for text in {messages!r}}})
"""
    return with_driver(code, **options).json()[0]


UNRELATED = [
    "CUDA error: device-side assert triggered",
    "Expected all tensors to be on the same device, but found cuda:0 and cpu",
    "Torch not compiled with CUDA enabled",
    "Input type (torch.cuda.FloatTensor) and weight type (torch.FloatTensor) should be the same",
    "No such file: /data/no-cuda-device/invalid_device_ordinal.txt",
    "HTTP error 101",
    "DefaultCPUAllocator: out of memory",
    "cuBLAS error 3",
    "audio: no device found, invalid device",
    "multicast address is not available",
    "this kernel requires CUDA 12.4",
]
LOGGED = "start(); cu.stand_in_log(b'Returning {} (CUDA_ERROR_X) from {}')".format


@pytest.mark.parametrize(
    ("staging", "options", "code", "messages"),
    [
        (
            "start()",
            {"fail": "cuInit=100", "CUDA_VISIBLE_DEVICES": ""},
            "no-visible-device",
            [
                "No CUDA GPUs are available",
                "cudaErrorNoDevice: no CUDA-capable device is detected",
                "Call to cuInit results in CUDA_ERROR_NO_DEVICE (100)",
                "CUDA failure 100",
                "Attempting to deserialize object on a CUDA device but torch.cuda.is_available() is False",
                "Unable to initialize backend 'cuda'",
                "Unknown backend: 'gpu' requested, but no platforms that are instances of gpu are present",
                "No supported gpu backend found!",
                "CUDA is not available",
                "ProcessGroupNCCL is only supported with GPUs, no GPUs found!",
                "Cannot find any NVIDIA GPU",
                "This model requires a GPU",
                "Cannot access accelerator device when none is available.",
                "You requested gpu: [0] But your machine only has: []",
                "Invalid CUDA 'device=0' requested. Use 'device=cpu'",
                "Mixed precision can only be used on CUDA devices",
                "0 active drivers ([]). There should only be one.",
                "Unexpected error from cudaGetDeviceCount(). Error 801: operation not supported",
            ],
        ),
        (
            LOGGED(101, "cuDeviceGet"),
            {},
            "invalid-device",
            [
                "CUDA error: invalid device ordinal",
                "cudaErrorInvalidDevice",
                "[101] Call to cuDeviceGet results in CUDA_ERROR_INVALID_DEVICE",
                "CUDA failure 101",
                "cudaSetDevice failed: invalid device",
            ],
        ),
        (
            LOGGED(802, "cuMulticastBindMem"),
            {},
            "fabric-error",
            [
                "NCCL error: Cuda failure 802 'system not yet initialized'",
                "CUDA driver error: system not yet initialized",
                "cudaErrorSystemNotReady",
                "CUDA driver error: the operation cannot be performed in the present state",
                "NCCL error: unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
            ],
        ),
        (
            LOGGED(2, "cuMemAlloc_v2"),
            {},
            "gpu-memory-full",
            [
                "CUDA out of memory. Tried to allocate 2.00 GiB",
                "cudaErrorMemoryAllocation",
                "CUBLAS_STATUS_ALLOC_FAILED",
                "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes",
                "cudaMalloc failed: out of memory",
                "ran out of GPU memory",
                "OOM when allocating tensor with shape[8] on /job:localhost/task:0/device:GPU:0",
                "Out of memory error on GPU 0. Cannot allocate 1GB",
                "NCCL error: unhandled cuda error: Cuda failure 2 'out of memory'",
            ],
        ),
        (
            "start()",
            {"fail": "cuCtxCreate=801"},
            "start-failed",
            ["CUDA error: operation not supported", "cudaErrorNotSupported", "CUDA error 801"],
        ),
    ],
    ids=["no GPU", "ordinal", "fabric", "memory", "other code"],
)
def test_a_note_is_shown_for_what_happened_however_that_is_spelt(staging, options, code, messages, tmp_path):
    shown = notes_for(staging, messages + UNRELATED, **options, **fake_machine(tmp_path))
    assert shown == {text: [code] * (text in messages) for text in messages + UNRELATED}
    assert not any(notes_for("start()", messages).values())


@pytest.mark.parametrize(("module", "notes"), [("cupy.cuda.memory", 1), ("pyarrow.lib", 0)])
def test_the_module_of_an_exceptions_type_can_tell_that_it_is_about_a_gpu(module, notes):
    kind = f"type('OutOfMemoryError', (MemoryError,), {{'__module__': {module!r}}})"
    result = with_driver(f"{LOGGED(2, 'cuMemAlloc_v2')}; raise {kind}('Out of memory allocating 8 bytes')")
    assert result.stderr.count("note[gpu-memory-full]") == notes


@pytest.mark.parametrize("builder", ["NVIDIA", None])
def test_a_gap_in_one_of_nvidias_libraries_is_shown_when_that_library_cannot_run(builder):
    details = {"file": "/site/nvidia/cudnn/lib/libcudnn_ops.so.9", "builder": builder}
    # The report is made up, so that only the choice of notes is tested.
    staging = f"""
import dataclasses, gpushim._live
from gpushim._output import new_finding
note = new_finding("no-kernel-image", "note", "it has no code", "use another", **json.loads({json.dumps(details)!r}))
now = dataclasses.replace(gpushim.report(), findings=[note])
gpushim._live.report = lambda: now
"""
    its_own = [
        "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED",
        "CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH",
        "GET was unable to find an engine to execute this computation",
        "Unable to find a valid cuDNN algorithm to run convolution",
        "cuDNN version 91200 is not compatible with devices with SM < 7.5",
    ]
    others = ["cuDNN error: CUDNN_STATUS_BAD_PARAM", "CUBLAS_STATUS_EXECUTION_FAILED", "CUDA out of memory", *UNRELATED]
    expected = {text: ["no-kernel-image"] if builder and text in its_own else [] for text in its_own + others}
    assert notes_for(staging, its_own + others) == expected


@pytest.mark.parametrize(("shown", "printed"), [("no-driver", False), ("stub-driver", True)])
def test_a_code_that_a_binding_has_shown_is_not_printed_at_the_exit(shown, printed):
    result = python(f"import gpushim; gpushim.configure(shown={shown!r})", GPUSHIM_STRICT="no-driver")
    assert (result.status, result.codes, "[no-driver]" in result.stderr) == (86, ["no-driver"], printed)


@pytest.mark.parametrize("settings", ["shown='no-such-code'", "shown='no-driver', retry=1"])
def test_shown_takes_one_known_code(settings):
    assert "ValueError: shown takes" in python(f"import gpushim; gpushim.configure({settings})").stderr


def test_a_finding_that_is_on_stderr_is_only_named_after_the_traceback():
    result = python(f"import gpushim, trainer; trainer.train(); raise {NO_IMAGE}")
    before, _, after = result.stderr.partition("Traceback")
    assert (before.count("  help:"), after.count("  help:"), after.count(NOTE)) == (1, 0, 1)


@pytest.mark.parametrize(
    "work",
    [
        "trainer.train(); sys.stderr = sys.stdout",
        "file = tempfile.TemporaryFile(); os.dup2(file.fileno(), 2); trainer.train(); os.dup2(1, 2)",
    ],
)
def test_a_finding_that_was_printed_elsewhere_is_shown_in_full(work):
    result = python(f"import gpushim, os, sys, tempfile, trainer; {work}; raise {NO_IMAGE}")
    assert result.stdout.partition("Traceback")[2].count("  help:") == 1


def test_forked_workers_show_it_in_full_with_one_traceback():
    code = f"""
        import gpushim, os, trainer
        for _ in range(3):
            if os.fork() == 0:
                trainer.train()
                raise {NO_IMAGE}
            os.wait()
    """
    result = python(code, GPUSHIM_PRINT="none")
    assert (result.stderr.count(NOTE), result.stderr.count("  help:")) == (3, 1)
