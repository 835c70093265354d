import re
import sys

import pytest

from support.gpu import answer_program, need_module
from support.process import python, run
from support.tools import FIXTURES, program


@pytest.mark.parametrize("name", ["pytorch", "cupy", "jax", "triton"])
def test_a_healthy_job_is_the_same_and_silent(name):
    need_module(name.removeprefix("py"))
    ways = [("bare", False), ("first", False), ("first", True)] + [("after-torch", False)] * (name == "pytorch")

    def job(way):
        return run(sys.executable, FIXTURES / "healthy_jobs.py", name, way[0], preload=way[1])

    bare, *others = map(job, ways)  # in turn, or XLA's tuner complains of the other jobs
    assert bare.status == 0, bare.stderr
    for watched in others:
        assert (watched.status, watched.loud) == (0, [])
        assert re.sub(r"\d+", "", watched.stderr) == re.sub(r"\d+", "", bare.stderr)
        report = watched.json()["report"]
        print(name, report["coverage"], len(report["images"]), [finding["summary"] for finding in report["findings"]])
        assert watched.json()["results"] == bare.json()["results"]
        assert report["coverage"]["driver"] == "hooked"
        assert report["coverage"]["streams"] > 0
        assert {"native", "jit"} & {verdict for image in report["images"] for verdict in image["verdicts"].values()}
        assert [image for image in report["images"] if image["damage"]] == []


@pytest.mark.parametrize("name", ["pytorch", "cupy", "jax"])
def test_a_job_that_fails_for_its_own_reasons_after_healthy_work_is_silent(name):
    need_module(name.removeprefix("py"))
    code = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__'); sys.exit(3)"
    result = python(code, FIXTURES / "healthy_jobs.py", name, "bare", preload=True)
    assert (result.status, "gpushim" in result.stderr) == (3, False), result.stderr


@pytest.mark.parametrize("module", ["torch", "cupy", "jax"])
def test_a_job_that_fails_before_it_uses_its_gpu_is_silent(module):
    need_module(module)
    result = python(f"import {module}; raise KeyError", preload=True)
    assert (result.status, "gpushim" in result.stderr) == (1, False), result.stderr


def test_eager_loading_asks_for_every_image_and_is_still_silent():
    need_module("torch")
    code = "import gpushim, torch; x = torch.ones(6, 7, device='cuda'); print(int((x @ x.T)[0].sum()))"
    result = python(code, CUDA_MODULE_LOADING="EAGER")
    assert (result.stdout, result.loud) == ("42\n", [])


def test_importing_leaves_cuda_to_a_forked_child():
    need_module("torch")
    result = python("""
        import os, torch, gpushim
        gpushim.report()
        if os.fork() == 0:
            print(int(torch.ones(42, device="cuda").sum()), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert (result.stdout, result.loud) == ("42\n", [])


def test_a_forked_child_that_exits_normally_without_cuda_is_silent():
    need_module("torch")
    result = python("""
        import gpushim, os, sys, torch
        x = torch.ones(4, 4, device="cuda")
        y = (x @ x).cpu()
        if os.fork() == 0:
            sys.exit(print(int(y.sum())))
        os.wait()
    """)
    assert (result.stdout, result.loud) == ("64\n", [])


def test_training_under_torchrun_with_torch_compile(tmp_path):
    need_module("transformers")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    result = run(*launcher, FIXTURES / "train.py", preload=True, TORCHINDUCTOR_CACHE_DIR=tmp_path)
    assert (result.status, result.loud) == (0, []), result.stderr
    first, last = map(float, result.stdout.split()[-2:])
    assert last < first / 2
    assert "gpushim" not in result.stderr
    assert {record["rank"] for record in result.records if record.get("event") == "gpu-used"} == {0}


@pytest.mark.parametrize(
    ("tool", "success"), [("compute-sanitizer", "ERROR SUMMARY: 0 errors"), ("ncu", "Disconnected from process")]
)
def test_nvidias_tools_work_and_stay_silent(tool, success):
    bare, watched = (run(program(tool), answer_program(), preload=preload) for preload in (False, True))
    print(watched.stdout[:600])
    assert "42" in watched.stdout.splitlines()
    assert success in watched.stdout
    assert (watched.status, watched.stderr, watched.loud) == (bare.status, bare.stderr, [])
    assert any(record.get("event") == "cuda-used" for record in watched.records)
