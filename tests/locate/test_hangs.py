"""`gpushim locate` on live processes, and `gpushim report` on the logs of a job that hung."""

import os
import signal
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.process import EXECUTABLE, cli, read_logs, run
from support.tools import give_away

# Rank 5 is stuck in its data loader. A line on stdin ends each process's wait, and the next ends the process.
RANKS = """
    launch("load_batch")
    if os.environ["RANK"] != "5":
        launch("ncclDevKernel_AllReduce", 7)
        wait(0), launch("next_layer")
    pause()
    cu.stand_in_release(), cu.stand_in_release(), launch("good")
    pause()
"""
WAITING = "3 ranks wait in ncclDevKernel_AllReduce from train.py:4 (ranks 3-4,6)"
LATE = "rank 5 has nothing pending, and last launched from train.py:2 (pid "


def test_a_process_is_read_while_it_is_stopped_and_goes_on_afterwards(job):
    with job.paused(RANKS + "    show('done')", RANK=3) as process:
        process.send_signal(signal.SIGSTOP)
        result = cli("locate", f" {process.pid}\n")
        process.send_signal(signal.SIGCONT)
        assert process.communicate("\n\n")[0].split() == ['["done"]']
    lines = result.stdout.splitlines()
    assert lines[0].endswith("rank 3, is stopped and waits in ncclDevKernel_AllReduce from train.py:4")
    assert lines[1:3] == [
        "  GPU 0, stream 0x7: kernel ncclDevKernel_AllReduce is running",
        '    launched: train.py:4 in <module>: launch("ncclDevKernel_AllReduce", 7)',
    ]
    assert (result.status, lines[3]) == (
        0,
        "  GPU 0, the default stream: kernel next_layer waits for an event or the host",
    )


def test_a_process_that_makes_progress_is_not_said_to_wait(job):
    code = "print(flush=True)\nwhile True: launch('slow_sum'), time.sleep(0.01), cu.stand_in_release()"
    with job.paused(code) as process:
        assert cli("locate", process.pid, "--json").json()["groups"] == [f"process {process.pid} makes progress"]


@pytest.fixture
def ranks(job, tmp_path):
    """Four ranks of a job of their own, whose minute lasts a third of a second."""
    variables = {"SLURM_JOB_ID": tmp_path.name, "GPUSHIM_LOG": tmp_path / "logs", "_GPUSHIM_LOOK_MS": 5}
    with ExitStack() as stack:
        yield [stack.enter_context(job.paused(RANKS, RANK=rank, **variables)) for rank in range(3, 7)]


def await_notes(folder, state, count):
    """A process logs its stall again when a further stream stalls, so its stalls count as one."""

    def logged():
        pids = [each["pid"] for each in read_logs(folder) if each["details"].get("state") == state]
        return len(set(pids) if state == "stalled" else pids)

    deadline = time.monotonic() + 60
    while logged() < count:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def go_on(processes):
    for process in processes:
        print(file=process.stdin, flush=True)
        process.stdout.readline()


def test_all_groups_the_ranks(ranks):
    result = cli("locate", "--all")
    assert (result.status, WAITING in result.stdout, f"{LATE}{ranks[2].pid})" in result.stdout) == (0, True, True)


@pytest.mark.parametrize("watchdog_aborts", [False, True])
def test_after_the_job_is_killed_the_report_names_the_rank_that_did_not_arrive(ranks, tmp_path, watchdog_aborts):
    await_notes(tmp_path / "logs", "idle", 1)
    await_notes(tmp_path / "logs", "stalled", 3)
    if watchdog_aborts:
        go_on(ranks[:2] + ranks[3:])
        await_notes(tmp_path / "logs", "idle", 4)
    for process in ranks:
        process.kill()
    result = cli("report", tmp_path / "logs")
    assert ("; rank 5 did not arrive\n" in result.stdout, WAITING in result.stdout, LATE in result.stdout) == (
        True,
    ) * 3
    assert cli("report", tmp_path / "logs", "--json").json()["hangs"][0]["absent_ranks"] == [5]
    assert cli("report", tmp_path / "logs", "--suspects").stdout == ""


@pytest.mark.parametrize("is_killed_later", [False, True])
def test_a_long_wait_that_ends_is_not_reported(ranks, tmp_path, is_killed_later):
    await_notes(tmp_path / "logs", "idle", 1)
    await_notes(tmp_path / "logs", "stalled", 3)
    go_on(ranks)
    await_notes(tmp_path / "logs", "idle", 5)
    for process in ranks:
        process.kill() if is_killed_later else process.communicate("\n")
    result = cli("report", tmp_path / "logs")
    assert (result.status, result.stdout) == (0, "4 processes of 1 job on 1 host, and no findings.\n")


def test_each_wait_and_its_end_is_logged_and_none_is_printed(job):
    code = """
        launch("slow_sum")
        import glob
        def await_notes(count):
            while open(glob.glob(os.environ["GPUSHIM_LOG"] + "/*")[0]).read().count("kernel-stalled") < count:
                time.sleep(0.01)
        await_notes(1), cu.stand_in_release(), await_notes(3)
        launch("good"), await_notes(5)
        launch("slow_sum"), await_notes(6), cu.stand_in_release(), await_notes(8)
    """
    result = job.run(code, _GPUSHIM_LOOK_MS=5, GPUSHIM_STRICT="on")
    assert (result.status, result.stderr, result.loud) == (0, "", [])
    states = [each["details"]["state"] for each in result.findings]
    assert states == ["stalled", "ended", "idle", "ended", "recovered", "stalled", "ended", "idle", "finished"]


AWAIT = """
    import glob
    def await_state(state, count=1):
        while open(glob.glob(os.environ["GPUSHIM_LOG"] + "/*")[0]).read().count(f'"{state}"') < count: time.sleep(0.01)
"""


@pytest.mark.parametrize(
    "ending",
    [
        "cu.stand_in_release(); raise KeyError",
        "cu.stand_in_release(); await_state('ended'); os._exit(0)",
        "launch('good', 5); await_state('stalled', 2); os._exit(9)",
    ],
    ids=["fails at once", "leaves by _exit", "has a kernel that stays"],
)
def test_a_process_that_went_on_is_no_hang(job, tmp_path, ending):
    job.run(
        f"{AWAIT}    launch('slow_sum'); await_state('stalled'); {ending}",
        _GPUSHIM_LOOK_MS=10,
        GPUSHIM_LOG=tmp_path / "logs",
    )
    assert cli("report", tmp_path / "logs", "--json").json()["hangs"] == []


def test_ranks_in_one_helper_are_told_apart_by_its_callers(job):
    code = """
        def reduce(): launch("ncclDevKernel_AllReduce")
        if os.environ["RANK"] == "2": reduce()
        else: reduce()
        pause()
    """
    with ExitStack() as stack:
        for rank in range(3):
            stack.enter_context(job.paused(code, RANK=rank, SLURM_JOB_ID="helper"))
        shown = cli("locate", "--all").stdout
    assert "2 ranks wait in ncclDevKernel_AllReduce from train.py:2, by way of train.py:4 (ranks 0-1)" in shown
    assert "rank 2 waits in ncclDevKernel_AllReduce from train.py:2, by way of train.py:3 (pid" in shown


def test_a_job_that_keeps_launching_logs_nothing(job):
    code = "for _ in range(200): launch('slow_sum'), time.sleep(0.005), cu.stand_in_release()"
    assert job.run(code, _GPUSHIM_LOOK_MS=10).findings == []


def test_a_launcher_or_a_forked_worker_points_to_the_process_that_has_the_trail(job):
    with job.paused("if os.fork() == 0: sys.stdin.read(), os._exit(0)\npause()") as process:
        worker = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[0]
        for relative in (worker, os.getpid()):
            result = cli("locate", relative)
            assert (result.status, f"these do: {process.pid}" in result.stderr) == (2, True), result


def test_a_process_without_the_option_is_told_how_to_get_one(job):
    with job.paused("pause()", GPUSHIM_LOCATE=None) as process:
        result = cli("locate", process.pid)
    assert (result.status, "GPUSHIM_LOCATE=on" in result.stderr) == (2, True)


def test_another_user_cannot_read_a_trail(job, tmp_path):
    (tmp_path / "probe").touch()
    give_away(tmp_path / "probe")  # or it skips
    with job.paused("launch('slow_sum'); pause()") as process, open(EXECUTABLE, "rb") as command:
        as_other = ["setpriv", "--reuid=4242", "--regid=4242", "--clear-groups", "/proc/self/fd/0"]
        results = [
            run("sh", "-c", 'exec "$@" < "$0"', command.name, *as_other, "locate", word)
            for word in (process.pid, "--all")
        ]
    assert [(each.status, each.stdout) for each in results] == [(2, "")] * 2
    assert ("is not yours" in results[0].stderr, "none of your processes" in results[1].stderr) == (True, True)


@pytest.mark.parametrize("words", [[], ["--all", "7"], ["7", "--yes"], ["4194305"]])
def test_bad_usage(words):
    result = cli("locate", *words)
    assert (result.status, result.stdout, result.stderr != "") == (2, "", True)
