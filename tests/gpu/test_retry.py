import subprocess
import sys
import threading

import pytest

from support.gpu import answer_program, full_card, need_module
from support.process import environment, run
from support.stand_in import system_faults

# Each prints 42 only if it computed that on the GPU.
FRAMEWORKS = {
    "torch": "print(int((torch.ones(6, device='cuda') * 7).sum()))",
    "cupy": "print(int((cupy.ones(6) * 7).sum()))",
    "jax": "x = jax.numpy.ones(6) * 7; print(int(x.sum()) if x.device.platform == 'gpu' else 'cpu')",
}
NO_PREALLOCATION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def command(host, watched):
    if host == "nvcc":
        return ["sh", "-c", 'echo ready; read line; exec "$0"', answer_program()]
    need_module(host)
    prologue = f"{'import gpushim; ' if watched else ''}import {host}; print('ready', flush=True); input()"
    return [sys.executable, "-c", f"{prologue}; {FRAMEWORKS[host]}"]


@pytest.mark.parametrize("host", ["nvcc", *FRAMEWORKS])
def test_uvm_that_cannot_be_opened_for_a_while(host):
    fault = {"LD_PRELOAD": system_faults(), "FAULT_OPEN": "/dev/nvidia-uvm", "FAULT_MS": 700, **NO_PREALLOCATION}
    bare = run(*command(host, False), input="\n", **fault)
    assert "42" not in bare.stdout
    watched = run(*command(host, True), input="\n", preload=host == "nvcc", **fault)
    assert (watched.status, watched.stdout) == (0, "ready\n42\n")
    assert [finding["code"] for finding in watched.loud] == ["retry-waiting", "retry-recovered"]


@pytest.mark.parametrize("host", ["nvcc", *FRAMEWORKS])
def test_a_card_that_is_full_for_two_seconds(host):
    def start(watched):
        variables = environment(preload=watched and host == "nvcc", **NO_PREALLOCATION)
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(command(host, watched), env=variables, text=True, **pipes)

    bare, watched = start(False), start(True)
    with full_card() as holder:
        assert bare.stdout.readline() == watched.stdout.readline() == "ready\n"
        assert "42" not in bare.communicate("\n")[0]
        watched.stdin.write("\n")
        watched.stdin.flush()
        assert any("retry-waiting" in line for line in watched.stderr)
        threading.Timer(2, holder.stdin.close).start()
        stdout, stderr = watched.communicate()
    assert (watched.returncode, stdout) == (0, "42\n")
    assert "retry-recovered" in stderr


def test_one_failed_ioctl_anywhere_in_start_up():
    program, faults = answer_program(), system_faults()

    def outcomes(position):
        return [run(program, preload=watched, LD_PRELOAD=faults, FAULT_IOCTL=position) for watched in (False, True)]

    positions = range(1, 421, 4)
    # One at a time: faults in many processes at once can leave a GPU needing a reset.
    results = {position: outcomes(position) for position in positions}
    fatal = [position for position, (bare, _) in results.items() if bare.stdout != "42\n"]
    lost = {position: watched for position, (_, watched) in results.items() if watched.stdout != "42\n"}
    print(f"{len(fatal)} of {len(positions)} faults kill the bare program, and {len(lost)} with gpushim: {list(lost)}")
    assert len(fatal) > len(positions) / 2
    # The driver remembers a few of its failures for the life of the process. Those must have been retried, and named.
    assert len(lost) <= 2
    for watched in lost.values():
        assert watched.only("retry-exhausted")["details"]["attempts"] > 1
