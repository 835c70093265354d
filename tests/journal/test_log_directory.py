"""Whatever becomes of the directory in GPUSHIM_LOG, the job goes on."""

import pytest

from support.process import SELFTEST, python, read_logs, run
from support.stand_in import with_driver
from support.tools import build


def served(code, folder, *, down=True, **options):
    if down:
        (folder / "down").touch()
    server = build("libserver.so", "harm/file_server.c")
    result = with_driver(code, cwd=folder, LD_PRELOAD=server, GPUSHIM_LOG=folder / "served", timeout=60, **options)
    return result, [record.get("event") or record["code"] for record in read_logs(folder / "served")]


def test_a_dead_server_does_not_hang_the_job_and_is_told_of_once(tmp_path):
    result, logged = served("show(start())", tmp_path, fail="cuInit=999x1")
    assert (result.status, result.json(), logged) == (0, [0], [])
    assert result.stderr.count("cannot be written: its file system does not answer") == 1
    assert "retry-recovered" in result.stderr


def test_nor_a_strict_exit_or_a_forked_child(tmp_path):
    code = "cu.cuInit(0); show(os.waitstatus_to_exitcode(os.wait()[1])) if os.fork() else cu.cuInit(0); os._exit(0)"
    assert served(code, tmp_path, GPUSHIM_STRICT="fork-after-init")[0].json() == [86]


def test_a_server_that_comes_back_gets_every_record_in_order_and_nothing_is_said(tmp_path):
    result, logged = served("start(); os.remove('down')", tmp_path)
    assert (result.status, result.stderr, logged) == (0, "", ["cuda-used", "gpu-used"])


def test_with_a_live_server_no_thread_is_left(tmp_path):
    result, logged = served("start(); show(len(os.listdir('/proc/self/task'))); os._exit(0)", tmp_path, down=False)
    assert (result.json(), result.stderr, logged) == ([1], "", ["cuda-used", "gpu-used"])


@pytest.mark.parametrize("preload", [True, False])
@pytest.mark.parametrize("variables", ["None", "dict(os.environ)"])
def test_a_child_in_another_directory_shares_a_relative_log(preload, variables, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    child = "import ctypes, gpushim; ctypes.CDLL('libcuda.so.1').cuInit(0)"
    code = f"""
        import os, subprocess, sys{"" if preload else ", gpushim"}
        subprocess.run([sys.executable, "-c", sys.argv[1]], cwd="elsewhere", env={variables})
    """
    python(code, child, preload=preload, cwd=tmp_path, GPUSHIM_LOG="logs", LD_LIBRARY_PATH=SELFTEST)
    assert [log.parent for log in tmp_path.rglob("*.jsonl")] == [tmp_path / "logs"]


def test_so_do_the_commands_of_a_batch_script(tmp_path):
    script = "mkdir elsewhere; cd elsewhere; printenv GPUSHIM_LOG; :"
    assert run("bash", "-c", script, preload=True, cwd=tmp_path, GPUSHIM_LOG="logs").stdout == f"{tmp_path}/logs\n"
