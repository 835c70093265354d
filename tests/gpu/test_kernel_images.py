import sysconfig

import pytest

from support.gpu import need_module
from support.process import python
from support.tools import build

JOB = """
    import sys, gpushim, torch
    sys.path.insert(0, sys.argv[1])
    import _ragged
    x = torch.zeros(8, device="cuda")
    _ragged.fill(x.data_ptr(), 8)
    try:
        print(x.sum().item())
    except RuntimeError:
        print("raised")
    print([(finding.code, finding.severity) for finding in gpushim.findings() if finding.severity != "note"])
"""


def extension(code, runtime):
    need_module("torch")
    includes = [sysconfig.get_path("include"), pytest.importorskip("pybind11").get_include()]
    flags = ["--extended-lambda", "-std=c++17", f"-cudart={runtime}", *code, *(f"-I{path}" for path in includes)]
    return build("_ragged.so", "unchecked_extension.cu", *flags)


@pytest.mark.parametrize("runtime", ["static", "shared"])
def test_an_ignored_launch_of_the_wrong_architecture_is_named(runtime):
    library = extension(["-gencode=arch=compute_80,code=sm_80"], runtime)
    result = python(JOB, library.parent)
    assert result.stdout.splitlines() in [[answer, "[('no-kernel-image', 'error')]"] for answer in ["0.0", "raised"]]
    details = result.loud[-1]["details"]
    assert (details["file"], details["kernel"]) == (str(library), "ragged::eval_lambda<…>")
    assert result.stderr.count("error[no-kernel-image]") == 1


def test_the_right_architecture_is_silent():
    result = python(JOB, extension(["-arch=native"], "static").parent)
    assert (result.stdout, result.stderr) == ("336.0\n[]\n", "")
