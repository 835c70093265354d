"""`gpushim doctor --node` on a machine whose GPUs are sound, and idle but for these tests."""

import json
import os
import subprocess

from support.gpu import full_card
from support.process import EXECUTABLE, environment, run
from support.stand_in import stand_in_nvml
from support.tools import build, program, with_internals

NOT_SUPPORTED, NO_PERMISSION, NO_FUNCTION, OTHER_VERSION = 3, 4, 13, 25


def node(*arguments, **variables):
    return run(EXECUTABLE, "doctor", "--node", *arguments, **variables)


def by_nvidia_smi(fields):
    """A row for each GPU."""
    result = run(program("nvidia-smi"), f"--query-gpu={fields}", "--format=csv,noheader")
    assert result.status == 0, result
    return [line.split(", ") for line in result.stdout.splitlines()]


def test_a_sound_node_passes_with_one_line():
    count = len(by_nvidia_smi("uuid"))
    line = f"ok: {count} GPU{'s' * (count > 1)}: {count} tested\n"
    for variables in ({}, {"PATH": "/absent", "CUDA_VISIBLE_DEVICES": ""}):
        result = node("--expect-gpus", count, **variables)
        assert (result.status, result.stdout, result.stderr) == (0, line, "")
    checks = node("--json").json()["checks"]
    assert {check["name"]: check["status"] for check in checks} == dict.fromkeys(
        ["health", "driver", "devices", *(f"GPU {index}" for index in range(count))], "ok"
    )


def test_one_more_gpu_than_there_is_fails():
    count = len(by_nvidia_smi("uuid"))
    result = node("--expect-gpus", count + 1)
    if "withholds" in result.stdout:  # this is a share of a larger node
        assert result.status == 2
        return
    assert (result.status, result.stdout) == (1, f"missing-gpu: only {count} of {count + 1} expected GPUs are usable\n")


def test_nvml_answers_each_question():
    facts = run(with_internals("ask_nvml")).json()
    print(facts)
    uuid, name, address, ecc, driver = by_nvidia_smi("uuid,name,pci.bus_id,ecc.mode.current,driver_version")[0]
    assert (facts["uuid"], facts["name"], facts["address"][-12:]) == (uuid, name, address.lower()[-12:])
    if int(driver.partition(".")[0]) >= 570:
        assert facts["recovery_action"] == 0
    assert (facts["has_processes"], facts["used_bytes"] < 64 << 20) == (False, True)
    assert (facts["failed_questions"], facts["cautions"]) == ([], [])
    codes = facts["codes"]
    newer = {name: codes.pop(name) for name in ("unrepairable", "sram", "fabric")}
    assert set(newer.values()) <= {0, NOT_SUPPORTED, NO_PERMISSION, NO_FUNCTION, OTHER_VERSION}
    if int(driver.partition(".")[0]) >= 580:  # which knows both structures as they are declared
        assert OTHER_VERSION not in newer.values()
    assert (set(codes.values()) <= {0, NOT_SUPPORTED}, codes["mode"]) == (True, 0)
    if ecc == "Enabled":  # GPUs from Ampere on remap rows, and older ones retire pages
        assert (codes["ecc"], 0 in (codes["rows"], codes["pages"])) == (0, True)
    assert json.loads(run(with_internals("ask_health"), uuid).stdout) == [uuid, True, []]


def test_it_writes_no_file():
    result = run("sh", "-c", 'ulimit -f 0; exec "$0" doctor --node', EXECUTABLE)
    assert (result.status, result.stdout.endswith(" tested\n")) == (0, True), result


def test_without_nvml_the_node_is_not_judged():
    result = node(
        LD_LIBRARY_PATH=f"{stand_in_nvml().parent}:{os.environ.get('LD_LIBRARY_PATH', '')}", STAND_IN_NVML="absent"
    )
    assert (result.status, result.stdout.partition(":")[0]) == (2, "not-checked")


def assert_first_gpu_is_left_alone():
    result = node("--json", "--expect-gpus", len(by_nvidia_smi("uuid")))
    answer = result.json()
    assert (result.status, answer["summary"][:3], answer["summary"].endswith(" 1 in use")) == (0, "ok:", True), answer
    assert [check["summary"] for check in answer["checks"] if check["name"] == "GPU 0"] == [
        "not tested, as it is in use"
    ]


def test_a_busy_and_nearly_full_gpu_passes_and_its_job_is_not_disturbed():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([build("busy", "busy.cu")], env=environment(), **pipes) as job:
        assert job.stdout.readline() == "busy\n"
        for _ in range(3):
            assert_first_gpu_is_left_alone()
        printed = job.communicate(timeout=60)[0]
    assert job.returncode == 0, printed
    rounds, wrong, megabytes_taken = map(int, printed.split())
    print(f"{rounds} rounds; the check took {megabytes_taken} MiB")
    # A context takes hundreds.
    assert (rounds > 0, wrong, megabytes_taken < 32) == (True, 0, True)


def test_a_full_gpu_passes():
    with full_card():
        assert_first_gpu_is_left_alone()
        answer = run(EXECUTABLE, "doctor", "--json").json()
    assert [each for each in answer["findings"] if each["severity"] == "error"] == []
