"""Options, and how findings are printed and logged."""

import json
import os
import pty
import re
import subprocess

import pytest

from support.process import SELFTEST, STAND_IN, environment, python, read_logs, run
from support.stand_in import PRELUDE, with_driver

ONCE = "cuInit=999x1"  # one warning
BROKEN = "cuInit=803"  # one error
FAULTY = [SELFTEST / "faulty_program", "start", STAND_IN]


def test_the_json_record_has_the_published_fields():
    result = with_driver("start()", fail=ONCE, GPUSHIM_FORMAT=" JSON ", RANK=3)
    assert [json.loads(result.stderr)] == result.findings
    finding = result.findings[0]
    assert {"schema", "code", "severity", "summary", "help", "count", "time", "host", "pid", "details"} < set(finding)
    assert (finding["schema"], finding["count"], finding["rank"], finding["host"]) == (1, 1, 3, os.uname().nodename)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", finding["time"])


def test_the_rank_and_pid_lead_the_line_only_in_a_job():
    assert re.match(r"\[rank 3 pid \d+\] gpushim: warning\[", with_driver("start()", fail=ONCE, RANK=3).stderr)
    assert with_driver("start()", fail=ONCE).stderr.startswith("gpushim: warning[")


@pytest.mark.parametrize(("level", "printed"), [("note", 3), ("warning", 2), ("Error", 1), ("none", 0), ("", 2)])
def test_print_sets_the_lowest_severity_and_the_log_keeps_all(level, printed):
    code = "cu.cuInit(0); del os.environ['CUDA_VISIBLE_DEVICES']; cu.cuInit(0); cu.cuInit(0)"
    result = with_driver(
        code, fail="cuInit=100x1,cuInit=803x1,cuInit=999x1", CUDA_VISIBLE_DEVICES="", GPUSHIM_PRINT=level
    )
    assert (result.stdout, result.stderr.count("gpushim:"), len(result.findings)) == ("", printed, 3)


@pytest.mark.parametrize(
    ("variables", "fault", "status"),
    [
        ({"GPUSHIM_STRICT": "yes"}, BROKEN, 86),
        ({"GPUSHIM_STRICT": "yes"}, ONCE, 0),
        ({"GPUSHIM_STRICT": "Retry_Recovered, jit-only"}, ONCE, 86),
        ({"GPUSHIM_STRICT": "retry-recovered"}, BROKEN, 0),
        ({"GPUSHIM_STRICT": "1", "GPUSHIM_IGNORE": "driver-mismatch:libcuda*"}, BROKEN, 0),
        ({"GPUSHIM_STRICT": "1", "GPUSHIM_IGNORE": "driver-mismatch:*/elsewhere/*"}, BROKEN, 86),
    ],
)
def test_strict_and_ignore(variables, fault, status):
    result = with_driver("start()", fail=fault, **variables)
    assert (result.status, len(result.findings)) == (status, 1)
    assert bool(result.stderr) == bool(result.loud)


def test_off_means_no_hook_and_no_output():
    result = with_driver(
        "show(start(), gpushim.report().coverage['enabled'])", fail=ONCE, GPUSHIM="No", GPUSHIM_RETRY="?"
    )
    assert (result.json(), result.stderr, result.records) == ([999, False], "", [])


@pytest.mark.parametrize("variable", [{"GPUSHIM_RETRY": "soon"}, {"GPUSHIM_RETYR": "0"}, {"GPUSHIM_LOG": "/proc/logs"}])
def test_a_bad_option_warns_once_and_only_where_cuda_is_used(variable):
    result = run(*FAULTY, preload=True, STAND_IN_FAIL=ONCE, **variable)
    assert (result.status, result.stderr.count("warning[bad-option]")) == (0, 1)
    assert run("true", preload=True, **variable).stderr == ""


def test_a_bad_option_warns_on_import_and_others_variables_do_not():
    assert python("import gpushim", GPUSHIM_HEAL="everything").codes == ["bad-option"]
    assert python("import gpushim", GPUSHIM_ROOT="/opt", GPUSHIM_VERSION="1", GPUSHIM_LIB="/opt/lib").findings == []


def test_configure_is_all_or_nothing():
    code = """
        try:
            gpushim.configure(retry=0, heal="everything")
        except ValueError as error:
            show(str(error), start())
    """
    assert with_driver(code, fail=ONCE).json() == [
        "heal=everything is not valid: the repairs are allocator, ptx and libraries",
        0,
    ]


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_is_for_terminals(variables, coloured):
    reader, terminal = pty.openpty()
    variables = {"TERM": "xterm", "NO_COLOR": None, **variables}
    subprocess.run(FAULTY, env=environment(preload=True, STAND_IN_FAIL=ONCE, **variables), stderr=terminal, check=True)
    assert (b"\033[" in os.read(reader, 4096)) == coloured


def test_a_process_that_never_touches_cuda_writes_no_file(tmp_path):
    assert python("import gpushim; gpushim.report()", preload=True, GPUSHIM_LOG=tmp_path / "logs").status == 0
    assert list(tmp_path.iterdir()) == []


def test_a_finding_outlives_kill_9_and_a_relative_log_stays_put(tmp_path):
    code = "os.chdir('/'); start(); os.kill(os.getpid(), 9)"
    assert with_driver(code, fail=ONCE, cwd=tmp_path, GPUSHIM_LOG="new/logs").status == -9
    assert "retry-recovered" in [record.get("code") for record in read_logs(tmp_path / "new/logs")]


def test_a_log_that_is_full_does_not_kill_the_job():
    code = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        show(start())
    """
    result = with_driver(code, fail=ONCE)
    assert (result.status, result.json(), result.stderr.count("warning[bad-option]")) == (0, [0], 1)


@pytest.mark.parametrize(
    "abuse",
    [
        "os.close(2)",
        "r, w = os.pipe(); os.dup2(w, 2); os.close(r); signal.signal(signal.SIGPIPE, signal.SIG_DFL)",
        "os.closerange(2, 256); data = open(sys.argv[1], 'wb')",
        "os.closerange(2, 256); ctypes.CDLL(None).open(sys.argv[1].encode(), os.O_WRONLY)",
        "start(); os.closerange(3, 256); data = [open(sys.argv[1], 'wb') for _ in range(9)]",
    ],
)
def test_closed_broken_and_reused_descriptors_come_to_no_harm(abuse, tmp_path):
    data = tmp_path / "checkpoint"
    data.touch()
    code = f"import signal; {abuse}; os.environ['STAND_IN_FAIL'] = 'cuStreamCreate=999x1'; show(start())"
    result = with_driver(code, data)
    assert (result.status, result.json(), result.codes, data.read_bytes()) == (0, [0], ["retry-recovered"], b"")


@pytest.mark.parametrize(
    "redirect",
    [
        "file = open(sys.argv[1], 'w'); os.dup2(file.fileno(), 2)",
        "saved = os.dup(2); file = open(sys.argv[1], 'w'); os.dup2(file.fileno(), 2); file.close()",
        "file = open(sys.argv[1], 'a'); os.dup2(file.fileno(), 2); file.close()",
    ],
)
def test_a_redirected_stderr_still_gets_the_finding(redirect, tmp_path):
    with_driver(f"{redirect}; start()", tmp_path / "log", fail=ONCE)
    assert "retry-recovered" in (tmp_path / "log").read_text()


def test_a_hostile_file_name_stays_text(tmp_path):
    path = tmp_path / os.fsdecode(b'\xc3\xa9 "a"\n\033[2J\xc2\x9b\xff.ptx')
    path.write_text("junk")
    result = with_driver("start(); cu.cuModuleLoad(out(), os.fsencode(sys.argv[1])); print(gpushim.report())", path)
    assert result.only("invalid-image")["details"]["file"] == f'{tmp_path}/é "a"\n\033[2J\x9b\\xff.ptx'
    for text in (result.stderr, result.stdout):
        assert r'é "a"\x0a\x1b[2J\xc2\x9b\xff.ptx' in text
        assert text.replace("\n", "").isprintable()


def test_errno_is_kept():
    code = (
        "cu = ctypes.CDLL('libcuda.so.1', use_errno=True); ctypes.set_errno(77); show(cu.cuInit(0), ctypes.get_errno())"
    )
    assert with_driver(code, fail="cuInit=999x2", GPUSHIM_LOG="/proc/logs").json() == [0, 77]


MUTES = ["os.dup2(os.open(os.devnull, os.O_WRONLY), 2)", "os.close(2)"]


@pytest.mark.parametrize("mute", MUTES)
@pytest.mark.parametrize("then", ["", "cu.cuInit(0); os._exit(0)", "gpushim.findings(); os._exit(0)"])
def test_a_finding_waits_while_stderr_is_muted(mute, then):
    code = f"saved = os.dup(2); {mute}; cu.cuInit(0); os.dup2(saved, 2); {then}"
    assert with_driver(code, fail=BROKEN).stderr.count("error[driver-mismatch]") == 1
    assert with_driver(code).stderr == ""


def in_workers(work):
    return f"""
        for worker in range(8):
            if os.fork() == 0:
                {work}
                os._exit(0)
        for worker in range(8): os.wait()
    """


@pytest.mark.parametrize("work", ["start()", f"saved = os.dup(2); {MUTES[0]}; start(); os.dup2(saved, 2); start()"])
def test_forked_workers_print_a_cause_once_and_each_logs_it(work):
    result = with_driver(in_workers(work), fail=BROKEN)
    assert (result.stderr.count("gpushim:"), result.codes) == (1, ["driver-mismatch"] * 8)


def test_workers_print_each_cause_that_differs():
    result = with_driver(in_workers("os.environ['STAND_IN_FAIL'] = f'cuInit={(803, 34)[worker % 2]}'; start()"))
    assert sorted(re.findall(r"error\[(.*?)\]", result.stderr)) == ["driver-mismatch", "stub-driver"]


def test_workers_with_files_of_their_own_each_print(tmp_path):
    with_driver(
        in_workers("file = open(str(worker), 'a'); os.dup2(file.fileno(), 2); start()"), fail=BROKEN, cwd=tmp_path
    )
    assert [file.read_text().count("gpushim:") for file in tmp_path.iterdir()] == [1] * 8


def spawned(count):
    """Code that starts `workers`, and waits until each has met the fault. They live until their stdin is closed."""
    worker = f"{PRELUDE}start(); print(flush=True); sys.stdin.read()"
    return f"""
import subprocess
pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
ranks = [{{**os.environ, "RANK": str(rank)}} for rank in range({count})]
workers = [subprocess.Popen([sys.executable, "-c", {worker!r}], env=each, **pipes) for each in ranks]
for each in workers: each.stdout.readline()
"""


def test_spawned_ranks_print_a_cause_once_and_each_logs_it():
    result = with_driver(spawned(4) + "for each in workers: each.communicate()", fail=BROKEN)
    assert (result.stderr.count("gpushim:"), result.codes) == (1, ["driver-mismatch"] * 4)


def test_a_run_that_starts_later_prints_it_while_the_first_still_lives():
    code = spawned(1) + "first = workers; time.sleep(0.05)" + spawned(1)
    result = with_driver(code + "for each in first + workers: each.communicate()", fail=BROKEN)
    assert result.stderr.count("gpushim:") == 2


def test_printing_costs_the_program_no_descriptor():
    code = "def files(): return os.listdir('/proc/self/fd')\nbefore = files(); start(); show(files() == before)"
    result = with_driver(code, fail=BROKEN, GPUSHIM_LOG=None)
    assert (result.json(), result.stderr.count("gpushim:")) == ([True], 1)


def test_a_later_run_from_the_same_shell_prints_it_again():
    result = run("sh", "-c", '"$@"; "$@"', "sh", *FAULTY, preload=True, STAND_IN_FAIL="cuInit=34")
    assert result.stderr.count("error[stub-driver]") == 2
