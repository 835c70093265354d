"""Which rank `gpushim report` says failed first, and of what."""

import pytest

from support.cluster import TIME, fault, minutes_on, report, write_process
from support.process import SELFTEST, STAND_IN, cli, run
from support.queueing import Job
from support.stand_in import with_driver


def at(microsecond, code="context-dead", severity="error", **details):
    return {**fault(code, severity, **details), "microsecond": microsecond}


def first_lines(*arguments):
    return cli("report", *arguments).stdout.partition("First to fail:\n")[2].splitlines()


@pytest.mark.parametrize("job", [None, 9])
def test_the_first_of_real_processes_is_named(tmp_path, job):
    for rank in (2, 0, 1):
        variables = {"GPUSHIM_LOG": tmp_path, "RANK": rank, "SLURM_JOB_ID": job, "STAND_IN_FAIL": "cuStreamCreate=700"}
        assert run(SELFTEST / "faulty_program", "start", STAND_IN, preload=True, **variables).status == 1
    (first,) = report(tmp_path)["first_failures"]
    assert (first["rank"], first["next"]["rank"], first["failed_ranks"], first["code"]) == (2, 0, 3, "context-dead")


@pytest.mark.parametrize("code", ["kernel-fault", "hardware-fault"])
@pytest.mark.parametrize("is_old_pair", [False, True])
def test_an_explained_dead_context_is_one_cause_from_its_first_moment(tmp_path, code, is_old_pair):
    logged = [at(100_000), at(900_000, code)] if is_old_pair else [at(100_000, code)]
    write_process(tmp_path, "n1", 9, 0, [at(400_000)], step="2")
    write_process(tmp_path, "n2", 9, 1, logged, step="2")
    found = [(each["code"], each["details"]["ranks"], each["count"]) for each in report(tmp_path)["findings"]]
    assert found == [("context-dead", [0], 1), (code, [1], 1)]
    assert first_lines(tmp_path) == [
        f"  job 9 step 2: rank 1 on n2, with {code} at {TIME}; rank 0 followed after 300 ms"
    ]


def test_kernels_of_one_file_are_different_causes(tmp_path):
    for rank, kernel in enumerate(["gather", "scatter", "scatter"]):
        write_process(tmp_path, "n1", 9, rank, [at(rank, "kernel-fault", file="/a.so", kernel=kernel, gpu_uuid=rank)])
    found = report(tmp_path)["findings"]
    assert [(each["details"]["kernel"], each["count"]) for each in found] == [("scatter", 2), ("gather", 1)]


def test_two_faults_of_one_kernel_are_told_apart(tmp_path):
    faults = [("k.cu:7", "illegal-address"), ("k.cu:9", "illegal-address"), ("k.cu:9", "assertion")]
    for rank, (source, kind) in enumerate(faults):
        details = {"file": "/a.so", "kernel": "gather", "source": source, "fault": kind}
        write_process(tmp_path, "n1", 9, rank, [at(rank, "kernel-fault", **details)])
    lines = cli("report", tmp_path).stdout.splitlines()[1:4]
    assert [line.partition("host n1; ")[2] for line in lines] == ["k.cu:7; /a.so)", "k.cu:9; /a.so)", "k.cu:9; /a.so)"]


@pytest.mark.parametrize(("other", "doubted"), [("n1", False), ("n2", True)])
def test_a_close_call_between_two_clocks_is_doubted(tmp_path, other, doubted):
    write_process(tmp_path, "n1", 9, 0, [at(1000)])
    write_process(tmp_path, other, 9, 1, [at(4000)])
    assert ("too close to call" in first_lines(tmp_path)[0]) == doubted


def test_warnings_and_ignored_errors_are_no_failure(tmp_path):
    write_process(tmp_path, "n1", 9, 0, [at(1, "retry-recovered", "warning"), at(2, "no-kernel-image", file="/a.so")])
    write_process(tmp_path, "n1", 9, 1, [at(3)])
    assert "rank 0 on n1, with no-kernel-image" in first_lines(tmp_path)[0]
    assert first_lines(tmp_path, "--ignore", "no-kernel-image") == [
        f"  job 9: rank 1 on n1, with context-dead at {TIME}; no other rank logged an error"
    ]


def test_each_launch_has_its_own_first_and_a_lone_rank_has_none(tmp_path):
    write_process(tmp_path, "n1", 8, 0, [at(1)])
    for index in range(7):
        for rank in (0, 1):
            error = [at(int(rank != index % 2))]
            write_process(tmp_path, "n1", 9, rank, error, time=minutes_on(index), restart=index)
            write_process(tmp_path, "n2", None, rank, error, time=minutes_on(-1 - index))
    firsts = report(tmp_path)["first_failures"]
    assert [(each["job"], each["rank"]) for each in firsts] == [(job, i % 2) for job in ("9", None) for i in range(7)]
    assert first_lines(tmp_path)[5:] == ["  and 9 earlier, which --json lists"]


def test_a_real_located_fault_is_one_cause_and_comes_first(tmp_path):
    (tmp_path / "logs").mkdir()
    job = {"GPUSHIM_LOG": tmp_path / "logs", "SLURM_JOB_ID": 9}
    Job(tmp_path).run("launch('bad_read'); sync()", RANK=1, **job)
    with_driver("start()", fail="cuStreamCreate=719", RANK=0, **job)
    merged = report(tmp_path / "logs")
    assert {each["code"]: each["details"]["ranks"] for each in merged["findings"]} == {
        "kernel-fault": [1],
        "context-dead": [0],
    }
    assert [(each["rank"], each["code"]) for each in merged["first_failures"]] == [(1, "kernel-fault")]
