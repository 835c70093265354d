"""`python -m gpushim`. The other tests run the executable."""

import sys

import pytest

from support.cluster import fault, write_process
from support.libraries import extension
from support.process import COMMAND, PYTHON_M, run


@pytest.mark.parametrize(
    "words", ["", "--help", "path", "explain no-kernel-image", "explain absent", "run -- false", "toolchain --help"]
)
def test_it_answers_as_the_executable_does(words):
    ours, native = (run(*command, *words.split()) for command in (PYTHON_M, COMMAND))
    assert (ours.status, ours.stdout, ours.stderr) == (native.status, native.stdout, native.stderr)
    assert ours.stdout or ours.status


def test_report(tmp_path):
    write_process(tmp_path, "n01", 1, 0, [fault("kernel-fault", "error")])
    result = run(*PYTHON_M, "report", tmp_path)
    assert (result.status, "error[kernel-fault]" in result.stdout) == (1, True), result


def test_load_uses_the_calling_python_and_not_the_one_on_path(tmp_path):
    extension(tmp_path, "_native")
    (tmp_path / "python3").write_text("#!/bin/sh\ntouch asked")
    (tmp_path / "python3").chmod(0o755)
    result = run(*PYTHON_M, "load", "_native", cwd=tmp_path, PATH=f"{tmp_path}:/usr/bin:/bin")
    assert (result.status, (tmp_path / "asked").exists()) == (0, False), result


def test_doctor_reaches_the_package_again_for_its_toolchain_check():
    result = run(*PYTHON_M, "doctor", PATH="/absent", CUDA_HOME="/absent")
    assert (result.status, result.stderr, sys.executable in result.stdout) == (0, "", True), result
    assert "could not run" not in result.stdout


@pytest.mark.parametrize("words", ["explain >/dev/full", "path >&-"])
def test_output_that_cannot_be_written_is_one_line(words):
    result = run("sh", "-c", f'"$@" {words}', "sh", *PYTHON_M)
    assert (result.status, result.stderr.count("\n")) == (2, 1)
