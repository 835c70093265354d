import shutil
import sys

import pytest

from support.allocators import allocator
from support.libraries import defining, library
from support.process import CORE, cli
from support.tools import build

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


@pytest.mark.parametrize(
    ("variable", "flags", "heals"),
    [
        ("off", [], False),
        (" No", [], False),
        ("ptx", [], True),
        ("on", ["--heal=off"], False),
        ("off", ["--heal"], True),
    ],
)
def test_the_users_own_setting_may_turn_healing_off(variable, flags, heals):
    code = "import gpushim; print('allocator' in gpushim.report().options['heal'])"
    result = cli("run", "--allocator=jemalloc", *flags, "--", sys.executable, "-c", code, GPUSHIM_HEAL=variable)
    assert result.stdout == f"{heals}\n"


FAMILY = [
    "malloc",
    "calloc",
    "realloc",
    "free",
    "posix_memalign",
    "aligned_alloc",
    "memalign",
    "valloc",
    "malloc_usable_size",
]


@pytest.mark.parametrize("lacking", ["aligned_alloc", "valloc", "malloc_usable_size"])
def test_an_allocator_that_lacks_a_function_is_refused_by_name(lacking, tmp_path):
    source = defining("mallctl", *(name for name in FAMILY if name != lacking))
    partial = library(tmp_path / "libjemalloc.so.2", source, flags=["-fno-builtin"])
    for choice in [partial, "jemalloc"]:
        result = cli("run", "--allocator", choice, "echo", "ran", LD_LIBRARY_PATH=tmp_path)
        assert (result.status, result.stdout) == (2, "")
        assert f"{partial} is not a whole allocator: it does not define {lacking}" in result.stderr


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
