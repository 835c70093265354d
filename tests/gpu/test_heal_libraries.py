"""GPUSHIM_HEAL=libraries with a wrong libcuda ahead of the real driver, and in healthy jobs."""

import os
import sys
from pathlib import Path

import pytest

from support.gpu import answer_program, need_module
from support.healing import stub
from support.libraries import executable
from support.process import cli, run
from support.tools import FIXTURES


@pytest.fixture
def stubs(tmp_path):
    (tmp_path / "stubs").mkdir()
    (tmp_path / "stubs/libcuda.so").symlink_to("libcuda.so.1")
    return stub(tmp_path / "stubs").parent


def ahead(folder):
    """A container may have its driver on the inherited path alone."""
    return {"LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")}


def assert_healed(result, folder):
    assert {finding["code"] for finding in result.loud} == {"library-healed"}, (result.stderr, result.findings)
    assert {Path(finding["details"]["loser"]).parent for finding in result.loud} == {folder}, result.stderr
    print(result.loud[0]["summary"], f"({result.seconds:.1f} s)")


@pytest.mark.parametrize("name", ["pytorch", "cupy", "jax"])
def test_a_framework_gives_the_same_results_with_healing_on_and_behind_a_stub(name, stubs):
    need_module(name.removeprefix("py"))

    def job(**variables):
        result = run(sys.executable, FIXTURES / "healthy_jobs.py", name, "bare", **variables)
        assert result.status == 0, (result.stderr, result.findings)
        return result

    bare = job()
    healthy = job(preload=True, GPUSHIM_HEAL="libraries")
    assert (healthy.json(), healthy.loud, "gpushim" in healthy.stderr) == (bare.json(), [], False), healthy.stderr
    healed = job(preload=True, GPUSHIM_HEAL="libraries", **ahead(stubs))
    assert_healed(healed, stubs)
    assert healed.json() == bare.json()
    assert any(record.get("event") == "gpu-used" for record in healed.records)


def test_a_stub_fails_a_program_unless_it_is_healed(stubs):
    failed = run(answer_program(), preload=True, **ahead(stubs))
    assert failed.stdout.startswith("error"), failed
    healed = run(answer_program(), preload=True, GPUSHIM_HEAL="libraries", **ahead(stubs))
    assert_healed(healed, stubs)
    assert healed.stdout == "42\n"


def test_an_older_libcuda_gives_way(old_libcuda):
    failed = run(answer_program(), preload=True, **ahead(old_libcuda))
    assert (failed.stdout[:5], "GPUSHIM_HEAL=libraries would load" in failed.stderr) == ("error", True), failed
    healed = run(answer_program(), preload=True, GPUSHIM_HEAL="libraries", **ahead(old_libcuda))
    assert_healed(healed, old_libcuda)
    assert (healed.stdout, "cuInit fails with 803" in healed.stderr) == ("42\n", True), healed


def test_run_heals_a_program_that_links_the_driver(stubs):
    program = executable("int cuInit(unsigned); int main(void) { return cuInit(0); }", stubs / "libcuda.so.1")
    assert cli("run", "--", program, **ahead(stubs)).status == 34
    healed = cli("run", "--heal", "libraries", "--", program, **ahead(stubs))
    assert_healed(healed, stubs)
    assert healed.status == 0
