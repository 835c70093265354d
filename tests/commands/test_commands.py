"""run, path and explain."""

import json
import re

import pytest

from support.process import AS_A_USER, COMMAND, CORE, EXECUTABLE, PYTHON_M, ROOT, SELFTEST, STAND_IN, cli, run


def test_run_passes_its_flags_as_variables(tmp_path):
    flags = ["--retry", "2m", "--strict", "--heal=allocator", "--ignore", "jit-only", "--ignore=late-attach:*.so"]
    result = cli("run", *flags, "--log", "logs", "--", "env", cwd=tmp_path, GPUSHIM_PRINT="error")
    assert dict(re.findall(r"^GPUSHIM_(\w+)=(.*)", result.stdout, re.MULTILINE)) == {
        "RETRY": "120000ms",
        "STRICT": "on",
        "HEAL": "allocator",
        "IGNORE": "jit-only,late-attach:*.so",
        "LOG": f"{tmp_path}/logs",
        "PRINT": "error",
    }


def test_run_covers_children_and_needs_no_double_dash():
    result = cli(
        "run", "sh", "-c", f"{SELFTEST}/faulty_program start {STAND_IN}; echo $?", STAND_IN_FAIL="cuInit=999x1"
    )
    assert (result.stdout, result.codes) == ("0\n", ["retry-recovered"])


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["run"], 2, "no command was given"),
        (["run", "--retry", "soon", "--", "true"], 2, "expected a time such as 500ms"),
        (["run", "--strict", "no-kernel-imag", "--", "true"], 2, "did you mean no-kernel-image?"),
        (["run", "--log", "--", "true"], 2, "--log needs a value"),
        (["run", "--log", "--strict", "--", "true"], 2, "--log needs a value"),
        (["run", "--retry", "-1", "--", "true"], 2, "expected a time such as 500ms"),
        (["run", "--", "no-such-command"], 127, "no-such-command: No such file"),
        (["run", "--", "/etc/passwd"], 126, "Permission denied"),
        (["explain", "no-kernal-image"], 2, "did you mean no-kernel-image?"),
        ([], 2, "usage: gpushim"),
    ],
)
def test_bad_usage_names_its_cause(arguments, status, words):
    result = cli(*arguments)
    assert (result.status, result.stdout) == (status, "")
    assert words in result.stderr


def test_a_closed_directory_on_path_does_not_hide_that_a_command_is_missing(tmp_path):
    (tmp_path / "closed").mkdir(0)
    (tmp_path / "plain").touch()
    command = [*AS_A_USER, "env", f"PATH={tmp_path}/closed:{tmp_path}", *COMMAND, "run"]
    assert [run(*command, name).status for name in ("absent", "plain")] == [127, 126]


def test_run_starts_a_script_without_a_first_line(tmp_path):
    (tmp_path / "job").write_text('echo "$1"')
    (tmp_path / "job").chmod(0o755)
    assert cli("run", "--", "./job", "a b", cwd=tmp_path).stdout == "a b\n"


@pytest.mark.parametrize("command", ["explain >/dev/full", "explain --json >/dev/full", "path >/dev/full", "path >&-"])
def test_output_that_cannot_be_written_is_not_a_finding(command):
    result = run("sh", "-c", f'"$@" {command}', "sh", *COMMAND)
    assert (result.status, result.stderr.count("\n")) == (2, 1)


@pytest.mark.parametrize("preload", [False, True])
@pytest.mark.parametrize("command", [COMMAND, PYTHON_M], ids=["executable", "python"])
def test_a_jobs_options_do_not_act_on_the_commands(command, preload):
    result = run(*command, "explain", "bad-option", preload=preload, GPUSHIM_STRICT="bad-option", GPUSHIM_RETRY="soon")
    assert (result.status, result.stderr, result.records) == (0, "", [])


@pytest.mark.parametrize("trap", ["trap '' PIPE CHLD;", ""])
def test_run_leaves_signals_as_they_were(trap):
    bare, watched = (
        run("bash", "-c", f'{trap} exec "$@" grep -E "^Sig(Ign|Blk)" /proc/self/status', "bash", *runner).stdout
        for runner in ([], [EXECUTABLE, "run", "--"])
    )
    assert (watched, int(bare.split()[-1], 16) >> 12 & 1) == (bare, bool(trap))


def test_the_top_level_flags_must_be_spelt_out():
    assert (cli("--version").stdout[:8], cli("--help").stdout[:6]) == ("gpushim ", "usage:")
    assert (cli("--ver").status, cli("--he").status) == (2, 2)


def test_path():
    assert cli("path").stdout == f"{CORE}\n"


@pytest.mark.parametrize(
    "typed",
    [
        "no-kernel-image",
        " No_Kernel_Image\n",
        "error[no-kernel-image]:",
        "[rank 1 pid 2] gpushim: error[no-kernel-image]: x",
    ],
)
def test_explain_takes_a_code_as_people_paste_it(typed):
    assert "only a name compiled in" in cli("explain", typed, "--json").json()["explanation"]


def test_the_manual_lists_every_code():
    listed = re.findall(
        r"^\| `([a-z-]+)` ", (ROOT / "docs/findings.md").read_text().partition("## Codes")[2], re.MULTILINE
    )
    assert listed == list(json.loads(cli("explain", "--json").stdout)["codes"])
