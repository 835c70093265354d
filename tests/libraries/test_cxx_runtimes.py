"""A C++ runtime from two places: a static libstdc++ that is exported, or a second unwinder."""

import pytest

from support import healing
from support.libraries import calling, defining, library, on_python_path
from support.process import cli, python
from support.tools import system_library

STREAMS = """
    #include <sstream>
    extern "C" int works() { std::ostringstream text; text << 12ul; return text.str() == "12"; }
"""
STARTS_STREAMS = STREAMS + "static const int ready = works();"
UNWINDS = """
    struct Cleanup { ~Cleanup(); };
    Cleanup::~Cleanup() {}
    void call(void (*function)()) { Cleanup cleanup; function(); }
"""


@pytest.fixture
def tensor(tmp_path):
    return library(tmp_path / "tensor/libtensor.so", STREAMS, cxx=True)


def with_static_copy(folder, *flags):
    return library(folder / "vision/libvision.so", STARTS_STREAMS, cxx=True, flags=["-static-libstdc++", *flags])


def with_unwinder(folder, exports=("_Unwind_Resume",)):
    unwinder = library(folder / "tracer/libunwind.so.8", defining(*exports))
    return library(folder / "tracer/libtracer.so", UNWINDS, cxx=True, links=[unwinder], run_path="$ORIGIN"), unwinder


def job(*libraries, **variables):
    result = python(
        "import ctypes, sys, gpushim; [ctypes.CDLL(each) for each in sys.argv[1:]]", *libraries, **variables
    )
    assert (result.status, result.stderr) == (0, "")
    return [(each["code"], each["severity"], each["details"]["file"]) for each in result.findings]


def warnings(*arguments, **variables):
    findings = cli(*arguments, "--json", **variables).json()["findings"]
    return [(each["severity"], each["details"]["file"]) for each in findings if each["code"] == "mixed-libraries"]


def test_an_exported_copy_that_comes_first(tmp_path, tensor):
    vision = with_static_copy(tmp_path)
    assert job(vision, tensor) == [("mixed-libraries", "note", str(vision))]
    assert warnings("load", "--after", vision, tensor) == [("warning", str(vision))]
    assert warnings("doctor", PYTHONPATH=on_python_path(tmp_path)) == [("warning", str(vision))]


def test_the_advice_cures_it(tmp_path, tensor):
    assert job(with_static_copy(tmp_path), tensor, LD_PRELOAD="libstdc++.so.6") == []
    assert warnings("doctor", PYTHONPATH=on_python_path(tmp_path), LD_PRELOAD="libstdc++.so.6") == []
    assert job(with_static_copy(tmp_path, "-Wl,--exclude-libs,ALL"), tensor) == []
    assert warnings("doctor", PYTHONPATH=on_python_path(tmp_path)) == []


def test_a_copy_that_wins_every_binding_or_none_is_no_split(tmp_path, tensor):
    vision = with_static_copy(tmp_path)
    assert job(vision, tensor, LD_PRELOAD=vision) == []
    assert job(tensor, vision) == []


def test_an_exported_template_is_no_copy(tmp_path):
    source = "#include <locale>\ntemplate class std::num_put<char>;"
    assert job(library(tmp_path / "libformat.so", source, cxx=True)) == []


def test_a_second_unwinder(tmp_path, tensor):
    tracer, unwinder = with_unwinder(tmp_path)
    assert job(tensor, tracer) == [("mixed-libraries", "note", str(unwinder))]
    assert warnings("load", "--after", tensor, tracer) == [("warning", str(unwinder))]
    assert warnings("doctor", PYTHONPATH=on_python_path(tmp_path)) == [("warning", str(unwinder))]
    assert job(tensor, tracer, LD_PRELOAD="libgcc_s.so.1") == []
    assert warnings("doctor", PYTHONPATH=on_python_path(tmp_path), LD_PRELOAD="libgcc_s.so.1") == []


def test_a_libunwind_that_leaves_exceptions_alone_is_no_second_unwinder(tmp_path, tensor):
    tracer, _ = with_unwinder(tmp_path, exports=["unw_backtrace"])
    assert job(tensor, tracer) == []
    assert warnings("doctor", PYTHONPATH=on_python_path(tmp_path)) == []


def test_healing_puts_the_shared_one_ahead_of_an_exported_copy(tmp_path, tensor):
    vision = with_static_copy(tmp_path)
    code = "import ctypes, sys; print(*[ctypes.CDLL(each).works() for each in sys.argv[1:]])"
    result = python(code, vision, tensor, preload=True, GPUSHIM_HEAL="libraries")
    assert (result.stdout, result.codes) == ("1 1\n", ["library-healed"])
    assert "ahead of the copy in libvision.so" in result.stderr
    for arguments in [("load", "--after", vision, tensor), ("doctor",)]:
        assert (
            "healing: GPUSHIM_HEAL=libraries would load" in cli(*arguments, PYTHONPATH=on_python_path(tmp_path)).stdout
        )
    assert job(tensor, vision, GPUSHIM_HEAL="libraries") == []
    assert job(with_static_copy(tmp_path, "-Wl,--exclude-libs,ALL"), GPUSHIM_HEAL="libraries") == []


@pytest.mark.parametrize("place", ["the program's run path", "a prefix that others can write"])
def test_healing_puts_no_older_libstdcxx_in_the_way_of_the_one_that_the_job_would_get(place, tmp_path):
    versions = "".join(f"LATER_{number} {{ later{number}; }};" for number in range(200))
    (tmp_path / "versions").write_text(versions)
    flags = [f"-Wl,--version-script={tmp_path}/versions"]
    newest = library(tmp_path / "env/lib/libstdc++.so.6", healing.returning(later0=7), flags=flags)
    is_programs = "program" in place
    newest.chmod(0o755 if is_programs else 0o777)
    host = healing.opener(*[f"-Wl,--disable-new-dtags,-rpath,{newest.parent}"] * is_programs)
    later = library(
        tmp_path / "liblater.so",
        healing.answering("later0"),
        links=[newest],
        run_path=not is_programs and newest.parent,
    )
    first = library(tmp_path / "libfirst.so", healing.opening(with_static_copy(tmp_path), "works"))
    for heal in None, "libraries":
        prefix = None if is_programs else tmp_path / "env"
        result = healing.job(first, later, command=[host], heal=heal, CONDA_PREFIX=prefix)
        assert (result.answers, result.files) == ([1, 7], {newest}), result


def test_healing_brings_in_no_shared_one_behind_an_exported_copy(tmp_path):
    first, second = with_static_copy(tmp_path / "first"), with_static_copy(tmp_path / "second")
    code = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); import gpushim; ctypes.CDLL(sys.argv[2])"
    result = python(code, first, second, GPUSHIM_HEAL="libraries")
    assert (result.status, result.findings) == (0, [])


def test_healing_replaces_a_libstdcxx_that_is_too_old_unless_it_is_loaded(tmp_path, tensor):
    (tmp_path / "versions").write_text("GLIBCXX_3.4 { *; };")
    old = library(
        tmp_path / "conda/libstdc++.so.6", defining("old"), flags=[f"-Wl,--version-script={tmp_path}/versions"]
    )
    right = system_library("libstdc++.so.6")
    assert healing.healing(healing.job(tensor, path=[old.parent], heal=None)) == [
        f"GPUSHIM_HEAL=libraries would load {right}"
    ]
    result = healing.job(tensor, path=[old.parent])
    assert (result.status, healing.repairs(result)) == (0, [(right, old)])
    content = healing.job(library(tmp_path / "libmodest.so", calling("old"), links=[old]), tensor, path=[old.parent])
    assert (content.status, content.files, f"{old} is loaded already" in content.stderr) == (1, {old}, True), content
