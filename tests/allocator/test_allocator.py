import signal

import pytest

from support import libraries
from support.allocators import ROOM_FOR_TLS, SHARED, allocator, host, plugin
from support.process import CORE, SELFTEST, python, run
from support.tools import FIXTURES, build, linking, program

HEAL = {"GPUSHIM_HEAL": "allocator"}
CRASH_NOTE = "this crash is likely due to allocator-mismatch"


def julia(code, **options):
    return run(program("julia"), "--startup-file=no", "-e", f"using Libdl; {code}", **ROOM_FOR_TLS, **options)


def deep(library, *others, **options):
    return run(host(), *others, "deep", library, preload=True, **ROOM_FOR_TLS, **options)


@pytest.mark.full
def test_julia_is_told_of_the_split_before_it_crashes():
    library = plugin("jemalloc")
    result = julia(f'dlopen("{library}")', preload=True)
    assert result.status == -signal.SIGSEGV
    finding = result.only("allocator-mismatch")
    assert (finding["severity"], finding["details"]["file"]) == ("warning", str(library))
    assert "glibc" in finding["details"]["allocates"]
    assert "jemalloc" in finding["details"]["frees"]
    assert "RTLD_DEEPBIND" in finding["details"]["why"]
    assert result.stderr.index("warning[allocator-mismatch]") < result.stderr.index("Segmentation fault")


@pytest.mark.full
def test_the_same_library_loaded_in_a_way_that_works_gives_nothing():
    result = julia(f'dlopen("{plugin("jemalloc")}", RTLD_LAZY)', preload=True)
    assert (result.status, result.stderr, result.findings) == (0, "", [])


@pytest.mark.full
@pytest.mark.parametrize("preload", [True, False])
def test_healing_lets_julia_load_and_run_it(preload):
    late = "" if preload else f'dlopen("{CORE}");'
    code = f'{late} ccall(dlsym(dlopen("{plugin("jemalloc")}"), :exchange), Cvoid, ()); print("ran")'
    result = julia(code, preload=preload, **HEAL)
    assert (result.status, result.stdout, result.codes) == (0, "ran", ["allocator-healed"])


@pytest.mark.full
def test_julia_under_a_bare_jemalloc_preload_gets_one_finding_for_all_its_libraries():
    result = julia("using LinearAlgebra; rand(9, 9)^2", preload=True, LD_PRELOAD=allocator("jemalloc"))
    assert result.status != 0
    assert "gpushim run --allocator jemalloc" in result.only("allocator-mismatch")["help"]


def test_healing_keeps_deep_binding_and_page_protections():
    code = """
        import ctypes, os, sys, gpushim
        library = ctypes.CDLL(sys.argv[1], os.RTLD_DEEPBIND)
        library.bound_free.restype = ctypes.c_void_p
        print(library.bound_free() == ctypes.cast(ctypes.CDLL("libc.so.6").free, ctypes.c_void_p).value)
        print(library.bound_rand(), [line.split()[1] for line in open("/proc/self/maps") if "libplugin" in line])
    """
    library = plugin("tcmalloc", "-DLATER", "-Wl,-z,now,-z,relro", "-fno-plt")
    split, healed = (python(code, library, **options).stdout.splitlines() for options in ({}, HEAL))
    assert (split[0], healed[0]) == ("False", "True")
    assert healed[1] == split[1]
    assert healed[1].startswith("4 ")


@pytest.mark.parametrize(
    ("library", "reason"),
    [
        (("jemalloc", "-DLATER", "-DNATIVE"), "mallocx"),
        (("static symbolic", "-DLATER"), "linked into"),
        (("jemalloc", "-DLATER", "-nostartfiles", "-Wl,-init=bound_rand"), "may have run"),
    ],
)
def test_healing_is_refused_where_it_is_unsafe(library, reason):
    result = deep(plugin(*library), **HEAL)
    assert result.status == 0
    assert reason in result.only("allocator-mismatch")["details"]["healing"]
    assert "allocator-healed" not in result.codes
    assert "GPUSHIM_HEAL" not in result.stderr


def test_the_selftests_plugin_is_healed_as_its_finding_advises():
    command = [SELFTEST / "faulty_program", "load", SELFTEST / "libfaulty_plugin.so"]
    advised, healed = run(*command, preload=True), run(*command, preload=True, **HEAL)
    assert "set GPUSHIM_HEAL=allocator" in advised.only("allocator-mismatch")["help"]
    assert (advised.status != 0, healed.status, healed.codes) == (True, 0, ["allocator-healed"])


def test_healing_is_refused_after_constructors_and_beside_an_older_user_of_the_heap():
    code = """
        import ctypes, os, sys
        ctypes.CDLL(sys.argv[1], os.RTLD_DEEPBIND)
        import gpushim
        second = ctypes.CDLL(sys.argv[2], os.RTLD_DEEPBIND)
        print(*[(finding.code, finding.count, finding.details["healing"]) for finding in gpushim.findings()])
    """
    result = python(code, plugin("mimalloc", "-DLATER"), plugin("mimalloc", "-DLATER", "-O1"), **HEAL)
    assert result.stdout == "('allocator-mismatch', 2, 'not done: its constructors have already run')\n"


def test_an_exported_static_libstdcxx_is_not_blamed_on_an_allocator():
    library = plugin("none", "-static-libstdc++")
    for before in [[], ["libstdc++.so.6"], ["global", "libstdc++.so.6"]]:
        assert deep(library, *before).findings == []


def test_a_lone_sized_delete_is_not_an_allocator(tmp_path):
    source = "#include <new>\nvoid operator delete(void* p, std::size_t) noexcept { operator delete(p); }\n"
    as_in_cufile = libraries.library(tmp_path / "libfile.so", source + "void drop(int* p) { delete p; }", cxx=True)
    assert deep(as_in_cufile, "libstdc++.so.6").findings == []


def test_the_core_does_not_report_itself():
    assert run(host(), "deep", CORE, LD_PRELOAD=allocator("jemalloc")).findings == []


def test_a_files_name_and_dependencies_prove_nothing():
    impostor = build("libjemalloc.so.2", "nested_loader.c")
    assert deep(plugin("none", *linking(impostor))).findings == []


def test_a_wrapper_of_malloc_gets_no_warning():
    result = deep(plugin("none"), LD_PRELOAD=build("libcount.so", "malloc_wrapper.c"))
    assert (result.status, result.stderr) == (0, "")


HANDLERS = "print(next(line for line in open('/proc/self/status') if 'SigCgt' in line))"
SPLIT = "import ctypes, os, sys, gpushim; library = ctypes.CDLL(sys.argv[1], os.RTLD_DEEPBIND); "


def test_no_handler_is_installed_without_a_split():
    def handlers(library, **options):
        # With a log there has been a thread, for which glibc takes a signal of its own.
        return python(SPLIT + HANDLERS, library, GPUSHIM_LOG=None, **options).stdout

    assert handlers(plugin("none")) == handlers(plugin("mimalloc"), **HEAL) == python(HANDLERS).stdout
    assert handlers(plugin("mimalloc", "-DLATER")) != python(HANDLERS).stdout


@pytest.mark.parametrize("name", SHARED)
@pytest.mark.parametrize("faulthandler", ["", "1"])
def test_a_crash_in_an_allocator_takes_its_course_with_one_line_unless_a_handler_takes_it(name, faulthandler):
    options = {"LD_PRELOAD": allocator(name), "PYTHONFAULTHANDLER": faulthandler}
    code, library = SPLIT + "library.exchange()", plugin("none", "-DLATER")
    watched = python(code, library, **options)
    assert -watched.status in {signal.SIGSEGV, signal.SIGABRT}  # which one depends on the bytes before the block
    assert watched.stderr.count(CRASH_NOTE) == (0 if faulthandler else 1)
    assert ("Fatal Python error" in watched.stderr) == bool(faulthandler)


@pytest.mark.parametrize(
    ("crash", "number"),
    [
        ("os.abort()", signal.SIGABRT),
        ("os.kill(os.getpid(), 11)", signal.SIGSEGV),
        ("ctypes.CFUNCTYPE(None)(8)()", signal.SIGSEGV),
    ],
)
def test_an_unrelated_crash_gets_no_line(crash, number):
    result = python(SPLIT + crash, plugin("mimalloc", "-DLATER"))
    assert (result.status, result.codes) == (-number, ["allocator-mismatch"])
    assert CRASH_NOTE not in result.stderr


@pytest.mark.full
def test_hosts_that_use_sigsegv_when_healthy_go_on_with_a_split():
    library = plugin("mimalloc", "-DLATER")
    code = f"""
        dlopen("{library}")
        f(n) = 1 + f(n + 1)
        try f(1) catch e print(e) end
        Threads.@threads for i in 1:8 GC.gc() end
    """
    result = julia(code, preload=True, JULIA_NUM_THREADS=2)
    assert (result.status, result.stdout, result.codes) == (0, "StackOverflowError()", ["allocator-mismatch"])
    in_java = run(
        program("java"),
        FIXTURES / "NullPointers.java",
        plugin("static symbolic", "-DLATER"),
        preload=True,
        **ROOM_FOR_TLS,
    )
    assert (in_java.status, in_java.stdout, in_java.codes) == (0, "caught\n", ["allocator-mismatch"])
    assert CRASH_NOTE not in result.stderr + in_java.stderr


@pytest.mark.full
def test_healthy_hosts_get_nothing():
    standard = "LinearAlgebra, SparseArrays, LibGit2, LibCURL, Mmap, Random, SHA, REPL"
    extensions = "import ctypes, decimal, hashlib, lzma, sqlite3, ssl; ctypes.CDLL('libstdc++.so.6', 8)"
    for result in [
        julia(f"using {standard}; lu(sprand(9, 9, 0.5) + I); big(2.0)^99", preload=True),
        run(program("java"), FIXTURES / "NullPointers.java", preload=True),
        run(program("/usr/bin/python3"), "-c", extensions, preload=True),
        # Loaded late, after _decimal has pointed its own copy of malloc's address elsewhere.
        run(program("/usr/bin/python3"), "-c", f"{extensions}; ctypes.CDLL('{CORE}')"),
        python(f"{extensions}; import gpushim"),
    ]:
        assert (result.status, result.stderr, result.findings) == (0, "", [])
