"""`gpushim load`: what becomes of the child."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.libraries import EXTENSION, calling, defining, extension, library
from support.process import cli, python, run
from support.tools import program, system_library

ROOMY_TLS = "glibc.rtld.optional_static_tls=16384"
FREES_LIBCS_BLOCK = 'char* volatile text = strdup("made by libc"); free(text);'


def with_constructor(folder, body, kind="constructor", **options):
    headers = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string", "unistd"))
    return library(folder / "libplugin.so", f"{headers}__attribute__(({kind})) void f(void) {{ {body} }}", **options)


def load(*arguments, **options):
    result = cli("load", "--json", *arguments, **options)
    assert result.stderr == ""
    return result.status, result.json()


def severities(answer):
    return [(each["code"], each["severity"]) for each in answer["findings"] if each["severity"] != "note"]


def test_a_healthy_library_is_one_line(tmp_path):
    plugin = with_constructor(tmp_path, 'puts("hello");')
    result = cli("load", plugin)
    assert (result.status, result.stdout, result.stderr) == (0, f"{plugin}: loaded\n", "")
    assert load(plugin)[1]["output"] == "hello\n"


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("*(volatile int*)0 = 1;", "constructor", "died of signal 11"),
        ('fputs("no licence\\n", stderr); abort();', "constructor", "no licence"),
        ('fprintf(stderr, "%3000000s\\nlast words\\n", ""); abort();', "constructor", "last words"),
        ("_exit(0);", "constructor", "exited with status 0 while loading"),
        ("exit(3);", "constructor", "exited with status 3"),
        ("abort();", "destructor", "at its exit"),
    ],
)
def test_a_child_that_ends_badly_is_an_error(tmp_path, body, kind, words):
    status, answer = load(with_constructor(tmp_path, body, kind))
    assert (status, answer["loaded"], severities(answer)) == (1, False, [("load-failed", "error")])
    assert words in json.dumps(answer["findings"])


def test_a_hang_is_ended(tmp_path):
    status, answer = load(with_constructor(tmp_path, 'printf("%d", getpid()); fflush(0); pause();'), "--timeout", 3)
    assert (status, answer["ending"]) == (1, "timed out")
    assert "still running after 3 s" in answer["findings"][0]["summary"]
    assert not Path("/proc", answer["output"] or "1").exists()


def test_ignoring_the_finding_does_not_hide_the_failure(tmp_path):
    status, answer = load(with_constructor(tmp_path, "abort();"), "--ignore", "load-failed")
    assert (status, severities(answer)) == (1, [])


@pytest.mark.parametrize("allocator", ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"])
def test_a_split_that_kills_the_child_is_an_error(tmp_path, allocator):
    # mimalloc passes over a block that is not its own, so the block goes the other way too.
    grow = 'size_t n = 1; char* line = malloc(1); getline(&line, &n, fopen("/proc/self/status", "r"));'
    plugin = with_constructor(tmp_path, FREES_LIBCS_BLOCK + grow, links=[system_library(allocator)])
    status, answer = load(plugin, "--deepbind", GLIBC_TUNABLES=ROOMY_TLS)
    assert (status, severities(answer)) == (1, [("allocator-mismatch", "error")])
    assert "died of signal" in answer["findings"][0]["details"]["evidence"]

    status, answer = load(plugin, "--deepbind", GLIBC_TUNABLES=ROOMY_TLS, GPUSHIM_HEAL="allocator")
    assert (status, severities(answer)) == (0, [("allocator-healed", "warning")])
    assert load(plugin, GLIBC_TUNABLES=ROOMY_TLS)[0] == 0


@pytest.mark.parametrize(("ending", "more"), [("", []), ("*(volatile int*)0 = 1;", [("load-failed", "error")])])
def test_a_split_that_does_no_harm_stays_a_warning(tmp_path, ending, more):
    body = "char* volatile own = malloc(8); free(own);" + ending
    plugin = with_constructor(tmp_path, body, links=[system_library("libtcmalloc_minimal.so.4")])
    status, answer = load(plugin, "--deepbind")
    assert (status, severities(answer)) == (len(more), [("allocator-mismatch", "warning"), *more])


def test_after_loads_in_order_and_blames_the_one_that_failed(tmp_path):
    first = library(tmp_path / "libfirst.so", defining("first"))
    second = library(tmp_path / "b/libsecond.so", calling("first"), links=[first])
    third = library(tmp_path / "c/libthird.so", links=[second])
    assert load(third, "--after", first, "--after", second)[0] == 0
    status, answer = load(third, "--after", second, "--after", first)
    assert (status, answer["findings"][0]["details"]["file"]) == (1, str(second))


def test_an_extension_loads_after_its_package(tmp_path):
    needed = library(tmp_path / "elsewhere/libneeded.so", defining("needed"))
    module = extension(tmp_path / "outer/inner", "_native", calling("needed"), links=[needed])
    (tmp_path / "outer/__init__.py").write_text("")
    assert severities(load(module)[1]) == [("missing-library", "error")]
    (tmp_path / "outer/__init__.py").write_text(f"import ctypes; ctypes.CDLL({str(needed)!r})")
    assert load(module)[0] == 0
    assert load("outer.inner._native", cwd=tmp_path)[0] == 0


def test_an_extensions_own_initialisation_runs(tmp_path):
    failing = """
        extern void* PyExc_RuntimeError; void PyErr_SetString(void*, const char*);
        void* PyInit_broken(void) { PyErr_SetString(PyExc_RuntimeError, "wrong NumPy"); return 0; }
    """
    status, answer = load(library(tmp_path / f"broken{EXTENSION}", failing))
    assert (status, answer["findings"][0]["details"]["evidence"]) == (1, "RuntimeError: wrong NumPy")


def test_deepbind_reaches_an_extension_that_its_package_imports(tmp_path):
    source = "void* keep(void) { return malloc(1); }"
    module = extension(tmp_path / "pkg", "_native", source, links=[system_library("libtcmalloc_minimal.so.4")])
    (tmp_path / "pkg/__init__.py").write_text("from . import _native")
    assert severities(load(module, "--deepbind")[1]) == [("allocator-mismatch", "warning")]
    assert severities(load(module)[1]) == []


def test_an_extension_for_another_python_is_refused(tmp_path):
    module = extension(tmp_path, "old").rename(tmp_path / "old.cpython-36m-x86_64-linux-gnu.so")
    status, answer = load(module)
    assert (status, severities(answer)) == (1, [("load-failed", "error")])
    assert "another Python" in answer["findings"][0]["summary"]


@pytest.mark.parametrize("name", ["libplain.so", "with space: colon.so", "-dash.so", os.fsdecode(b"caf\xe9\x1b.so")])
def test_a_file_in_the_working_directory_by_any_name(tmp_path, name):
    shutil.copy(library(tmp_path / "built/libx.so"), tmp_path / name)
    result = cli("load", "--", name, cwd=tmp_path)
    assert (result.status, result.stderr) == (0, "")
    assert "\x1b" not in result.stdout


def test_a_soname_is_searched_for():
    assert load("libm.so.6")[0] == 0


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("./absent.so", "No such file"),
        ("libabsent.so.1", "cannot open shared object file"),
        ("absent", "no such file or Python module"),
        ("json.absent", "no such file or Python module"),
        ("__main__", "no such file or Python module"),
        ("folder", "no such file or Python module"),
        ("", "No such file"),
        (".", "not a regular file"),
        ("pipe.so", "not a regular file"),
        ("script.so", "invalid ELF header"),
        ("empty.so", "file too short"),
    ],
)
def test_what_is_no_library_is_bad_input(tmp_path, name, words):
    os.mkfifo(tmp_path / "pipe.so")
    (tmp_path / "script.so").write_text("INPUT(libother.so)\n" * 10)
    (tmp_path / "empty.so").touch()
    (tmp_path / "folder").mkdir()
    result = cli("load", name, cwd=tmp_path)
    assert (result.status, result.stdout) == (2, "")
    assert words in result.stderr


def test_a_truncated_file_is_named_as_such(tmp_path):
    plugin = library(tmp_path / "libcut.so")
    os.truncate(plugin, 2000)
    result = cli("load", plugin)
    assert result.status != 0
    assert "truncated" in result.stdout + result.stderr


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf", "0x10"])
def test_a_bad_time_out_is_refused(seconds):
    assert cli("load", "libm.so.6", f"--timeout={seconds}").status == 2


def test_the_python_call_survives_the_crash_and_leaves_no_finding_here(tmp_path):
    code = """
        import pathlib, sys, gpushim
        print([each.code for each in gpushim.load(pathlib.Path(sys.argv[1]), after="json")], gpushim.findings())
    """
    assert python(code, with_constructor(tmp_path, "abort();")).stdout == "['load-failed'] []\n"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("gcc -xc -c", "not a shared library"),
        ("nvcc -x cu -cubin", "it is GPU code"),
    ],
)
def test_a_compilers_other_products_are_bad_input(tmp_path, command, words):
    compiler, *flags = command.split()
    (tmp_path / "source.c").write_text("int main(void) { return 0; }")
    assert run(program(compiler), *flags, "source.c", "-o", "made.so", cwd=tmp_path).status == 0
    result = cli("load", tmp_path / "made.so")
    assert (result.status, result.stdout) == (2, "")
    assert words in result.stderr


def test_a_library_for_another_processor_is_not_called_absent(tmp_path):
    plugin = library(tmp_path / "libpower.so")
    with plugin.open("r+b") as file:
        file.seek(18)  # e_machine
        file.write(bytes([21, 0]))
    result = cli("load", plugin)
    assert (result.status, "another processor" in result.stderr) == (2, True)


def test_the_python_call_on_a_healthy_cuda_library_and_on_odd_arguments(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k() {}")
    assert run(program("nvcc"), "-shared", "-Xcompiler=-fPIC", "k.cu", "-o", "libk.so", cwd=tmp_path).status == 0
    code = """
        import gpushim
        print(gpushim.load(b"libk.so", after=None, timeout=None))
        for name, timeout in [("libk.so", "5"), ("__main__", 5)]:
            try: gpushim.load(name, timeout=timeout)
            except ValueError as error: print(error)
    """
    assert python(code, cwd=tmp_path).stdout.splitlines() == [
        "[]",
        "the time-out must be a number of seconds, not '5'",
        "__main__: no such file or Python module",
    ]
