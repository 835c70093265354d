"""`gpushim report` on logs that the core wrote, and on those of made-up clusters."""

import json
import lzma
import os
import shutil
from datetime import datetime, timedelta, timezone

import pytest

from support.cluster import fault, gpu_of, report, suspects, write_jobs, write_process
from support.process import ROOT, SELFTEST, STAND_IN, cli, run
from support.tools import FIXTURES

FIRST_RELEASE = FIXTURES / "logs-0.1"


def is_part_of(old, new):
    """Fields may have been added."""
    if isinstance(old, dict):
        return all(name in new and is_part_of(value, new[name]) for name, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_part_of, old, new))
    return old == new


def test_the_first_releases_logs_give_the_report_that_it_gave():
    result = cli("report", FIRST_RELEASE)
    assert (result.status, result.stdout) == (1, (ROOT / "tests/data/report-0.1.txt").read_text())
    assert is_part_of(json.loads((ROOT / "tests/data/report-0.1.json").read_text()), report(FIRST_RELEASE))


def test_logs_that_were_joined_sorted_into_folders_or_resaved_give_the_same_report(tmp_path):
    joined = b"".join(log.read_bytes() for log in FIRST_RELEASE.iterdir())
    (tmp_path / "all.txt").write_bytes(b"\xef\xbb\xbf" + joined.replace(b"\n", b"\r\n\r\n").rstrip())
    shutil.copytree(FIRST_RELEASE, tmp_path / "2026/March")
    expected = report(FIRST_RELEASE)
    assert report(tmp_path / "all.txt") == report(tmp_path / "2026", f"{tmp_path}/2026/") == expected
    assert report("/dev/stdin", input=joined.decode()) == report(GPUSHIM_LOG=FIRST_RELEASE) == expected


def test_a_node_is_accused_from_what_todays_core_writes(tmp_path):
    for job in range(1, 7):
        for failure in ["", "cuInit=999x1"]:
            logs = tmp_path / f"{job}-{bool(failure)}"
            variables = {"GPUSHIM_LOG": logs, "SLURM_JOB_ID": job, "STAND_IN_FAIL": failure}
            assert run(SELFTEST / "faulty_program", "start", STAND_IN, preload=True, **variables).status == 0
            (log,) = logs.iterdir()
            text = log.read_text()
            for host in ["bad.example"] if failure else ["a", "b", "c"]:
                (logs / f"{host}.jsonl").write_text(
                    text.replace(f'"host": "{os.uname().nodename}"', f'"host": "{host}"')
                )
            log.unlink()
    result = cli("report", tmp_path)
    assert result.status == 0
    assert "warning[suspect-node]: bad.example had start-up faults in 6 of its 6 jobs" in result.stdout
    assert "error 999 from cuInit" in result.stdout
    assert result.stdout.endswith("--exclude=bad\n")


def test_a_process_counts_once_for_a_cause_and_at_its_worst(tmp_path):
    unused = fault("no-kernel-image", "note", file="/a.so")
    called = fault("no-kernel-image", "error", file="/a.so", call="cuLibraryGetKernel", error=209)
    write_process(tmp_path, "n1", 1, 0, [unused, called, fault("no-kernel-image", "error", file="/b.so")])
    write_process(tmp_path, "n1", 1, 1, [unused])
    write_process(tmp_path, "n1", 1, 2, [fault("retry-waiting"), fault(summary="worked after 20 ms on GPU 0")])
    write_process(tmp_path, "n2", 2, 3, [fault(summary="worked after 1.5 s on GPU 3")])
    write_process(tmp_path, "n2", 2, 4, [fault("retry-waiting")])  # killed while it waited
    found = report(tmp_path)["findings"]
    assert [(each["code"], each["severity"], each["details"]["ranks"]) for each in found] == [
        ("no-kernel-image", "error", [0]),
        ("no-kernel-image", "error", [0]),
        ("retry-recovered", "warning", [2, 3]),
        ("retry-waiting", "warning", [4]),
        ("no-kernel-image", "note", [1]),
    ]
    assert (found[2]["count"], found[2]["details"]["hosts"], found[2]["details"]["jobs"]) == (
        2,
        ["n1", "n2"],
        ["1", "2"],
    )
    assert cli("report", tmp_path, "--ignore", "no-kernel-image:/a.so").status == 1
    assert cli("report", tmp_path, "--ignore", "no-kernel-image").status == 0


@pytest.mark.parametrize(
    ("finding", "counts"),
    [
        (fault(), True),
        (fault("retry-waiting"), True),
        (fault("retry-exhausted", "note", call="cuInit", error=802), True),
        (fault("driver-mismatch", "error", error=803, user_caused=False), True),
        (fault("driver-mismatch", "error", error=803, user_caused=True), False),
        (fault("retry-exhausted", "error", error=2), False),
        (fault(error=46), False),
        (fault("gpu-memory-full", "error"), False),
        (fault("no-kernel-image", "error", file="/a.so"), False),
        (fault("context-dead", "error", error=700), False),
        (fault("kernel-fault", "error", kernel="scatter", gpu_uuid=gpu_of("n03", 0)), False),
        (fault("hardware-fault", "error", error=214, gpu_uuid=gpu_of("n03", 0)), True),
        (fault("hardware-fault", "note"), True),
        (fault("missing-gpu", gpus_missing=1), True),
        (fault("no-visible-device", "error", error=100, gpus_missing=4), True),
        (fault("no-visible-device", "error", error=100, is_fault=True), False),
    ],
)
def test_only_the_nodes_own_faults_count(tmp_path, finding, counts):
    write_jobs(tmp_path, lambda job, host, gpu: host == "n03" and [finding])
    assert report(tmp_path)["exclude"] == "n03" * counts


def test_a_fault_spread_evenly_accuses_nobody(tmp_path):
    write_jobs(tmp_path, lambda job, host, gpu: (job + int(host[1:])) % 3 == 0 and [fault()], jobs=30)
    assert suspects(tmp_path) == []


def test_a_host_counts_once_for_a_job_and_once_an_hour_without_one(tmp_path):
    write_jobs(tmp_path, lambda job, host, gpu: (job, host) == (1, "n03") and [fault()], gpus=8)
    for worker in range(1, 50):
        write_process(tmp_path, "n09", None, None, [fault()], pid=worker)
    assert suspects(tmp_path) == []
    for hour in range(13, 20):
        write_process(tmp_path, "n09", None, None, [fault()], time=f"2026-03-01T{hour}:00:00Z")
    (found,) = suspects(tmp_path)
    assert (found["host"], found["details"]["faults"], found["details"]["visits"]) == ("n09", 8, 8)


def test_a_job_that_faults_everywhere_neither_accuses_nor_hides(tmp_path):
    write_jobs(tmp_path, lambda job, host, gpu: (job <= 5 or host in {"n03", "n11"}) and [fault()], hosts=16)
    assert report(tmp_path)["exclude"] == "n03,n11"


@pytest.mark.parametrize(("bad", "named"), [({2}, [gpu_of("n03", 2)]), ({0, 1, 2, 3}, [])])
def test_a_gpu_is_named_when_its_neighbours_are_sound(tmp_path, bad, named):
    write_jobs(
        tmp_path, lambda job, host, gpu: host == "n03" and gpu in bad and [fault(gpu_uuid=gpu_of(host, gpu))], gpus=4
    )
    (found,) = suspects(tmp_path)
    assert (found["host"], found["details"]["gpu_uuids"]) == ("n03", named)


def test_one_bad_gpu_stands_out_on_a_lone_host(tmp_path):
    write_jobs(tmp_path, lambda job, host, gpu: gpu == 5 and [fault(gpu_uuid=gpu_of(host, gpu))], hosts=1, gpus=8)
    (found,) = suspects(tmp_path)
    assert found["summary"] == f"{gpu_of('n01', 5)} of n01 had start-up faults in 10 of its 10 jobs"


@pytest.mark.parametrize(
    ("since", "processes"),
    [
        ("90m", 1),
        (" 3 Hours ago", 2),
        ("now-2days", 2),
        ("1w", 3),
        ("2001-02-03", 4),
        ("2001-02-03T04:05:06Z", 4),
        ("2001-02-03 04:05:07 UTC", 3),
        ("2001-02-03 13:05", 4),  # local time
        ("2001-02-03 13:06", 3),
        ("2001-02-03T05:05:06+01:00", 4),
        ("2001-02-03T04:05:07+00:00", 3),
        ("2001-02-03 04:05:07 +0000", 3),  # as date prints it
        ("2001-02-03T04:05:06.5Z", 4),
        ("1h30m", 1),
        ("2001/02/03 13:06", 3),
    ],
)
def test_since_takes_ages_and_dates(tmp_path, since, processes):
    times = [f"{datetime.now(timezone.utc) - timedelta(hours=hours):%FT%TZ}" for hours in (1, 2, 100)]
    for time in [*times, "2001-02-03T04:05:06Z"]:
        write_process(tmp_path, "n1", 1, 0, time=time)
    assert report(tmp_path, "--since", since, TZ="JST-9")["processes"] == processes


def test_a_repaired_node_is_cleared_by_since(tmp_path):
    write_jobs(tmp_path, lambda job, host, gpu: host == "n03" and [fault()])
    assert [report(tmp_path, "--since", day)["exclude"] for day in ("2026-02-27", "2026-03-03")] == ["n03", ""]


@pytest.mark.parametrize(
    "arguments",
    [["--since", "7"], ["--since", "1M"], ["--since", "01/02/2026"], ["--since", "9" * 20 + "d"], ["/no/logs"]],
)
def test_bad_arguments_are_named(tmp_path, arguments):
    result = cli("report", tmp_path, *arguments)
    assert (result.status, result.stdout) == (2, "")
    assert arguments[-1] in result.stderr


def test_an_empty_directory_is_not_called_healthy(tmp_path):
    result = cli("report", tmp_path)
    assert (result.status, result.stdout.split(".")[0]) == (0, "No records were found")


def test_torn_lines_and_foreign_files_are_skipped_and_counted(tmp_path):
    whole = write_process(tmp_path, "n1", 1, 0, [fault()]).read_bytes()
    last = whole.splitlines()[-1]
    torn = write_process(tmp_path, "n2", 1, 1, [fault(), fault(error=304)])
    torn.write_bytes(torn.read_bytes()[:-20])
    (tmp_path / "first-write.jsonl").write_bytes(whole[:30])
    damaged = [(b'"n1"', b"[1]"), (b'"n1"', b'"\\ud800"'), (b"1000", b"9" * 30), (b"warning", b"bad"), (b"2026-", b"")]
    (tmp_path / "damaged.jsonl").write_bytes(b"\n".join(last.replace(*change) for change in damaged))
    foreign = {
        "metrics.jsonl": b'{"loss": 0.1}\n[]\n3\n',
        "deep.jsonl": b"[" * 100_000,
        "noise.jsonl": bytes(range(256)),
    }
    for name, content in {**foreign, "notes.txt": whole, "empty.jsonl": b""}.items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe.jsonl")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "link.jsonl").symlink_to(torn)

    merged = report(tmp_path)
    assert [(each["count"], each["details"]["error"]) for each in merged["findings"]] == [(2, 999)]
    assert merged["skipped"] == {"lines": 7, "files": 7, "unreadable": 0}
    assert cli("report", tmp_path).stdout.endswith("Skipped 7 torn or damaged lines, 7 foreign files.\n")


def test_a_later_releases_records_are_read(tmp_path):
    later = {
        **fault("new-code", "error", size=1 << 70, deep=json.loads("[" * 600 + "]" * 600)),
        "schema": 2,
        "novelty": True,
    }
    write_process(tmp_path, "n1", 1, 0, [later, {"event": "new-event"}])
    merged = report(tmp_path, "--ignore", "jit-only")
    assert ([each["code"] for each in merged["findings"]], merged["skipped"]["lines"]) == (["new-code"], 0)


def test_text_from_logs_stays_text(tmp_path):
    odd = "n$(id)\x1b[2J\n\udcff"
    for job in range(1, 9):
        write_process(tmp_path, odd, job, 0, [fault(summary=odd, call=odd)])
        for host in "abcd":
            write_process(tmp_path, host, job, 1)
    printed = cli("report", tmp_path).stdout
    assert "suspect-node" in printed
    assert not any(text in printed for text in ["\x1b", "\udcff", "[2J\n", "--exclude"])
    assert report(tmp_path)["exclude"] == ""


@pytest.mark.parametrize("value", ["~/logs", '"~/logs"', " '{home}/logs' "])
def test_the_variable_names_the_directory_that_the_core_wrote_to(tmp_path, value):
    variables = {"HOME": tmp_path, "GPUSHIM_LOG": value.format(home=tmp_path)}
    assert run(SELFTEST / "faulty_program", "start", STAND_IN, preload=True, **variables).status == 0
    assert report(**variables)["processes"] == 1


@pytest.mark.parametrize("value", ["", "off", "1"])
def test_a_variable_that_names_no_directory(value):
    result = cli("report", GPUSHIM_LOG=value)
    assert (result.status, result.stdout) == (2, "")
    assert "GPUSHIM_LOG" in result.stderr


def test_paths_that_overlap_count_each_file_once(tmp_path):
    shutil.copytree(FIRST_RELEASE, tmp_path / "logs/March")
    (tmp_path / "logs/March/notes.txt").write_text("hello")
    (tmp_path / "link").symlink_to("logs")
    paths = ["logs/March", "link", tmp_path / "logs", next(tmp_path.glob("logs/March/*.jsonl"))]
    assert report(*paths, cwd=tmp_path) == report(*reversed(paths), cwd=tmp_path) == report(tmp_path / "logs")


def test_a_named_file_that_is_no_log_is_bad_input(tmp_path):
    log = write_process(tmp_path, "n1", 1, 0, [fault()])
    (tmp_path / "a.jsonl.xz").write_bytes(lzma.compress(log.read_bytes()))
    (tmp_path / "empty.jsonl").touch()
    result = cli("report", log, tmp_path / "a.jsonl.xz")
    assert (result.status, result.stdout) == (2, "")
    assert "a.jsonl.xz: not a gpushim log" in result.stderr
    assert report(log, tmp_path / "empty.jsonl")["processes"] == report(tmp_path)["processes"] == 1
