"""A program with no code for this GPU is named, whichever runtime it has."""

import pytest

from support.device_code import gencode
from support.process import cli, run
from support.tools import build, tool_file

RUNTIMES = ["11.8", "12.0", "installed"]


def program_that_is(verdict, runtime):
    for arch in (80, 90, 70):
        if runtime == "installed":
            file = build("answer", "answer.cu", *gencode(f"sm_{max(arch, 80)}"))
        else:
            file = tool_file(f"old-runtimes/answer-{runtime}-sm_{arch}")
        if set(cli("scan", file, "--json").json()["files"][0]["verdicts"].values()) == {verdict}:
            return file
    return pytest.skip(f"none of the programs is {verdict} on this GPU")


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_wrong_architecture_is_named(runtime):
    file = program_that_is("unrunnable", runtime)
    result = run(file, preload=True)
    assert result.stdout == run(file).stdout == "error 209\n"
    assert {(each["code"], each["details"]["file"]) for each in result.loud} == {
        ("no-kernel-image", str(file.resolve()))
    }
    # CUDA 11 hands its images over where no hook sees the refusal.
    severities = [each["severity"] for each in result.loud]
    assert severities == ["warning", "error"] or (runtime == "11.8" and severities == ["warning"])


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_right_architecture_is_silent(runtime):
    result = run(program_that_is("native", runtime), preload=True)
    assert (result.status, result.stdout, result.stderr) == (0, "42\n", "")
