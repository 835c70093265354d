import shutil
import sys

import pytest

from support.allocators import allocator
from support.libraries import library
from support.process import CORE, cli
from support.tools import build, program

IN_USE = [sys.executable, "-c", "import gpushim; print(gpushim.report().allocator['name'])"]


@pytest.mark.parametrize("name", ["jemalloc", "tcmalloc", "mimalloc", "glibc"])
def test_the_choice_replaces_another_preloaded_allocator(name):
    result = cli("run", "--allocator", f" {name.title()}", "--", *IN_USE, LD_PRELOAD=allocator("tbbmalloc").name)
    assert (result.stdout, result.stderr) == (f"{name}\n", "")


def test_it_goes_behind_wrappers_and_turns_healing_on():
    wrapper = build("libcount.so", "malloc_wrapper.c")
    show = ["printenv", "LD_PRELOAD", "GPUSHIM_HEAL"]
    result = cli("run", "--allocator=mimalloc", *show, LD_PRELOAD=f"{allocator('jemalloc')} {wrapper}")
    assert result.stdout.split() == [f"{wrapper}:{allocator('mimalloc')}:{CORE}", "allocator"]


def test_a_path_with_a_space(tmp_path):
    copy = shutil.copy(allocator("jemalloc"), tmp_path / "my heap.so")
    assert cli("run", "--allocator", copy, "--", *IN_USE, XDG_CACHE_HOME=tmp_path).stdout == "jemalloc\n"


@pytest.mark.full
@pytest.mark.parametrize("name", ["jemalloc", "tcmalloc", "mimalloc"])
def test_julia_exits_cleanly(name):
    code = "using LinearAlgebra; print(round(Int, det([2 0; 0 21] * I)))"
    result = cli("run", "--allocator", name, "--", program("julia"), "--startup-file=no", "-e", code)
    assert (result.status, result.stdout, result.codes) == (0, "42", ["allocator-healed"])
    assert result.stderr == ""


def test_it_is_refused_when_nothing_would_heal():
    result = cli("run", "--allocator", "jemalloc", "--", "echo", "ran", GPUSHIM="off")
    assert (result.status, result.stdout, "GPUSHIM is off" in result.stderr) == (2, "", True)


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ("jemaloc", "give jemalloc, tcmalloc, mimalloc, glibc or a library's path"),
        ("/nowhere/lib.so", "No such file"),
        ("/etc/passwd", "not an ELF file"),
        (CORE, "does not define malloc"),
    ],
)
def test_what_is_no_allocator_is_refused(choice, words):
    result = cli("run", "--allocator", choice, "--", "echo", "ran")
    assert (result.status, result.stdout) == (2, "")
    assert words in result.stderr


def test_condas_copy_serves_where_the_system_has_none(tmp_path):
    # This is found first, and is no allocator.
    hiding = library(tmp_path / "system/libjemalloc.so.2").parent
    variables = {"CONDA_PREFIX": tmp_path, "LD_LIBRARY_PATH": hiding}
    missing = cli("run", "--allocator", "jemalloc", "printenv", "LD_PRELOAD", **variables)
    assert (missing.status, "apt install libjemalloc2" in missing.stderr) == (2, True)
    (tmp_path / "lib").mkdir()
    copy = shutil.copy(allocator("jemalloc"), tmp_path / "lib/libjemalloc.so.2")
    assert cli("run", "--allocator", "jemalloc", "printenv", "LD_PRELOAD", **variables).stdout == f"{copy}:{CORE}\n"
