"""Allocators that are linked statically into a library."""

import json
import shutil
import signal

import pytest

from support import libraries
from support.allocators import ROOM_FOR_TLS, allocator, linked_in, plugin
from support.process import python, run
from support.tools import build, linking

CRASH_NOTE = "this crash is likely due to allocator-mismatch"
WARNING = "warning[allocator-mismatch]"
HANDLERS = "print(next(line for line in open('/proc/self/status') if 'SigCgt' in line))"


def call(library, code, *, runtime="RTLD_LOCAL", mode="RTLD_LOCAL", preload=True, **options):
    """Opens libstdc++ and then `library`, and runs `code`."""
    opening = f"""
        import ctypes, faulthandler, os, sys
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        libc.free.argtypes = [ctypes.c_void_p]
        ctypes.CDLL("libstdc++.so.6", os.{runtime})
        library = ctypes.CDLL(sys.argv[1], os.{mode})
        {code}
    """
    return python(opening, library, preload=preload, **ROOM_FOR_TLS, **options)


def needing(library, folder, source=""):
    return libraries.library(folder / "libfront.so", source, links=[library], flags=["-O2", "-fno-builtin"])


def blamed(result):
    """The one line that gives the crash's cause."""
    assert result.status < 0, result
    (line,) = [line for line in result.stderr.splitlines() if CRASH_NOTE in line]
    return line


@pytest.mark.parametrize("as_dependency", [False, True])
def test_a_nameless_allocator_beside_an_earlier_libstdcxx_gets_a_warning(as_dependency, tmp_path):
    store = linked_in("arena", "exported", "-DSTRINGS_ONLY")
    result = call(needing(store, tmp_path) if as_dependency else store, "library.user_grow_string()")
    assert result.stderr.index(WARNING) < result.stderr.index(blamed(result))
    finding = result.only("allocator-mismatch")
    assert finding["details"]["file"] == str(store)
    assert finding["help"] == "rebuild libstore.so without its own allocator"


@pytest.mark.parametrize("as_dependency", [False, True])
def test_the_same_library_beside_a_global_libstdcxx_gives_nothing(as_dependency, tmp_path):
    store = linked_in("arena", "exported", "-DSTRINGS_ONLY")
    code = "library.user_grow_string()"
    result = call(needing(store, tmp_path) if as_dependency else store, code, runtime="RTLD_GLOBAL")
    assert (result.status, result.stderr, result.findings) == (0, "", [])


def test_operators_that_may_only_call_the_processs_malloc_are_named_at_the_crash_alone():
    result = call(linked_in("arena", "exported"), "library.user_grow_string()")
    assert "libstore.so" in blamed(result)
    assert WARNING not in result.stderr


LINKINGS = [
    ("arena", "exported", "RTLD_DEEPBIND"),
    ("arena", "symbolic", "RTLD_LOCAL"),
    ("arena", "hidden", "RTLD_LOCAL"),
    ("jemalloc", "exported", "RTLD_DEEPBIND"),
    ("jemalloc", "symbolic", "RTLD_LOCAL"),
    ("jemalloc", "hidden", "RTLD_LOCAL"),
]


@pytest.mark.parametrize(("name", "symbols", "mode"), LINKINGS)
def test_a_dependency_that_frees_a_block_of_libcs_is_named(name, symbols, mode, tmp_path):
    result = call(needing(linked_in(name, symbols), tmp_path), "library.user_free_copy()", mode=mode)
    assert "libstore.so" in blamed(result)
    assert (WARNING in result.stderr) == (symbols != "hidden")


@pytest.mark.parametrize(("name", "symbols", "mode"), LINKINGS)
def test_a_dependency_that_keeps_its_blocks_to_itself_prints_nothing(name, symbols, mode, tmp_path):
    front = needing(linked_in(name, symbols, "-DSELF_CONTAINED"), tmp_path)
    result = call(front, "print(library.user_keep_to_itself())", mode=mode)
    assert (result.status, result.stdout, result.stderr) == (0, "7\n", "")


@pytest.mark.parametrize("symbols", ["symbolic", "hidden"])
def test_a_library_that_the_program_is_linked_with_is_checked_too(symbols, tmp_path):
    def program_calling(function, *flags):
        source = tmp_path / f"{function}.c"
        source.write_text(f"int {function}(void); int main(void) {{ {function}(); }}")
        # With libc first, the library's malloc does not become the process's.
        return build("job", source, "-Wl,--no-as-needed", "-lc", *linking(linked_in("arena", symbols, *flags)))

    crashed = run(program_calling("user_free_copy"), preload=True)
    assert (crashed.status < 0, "libstore.so" in crashed.only("allocator-mismatch")["summary"]) == (True, True)
    assert (WARNING in crashed.stderr) == (symbols == "symbolic")
    healthy = run(program_calling("user_keep_to_itself", "-DSELF_CONTAINED"), preload=True)
    assert (healthy.status, healthy.stderr) == (0, "")


def test_a_block_that_a_neighbour_frees_is_traced_to_its_library(tmp_path):
    source = "void* user_make_block(void); void free(void*); int drop(void) { free(user_make_block()); return 0; }"
    front = needing(linked_in("arena", "hidden", "-DSELF_CONTAINED"), tmp_path, source)
    assert "libstore.so" in blamed(call(front, "library.drop()"))


def test_a_suspect_is_named_only_at_the_crash_and_then_with_the_fix():
    store = linked_in("arena", "hidden")
    healthy = call(store, "library.user_keep_to_itself()")
    assert (healthy.status, healthy.stderr) == (0, "")
    crashed = call(store, "library.user_free_copy()")
    assert crashed.status == call(store, "library.user_free_copy()", preload=False).status == -signal.SIGABRT
    assert crashed.stderr.splitlines()[0] == blamed(crashed)
    assert f"file:    {store}" in crashed.stderr
    assert "help:    rebuild libstore.so without its own allocator" in crashed.stderr
    record = json.loads(call(store, "library.user_free_copy()", GPUSHIM_FORMAT="json").stderr)
    assert (record["event"], record["file"]) == ("crash", str(store))
    assert call(store, "library.user_free_copy()", GPUSHIM_IGNORE="allocator-mismatch").stderr == ""


def test_a_stripped_library_is_known_by_the_manner_of_its_crash():
    assert "libstore.so" in blamed(call(linked_in("jemalloc", "hidden", "-s"), "library.user_free_copy()"))


def test_the_guilty_one_of_two_suspects_is_named(tmp_path):
    second = shutil.copy(linked_in("arena", "hidden"), tmp_path / "libsecond.so")
    assert "libsecond.so" in blamed(call(linked_in("arena", "hidden"), f"ctypes.CDLL('{second}').user_free_copy()"))


def test_a_suspect_that_was_closed_is_not_blamed_for_the_one_in_its_place(tmp_path):
    second = shutil.copy(linked_in("arena", "hidden"), tmp_path / "libsecond.so")
    code = f"import _ctypes; _ctypes.dlclose(library._handle); ctypes.CDLL('{second}').user_free_copy()"
    assert "libsecond.so" in blamed(call(linked_in("arena", "hidden"), code))


UNRELATED = [
    "library.user_read(None)",
    "library.user_measure(None)",
    "library.user_assert()",
    "library.user_trap()",
    "library.user_abort()",
    "library.user_throw()",
    "ctypes.string_at(0)",
    "os.abort()",
]


@pytest.mark.parametrize(
    "kind", [("arena", "hidden"), ("arena", "symbolic"), ("jemalloc", "hidden"), ("jemalloc", "hidden", "-s")], ids=str
)
def test_an_unrelated_crash_is_not_blamed_on_a_linked_allocator(kind):
    for crash in UNRELATED:
        result = call(linked_in(*kind), crash)
        assert (result.status < 0, result.codes) == (True, ["allocator-mismatch"]), crash
        assert CRASH_NOTE not in result.stderr, crash


@pytest.mark.parametrize("misuse", ["libc.free(block); libc.free(block)", "libc.free(block + 8)"])
def test_others_misuse_of_the_heap_is_not_blamed_on_a_suspect(misuse):
    result = call(linked_in("arena", "hidden"), f"block = libc.malloc(64); ctypes.memset(block, 0, 64); {misuse}")
    assert (result.status, result.codes) == (-signal.SIGABRT, ["allocator-mismatch"])
    assert CRASH_NOTE not in result.stderr


def test_a_null_pointer_beside_a_block_at_a_low_address_is_no_failed_lookup(tmp_path):
    source = tmp_path / "job.c"
    source.write_text("_Alignas(16) int to; void user_copy(int*, int*); int main(void) { user_copy(&to, 0); }")
    job = build("job", source, "-no-pie", *linking(linked_in("jemalloc", "hidden", "-s")))
    result = run(job, preload=True)
    assert (result.status, result.codes, result.stderr) == (-signal.SIGSEGV, ["allocator-mismatch"], "")


def test_a_smashed_stack_changes_neither_the_signal_nor_its_handler():
    result = call(linked_in("arena", "hidden"), "library.user_smash_stack()", PYTHONFAULTHANDLER=1)
    assert result.status == -signal.SIGABRT
    assert result.stderr.startswith("Fatal Python error: Aborted")
    assert call(linked_in("arena", "hidden"), "library.user_smash_stack()").status == -signal.SIGABRT


@pytest.mark.parametrize(
    "forwarding",
    [
        'extern "C" void* __libc_malloc(size_t); extern "C" void __libc_free(void*);'
        "void* take(size_t size) { return __libc_malloc(size); } void give(void* block) { __libc_free(block); }",
        "#include <dlfcn.h>\n"
        'template <class F> F* next(const char* name) { return (F*)dlsym(dlopen("libc.so.6", RTLD_NOW), name); }'
        'void* take(size_t size) { return next<void*(size_t)>("malloc")(size); }'
        'void give(void* block) { next<void(void*)>("free")(block); }',
    ],
    ids=["by another name", "by dlsym"],
)
def test_a_wrapper_that_is_linked_in_gets_no_warning(forwarding, tmp_path):
    source = f"""
        #include <cstring>
        {forwarding}
        char trace[8 << 20];
        extern "C" void* malloc(size_t size) noexcept {{ ++trace[size % sizeof trace]; return take(size); }}
        extern "C" void free(void* block) noexcept {{ give(block); }}
        extern "C" void copy() {{ free(strdup("a block from libc")); }}
    """
    tracer = libraries.library(tmp_path / "libtracer.so", source, cxx=True, flags=["-fno-builtin"])
    result = call(tracer, "library.copy()", mode="RTLD_DEEPBIND")
    assert (result.status, result.stderr) == (0, "")


def test_a_linked_allocator_is_not_healed_by_halves():
    store = linked_in("arena", "exported")
    result = call(store, "library.user_keep_to_itself()", mode="RTLD_DEEPBIND", GPUSHIM_HEAL="allocator")
    assert result.status == 0
    assert "linked into libstore.so" in result.only("allocator-mismatch")["details"]["healing"]


def test_healing_is_not_advised_for_an_allocator_that_is_linked_into_a_dependency(tmp_path):
    source = """
        #include <stdlib.h>
        void keep_to_itself(void) { free(malloc(1)); }
    """
    front = needing(plugin("static symbolic", "-DLATER"), tmp_path, source)
    result = call(front, "library.keep_to_itself()", mode="RTLD_DEEPBIND")
    assert result.only("allocator-mismatch")["help"].endswith("without its own allocator")


def test_ordinary_libraries_and_a_preloaded_allocator_get_no_handler():
    code = f"import mmap; ctypes.CDLL('{plugin('none')}'); {HANDLERS}"
    for preloaded in [None, f"{allocator('jemalloc')} {allocator('tcmalloc')}"]:
        watched, bare = (call("libm.so.6", code, preload=on, LD_PRELOAD=preloaded) for on in (True, False))
        assert (watched.stdout, watched.findings) == (bare.stdout, [])


def test_a_library_that_the_program_is_linked_with_was_loaded_by_the_program():
    job = libraries.executable(
        "int main(void) {}", "-Wl,--no-as-needed", "-lc", *linking(linked_in("arena", "symbolic"))
    )
    assert run(job, preload=True).only("allocator-mismatch")["details"]["loaded_by"] == str(job)


@pytest.mark.parametrize("libc_first", [True, False])
def test_a_program_whose_operator_new_and_free_are_from_different_allocators(libc_first):
    order = ["-Wl,--no-as-needed", *(["-lc"] if libc_first else []), *linking(allocator("jemalloc")), "-lstdc++"]
    result = run(libraries.executable("int main(void) {}", *order), preload=True)
    assert result.codes == (["allocator-mismatch"] if libc_first else [])
