"""Network and PID namespaces for a test's daemons, which are all killed when the test leaves them."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

import pytest

from .process import environment
from .tools import program


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.2)
    return value


@contextlib.contextmanager
def private_network():
    """Yields the command prefix that runs a program in the namespaces."""
    spaces = ["--net", "--pid", "--mount", "--uts"]
    if os.geteuid() != 0 or subprocess.run([program("unshare"), *spaces, "--fork", "true"]).returncode != 0:
        pytest.skip("making namespaces needs root")
    # getaddrinfo finds no address on a host that has only 127.0.0.1. The shell stays, to reap the daemons' orphans.
    first = f"{program('ip')} link set lo up && ip address add 127.0.0.2/8 dev lo && echo ready && cat; exit"
    command = ["unshare", *spaces, "--fork", "--kill-child", "--mount-proc", "sh", "-c", first]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment()) as holder:
        assert holder.stdout.readline() == b"ready\n"
        inside = Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text().strip()
        yield [program("nsenter"), "--target", inside, *spaces]
