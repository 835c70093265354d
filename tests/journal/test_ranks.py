"""Who a record says it is from, under launchers and schedulers."""

import os
import sys
import tempfile

import pytest

from support.process import SELFTEST, STAND_IN, cli, python, read_logs, run
from support.tools import program

START = [SELFTEST / "faulty_program", "start", STAND_IN]
# No remote launcher, and no interface but loopback.
MPIRUN = "--allow-run-as-root --host localhost:4 --oversubscribe --mca plm isolated --mca oob_tcp_if_include lo -n 4"
FAIL_ON_RANK_2 = [
    "sh",
    "-c",
    '[ "$OMPI_COMM_WORLD_RANK" = 2 ] && export STAND_IN_FAIL=cuStreamCreate=999x1; exec "$@"',
    "-",
]


def mpirun(*command, **variables):
    return run(program("mpirun"), *MPIRUN.split(), *command, **variables)


@pytest.mark.full
def test_one_rank_of_mpirun_survives_a_fault_and_is_named(tmp_path):
    assert mpirun(*FAIL_ON_RANK_2, *START).status != 0
    for _ in range(2):
        wrapped = [sys.executable, "-m", "gpushim", "run", "--log", tmp_path, "--", *FAIL_ON_RANK_2, *START]
        result = mpirun(*wrapped)
        assert result.status == 0
        assert result.stderr.startswith("[rank 2 pid ")
    merged = cli("report", tmp_path, "--json").json()
    (finding,) = merged["findings"]
    assert (merged["processes"], merged["jobs"], merged["exclude"]) == (8, 2, "")
    assert (finding["code"], finding["count"], finding["details"]["ranks"]) == ("retry-recovered", 2, [2])
    assert finding["details"]["hosts"] == [os.uname().nodename]


@pytest.mark.full
def test_a_healthy_mpirun_is_silent_and_only_its_ranks_log():
    result = mpirun(*START, preload=True)
    assert (result.status, result.stdout, result.stderr, result.findings) == (0, "", "", [])
    used = [record for record in result.records if record["event"] == "gpu-used"]
    assert sorted(record["rank"] for record in used) == [0, 1, 2, 3]
    assert all(record["details"]["gpu_uuid"].startswith("GPU-a0a0a0a0-") for record in used)
    assert len({record["pid"] for record in result.records}) == 4
    (job,) = {record["job"] for record in result.records}
    assert job


@pytest.mark.parametrize(
    ("variables", "rank", "job"),
    [
        ({}, None, None),
        ({"SLURM_PROCID": 5, "SLURM_JOB_ID": 77}, 5, "77"),
        ({"SLURM_PROCID": 5, "PMI_RANK": 4, "PBS_JOBID": "9.server"}, 4, "9.server"),
        ({"PMI_RANK": 4, "PMIX_RANK": 3, "LSB_JOBID": 8}, 3, "8"),
        ({"PMIX_RANK": 3, "OMPI_COMM_WORLD_RANK": 2, "PMIX_NAMESPACE": "x", "SLURM_JOB_ID": 77}, 2, "77"),
        ({"OMPI_COMM_WORLD_RANK": 2, "RANK": 0, "TORCHELASTIC_RUN_ID": "none"}, 0, None),
        ({"RANK": "captain", "SLURM_PROCID": " 6 ", "SLURM_JOB_ID": ""}, 6, None),
        ({"FLUX_TASK_RANK": 3, "SLURM_PROCID": 0, "FLUX_JOB_ID": "ƒ2Qx"}, 3, "ƒ2Qx"),
        ({"PALS_RANKID": 4, "PBS_JOBID": "9.server"}, 4, "9.server"),
        ({"JSM_NAMESPACE_RANK": 5, "LSB_JOBID": 8}, 5, "8"),
        ({"MV2_COMM_WORLD_RANK": 6, "SLURM_PROCID": 1}, 6, None),
    ],
)
def test_the_innermost_rank_and_the_outermost_job_are_logged(variables, rank, job):
    result = run(*START, preload=True, **variables)
    assert {(record["rank"], record["job"]) for record in result.records} == {(rank, job)}


@pytest.mark.parametrize(
    ("variables", "fields"),
    [
        (
            {},
            {"host": os.uname().nodename, "step": None, "array_task": None, "restart": None, "program": str(START[0])},
        ),
        ({"NODE_NAME": "gke-7"}, {"host": "gke-7"}),
        ({"NODE_NAME": "gke-7", "SLURMD_NODENAME": "n3", "GPUSHIM_HOST": ""}, {"host": "n3"}),
        ({"SLURMD_NODENAME": "n3", "GPUSHIM_HOST": ' "rack/9" '}, {"host": "rack/9"}),
        ({"GPUSHIM_HOST": "n" * 300}, {"host": "n" * 300}),
        ({"SLURM_JOB_USER": "u1", "USER": "root"}, {"user": "u1"}),
        ({"USER": "u2"}, {"user": "u2"}),
        ({"USER": None, "LOGNAME": None}, {"user": str(os.getuid())}),
        (
            {"SLURM_STEP_ID": 0, "SLURM_ARRAY_TASK_ID": 0, "SLURM_RESTART_COUNT": 2, "PMIX_NAMESPACE": "x"},
            {"step": "0", "array_task": 0, "restart": 2},
        ),
        ({"PBS_JOBID": 9, "PMIX_NAMESPACE": "x", "PBS_ARRAY_INDEX": 4}, {"step": "x", "array_task": 4}),
        ({"PMIX_NAMESPACE": "x", "LSB_JOBINDEX": 0, "SGE_TASK_ID": "undefined"}, {"step": None, "array_task": None}),
        ({"LSB_JOBINDEX": 3, "TORCHELASTIC_RESTART_COUNT": 1}, {"array_task": 3, "restart": 1}),
    ],
)
def test_records_tell_the_node_the_user_and_the_step(variables, fields):
    result = run(*START, preload=True, STAND_IN_FAIL="cuInit=999x1", **variables)
    assert result.codes == ["retry-recovered"]
    assert [{name: record[name] for name in fields} for record in result.records] == [fields] * 3


def test_a_processs_records_are_in_order_to_the_microsecond():
    records = run(*START, preload=True, STAND_IN_FAIL="cuInit=999x1").records
    moments = [(record["time"], record["microsecond"]) for record in records]
    assert moments[0] < moments[1] < moments[2]


def test_a_process_that_fails_to_start_cuda_is_in_the_denominator():
    result = run(*START, preload=True, STAND_IN_FAIL="cuInit=100")
    assert [record["event"] for record in result.records if "event" in record] == ["cuda-used"]


def test_a_process_that_never_touches_cuda_writes_no_file(tmp_path):
    assert run("sh", "-c", "ls / | wc -l", preload=True, GPUSHIM_LOG=tmp_path / "logs", RANK=0).status == 0
    assert list(tmp_path.iterdir()) == []


def test_many_processes_share_a_directory_that_none_of_them_has_made(tmp_path):
    burst = 'for rank in $(seq 0 63); do RANK=$rank "$@" & done; wait'
    result = run("sh", "-c", burst, "-", *START, preload=True, GPUSHIM_LOG=tmp_path / "a/b")
    assert result.stderr == ""
    assert sorted(record["rank"] for record in read_logs(tmp_path / "a/b")) == sorted([*range(64)] * 2)


def test_users_share_a_sticky_directory_and_a_private_log_is_counted():
    """Root takes two other users' parts. Anyone else is one user, who hides a log from themselves."""
    as_user = "import os, sys; os.geteuid() or os.seteuid(int(sys.argv[1]))"
    job = f"import ctypes, gpushim; driver = ctypes.CDLL({str(STAND_IN)!r}); {as_user}; os.umask(int(sys.argv[2]))"
    imports = "import gpushim._cli, gpushim.commands.report, locale, shutil"
    with tempfile.TemporaryDirectory() as logs:
        os.chmod(logs, 0o1777)
        for user, umask in [(61001, 0o022), (61002, 0o022), (61002, 0o444)]:
            assert python(f"{job}; driver.cuInit(0)", user, umask, GPUSHIM_LOG=logs).stderr == ""
        merged = python(
            f"{imports}; {as_user}; gpushim._cli.main(sys.argv[2:])", 61001, "report", "--json", logs
        ).json()
    assert (merged["processes"], merged["skipped"]["unreadable"]) == (2, 1)
