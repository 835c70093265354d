"""Jobs that released packages fail, under plain `gpushim run`. Each has a twin that works, then exits with 3,
and each is run again under GPUSHIM_HEAL=libraries.

The driver is the stand-in, so a job goes only as far as loading its libraries.
"""

import os
import shutil
import signal
import sys

import pytest

from support.healing import repairs
from support.libraries import library, real_nvjitlink
from support.process import COMMAND, SELFTEST, run
from support.released import jax_site, nvidia_wheel, site_with, torch_site
from support.stand_in import fake_machine, stand_in_nvml
from support.tools import program, tool_file


@pytest.fixture
def job(tmp_path):
    """Runs Python code on a machine with one GPU, and no CUDA but what `site` and `path` hold."""
    machine = fake_machine(tmp_path / "machine")
    without_system_cuda = [program("bwrap"), "--dev-bind", "/", "/", "--ro-bind", "/dev/null", "/etc/ld.so.cache"]
    # bwrap hangs if it gets the fake /proc itself.
    command = [*without_system_cuda, "env", f"LD_PRELOAD={machine.pop('LD_PRELOAD')}", *COMMAND, "run", "--"]

    def run_job(code, site, *path, heal=None):
        variables = {"PYTHONPATH": site, "LD_LIBRARY_PATH": ":".join(map(str, [*path, SELFTEST])), **machine}
        # With -S, this Python's own packages stay out of the job.
        return run(*command, sys.executable, "-S", "-c", code, cwd=tmp_path, GPUSHIM_HEAL=heal, **variables)

    return run_job


def told(result, code, severity):
    """The details of the job's one finding, which it has printed once."""
    assert [(each["code"], each["severity"]) for each in result.loud] == [(code, severity)], result.stderr
    assert result.stderr.count("gpushim: ") == 1, result.stderr
    return result.loud[0]["details"]


def assert_silent(job, code, site, *path):
    for heal in (None, "libraries"):
        result = job(f"{code}\nraise SystemExit(3)", site, *path, heal=heal)
        assert (result.status, result.loud) == (3, []), result.stderr
        assert "gpushim: " not in result.stderr


def assert_healed(job, code, site, *path, advice):
    """The job runs, with the copy that the details of its finding had advised, and with none of those that lost."""
    result = job(f"{code}\nprint(open('/proc/self/maps').read())", site, *path, heal="libraries")
    assert result.status == 0, result.stderr
    right, wrong = zip(*repairs(result))
    assert advice["healing"] in [f"GPUSHIM_HEAL=libraries would load {each}" for each in right], result.stderr
    assert [each for each in right if str(each.resolve()) not in result.stdout] == []
    assert [each for each in wrong if each and str(each.resolve()) in result.stdout] == []


USE_JAX = "import jax; jax.devices()"
ASK_JAX = f"""{USE_JAX}
from jax_cuda12_plugin import _versions as found
assert (found.cusparse_get_version(), found.cudnn_get_version(), found.cublas_get_version()) == (12301, 91002, 120804)
"""


def test_torch_gets_an_older_nvjitlink(job):
    site, older = torch_site(), real_nvjitlink("12.1")
    result = job("import torch", site, older.parent)
    details = told(result, "mixed-libraries", "error")
    assert (result.status, details["winner"], details["path_entry"]) == (1, str(older), str(older.parent))
    assert details["loser"] == f"{site}/nvidia/nvjitlink/lib/libnvJitLink.so.12"
    assert_healed(job, "import torch", site, older.parent, advice=details)
    assert_silent(job, "import torch", site)


def test_torch_with_a_newer_cudnn_on_the_path_is_silent(job):
    newer = nvidia_wheel("cudnn", "9.10.2.21") / "nvidia/cudnn/lib"
    assert_silent(job, "import torch; assert torch.backends.cudnn.version()", torch_site(), newer)


def test_torch_with_a_newer_nvjitlink_on_the_path_is_silent(job):
    assert_silent(job, "import torch", torch_site(), nvidia_wheel("nvjitlink", "12.9.86") / "nvidia/nvjitlink/lib")


def test_jax_gets_an_older_nvjitlink_and_runs_on_the_cpu(job):
    older = real_nvjitlink("12.1")
    result = job(USE_JAX, jax_site(), older.parent)
    details = told(result, "mixed-libraries", "warning")
    assert (result.status, details["winner"], details["path_entry"]) == (0, str(older), str(older.parent))
    assert_healed(job, ASK_JAX, jax_site(), older.parent, advice=details)
    assert_silent(job, USE_JAX, jax_site())


@pytest.mark.parametrize(("name", "release"), [("cudnn", "9.1.0.70"), ("cublas", "12.1.3.1")])
def test_jax_gets_parts_of_an_older_family(job, name, release):
    site, older = jax_site(), nvidia_wheel(name, release) / f"nvidia/{name}/lib"
    details = told(job(USE_JAX, site, older), "mixed-libraries", "warning")
    assert (details["path_entry"], os.path.dirname(details["winner"])) == (str(older), str(older))
    assert os.path.dirname(details["loser"]) == f"{site}/nvidia/{name}/lib"
    assert_healed(job, ASK_JAX, site, older, advice=details)
    assert_silent(job, USE_JAX, site, site / f"nvidia/{name}/lib")


def test_ctranslate2s_cudnn_aborts_for_want_of_a_part(job):
    site = site_with("ctranslate2==4.5.0", "setuptools<80")
    # Its first call into the cuDNN that it bundles, which it makes itself only with a model on a GPU.
    code = "import ctranslate2, ctypes as c; cudnn = c.CDLL('libcudnn-74a4c495.so.9.1.0')\n"
    code += "assert cudnn.cudnnCreateTensorDescriptor(c.byref(c.c_void_p())) == 0"
    result = job(code, site)
    assert told(result, "missing-library", "error")["where"] == f"{site}/nvidia/cudnn/lib/libcudnn_ops.so.9"
    assert result.status == 128 + signal.SIGABRT
    assert_healed(job, code, site, advice=result.loud[0]["details"])
    assert_silent(job, code, site, site / "nvidia/cudnn/lib")


def test_onnxruntime_finds_no_cublaslt_and_runs_on_the_cpu(job):
    site = site_with("onnxruntime-gpu==1.23.2")
    code = "import onnxruntime as o, onnxruntime.datasets as d\n"
    code += "o.InferenceSession(d.get_example('sigmoid.onnx'), providers=['CUDAExecutionProvider'])"
    result = job(code, site)
    assert told(result, "missing-library", "warning")["where"] == f"{site}/nvidia/cublas/lib/libcublasLt.so.12"
    assert result.status == 0
    assert_healed(
        job,
        f"{code}\nassert 'providers_cuda' in open('/proc/self/maps').read()",
        site,
        advice=result.loud[0]["details"],
    )
    assert_silent(job, code, site, *site.glob("nvidia/*/lib"))


def test_cupy_finds_no_nvrtc(job):
    site, code = site_with("cupy-cuda12x==13.3.0"), "import cupy; cupy.cuda.nvrtc.getVersion()"
    result = job(code, site)
    details = told(result, "missing-library", "error")
    assert (result.status, details["where"]) == (1, f"{site}/nvidia/cuda_nvrtc/lib/libnvrtc.so.12")
    assert details["package"] == "cupy_cuda12x 13.3.0"
    assert_healed(job, code, site, advice=details)
    assert_silent(job, code, site, site / "nvidia/cuda_nvrtc/lib")


# TensorFlow describes the GPU before it opens its libraries, with calls that the stand-in lacks.
DESCRIBING_DRIVER = """
    #include <string.h>
    int cuInit(unsigned flags) { return 0; }
    int cuDriverGetVersion(int* version) { *version = 12080; return 0; }
    int cuDeviceGetCount(int* count) { *count = 1; return 0; }
    int cuDeviceGet(int* device, int index) { *device = index; return 0; }
    int cuDeviceGetAttribute(int* value, int which, int device) { *value = which == 76 ? 0 : 8; return 0; }
    int cuDeviceGetName(char* name, int size, int device) { strcpy(name, "Stand-in"); return 0; }
    int cuDeviceGetPCIBusId(char* bus, int size, int device) { strcpy(bus, "0000:00:00.0"); return 0; }
    int cuDeviceTotalMem_v2(size_t* bytes, int device) { *bytes = 1L << 34; return 0; }
"""


def test_tensorflow_finds_no_cusolver_and_runs_on_the_cpu(job, tmp_path):
    path = [library(tmp_path / "driver/libcuda.so.1", DESCRIBING_DRIVER).parent, stand_in_nvml().parent]
    site = site_with("tensorflow==2.21.0")
    code = "import tensorflow as tf; gpus = tf.config.list_physical_devices('GPU')"
    result = job(f"{code}; assert not gpus", site, *path)
    assert told(result, "missing-library", "warning")["where"] == f"{site}/nvidia/cusolver/lib/libcusolver.so.11"
    assert result.status == 0
    assert_healed(job, f"{code}; assert gpus", site, *path, advice=result.loud[0]["details"])
    assert_silent(job, f"{code}; assert gpus", site, *path, site / "nvidia/cusolver/lib")


def test_a_stub_with_no_init_comes_before_the_driver(job, tmp_path):
    stub = shutil.copy(tool_file("stub-12.4/targets/*/lib/stubs/libcuda.so"), tmp_path / "libcuda.so.1")
    code = "import ctypes; assert ctypes.CDLL('libcuda.so.1').cuInit(0) == 0"
    result = job(code, tmp_path, tmp_path)
    assert (result.status, told(result, "stub-driver", "error")["file"]) == (1, str(stub))
    assert_healed(job, code, tmp_path, tmp_path, advice=result.loud[0]["details"])
    assert_silent(job, code, tmp_path, SELFTEST, tmp_path)
