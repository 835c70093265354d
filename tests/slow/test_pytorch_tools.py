"""PyTorch's own launcher, headers and extension builder."""

import sys

import pytest

from support.libraries import from_pypi, on_python_path
from support.process import STAND_IN, cli, python, run
from support.tools import program, tool_file

WORKER = """
import ctypes, os, sys
if os.environ["RANK"] == "1":
    os.environ["STAND_IN_FAIL"] = sys.argv[2]
sys.exit(ctypes.CDLL(sys.argv[1]).cuInit(0) != 0)
"""
BUILD = """
    import sys
    from torch.utils.cpp_extension import load
    load("scale", [sys.argv[1] + "/scale.cu"], build_directory=sys.argv[1], is_python_module=False)
"""
K2_ARCHS = "3.5;5.0;5.2;6.0;6.1;7.0;7.5;8.0;8.6+PTX"


@pytest.fixture(scope="module")
def with_torch():
    return {"PYTHONPATH": on_python_path(from_pypi("torch==2.11.0"))}


def test_one_rank_of_torchrun_survives_a_fault_and_is_named(with_torch, tmp_path):
    worker, logs = tmp_path / "worker.py", tmp_path / "logs"
    worker.write_text(WORKER)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    torchrun += ["--nproc-per-node=3", worker, STAND_IN]
    assert run(*torchrun, "cuInit=999x1", **with_torch).status != 0

    healthy = cli("run", "--log", logs, "--", *torchrun, "", **with_torch)
    assert (healthy.status, "gpushim:" in healthy.stderr) == (0, False)
    faulty = cli("run", "--log", logs, "--", *torchrun, "cuInit=999x1", **with_torch)
    assert (faulty.status, faulty.stderr.count("gpushim:"), faulty.stderr.count("[rank 1 pid ")) == (0, 1, 1)

    merged = cli("report", logs, "--json").json()
    (finding,) = [each for each in merged["findings"] if each["severity"] != "note"]
    assert (finding["code"], finding["details"]["ranks"], merged["jobs"]) == ("retry-recovered", [1], 2)


def test_the_printed_settings_build_an_extension(with_torch, tmp_path):
    program("nvcc")
    (tmp_path / "scale.cu").write_text("#include <c10/util/Half.h>\n__global__ void scale(c10::Half* x) { *x *= 2; }\n")
    broken = {**with_torch, "TORCH_CUDA_ARCH_LIST": K2_ARCHS}
    assert "Unsupported gpu architecture" in python(BUILD, tmp_path, **broken).stderr

    settings = cli("toolchain", "--json", "--gpu", "H100", **broken).json()["settings"]["environment"]
    assert python(BUILD, tmp_path, **with_torch, **settings).status == 0
    (library,) = cli("scan", tmp_path / "scale.so", "--gpu", "H100", "--json").json()["files"]
    assert library["verdicts"] == {"sm_90": "native"}
    assert cli("toolchain", "--json", "--gpu", "H100", **with_torch, **settings).json()["findings"] == []


def test_pytorch_2_1_with_cuda_12_and_the_settings_of_an_older_day():
    site = from_pypi("--no-deps", "torch==2.1.0")
    nvcc = tool_file("nvcc-12.0/bin/nvcc")
    arguments = ["--json", "--archs", K2_ARCHS, "--gpu", "sm_90", "--std", "14"]
    report = cli(
        "toolchain", *arguments, PYTHONPATH=on_python_path(site), CUDACXX=nvcc, CUDA_HOME=nvcc.parents[1]
    ).json()
    codes = [finding["code"] for finding in report["findings"]]
    assert (codes, report["standard"]) == (["toolkit-mismatch", "cxx-standard", "unsupported-arch", "jit-only"], 17)
    include = site / "torch/include"
    statuses = [
        run("g++", f"-std=c++{year}", f"-I{include}", "-M", include / "ATen/ATen.h").status for year in (14, 17)
    ]
    assert statuses == [1, 0]
