"""A GPU that Slurm gave the job, and that is not there."""

import pytest

from support.stand_in import REFUSED_BY_CGROUP, fake_machine, with_driver

CONTAINER = {".dockerenv": ""}
ENROOT = {".lock": "", "proc/self/mountinfo": "91 80 0:44 /.lock /.lock ro,nosuid - overlay overlay rw\n"}
MODULE = {"proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.65.06  Sun\n"}


def withheld(*gpus):
    return {f"dev/nvidia{gpu}": REFUSED_BY_CGROUP for gpu in gpus}


def start(root, granted, selected, seen, *, nodes=4, files=None, code="start()", **variables):
    count = granted and granted.count(",") + 1
    slurm = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_GPUS": granted, "SLURM_GPUS_ON_NODE": count}
    return with_driver(
        code,
        fail=None if seen else "cuInit=100",
        STAND_IN_GPUS=",".join(["90"] * seen),
        CUDA_VISIBLE_DEVICES=selected,
        **fake_machine(root, gpus=nodes, files=files),
        **{**slurm, **variables},
    )


@pytest.mark.parametrize(
    ("granted", "selected", "seen", "machine"),
    [
        ("0,1,2,3", "0,1,2,3", 3, {}),
        ("0,1,2,3", None, 3, {}),
        ("0,1,2,3", "0,1,2,3", 3, {"nodes": 3}),
        ("0,1,2,3", "0,1,2,3", 3, {"files": CONTAINER}),
        ("0,1,2,3", "0,1,2,3", 3, {"nodes": 3, "files": {".lock": ""}}),
        ("2,3", "2,3", 1, {"SLURM_GPUS_ON_NODE": 4}),  # a task's share of its step's
        ("2,3", "0,1", 1, {"files": withheld(0, 1)}),
        ("2,3", "0,1", 1, {"nodes": 3, "files": withheld(0, 1)}),
    ],
)
def test_a_job_that_sees_one_gpu_too_few_is_warned(tmp_path, granted, selected, seen, machine):
    result = start(tmp_path / "bad", granted, selected, seen, **machine)
    finding = result.only("missing-gpu")
    assert (result.status, finding["details"]["gpus_missing"]) == (0, 1)
    assert f"only {seen} of the {seen + 1} GPUs" in result.stderr
    twin = start(tmp_path / "sound", granted, selected, seen + 1, **{**machine, "nodes": 4})
    assert (twin.stderr, twin.findings) == ("", [])


@pytest.mark.parametrize(
    ("granted", "selected", "seen", "options"),
    [
        ("0,1,2,3", "2", 1, {}),  # each task has its own
        ("0,1,2,3", "0,1,2,3", 1, {"files": withheld(1, 2, 3)}),  # so it has here, by its cgroup
        ("0,1", "0,1,2,3,4,5,6,7", 2, {"files": withheld(2, 3)}),
        ("1,2", "1,2", 1, {"files": withheld(0, 3)}),  # the node's numbers, where they start from 0
        ("0,1,2,3", "0,1,2,3", 2, {"nodes": 2, "files": CONTAINER}),
        ("0,1,2,3", "0,1,2,3", 2, {"nodes": 2, "files": ENROOT}),
        ("0,1,2,3", "0,1,2,3", 2, {"nodes": 2, "files": {".singularity.d/runscript": ""}}),
        ("5,6", "MIG-a,MIG-b", 1, {}),
        (None, "0,1,2,3", 3, {}),
        ("0,1", "0", 1, {"code": "start(); os.environ['CUDA_VISIBLE_DEVICES'] = '0,1'; gpushim.report(); start()"}),
    ],
)
def test_gpus_that_the_job_hid_itself_are_not_missing(tmp_path, granted, selected, seen, options):
    result = start(tmp_path, granted, selected, seen, **options)
    assert (result.status, result.stderr, result.findings) == (0, "", [])


def test_a_client_of_mps_sees_what_its_server_does(tmp_path):
    options = {"files": {"mps/control": ""}, "CUDA_MPS_PIPE_DIRECTORY": tmp_path / "mps"}
    assert start(tmp_path, "0,1", "0,1", 1, **options).findings == []


@pytest.mark.parametrize(
    ("granted", "selected", "machine", "cause", "missing"),
    [
        ("0,1", "0,1", {"nodes": 0, "files": MODULE}, "gpu-nodes-missing", 2),
        ("0,1", "0,1", {"nodes": 0, "files": {**MODULE, **CONTAINER}}, "gpu-nodes-missing", None),
        ("0,1", "0,1", {"nodes": 0, "files": {**MODULE, **ENROOT}}, "gpu-nodes-missing", None),
        ("2", "0", {"nodes": 1, "files": {**withheld(0), **ENROOT}}, "granted-gpu-refused", None),
        ("0", "0", {"nodes": 1, "files": {**withheld(0), **ENROOT}}, "granted-gpu-refused", 1),
        ("0,1", "", {"nodes": 0, "files": MODULE}, "gpu-nodes-missing", None),
        (None, None, {"nodes": 0, "files": MODULE}, "gpu-nodes-missing", None),
        ("0", "0", {"nodes": 1, "files": withheld(0)}, "granted-gpu-refused", 1),
        (None, None, {"nodes": 1, "files": withheld(0)}, "gpus-withheld", None),
        (None, None, {"nodes": 1, "files": {**withheld(0, "ctl"), **CONTAINER}}, "container-lost-gpus", 1),
        ("3", "3", {"nodes": 3}, "granted-gpu-absent", 1),
        ("3", "3", {"files": withheld(0, 1, 2)}, "bad-selection", None),
        ("3", "3", {"nodes": 1, "files": CONTAINER}, "bad-selection", None),
        ("0", "9", {}, "bad-selection", None),
    ],
)
def test_a_job_that_sees_none_blames_the_node_only_for_its_own_causes(
    tmp_path, granted, selected, machine, cause, missing
):
    details = start(tmp_path, granted, selected, 0, GPUSHIM_PRINT="note", **machine).only("no-visible-device")[
        "details"
    ]
    assert (details["cause"], details.get("gpus_missing")) == (cause, missing)


@pytest.mark.parametrize("step", [None, 4294967290, 4294967291, -5, -6])
def test_a_batch_script_and_sallocs_shell_have_the_jobs_gpus_and_are_no_step(tmp_path, step):
    job = {"SLURM_STEP_ID": step, "SLURM_JOB_GPUS": "0,1,2,3", "SLURM_GPUS_ON_NODE": 4}
    finding = start(tmp_path, None, "0,1,2,3", 3, **job).only("missing-gpu")
    assert (finding["details"]["gpus_missing"], finding["step"]) == (1, None)
    assert start(tmp_path, None, "0,1,2,3", 4, **job).findings == []


def test_a_job_without_gpus_is_not_owed_those_of_the_step_that_submitted_it(tmp_path):
    inherited = {"files": withheld(0, 1, 2, 3), "SLURM_GPUS_ON_NODE": None, "GPUSHIM_PRINT": "note"}
    finding = start(tmp_path, "0,1,2,3", None, 0, **inherited).only("no-visible-device")
    assert (finding["severity"], finding["details"]["cause"], "gpus_missing" in finding["details"]) == (
        "note",
        "gpus-withheld",
        False,
    )


@pytest.mark.parametrize("inherited", [None, "3", "6,7", "0,1,2,3"])
def test_a_job_with_gpus_is_judged_by_its_own_and_not_by_its_submitters(tmp_path, inherited):
    job = {"SLURM_JOB_GPUS": "0,1", "SLURM_GPUS_ON_NODE": 2}
    finding = start(tmp_path, inherited, "0,1", 1, **job).only("missing-gpu")
    assert "only 1 of the 2 GPUs" in finding["summary"]
    assert start(tmp_path, inherited, None, 2, **job).findings == []
