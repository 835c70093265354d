"""Runs the examples of docs/libraries.md and docs/doctor.md, and checks their sample output against the real one."""

import re
import shutil

import pytest

from support.libraries import calling, cudnn_install, cudnn_wheel, defining, executable, library, on_python_path
from support.manual import blocks_of, check_console, check_sample, shell
from support.manual_scenes import SCENES, SITE
from support.process import python
from support.stand_in import computing_driver, fake_machine, stand_in_nvml

BLOCKS = [*blocks_of("docs/libraries.md"), *blocks_of("docs/doctor.md")]
TESTED = [
    ("Healing", "console"),
    ("Whether it would help", "text"),
    ("Trying a library", "console"),
    ("Trying a library", "python"),
    ("Checking a program", "console"),
    ("Checking a machine", "console"),
    ("Checking a node", "console"),
]


def block(heading, language="console"):
    [found] = [each.text for each in BLOCKS if (each.heading, each.language) == (heading, language)]
    return found


def machine(root, states, *path):
    """The variables for a machine with one GPU for each of NVML's `states`."""
    return {
        "LD_LIBRARY_PATH": ":".join(map(str, [*path, computing_driver().parent, stand_in_nvml().parent])),
        "CUDA_VISIBLE_DEVICES": None,
        "GPUS": len(states),
        "STAND_IN_NVML": ",".join(states),
        **fake_machine(root / "node", gpus=len(states)),
    }


def test_no_block_is_without_a_test():
    assert [(each.heading, each.language) for each in BLOCKS] == TESTED


def test_healing_is_advised_and_then_works(tmp_path):
    with SCENES["Undefined symbol"](tmp_path) as variables:
        failed = shell("gpushim run -- python train.py", tmp_path, **variables)
        assert failed.status == 1
        check_sample(block("Whether it would help", "text"), failed.stderr.replace(str(tmp_path), ""))
        assert check_console(block("Healing"), tmp_path, **variables).status == 0


def test_trying_a_library(tmp_path):
    with SCENES["Cannot open shared object file"](tmp_path) as variables:
        assert check_console(block("Trying a library"), tmp_path, **variables).status == 1


def test_trying_a_library_from_python(tmp_path):
    library(tmp_path / "libmxnet.so", calling("absent"))
    result = python("import gpushim\n" + block("Trying a library", "python"), LD_LIBRARY_PATH=tmp_path)
    assert result.status == 0, result.stderr
    check_sample("gpushim: error[missing-symbol]: libmxnet.so …absent…", result.stdout)


def test_checking_a_program(tmp_path):
    nccl = library(tmp_path / "lib/libnccl.so.2", defining("ncclAllReduce"))
    source = calling("ncclAllReduce") + "\nint main(void) { return 3; }"
    shutil.copy(executable(source, nccl), tmp_path / "all_reduce_perf")
    assert check_console(block("Checking a program"), tmp_path, LD_LIBRARY_PATH=nccl.parent).status == 0


def test_checking_a_machine(tmp_path):
    cudnn_wheel(tmp_path / SITE)
    cudnn_install(tmp_path / "opt/cudnn/lib", "9.0.0")
    (tmp_path / "opt/cudnn/lib/libcudnn.so.9").unlink()
    variables = machine(tmp_path, ["ok"], tmp_path / "opt/cudnn/lib")
    variables["PYTHONPATH"] = on_python_path(tmp_path / SITE)
    assert check_console(block("Checking a machine"), tmp_path, **variables).status == 0


@pytest.mark.parametrize(("status", "states"), [(0, ["busy", "busy"]), (1, ["recovery=1", "ok"])])
def test_checking_a_node(status, states, tmp_path):
    sound, broken = re.findall(r"\$ .*\n.*\n", block("Checking a node"))
    variables = machine(tmp_path, ["ok", *states, *["ok"] * 5])
    assert check_console(broken if status else sound, tmp_path, **variables).status == status
