import sys
import textwrap

import pytest

from support.languages import HEALTHY, trainer
from support.process import STAND_IN, run

NOTE = "gpushim: error[no-kernel-image]"


@pytest.fixture
def suite(tmp_path):
    def run_suite(code, *flags, conftest="", **variables):
        (tmp_path / "trainer.py").write_bytes(trainer().with_name("trainer.py").read_bytes())
        (tmp_path / "conftest.py").write_text(conftest)
        (tmp_path / "test_it.py").write_text(f"import pytest\nfrom trainer import train\n{textwrap.dedent(code)}")
        command = [sys.executable, "-m", "pytest", "-p", "pytest_gpushim", "-rA", *flags]
        result = run(*command, cwd=tmp_path, TRAINER=trainer(), **variables)
        lines = [line.split() for line in result.stdout.splitlines() if " test_it.py::test_" in line]
        result.outcomes = {words[1].partition("::test_")[2]: words[0] for words in lines if words[0].isupper()}
        result.summary = result.stdout.partition("= gpushim =")[2].partition("short test summary")[0]
        return result

    return run_suite


MIXED = """
    def test_before(): pass
    def test_guilty(): train()
    def test_after(): pass
    def test_again(): train()
    def test_skips():
        train()
        pytest.skip()
    @pytest.mark.xfail
    def test_expected(): train()
    @pytest.fixture
    def late():
        yield
        train()
    def test_teardown(late): pass
"""


@pytest.mark.parametrize("flags", [[], ["-n2"]])
def test_only_the_guilty_tests_fail(suite, flags):
    result = suite(MIXED, "--gpushim", *flags)
    assert result.outcomes == {
        **dict.fromkeys(["before", "after"], "PASSED"),
        **dict.fromkeys(["guilty", "again", "skips"], "FAILED"),
        "expected": "XFAIL",
        "teardown": "ERROR",
    }
    assert (result.status, result.summary.count(NOTE), ", and 4 more:" in result.summary) == (1, 1, True)


def test_a_healthy_suite_passes(suite):
    result = suite(MIXED, "--gpushim", **HEALTHY)
    assert (result.status, "no errors or warnings" in result.summary) == (0, True)


def test_a_warning_is_listed_and_fails_nothing(suite):
    result = suite("def test_it(): train()", "--gpushim", STAND_IN_FAIL="cuInit=999x1", **HEALTHY)
    assert result.status == 0
    assert "test_it.py::test_it:\ngpushim: warning[retry-recovered]" in result.summary


def test_a_tests_own_failure_and_its_own_check_are_kept(suite):
    code = """
        import gpushim
        def test_first():
            train()
            assert 1 + 1 == 3
        def test_second():
            with pytest.raises(gpushim.CheckError):
                gpushim.check()
    """
    result = suite(code, "--gpushim", "--show-capture=all", GPUSHIM_PRINT="none")
    assert result.outcomes == {"first": "FAILED", "second": "PASSED"}
    assert "1 + 1" in result.stdout.partition(f"-\n{NOTE}")[0]
    assert f"-\n{NOTE}" in result.stdout


def test_an_error_in_conftest_fails_the_run_but_no_test(suite):
    result = suite("def test_it(): pass", "--gpushim", conftest="import trainer; trainer.train()")
    assert (result.status, result.outcomes) == (1, {"it": "PASSED"})
    assert f"outside any test:\n{NOTE}" in result.summary


def test_it_says_when_nothing_was_watched(suite):
    assert "not seen: GPUSHIM=off" in suite("def test_it(): train()", "--gpushim", GPUSHIM="off").summary


def test_without_the_flag_it_does_nothing(suite):
    code = """
        import sys
        def test_it(pytestconfig):
            train()
            assert "gpushim" not in sys.modules and "libgpushim" not in open("/proc/self/maps").read()
            assert not pytestconfig.pluginmanager.has_plugin("gpushim-watcher")
    """
    result = suite(code)
    assert (result.status, result.summary, result.records) == (0, "", [])


EXPECTING = """
    @pytest.mark.gpushim_expects("invalid-image", "no-kernel-image")
    def test_expects(): train()
    @pytest.mark.gpushim_expects("no-kernel-image")
    def test_spared(): pass
    @pytest.mark.gpushim_expects("invalid-image")
    def test_other(): train()
    @pytest.mark.gpushim_expects("no-kernel-imag")
    def test_misspelt(): pass
    @pytest.mark.gpushim_expects
    def test_empty(): pass
"""


def test_a_test_may_expect_a_finding(suite):
    result = suite(EXPECTING, "--gpushim", "--strict-markers")
    assert result.outcomes == {
        **dict.fromkeys(["expects", "spared"], "PASSED"),
        "other": "FAILED",
        **dict.fromkeys(["misspelt", "empty"], "ERROR"),
    }
    assert "test_it.py::test_other:\n" in result.summary
    assert suite(EXPECTING, "--strict-markers").status == 0


@pytest.mark.parametrize(
    ("then", "flag"),
    [
        ("pass", "-q"),
        ("pass", "-s"),
        ("pass", "--tb=no"),
        ("1 / 0", "-q"),
        ("1 / 0", "--show-capture=no"),
        ("check()", "-q"),
    ],
)
def test_a_failing_test_shows_its_finding_once(suite, then, flag):
    # -rN, since in CI the short summary repeats every failure in full.
    result = suite(f"from gpushim import check\ndef test_it(): train(); {then}", "--gpushim", flag, "-rN")
    assert (result.status, (result.stdout + result.stderr).count("  help:")) == (1, 1), result.stdout


@pytest.mark.parametrize(("ignored", "outcome"), [(None, "FAILED"), ("launch-failed", "PASSED")])
def test_a_failed_launch_fails_its_test(suite, ignored, outcome):
    code = f"""
        import ctypes
        def test_it():
            train()
            ctypes.CDLL("{STAND_IN}").stand_in_log(b"Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuLaunchKernel")
    """
    assert suite(code, "--gpushim", GPUSHIM_IGNORE=ignored, **HEALTHY).outcomes == {"it": outcome}
