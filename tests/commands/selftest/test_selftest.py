import shutil

from support.process import CORE, EXECUTABLE, SELFTEST, cli, run


def test_every_guard_fires_and_the_stand_in_is_declared():
    result = cli("selftest")
    assert (result.status, result.stderr) == (0, "")
    for words in ["stand-in", "retry-recovered", "no-kernel-image", "allocator-mismatch", "ptx-healed", "4 of 4"]:
        assert words in result.stdout


def test_it_fails_when_gpushim_is_off():
    result = cli("selftest", "--json", GPUSHIM="off")
    assert result.status == 1
    assert [check["passed"] for check in result.json()["checks"]] == [False] * 4


def test_the_users_options_do_not_disturb_it():
    options = {"GPUSHIM_RETRY": "0", "GPUSHIM_STRICT": "1", "GPUSHIM_HEAL": "allocator", "GPUSHIM_FORMAT": "json"}
    assert cli("selftest", preload=True, **options).status == 0


def test_a_fault_that_cannot_be_staged_says_nothing_of_its_guard(tmp_path):
    shutil.copytree(SELFTEST, tmp_path / "selftest")
    shutil.copy(CORE, tmp_path)
    command = shutil.copy(EXECUTABLE, tmp_path)
    (tmp_path / "selftest/faulty_program").write_text("#!/bin/sh\nkill -KILL $$")
    result = run(command, "selftest")
    assert (result.status, result.stdout.count("[not staged]")) == (2, 4)
    (tmp_path / "selftest/libcuda.so.1").unlink()
    result = run(command, "selftest")
    assert (result.status, "libcuda.so.1 is missing" in result.stderr) == (2, True)
