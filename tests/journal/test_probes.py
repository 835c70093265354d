"""Failures that programs probe for are notes, unless the job then fails."""

import re

import pytest

from support.process import cli
from support.stand_in import with_driver

TWO_GPUS = {"STAND_IN_GPUS": "90,90", "GPUSHIM_RETRY": "50ms"}
BUSY = [(46, ["retry-exhausted"]), (2, ["retry-exhausted", "gpu-memory-full"])]


def printed(result):
    return re.findall(r"^gpushim: (\w+)\[(.*?)\]", result.stderr, re.MULTILINE)


def errors(codes):
    return [("error", code) for code in codes]


def reported(logs):
    findings = cli("report", logs, "--json").json()["findings"]
    return sorted((each["severity"], each["code"], each["count"]) for each in findings)


def in_workers(work, then):
    return f"""
        for worker in range(4):
            if os.fork() == 0:
                {work}
            os.wait()
        {then}
    """.replace("\n        ", "\n")


@pytest.mark.parametrize(("error", "codes"), BUSY)
@pytest.mark.parametrize(("work", "status"), [("start(0)", 0), ("start(0); start(1)", 0), ("start(0); start(1)", 3)])
def test_a_busy_gpu_is_a_note_in_a_job_that_succeeds_or_moves_on(error, codes, work, status):
    result = with_driver(f"{work}; sys.exit({status})", fail=f"cuCtxCreate@0={error}", GPUSHIM_STRICT="on", **TWO_GPUS)
    assert (result.status, result.stderr, result.loud) == (status, "", [])
    assert result.codes[-len(codes) :] == codes


@pytest.mark.parametrize(("error", "codes"), BUSY)
@pytest.mark.parametrize("work", ["start(0)", "start(0); start(1); start(0)"])
def test_a_busy_gpu_is_explained_when_the_job_fails(error, codes, work, tmp_path):
    result = with_driver(f"{work}; sys.exit(3)", fail=f"cuCtxCreate@0={error}", GPUSHIM_LOG=tmp_path, **TWO_GPUS)
    assert (result.status, printed(result), "  why: " in result.stderr) == (3, errors(codes), True)
    assert reported(tmp_path) == sorted(("error", code, 1) for code in codes)


@pytest.mark.parametrize(("fail", "gpus"), [("cuCtxCreate=46", "90"), ("cuCtxCreate@0=999", "90,90")])
def test_the_only_gpu_or_another_fault_is_an_error_at_once(fail, gpus):
    result = with_driver("start(0)", fail=fail, STAND_IN_GPUS=gpus, GPUSHIM_RETRY="50ms")
    assert printed(result) == errors(["retry-exhausted"])


def test_an_exception_that_shows_a_busy_gpu_is_not_followed_by_it_again():
    code = "start(0); raise RuntimeError('CUDA-capable device(s) is/are busy or unavailable')"
    result = with_driver(code, fail="cuCtxCreate@0=46", **TWO_GPUS)
    assert [code for _, code in printed(result)] == [each["code"] for each in result.loud] == ["retry-exhausted"]


@pytest.mark.parametrize(("work", "codes"), [("start(0)", ["retry-exhausted"]), ("start(0); start(1)", [])])
def test_a_parent_that_fails_tells_of_its_workers_busy_gpu(work, codes, tmp_path):
    code = in_workers(f"{work}; os._exit(1)", "sys.exit(3)")
    result = with_driver(code, fail="cuCtxCreate@0=46", GPUSHIM_LOG=tmp_path, **TWO_GPUS)
    assert printed(result) == errors(codes)
    assert reported(tmp_path) == [("error", "retry-exhausted", 1) if codes else ("note", "retry-exhausted", 4)]


@pytest.mark.parametrize("leave", ["os._exit(0)", "sys.exit(0)"])
def test_forked_workers_may_ask_whether_cuda_works(leave):
    result = with_driver("start()" + in_workers(f"cu.cuInit(0); show(); {leave}", ""), GPUSHIM_STRICT="on")
    assert (result.status, result.stdout, result.stderr) == (0, "[]\n" * 4, "")
    assert (result.codes, result.loud) == (["fork-after-init"] * 4, [])


@pytest.mark.parametrize(
    ("leave", "then", "processes"),
    [
        ("os._exit(1)", "sys.exit(3)", 1),
        ("os._exit(0)", "raise RuntimeError('Caught RuntimeError in DataLoader worker process 0')", 1),
        ("sys.exit(1)", "sys.exit(3)", 4),
        ("sys.exit(1)", "", 4),
        ("raise RuntimeError('CUDA error: initialization error')", "sys.exit(3)", 4),
    ],
)
def test_a_job_that_fails_is_told_of_the_fork_once(leave, then, processes, tmp_path):
    result = with_driver("start()" + in_workers(f"cu.cuInit(0); {leave}", then), GPUSHIM_LOG=tmp_path)
    assert (result.stderr.count('"spawn" method'), reported(tmp_path)) == (1, [("error", "fork-after-init", processes)])
    assert "gpushim" not in with_driver("start()" + in_workers(leave, then)).stderr


def test_a_worker_that_fails_does_not_tell_of_another_workers_probe():
    code = "start()" + in_workers("os._exit(cu.cuInit(0)) if worker == 0 else sys.exit(1)", "")
    assert with_driver(code).stderr == ""


def test_strict_ends_a_failed_job_with_its_own_status():
    code = "start()" + in_workers("os._exit(cu.cuInit(0))", "sys.exit(3)")
    result = with_driver(code, GPUSHIM_STRICT="on")
    assert (result.status, printed(result)) == (86, errors(["fork-after-init"]))
    assert with_driver(code, GPUSHIM_STRICT="on", GPUSHIM_IGNORE="fork-after-init").status == 3
