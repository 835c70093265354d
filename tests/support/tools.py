"""Finds programs and libraries, and builds fixtures. A test whose tool is missing is skipped, with the tool's name."""

import atexit
import csv
import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from .process import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
TOOLS = Path(os.environ.get("GPUSHIM_TEST_TOOLS", ROOT / "build" / "tools"))
# It names the folder through which the processes of one pytest run share what they have compiled.
BUILDS_VARIABLE = "GPUSHIM_TEST_BUILDS"

# The only tools that a test may use unless it is marked `full`.
QUICK_TOOLS = {"g++", "gcc", "luajit", "nm", "nvcc", "ptxas", "python3", "readelf", "newest-headers"}
running_quick_test = False


def _allow(name):
    if running_quick_test and name not in QUICK_TOOLS:
        pytest.fail(f"a test that needs {name} must be marked `full`")


def full_except(values, *quick):
    """Parameters for a test, of which only `quick` run in plain tests/run."""
    return [value if value in quick else pytest.param(value, marks=pytest.mark.full) for value in values]


def matching(folder, pattern):
    """The sorted matches of a glob. None is an error, since a loop over them would check nothing and pass."""
    found = sorted(folder.glob(pattern))
    assert found, f"nothing in {folder} matches {pattern}"
    return found


def table(name):
    """The rows of a file in tests/data."""
    lines = (ROOT / "tests/data" / name).read_text().splitlines()
    return list(csv.DictReader((line for line in lines if not line.startswith("#")), delimiter="\t"))


def program(name):
    _allow(name)
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def give_away(path):
    """Gives the file to another user. A link is not followed."""
    if os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    os.lchown(path, 4242, 4242)


def tool_file(pattern):
    """A file that tests/install.sh puts under the tools directory."""
    _allow(pattern.partition("/")[0])
    return min(TOOLS.glob(pattern), default=None) or pytest.skip(f"{pattern} is not installed")


@functools.cache
def system_library(name):
    found = Path(subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip())
    return found.parent.resolve() / name if found.is_absolute() else pytest.skip(f"{name} is not installed")


@functools.cache
def _scratch():
    folder = tempfile.mkdtemp(prefix="gpushim-tests-")
    atexit.register(shutil.rmtree, folder)
    return folder


@functools.cache
def build(output, source, *flags):
    """Compiles a file of tests/fixtures, once for each set of flags, into a directory of its own.

    An `output` that ends in .so is a shared library.
    """
    source = FIXTURES / source
    target = Path(tempfile.mkdtemp(dir=_scratch()), output)
    shared = ".so" in target.suffixes
    if source.suffix == ".cu":
        command = [program("nvcc"), *(["-shared", "-Xcompiler=-fPIC"] if shared else [])]
    else:
        command = ["gcc"] if source.suffix == ".c" else ["g++", "-std=c++20", f"-I{ROOT / 'csrc'}"]
        command += ["-shared", "-fPIC"] if shared else []
    command += [str(source), *map(str, flags)]
    if source.is_relative_to(FIXTURES) and BUILDS_VARIABLE in os.environ:
        _compile_or_copy(command, target)
    else:
        _compile(command, target)
    return target


def _compile(command, target):
    done = subprocess.run([*command, "-o", target], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def _compile_or_copy(command, target):
    """Each process gets its own copy, since tests write beside what they have built."""
    stored = Path(os.environ[BUILDS_VARIABLE], hashlib.sha256(repr([command, target.name]).encode()).hexdigest())
    with stored.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stored.exists():
            shutil.copy(stored, target)
        else:
            _compile(command, target)
            shutil.copy(target, stored)


def with_internals(name):
    """Builds a C++ fixture that is linked with gpushim's static libraries."""
    layers = [ROOT / f"build/cmake/libgpushim_{layer}.a" for layer in ["explain", "evidence", "common"]]
    return build(name, f"{name}.cpp", *layers, "-Wl,--gc-sections", "-ldl", "-pthread")


def linking(library):
    """Flags that link `library` with an RPATH, which wins over a real driver on LD_LIBRARY_PATH."""
    run_path = f"-Wl,--disable-new-dtags,-rpath,{Path(library).parent}"
    return ("-Wl,--no-as-needed", library, run_path, "-Wl,--as-needed")
