"""`gpushim report` on logs that were rotated, packed, copied or rewritten, and on many of them."""

import gzip
import json
import os
import shutil
import time

import pytest

from support.cluster import fault, minutes_on, report, write_process
from support.process import AS_A_USER, COMMAND, cli, python, run
from support.tools import FIXTURES

FIRST_RELEASE = FIXTURES / "logs-0.1"
LOGS = sorted(FIRST_RELEASE.iterdir())


@pytest.mark.parametrize("suffix", [".1", ".gz", ".2.gz", "-20260301", "-2026-03-01.gz"])
def test_logs_that_were_rotated_in_mid_process_give_the_same_report(tmp_path, suffix):
    for log in LOGS:
        *early, last = log.read_bytes().splitlines(keepends=True)
        pack = gzip.compress if suffix.endswith(".gz") else bytes
        (tmp_path / f"{log.name}{suffix}").write_bytes(pack(b"".join(early)))
        (tmp_path / log.name).write_bytes(last)
    assert report(tmp_path) == report(*tmp_path.iterdir()) == report(FIRST_RELEASE)


def test_a_record_that_appears_twice_counts_once_however_it_was_written(tmp_path):
    shutil.copytree(FIRST_RELEASE, tmp_path / "logs")
    shutil.copytree(FIRST_RELEASE, tmp_path / "backup")
    records = [json.loads(line) for log in LOGS for line in log.read_text().splitlines()]
    again = "".join(json.dumps(each, sort_keys=True, separators=",:") + "\n" for each in records * 2)
    (tmp_path / "all.jsonl.gz").write_bytes(gzip.compress(again.replace('Z"', '+00:00"').encode()))
    (tmp_path / "a-copy-made-too-early.jsonl").write_text(
        "".join(log.read_text().rsplit("\n", 2)[0] + "\n" for log in LOGS)
    )
    assert report(tmp_path) == report(tmp_path / "all.jsonl.gz") == report(FIRST_RELEASE)


@pytest.mark.parametrize("written", ["12:00:00+00:00", "13:30:00+01:30", "07:00:00-0500", "12:00:00+00"])
def test_a_time_may_be_in_any_zone(tmp_path, written):
    write_process(tmp_path, "n1", 1, 0, [fault()], time=f"2026-03-01T{written}")
    assert report(tmp_path)["findings"][0]["time"] == "2026-03-01T12:00:00Z"
    assert [report(tmp_path, "--since", minutes_on(after))["processes"] for after in (0, 1)] == [1, 0]


def test_a_packed_log_that_is_cut_short_gives_what_it_has(tmp_path):
    (tmp_path / "cut.jsonl.gz").write_bytes(gzip.compress(LOGS[0].read_bytes())[:-6])
    (tmp_path / "data.jsonl.gz").write_bytes(gzip.compress(b'{"loss": 0.1}\n'))
    merged = report(tmp_path)
    assert (merged["processes"], merged["skipped"]) == (1, {"lines": 1, "files": 1, "unreadable": 0})


@pytest.mark.parametrize(("age", "is_read"), [(7200, False), (3700, True), ("of an archive", True)])
def test_since_opens_no_file_that_was_last_written_long_before(tmp_path, age, is_read):
    """A new record in an old file shows whether it was opened. The name's clock is old too, as a long job's is."""
    log = write_process(tmp_path, "n1", 1, 0, time=time.strftime("%FT%TZ", time.gmtime()))
    log = log.rename(tmp_path / "n1-1000-1500000000000000000.jsonl")
    os.utime(log, (1 if age == "of an archive" else time.time() - age,) * 2)
    assert (report(tmp_path, "--since", "1h")["processes"], report(tmp_path)["processes"]) == (is_read, 1)


def test_running_out_of_memory_is_status_2_with_a_message(tmp_path):
    for job in range(1, 61):
        write_process(tmp_path, "n1", job, 0, [fault("load-failed", "error", file=f"/{job}", why="x" * 500_000)])
    limited = """
        import gpushim._cli, gpushim.commands.report, os, resource, sys
        size = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (size + (12 << 20),) * 2)
        sys.exit(gpushim._cli.main(sys.argv[1:]))
    """
    result = python(limited, "report", tmp_path)
    assert (result.status, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert result.stderr.startswith("gpushim report: out of memory; ")
    assert cli("report", tmp_path).status == python(limited, "report", FIRST_RELEASE).status == 1


def spoil(folder, how):
    log = folder / "n9-1000-1798210649344834291.jsonl"
    whole = LOGS[0].read_bytes()
    if how == "closed":
        log.touch(0)
    elif how == "closed directory":
        (folder / "theirs").mkdir(0)
    elif how == "link":
        log.symlink_to(LOGS[0])
    else:
        suffix, content = {
            "zeros": ("", bytes(500)),
            "no whole record": ("", whole[:50]),
            "damaged gzip": (".gz", gzip.compress(whole)[:10] + b"\xff" * 50),
            "xz": (".xz", b"\xfd7zXZ\0"),
        }[how]
        log.with_name(log.name + suffix).write_bytes(content)


@pytest.mark.parametrize(
    "how", ["closed", "closed directory", "link", "zeros", "no whole record", "damaged gzip", "xz"]
)
def test_a_log_that_cannot_be_read_is_named_and_gives_status_2(tmp_path, how):
    spoil(tmp_path, how)
    result = run(*AS_A_USER, *COMMAND, "report", tmp_path)
    assert (result.status, "No records" in result.stdout) == (2, False)
    assert f"1 log or directory could not be read, such as {tmp_path}/" in result.stdout.splitlines()[0]


@pytest.mark.parametrize("flags", [[], ["--suspects"], ["--prometheus"], ["--json"]])
def test_no_form_of_the_report_passes_logs_that_it_has_not_read(tmp_path, flags):
    write_process(tmp_path, "n1", 1, 0)
    (tmp_path / "lost+found").mkdir(0)
    (tmp_path / "notes.txt").touch(0)
    assert run(*AS_A_USER, *COMMAND, "report", tmp_path, *flags).status == 0
    spoil(tmp_path, "closed")
    result = run(*AS_A_USER, *COMMAND, "report", tmp_path, *flags)
    said = result.stdout + result.stderr
    assert (result.status, '"unreadable": 1' in said or "could not be read" in said) == (2, True)


def test_a_link_to_a_directory_of_logs_is_not_passed_over_in_silence(tmp_path):
    (tmp_path / "n1").symlink_to(FIRST_RELEASE)
    result = cli("report", tmp_path)
    assert (result.status, f"{tmp_path}/n1 (a link" in result.stdout) == (2, True)
    assert report(tmp_path, tmp_path / "n1")["skipped"]["unreadable"] == 0


def test_torn_lines_give_status_2_only_when_there_is_nothing_else(tmp_path):
    (tmp_path / "all.jsonl").write_bytes(LOGS[0].read_bytes()[:50])
    assert cli("report", tmp_path).status == 2
    write_process(tmp_path, "n1", 1, 0)
    assert cli("report", tmp_path).status == 0


def test_an_error_that_was_read_stands_beside_a_log_that_was_not(tmp_path):
    spoil(tmp_path, "zeros")
    result = cli("report", FIRST_RELEASE, tmp_path)
    assert (result.status, result.stdout.startswith("This report is incomplete")) == (1, True)
