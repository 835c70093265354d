"""The causes of a load that the dynamic loader refuses. Each fix that a finding gives is tried."""

import re
import shlex

import pytest

from support.libraries import calling, defining, extension, library, on_python_path, record
from support.process import cli, python
from support.tools import system_library, tool_file


def refusal(code, *arguments, **variables):
    result = cli("load", "--json", *arguments, **variables)
    [finding] = [each for each in result.json()["findings"] if each["severity"] != "note"]
    assert (result.status, finding["code"], finding["severity"]) == (1, code, "error"), finding
    return finding


def assert_loads(*arguments, **variables):
    result = cli("load", *arguments, **variables)
    assert (result.status, len(result.stdout.splitlines())) == (0, 1), result


def setting_in(finding):
    name, value = re.search(r"(LD_PRELOAD|GLIBC_TUNABLES)=([^\s,]+)", finding["help"]).groups()
    return {name: value}


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site-packages"


def test_a_provider_that_loads_only_after_torch(site):
    needed = library(site / "nvidia/cudnn/lib/libcudnnprobe.so.9", defining("convolve"))
    provider = library(site / "runtime/capi/libprovider.so", calling("convolve"), links=[needed])
    (site / "torch").mkdir()
    (site / "torch/__init__.py").write_text(f"import ctypes; ctypes.CDLL({str(needed)!r})")
    finding = refusal("missing-library", provider)
    assert finding["details"]["where"] == str(needed)
    assert finding["details"]["evidence"].startswith("libcudnnprobe.so.9: cannot open shared object file")
    assert finding["help"] == f"import torch first, or add {needed.parent} to LD_LIBRARY_PATH"
    assert_loads(provider, "--after", "torch", PYTHONPATH=on_python_path(site))
    assert_loads(provider, LD_LIBRARY_PATH=needed.parent)


def test_the_dependency_that_needs_it_is_blamed_and_another_release_is_named(site):
    gone = library(site / "vendor/lib/libgone.so.8")
    middle = library(site / "app/libmiddle.so", links=[gone])
    top = library(site / "app/libtop.so", links=[middle], run_path="$ORIGIN")
    newer = gone.rename(gone.with_name("libgone.so.9"))
    finding = refusal("missing-library", top)
    assert (finding["details"]["file"], finding["details"]["found"]) == (str(middle), str(newer))
    newer.unlink()
    assert "install the package that provides libgone.so.8" in refusal("missing-library", top)["help"]


def test_a_missing_driver_library_is_not_sought_in_packages(site):
    stub = library(site / "toolkit/libnvidia-absent.so.1")
    assert "--gpus all" in refusal("missing-library", library(site / "app/libapp.so", links=[stub]))["help"]


@pytest.mark.full
def test_an_older_libstdcxx_that_came_first(tmp_path):
    newer, older = tool_file("libstdcxx/lib/libstdc++.so.6"), system_library("libstdc++.so.6")
    if b"GLIBCXX_3.4.32" in older.read_bytes():
        pytest.skip("this system's libstdc++ is new enough")
    source = calling("_ZSt21ios_base_library_initv")
    modern = library(tmp_path / "libmodern.so", source, links=[newer], run_path=newer.parent)
    early = library(tmp_path / "libearly.so", links=[older])
    assert_loads(modern)
    finding = refusal("missing-symbol", modern, "--after", early)
    details = finding["details"]
    assert (details["needs"], details["where"]) == ("GLIBCXX_3.4.32", str(newer))
    assert details["winner"] == str(older)
    assert re.fullmatch(r"GLIBCXX_3.4.\d\d", details["newest_version"])
    assert str(early) in details["why"]
    assert_loads(modern, "--after", early, **setting_in(finding))

    finding = refusal("missing-symbol", modern, LD_LIBRARY_PATH=older.parent)
    assert finding["help"] == f"remove {older.parent} from LD_LIBRARY_PATH"


def test_a_newer_glibc_is_never_offered(tmp_path):
    (tmp_path / "versions").write_text("GLIBC_2.99 { future; };")
    flags = [f"-Wl,--version-script={tmp_path / 'versions'}"]
    future = library(tmp_path / "libm.so.6", defining("future"), flags=flags)
    finding = refusal("missing-symbol", library(tmp_path / "libapp.so", calling("future"), links=[future]))
    assert (finding["details"]["needs"], "where" in finding["details"]) == ("GLIBC_2.99", False)
    assert "container" in finding["help"]


def torch_extension(site, *, theirs, ours, their_abi=1, our_abi=1):
    """An extension that was built against the declaration `ours`, and meets a libc10 that defines `theirs`."""
    c10 = library(
        site / "torch/lib/libc10.so",
        f"#include <string>\nnamespace c10 {{ {theirs} {{ throw 1; }} }}",
        flags=[f"-D_GLIBCXX_USE_CXX11_ABI={their_abi}"],
        cxx=True,
    )
    record(site, "torch", "2.4.0", "torch")
    source = f"#include <string>\nnamespace c10 {{ {ours}; }} auto* used = c10::check;"
    flags = [f"-D_GLIBCXX_USE_CXX11_ABI={our_abi}"]
    return extension(site, "ops", source, links=[c10], run_path=c10.parent, flags=flags, cxx=True)


@pytest.mark.parametrize("abi", [0, 1])
@pytest.mark.parametrize("function", ["void check(const std::string&)", "std::string check(int)"])
def test_the_string_abi(site, abi, function):
    module = torch_extension(site, theirs=function, ours=function, their_abi=abi, our_abi=1 - abi)
    finding = refusal("missing-symbol", module)
    assert finding["details"]["symbol"].startswith("c10::check")
    assert "C++11 string ABI" in finding["summary"]
    assert f"-D_GLIBCXX_USE_CXX11_ABI={abi}" in finding["help"]


@pytest.mark.parametrize(("theirs", "found"), [("void check(long)", "c10::check(long)"), ("void other()", None)])
def test_another_torch_release(site, theirs, found):
    finding = refusal("missing-symbol", torch_extension(site, theirs=theirs, ours="void check(const std::string&)"))
    assert "another PyTorch release than torch 2.4.0" in finding["summary"]
    assert finding["details"].get("found") == found


def test_a_matching_torch_is_silent(site):
    assert_loads(torch_extension(site, theirs="void check(std::string)", ours="void check(std::string)"))


def test_a_symbol_in_a_shadowed_copy(tmp_path):
    own = library(tmp_path / "app/libdep.so.1", defining("old_call", "new_call"))
    stale = library(tmp_path / "stale/libdep.so.1", defining("old_call"))
    app = library(tmp_path / "app/libapp.so", calling("new_call"), links=[own], run_path="$ORIGIN")
    finding = refusal("missing-symbol", app, LD_LIBRARY_PATH=stale.parent)
    assert (finding["details"]["winner"], finding["details"]["loser"]) == (str(stale), str(own))
    assert finding["help"] == f"remove {stale.parent} from LD_LIBRARY_PATH"
    assert_loads(app)


def test_a_symbol_that_is_loaded_but_not_linked(tmp_path):
    owner = library(tmp_path / "libowner.so", defining("shared_call"))
    app = library(tmp_path / "libapp.so", calling("shared_call"))
    assert refusal("missing-symbol", app, "--after", owner)["details"]["where"] == str(owner)
    assert "none of its dependencies" in refusal("missing-symbol", app)["summary"]


def test_a_library_may_count_on_the_hosts_libm(tmp_path):
    assert_loads(library(tmp_path / "libunlinked.so", "double cos(double); double f(double x) { return cos(x); }"))


def test_static_tls_of_an_allocator_warns_of_what_comes_next(tmp_path):
    source = "#include <stdlib.h>\n__attribute__((constructor)) void f(void) { void* volatile p = malloc(1); free(p); }"
    plugin = library(tmp_path / "libplugin.so", source, links=[system_library("libjemalloc.so.2")])
    finding = refusal("static-tls", plugin)
    assert finding["details"]["file"].endswith("/libjemalloc.so.2")
    assert finding["details"]["bytes"] > 2000
    assert str(plugin) in finding["details"]["needs"]
    assert "--allocator jemalloc" in finding["help"]
    assert "allocator-mismatch" in finding["help"]
    assert "warning[allocator-mismatch]" in cli("load", plugin, "--deepbind", **setting_in(finding)).stdout


def test_static_tls_names_the_other_holders_and_a_reserve_that_is_enough(tmp_path):
    def holding(name, size):
        source = f"static __thread char block[{size}]; char* get(void) {{ return block; }}"
        return library(tmp_path / name, source, flags=["-ftls-model=initial-exec"])

    small, large = holding("libsmall.so", 1000), holding("liblarge.so", 100000)
    assert_loads(small)
    finding = refusal("static-tls", large, "--after", small)
    assert (finding["details"]["bytes"], finding["details"]["holders"][0]) == (100000, "libsmall.so (1000 bytes)")
    assert "allocator" not in finding["help"]
    assert_loads(large, "--after", small, **setting_in(finding))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("No module named 'x'", []),
        ("", []),
        ("Could not load library libx.so.8. Error: libx.so.8: cannot open shared object file: No such file", ["libx"]),
        ("Failed.\n\nOriginal error was: /a b/libx.so: undefined symbol: f, version V\n", ["/a b/libx.so"]),
        ("python: symbol lookup error: /a/libx.so: undefined symbol: f", ["/a/libx.so"]),
        ("Failed to load /a/libx.so: undefined symbol: f.", ["/a/libx.so"]),
        ("/a/libx.so: symbol f version V not defined in file liby.so with link time reference", ["/a/libx.so"]),
    ],
)
def test_the_loaders_words_inside_a_frameworks(message, expected):
    code = """
        import sys
        from gpushim._notes import _about_load
        for each in _about_load(sys.argv[1], None):
            print(each.details.get("file") or each.details["needs"].partition(".")[0])
    """
    result = python(code, message)
    assert (result.stdout.splitlines(), result.stderr) == (expected, "")


@pytest.mark.parametrize("reason", ["Invalid argument", "Permission denied"])
def test_libraries_that_ask_for_an_executable_stack(tmp_path, reason):
    """The module raises the loader's words itself, since glibc before 2.41 grants the stack."""
    site = tmp_path / "my site"
    first, second = (library(site / f"pkg.libs/lib{name}.so.4", flags=["-Wl,-z,execstack"]) for name in "ab")
    plain = library(site / "pkg.libs/libplain.so")
    top = library(site / "libtop.so", links=[first, plain, second], run_path="$ORIGIN/pkg.libs")
    words = f"liba.so.4: cannot enable executable stack as shared object requires: {reason}"
    (site / "pkg.py").write_text(f"raise ImportError({words!r}, path={str(top)!r})")
    (site / "wrapped.py").write_text(f"raise RuntimeError('cannot start {words}')")
    variables = {"PYTHONPATH": on_python_path(site)}
    for module, files in [("pkg", [first, second]), ("wrapped", [first])]:
        finding = refusal("load-failed", module, **variables)
        assert finding["details"]["file"] == str(first)
        assert shlex.split(finding["help"].split("`")[1]) == ["patchelf", "--clear-execstack", *map(str, files)]
        assert ("GLIBC_TUNABLES=glibc.rtld.execstack=2" in finding["help"]) == (reason == "Invalid argument")
    assert "patchelf --clear-execstack" in python("import gpushim, pkg", **variables).stderr
    assert_loads(plain)


@pytest.mark.parametrize(("message", "asks"), [("bad shape on cuda:0", False), ("CUBLAS_STATUS_NOT_SUPPORTED", True)])
def test_only_an_exception_that_may_name_a_library_loads_the_table(message, asks):
    code = (
        f"import sys, gpushim._notes as notes; notes.explain(Exception({message!r}))\n"
        "print('gpushim._tools' in sys.modules)"
    )
    assert python(code).stdout == f"{asks}\n"


def test_a_function_that_is_looked_up_by_name_is_not_a_need_of_its_library(tmp_path):
    old = library(tmp_path / "libold.so", '#include <stdio.h>\nvoid present(void) { puts(""); }')
    result = python(f"import gpushim, ctypes; ctypes.CDLL({str(old)!r}).absent")
    assert ("the program looks for absent in libold.so" in result.stderr, "rebuild" in result.stderr) == (True, False)
