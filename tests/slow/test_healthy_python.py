"""The scientific Python stack, with its bundled allocators and C++ runtimes, raises no alarm."""

import pytest

from support.libraries import from_pypi, on_python_path
from support.process import python

JOB = """
    import numpy, pyarrow.compute, pyarrow.parquet, scipy.linalg, scipy.sparse.linalg, scipy.stats, torch
    import gpushim
    print(pyarrow.compute.sum(pyarrow.array(scipy.linalg.inv(torch.eye(42).numpy()).ravel())))
    print([finding for finding in gpushim.report().findings if finding.code != "no-driver"])
"""


@pytest.mark.parametrize("preload", [True, False])
def test_numpy_scipy_pyarrow_and_pytorch(preload):
    path = on_python_path(f"{from_pypi('numpy', 'scipy', 'pyarrow')}:{from_pypi('torch==2.11.0')}")
    result = python(JOB, preload=preload, PYTHONPATH=path)
    assert (result.stdout, result.stderr) == ("42.0\n[]\n", "")
