"""Which nodes `gpushim report` accuses and clears, and how it tells cron and Prometheus."""

import re

import pytest

from support.cluster import fault, gpu_of, minutes_on, report, suspects, write_jobs, write_process, write_runs
from support.process import SELFTEST, STAND_IN, cli, run
from support.stand_in import fake_machine, seccomp_launcher


def ecc(host, gpu=0):
    return [
        fault("context-dead", "error", error=214),
        fault("hardware-fault", "error", error=214, gpu_uuid=gpu_of(host, gpu)),
    ]


def ecc_on_n03(index, host, gpu):
    return (host, gpu) == ("n03", 0) and ecc(host)


def healthy(*_):
    return None


def jobs(first, count):
    return [{"job": job, "user": "u1"} for job in range(first, first + count)]


def test_a_node_with_an_ecc_error_in_every_job_is_found_with_its_last_fault(tmp_path):
    write_runs(tmp_path, ecc_on_n03, jobs(1, 20), gpus=2)
    (found,) = suspects(tmp_path)
    assert found["summary"] == "n03 had hardware faults in 20 of its 20 jobs"
    assert (found["details"]["gpu_uuids"], found["details"]["users"]) == ([gpu_of("n03", 0)], ["u1"])
    assert (found["details"]["last_time"], found["user"], found["program"]) == (minutes_on(19), None, None)
    assert f"hardware-fault at {minutes_on(19)}, in job 20 of u1\n" in cli("report", tmp_path).stdout


@pytest.mark.parametrize("field", ["step", "restart", "array_task"])
@pytest.mark.parametrize(("failing", "exclude"), [({"n03"}, "n03"), ({"n01", "n02", "n03", "n04"}, "")])
def test_a_node_that_fails_in_every_run_of_one_job_is_found_unless_all_do(tmp_path, field, failing, exclude):
    launches = [{"job": 77, field: str(run) if field == "step" else run} for run in range(6)]
    write_runs(tmp_path, lambda run, host, gpu: host in failing and [fault()], launches)
    merged = report(tmp_path)
    assert merged["exclude"] == exclude
    if exclude:
        assert merged["findings"][-1]["summary"] == "n03 had start-up faults in 6 of its 6 runs in job 77"


@pytest.mark.parametrize(("findings", "exclude"), [(ecc("n03"), "n03"), ([fault()], "")])
def test_a_job_that_is_requeued_on_one_node_accuses_it_only_of_what_no_job_can_cause(tmp_path, findings, exclude):
    write_runs(tmp_path, healthy, jobs(1, 10), start=-60)
    for restart in range(8):
        write_process(tmp_path, "n03", 77, 0, findings, time=minutes_on(restart), restart=restart)
    assert report(tmp_path)["exclude"] == exclude


@pytest.mark.parametrize(("error", "filtered", "exclude"), [(304, True, ""), (304, False, "n03"), (101, False, "n03")])
def test_a_failed_start_counts_unless_its_cause_lies_in_the_job(tmp_path, error, filtered, exclude):
    launcher = [seccomp_launcher(), "socket"] if filtered else []
    machine = {**fake_machine(tmp_path / "machine"), "STAND_IN_FAIL": f"cuInit={error}", "GPUSHIM_RETRY": "50ms"}
    machine["GPUSHIM_PRINT"] = "note"  # the program opens the driver by its path, so its start-failed is a note
    real = run(*launcher, SELFTEST / "faulty_program", "start", STAND_IN, preload=True, **machine).findings
    assert real[-1]["details"].get("cause") == ("seccomp" if filtered else None)
    findings = [fault(each["code"], each["severity"], **each["details"]) for each in real]
    (tmp_path / "logs").mkdir()
    write_runs(tmp_path / "logs", lambda job, host, gpu: host == "n03" and findings, jobs(1, 8))
    assert report(tmp_path / "logs")["exclude"] == exclude


def test_a_hardware_fault_that_reaches_every_host_of_a_job_accuses_none_of_them(tmp_path):
    write_runs(tmp_path, healthy, jobs(1, 10), hosts=16, start=-60)
    write_runs(tmp_path, lambda run, host, gpu: ecc(host), [{"job": 77, "restart": run} for run in range(20)])
    assert suspects(tmp_path) == []


def test_a_node_is_cleared_by_clean_runs_and_accused_again_by_a_fault(tmp_path):
    write_runs(tmp_path, ecc_on_n03, jobs(1, 8))
    write_runs(tmp_path, healthy, jobs(10, 9), start=10)
    assert "; 9 clean runs since" in suspects(tmp_path)[0]["details"]["last"]
    write_runs(tmp_path, healthy, jobs(20, 1), start=20)
    merged = report(tmp_path)
    assert merged["exclude"] == ""
    assert merged["recovered"] == [{"host": "n03", "last_time": minutes_on(7), "clean_runs": 10}]
    assert "\nn03 is no longer a suspect: 10 clean runs since" in cli("report", tmp_path).stdout
    write_runs(tmp_path, ecc_on_n03, jobs(30, 1), start=30)
    assert report(tmp_path)["exclude"] == "n03"


def test_a_node_that_fails_now_and_then_needs_more_clean_runs(tmp_path):
    write_runs(tmp_path, lambda job, host, gpu: host == "n03" and job % 6 == 0 and [fault()], jobs(1, 55))
    write_runs(tmp_path, healthy, jobs(100, 15), start=100)
    assert report(tmp_path)["exclude"] == "n03"
    write_runs(tmp_path, healthy, jobs(200, 25), start=200)
    assert report(tmp_path)["exclude"] == ""


def test_runs_that_got_no_context_clear_nobody(tmp_path):
    write_runs(tmp_path, ecc_on_n03, jobs(1, 8))
    for job in range(10, 25):
        write_process(tmp_path, "n03", job, 0, gpu=None, time=minutes_on(job))
    assert report(tmp_path)["exclude"] == "n03"


def test_a_gpu_is_not_soon_cleared_by_its_neighbours_but_is_once_replaced(tmp_path):
    write_runs(tmp_path, ecc_on_n03, jobs(1, 8), gpus=4)
    for runs, named in [(range(10, 22), [gpu_of("n03", 0)]), (range(22, 50), [])]:
        for job in runs:
            write_process(tmp_path, "n03", job, 0, gpu=1, time=minutes_on(job))
        assert [uuid for each in suspects(tmp_path) for uuid in each["details"]["gpu_uuids"]] == named


def test_cron_hears_only_of_suspects(tmp_path):
    assert cli("report", tmp_path, "--suspects").stdout.startswith("No records")
    write_jobs(tmp_path, lambda *_: [fault("kernel-fault", "error")])
    quiet = cli("report", tmp_path, "--suspects")
    assert (cli("report", tmp_path).status, quiet.status, quiet.stdout, quiet.stderr) == (1, 0, "", "")
    write_runs(tmp_path, lambda job, host, gpu: host == "n03" and [fault()], jobs(20, 10))
    loud = cli("report", tmp_path, "--suspects")
    assert (loud.status, "kernel-fault" in loud.stdout) == (1, False)
    assert loud.stdout.startswith("gpushim: warning[suspect-node]: n03 ")
    assert loud.stdout.endswith("--exclude=n03\n")
    assert [each["code"] for each in report(tmp_path, "--suspects")["findings"]] == ["suspect-node"]
    assert cli("report", tmp_path, "--suspects", "--ignore", "suspect-node").status == 0


def test_metrics_have_a_series_for_each_host_and_keep_names_as_text(tmp_path):
    write_runs(tmp_path, ecc_on_n03, jobs(1, 8))
    for odd in ['a"b\n', 'a"b\\x0a']:  # both are printed alike
        write_process(tmp_path, odd, 1, 9)
    result = cli("report", tmp_path, "--prometheus")
    lines = [line for line in result.stdout.splitlines() if not line.startswith("#")]
    series = dict(line.rsplit(" ", 1) for line in lines)
    assert (result.status, len(series)) == (0, len(lines))
    assert all(re.fullmatch(r'gpushim_\w+(\{(\w+="([^"\\]|\\["\\])*",?)+\})? \d+', line) for line in lines)
    assert series.items() >= {
        ('gpushim_suspect_node{host="n02"}', "0"),
        ('gpushim_suspect_node{host="n03"}', "1"),
        (f'gpushim_suspect_gpu{{host="n03",gpu_uuid="{gpu_of("n03", 0)}"}}', "1"),
        ('gpushim_node_runs{host="n02"}', "8"),
        ('gpushim_node_faulty_runs{host="n03"}', "8"),
        ('gpushim_node_last_fault_timestamp_seconds{host="n03"}', "1772366820"),
        ('gpushim_findings{code="hardware-fault",severity="error"}', "8"),
        ("gpushim_processes", "34"),
    }
    assert cli("report", tmp_path, "--prometheus", "--json").status == 2
