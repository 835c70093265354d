"""The real k2, whose last release on PyPI needs Python 3.9 or 3.10 and PyTorch 1.13."""

import pytest

from support.installing import ELSEWHERE, succeed
from support.languages import python
from support.tools import tool_file

JOB = """
    import gpushim, k2, torch
    fsa = k2.create_fsa_vec([k2.Fsa.from_str("0 1 1 0.5\\n0 1 2 1.5\\n1 2 -1 0.25\\n2")])
    print(fsa.get_tot_scores(use_double_scores=True, log_semiring=False).item(), k2.with_cuda)
    print([finding for finding in gpushim.report().findings if finding.severity != "note"])
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, wheel):
    folder = tmp_path_factory.mktemp("k2")
    succeed(tool_file("k2/bin/pip"), "install", "--target", folder / "site", wheel)
    return folder / "site"


def job(site, **variables):
    return python(JOB, interpreter=tool_file("k2/bin/python"), **{**ELSEWHERE, "PYTHONPATH": site, **variables})


@pytest.mark.parametrize("preload", [False, True])
def test_a_cpu_operation_is_right_and_silent(site, python39, preload):
    result = job(site, preload=preload, LD_LIBRARY_PATH=python39.parents[1] / "lib")
    assert (result.status, result.stdout, result.stderr) == (0, "1.75 True\n[]\n", "")


def test_its_failed_import_is_explained(site, python39):
    """The wheel needs a shared libpython, which conda's interpreter does not load."""
    result = job(site, LD_LIBRARY_PATH=None)
    assert "\ngpushim: error[missing-library]: _k2." in result.stderr
    assert result.stderr.endswith(f"add {python39.parents[1] / 'lib'} to LD_LIBRARY_PATH\n")
