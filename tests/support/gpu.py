"""For the tests and benchmarks that need a real GPU."""

import functools
import subprocess
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

from .process import environment
from .tools import build, program


def need_gpu():
    if "GPU 0" not in _listing():
        pytest.skip("there is no GPU")


@functools.cache
def _listing():
    return subprocess.run([program("nvidia-smi"), "-L"], capture_output=True, text=True).stdout


def need_module(name):
    return find_spec(name) or pytest.skip(f"{name} is not installed")


def answer_program():
    """Built as nvcc does by default: with the static runtime, and PTX."""
    return build("answer", "answer.cu")


@contextmanager
def full_card():
    """Another process, which holds all of the card's memory until its stdin is closed."""
    command = [answer_program(), "fill"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment()) as holder:
        assert holder.stdout.readline() == b"full\n"
        yield holder


def faults_program():
    return build("faults", "faults.cu", "-lineinfo")
