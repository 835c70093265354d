"""The advice on a full GPU fits the framework that is in the process."""

import pytest

from support.libraries import library
from support.stand_in import with_driver


@pytest.mark.parametrize(
    ("name", "named"), [("libtorch_cuda.so", ["PyTorch"]), ("xla_cuda_plugin.so", ["JAX"]), ("libother.so", [])]
)
def test_only_the_jobs_own_framework_is_named(tmp_path, name, named):
    code = """
        ctypes.CDLL(sys.argv[1])
        start()
        cu.stand_in_log(b"Returning 2 (CUDA_ERROR_OUT_OF_MEMORY) from cuMemAlloc_v2")
        show(*[finding.help for finding in gpushim.findings()])
    """
    (advice,) = with_driver(code, library(tmp_path / name)).json()
    assert [each for each in ("PyTorch", "JAX", "TensorFlow") if each in advice] == named
