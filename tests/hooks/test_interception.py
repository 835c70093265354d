"""Every way of reaching the driver meets the hooks. A call that fails once, and yet succeeds, proves it."""

import os
import shutil

import pytest

from support.process import CORE, SELFTEST, STAND_IN, python, run
from support.stand_in import with_driver
from support.tools import build, linking, program

FAULTS = {"LD_LIBRARY_PATH": SELFTEST, "STAND_IN_FAIL": "cuInit=999x1,cuCtxCreate=304x1,cuStreamCreate=999x1"}
WAYS = {
    "lazy": ("-DLINKED", *linking(STAND_IN), "-Wl,-z,lazy"),
    "now": ("-DLINKED", *linking(STAND_IN), "-Wl,-z,now,-z,relro"),
    "no-plt": ("-DLINKED", *linking(STAND_IN), "-fno-plt"),
    "dlsym": (),
    "resolver": ("-DRESOLVER",),
    "resolver-v2": ("-DRESOLVER_V2",),
}


def client(way):
    return build("libclient.so", "driver_client.cpp", *WAYS[way])


def assert_survived(result):
    assert (result.status, result.codes) == (0, ["retry-recovered"] * 3), result


@pytest.mark.parametrize("flags", [*WAYS.values(), (*WAYS["now"], "-no-pie", "-fno-pie"), ("-pg", "-rdynamic")])
def test_a_program(flags, tmp_path):
    executable = build("client", "driver_client.cpp", *flags)
    assert run(executable, cwd=tmp_path, **FAULTS).status == 1
    (tmp_path / "gmon.out").unlink(missing_ok=True)
    assert_survived(run(executable, cwd=tmp_path, preload=True, **FAULTS))
    assert (tmp_path / "gmon.out").exists() == ("-pg" in flags)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("mode", [os.RTLD_LOCAL, os.RTLD_DEEPBIND])
@pytest.mark.parametrize("arrival", ["preload", "import first", "import after the library"])
def test_a_library_in_python(way, mode, arrival):
    steps = ["import gpushim", f"library = ctypes.CDLL(sys.argv[1], {mode})"]
    steps = {"preload": steps[1:], "import first": steps, "import after the library": steps[::-1]}[arrival]
    code = "; ".join(["import ctypes, sys", *steps, "sys.exit(library.start_cuda())"])
    assert_survived(python(code, client(way), preload=arrival == "preload", **FAULTS))


@pytest.mark.parametrize("way", ["lazy", "now", "resolver-v2"])
@pytest.mark.parametrize("preload", [True, False])
def test_luajit(way, preload):
    code = f"""
        local ffi = require "ffi"
        ffi.cdef "int start_cuda(void);"
        {"" if preload else f"core = ffi.load '{CORE}'"}
        os.exit(ffi.load("{client(way)}").start_cuda())
    """
    assert_survived(run(program("luajit"), "-e", code, preload=preload, **FAULTS))


@pytest.mark.full
@pytest.mark.parametrize("way", ["lazy", "resolver-v2"])
@pytest.mark.parametrize("preload", [True, False])
def test_julia(way, preload):
    late = "" if preload else f'using Libdl; dlopen("{CORE}");'
    code = f'{late} exit(ccall((:start_cuda, "{client(way)}"), Cint, ()))'
    assert_survived(run(program("julia"), "-e", code, preload=preload, **FAULTS))


def test_a_healthy_start_is_silent_and_counted():
    result = with_driver("show(start(), gpushim.report().as_dict())")
    status, report = result.json()
    assert (status, result.stderr, result.findings) == (0, "", [])
    assert {name: report["coverage"][name] for name in ["driver", "contexts", "streams", "children"]} == {
        "driver": "hooked",
        "contexts": 1,
        "streams": 1,
        "children": False,
    }
    assert report["driver"] == {"file": str(STAND_IN), "cuda": "13.0"}
    assert [(device["arch"], device["used"]) for device in report["devices"]] == [("sm_90", True)]
    assert ["children" in gap for gap in report["coverage"]["gaps"]] == [True]


@pytest.mark.parametrize(
    "steps",
    [
        "init(0); import gpushim",
        "import gpushim; init(0); gpushim.findings()",
        "import gpushim; init(0); cu.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)",
    ],
)
def test_pointers_taken_before_the_import_are_admitted(steps):
    code = f"import ctypes; cu = ctypes.CDLL('{STAND_IN}'); init = cu.cuInit; {steps}"
    assert python(code).codes == ["late-attach"]
    assert python(code, preload=True).codes == []


def test_a_driver_that_was_loaded_but_not_used_is_hooked_in_silence():
    code = f"import ctypes; cu = ctypes.CDLL('{STAND_IN}'); import gpushim; print(cu.cuInit(0), gpushim.findings())"
    assert python(code).stdout == "0 []\n"


def test_preload_and_import_share_one_core(tmp_path):
    copy = shutil.copy(CORE, tmp_path)
    code = "start(); show(gpushim.report().core, [finding.count for finding in gpushim.findings()])"
    for preloads in [copy, f"{copy} {CORE}"]:
        assert with_driver(code, fail="cuInit=999x1", LD_PRELOAD=preloads).json() == [copy, [1]]


def test_a_second_copy_opened_by_path_forwards_to_the_first(tmp_path):
    code = """
        start()
        second = ctypes.CDLL(sys.argv[1], os.RTLD_DEEPBIND)
        second.gpushim_configure((ctypes.c_char_p * 3)(b"retry", b"7s", None))
        show(gpushim.report().options["retry"], gpushim.report().coverage["streams"])
    """
    assert with_driver(code, shutil.copy(CORE, tmp_path)).json() == ["7000ms", 1]


def test_a_driver_that_is_closed_and_opened_again_is_hooked_again():
    code = """
        import _ctypes
        for _ in range(20):
            assert start() == 0
            _ctypes.dlclose(cu._handle)
            assert "libcuda" not in open("/proc/self/maps").read()
            gpushim.report()
            cu = ctypes.CDLL("libcuda.so.1")
        show([finding.count for finding in gpushim.findings()])
    """
    assert with_driver(code, fail="cuInit=999x1").json() == [[20]]


def test_a_second_driver_is_left_alone_and_admitted(tmp_path):
    code = "show(ctypes.CDLL(sys.argv[1]).cuInit(0), start(), gpushim.report().coverage['gaps'])"
    second, first, gaps = with_driver(code, shutil.copy(STAND_IN, tmp_path), fail="cuInit=999x1").json()
    assert (second, first) == (999, 0)
    assert f"a second driver, {tmp_path}/libcuda.so.1, is not hooked" in gaps


def test_an_unknown_form_from_the_resolver_passes_through_and_is_admitted():
    result = with_driver("""
        pointer = ctypes.c_void_p()
        cu.cuGetProcAddress(b"cuStreamCreate", ctypes.byref(pointer), 99000, ctypes.c_uint64())
        start()
        create = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(pointer.value)
        show(create(out()), gpushim.report().coverage["gaps"][0])
    """)
    assert result.json() == [0, "the driver's resolver gives a form of cuStreamCreate that is not hooked"]
    assert (result.stderr, result.codes) == ("", ["unwatched"])


@pytest.mark.parametrize("order", ["{other} {core}", "{core} {other}"])
def test_another_cuda_preload_still_sees_its_calls(order):
    preloads = order.format(other=build("libother.so", "cuda_preload.c"), core=CORE)
    result = run(build("client", "driver_client.cpp", *WAYS["now"]), LD_PRELOAD=preloads, **FAULTS)
    assert_survived(result)
    assert result.stdout == "other preload\n"


@pytest.mark.parametrize("preloads", ["{other}", "{other} {core}", "{core} {other}"])
def test_another_definition_of_the_load_hook_is_chained(preloads):
    other = build("libhook.so", "other_hook.c")
    code = """
        calls = ctypes.c_int.in_dll(ctypes.CDLL(sys.argv[1]), "hook_calls")
        before = calls.value
        status = ctypes.CDLL(sys.argv[2]).start_cuda()
        show(status, calls.value - before)
    """
    result = with_driver(code, other, client("now"), LD_PRELOAD=preloads.format(other=other, core=CORE), **FAULTS)
    assert result.json() == [0, 1]


def test_dlopen_keeps_its_callers_run_path_and_lookalikes_are_not_hooked():
    outer = build("libouter.so", "nested_loader.c", "-Wl,-rpath,$ORIGIN/private")
    (outer.parent / "private").mkdir()
    shutil.copy(client("dlsym"), outer.parent / "private")
    code = "outer = ctypes.CDLL(sys.argv[1]); show(outer.opens(b'libclient.so'), outer.cudnnCreate())"
    result = with_driver(code, outer, preload=True)
    assert (result.json(), result.findings) == ([1, 999], [])


def test_null_arguments_and_a_missing_context_pass_through():
    calls = """show(
        cu.cuStreamCreate(None, 0), cu.cuInit(0), cu.cuStreamCreate(out(), 0), cu.cuDevicePrimaryCtxRetain(None, 0),
        cu.cuModuleLoadData(out(), None), cu.cuModuleLoad(out(), None), cu.cuLibraryUnload(None),
        cu.cuLibraryGetModule(out(), None), cu.cuGetProcAddress(None, None, 0, ctypes.c_uint64()))"""
    result = with_driver(calls)
    assert (result.json(), result.findings) == ([3, 0, 201, 1, 1, 1, 0, 1, 1], [])


def test_the_stand_in_makes_a_context_current_only_where_the_real_driver_does():
    code = """
        cu.cuInit(0)
        cu.cuDevicePrimaryCtxRetain(out(), 0)
        retained = cu.cuStreamCreate(out(), 0)
        cu.cuCtxCreate_v2(out(), 0, 0)
        show(retained, cu.cuStreamCreate(out(), 0))
    """
    assert with_driver(code).json() == [201, 0]


def test_a_load_that_never_calls_the_hook_is_admitted():
    quiet = build("libquiet.so", "nested_loader.c", "-nostartfiles")
    gaps = with_driver("gpushim.report(); ctypes.CDLL(sys.argv[1]); show(*gpushim.report().coverage['gaps'])", quiet)
    assert any("without calling the load hook" in gap for gap in gaps.json())
