"""Images that are handed to the driver: their record, and the finding when one is refused."""

import pytest

from support import device_code
from support.stand_in import with_driver

FROM_MEMORY = {
    "cuModuleLoadData": "cu.cuModuleLoadData(out(), data)",
    "cuModuleLoadDataEx": "cu.cuModuleLoadDataEx(out(), data, 0, None, None)",
    "cuModuleLoadFatBinary": "cu.cuModuleLoadFatBinary(out(), data)",
    "cuLibraryGetKernel": "cu.cuLibraryLoadData(ctypes.byref(library), data, *options) or get_kernel()",
}
FROM_FILE = {
    "cuModuleLoad": "cu.cuModuleLoad(out(), path)",
    "cuLibraryGetModule": "cu.cuLibraryLoadFromFile(ctypes.byref(library), path, *options) or get_module()",
}
SET_UP = """
start()
path = os.fsencode(sys.argv[1])
data = open(path, "rb").read()
library, options = ctypes.c_void_p(), [None, None, 0] * 2
def get_kernel(): return cu.cuLibraryGetKernel(out(), library, b"store")
def get_module(): return cu.cuLibraryGetModule(out(), library)
"""


def image(form, arch):
    return device_code.image(f"{'compute' if form == 'ptx' else 'sm'}_{arch}.{form}")


def load(path, call="cuModuleLoad", **options):
    return with_driver(f"{SET_UP}show({(FROM_MEMORY | FROM_FILE)[call]}, gpushim.report().images)", path, **options)


@pytest.mark.parametrize("call", FROM_MEMORY | FROM_FILE)
@pytest.mark.parametrize(("form", "arch", "error"), [("fatbin", 80, 209), ("cubin", 80, 209), ("ptx", 120, 218)])
def test_a_wrong_architecture_is_named_through_every_call(call, form, arch, error):
    path = image(form, arch)
    result = load(path, call)
    status, [listed] = result.json()
    assert (status, listed["refused"], listed["format"]) == (error, error, form)
    assert listed["verdicts"] == {"sm_90": "unrunnable"}
    details = result.only("no-kernel-image")["details"]
    assert (details["call"], details["kernel"]) == (call, "store")
    assert details["has"] == ("no cubin; PTX for compute_120" if form == "ptx" else "sm_80; no PTX")
    # ctypes, which passes an image from memory, is not its source.
    assert (details.get("file"), "passed_by" in details) == ((str(path), False) if call in FROM_FILE else (None, True))
    assert [
        line.split(":")[0].strip() for line in result.stderr.splitlines() if "where" not in line and "why" not in line
    ] == [
        "gpushim",
        *["file"] * (call in FROM_FILE),
        "kernel",
        "has",
        "needs",
        "help",
    ]


@pytest.mark.parametrize("call", FROM_MEMORY | FROM_FILE)
@pytest.mark.parametrize(
    ("form", "arch", "verdict"), [("fatbin", 90, "native"), ("cubin", "90a", "native"), ("ptx", 80, "jit")]
)
def test_a_usable_image_is_listed_in_silence(call, form, arch, verdict):
    result = load(image(form, arch), call)
    status, [listed] = result.json()
    assert (status, listed["verdicts"], result.findings) == (0, {"sm_90": verdict}, [])


@pytest.mark.parametrize(("glob", "severity"), [("/*", "note"), ("/nowhere/*", "error")])
def test_an_image_from_memory_is_ignored_by_the_file_that_passed_it(glob, severity):
    result = load(image("cubin", 80), "cuModuleLoadData", GPUSHIM_IGNORE=f"no-kernel-image:{glob}")
    assert result.only("no-kernel-image")["severity"] == severity


def test_ptx_too_new_gives_the_driver_that_is_needed(tmp_path):
    path = tmp_path / "store.ptx"
    path.write_text("\n\t// cuDNN's starts with white space\n.version 8.7\n.target sm_80\n.entry store() {}\n")
    needs = load(path, STAND_IN_VERSION=12040).only("ptx-too-new")["details"]["needs"]
    assert needs == "a driver for CUDA 12.8 (570 or later), to compile PTX 8.7; this one supports CUDA 12.4"
    assert load(path, STAND_IN_VERSION=12080).findings == []


def test_junk_and_ptx_that_does_not_compile_are_invalid(tmp_path):
    (tmp_path / "junk").write_text("<html>404</html>")
    assert load(tmp_path / "junk").only("invalid-image")["details"]["has"] == "not a fatbin, a cubin or PTX"
    assert load(image("ptx", 80), fail="image=218").only("invalid-image")["details"]["needs"] == "PTX that compiles"


def test_the_variables_that_steer_the_compiler_are_blamed():
    assert load(image("ptx", 80), CUDA_DISABLE_PTX_JIT=1).only("jit-disabled")["help"] == "unset CUDA_DISABLE_PTX_JIT"
    assert load(image("fatbin", 90), CUDA_FORCE_PTX_JIT=1).only("no-kernel-image")["help"] == "unset CUDA_FORCE_PTX_JIT"


def test_each_device_has_its_verdict_and_only_the_refusing_one_an_error():
    code = f"""{SET_UP}
kernel = ctypes.c_void_p()
cu.cuLibraryLoadData(ctypes.byref(library), data, *options)
cu.cuLibraryGetKernel(ctypes.byref(kernel), library, b"store")
quiet = gpushim.findings() == []
start(1)
results = [cu.cuKernelGetFunction(out(), kernel) for _ in range(2)]
show(quiet, *results, gpushim.report().images[0]["verdicts"])
"""
    result = with_driver(code, image("fatbin", 80), STAND_IN_GPUS="86,90")
    assert result.json() == [True, 209, 209, {"sm_86": "native", "sm_90": "unrunnable"}]
    details = result.only("no-kernel-image")["details"]
    assert (details["device"], details["kernel"]) == (1, "store")


@pytest.mark.parametrize(
    "tail",
    [
        r'b"\x50\xed\x55\xba\x01\x00\x10\x00" + (1 << 30).to_bytes(8, "little")',
        r'b"\xb1\x43\x62\x46\x02\0\0\0" + (8).to_bytes(8, "little") * 2',
        r'b"\x7fELF\x02\x01" + b"\xff" * 58',
        'b".version 8.0 // no end"',
        'b"\x50"',
    ],
)
def test_an_image_that_runs_into_a_guard_page_does_no_harm(tail):
    code = f"""
        import mmap
        start()
        tail, pages = {tail}, mmap.mmap(-1, 2 * mmap.PAGESIZE)
        pages[mmap.PAGESIZE - len(tail) : mmap.PAGESIZE] = tail
        end = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + mmap.PAGESIZE
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(end), mmap.PAGESIZE, 0) == 0
        show(cu.cuModuleLoadData(out(), ctypes.c_void_p(end - len(tail))), gpushim.report().images[0]["verdicts"])
    """
    # The driver refuses before it reads anything.
    assert with_driver(code, fail="cuModuleLoad=200").json() == [200, {"sm_90": "unknown"}]


def test_check_raises_once_for_each_time_that_an_error_arises():
    code = f"""{SET_UP}
def raised():
    try:
        return gpushim.check()
    except gpushim.CheckError as error:
        return [finding.code for finding in error.findings]
def refused(): return {FROM_FILE["cuModuleLoad"]}
show(raised(), refused(), raised(), raised(), refused(), raised())
"""
    result = with_driver(code, image("cubin", 80))
    assert result.json() == [None, 209, ["no-kernel-image"], None, 209, ["no-kernel-image"]]
    assert result.stderr.count("gpushim:") == 1
