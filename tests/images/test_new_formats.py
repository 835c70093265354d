"""What CUDA 13.1 to 13.5 brought, in a scan and when a driver refuses it."""

import pytest

from support.device_code import COMPRESSED, LZ4, concatenated, fatbin, image, library_holding, wrapped
from support.process import SELFTEST, run
from support.scanning import Scanned
from support.stand_in import with_driver
from support.tools import tool_file

LARGE = 1 << 20
LOAD = "start(); show(cu.cuModuleLoad(out(), os.fsencode(sys.argv[1])))"
FORMS = {
    "concatenated": lambda: concatenated(80, 90),
    "tile": lambda: fatbin(("tile", 80, 500), version=(13, 3)),
    "zstd": lambda: fatbin(("cubin", 90, LARGE)),
    "lz4": lambda: fatbin(("cubin", 90, LARGE), flags=LZ4),
    "future": lambda: wrapped(fatbin(("cubin", 80, LARGE))[16:] + fatbin(("future", 123456, 500))[16:]),
}


def written(folder, data):
    (folder / "k.fatbin").write_bytes(data)
    return folder / "k.fatbin"


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        (
            "concatenated",
            {"H100@580": "unrunnable", "H100@595": "unknown", "H100@615": "native", "T4@620": "unrunnable"},
        ),
        ("tile", {"H100@580": "unrunnable", "H100@595": "unknown", "H100@610": "jit", "T4@620": "unrunnable"}),
        ("zstd", {"H100@535": "unrunnable", "H100@550": "native"}),
        ("lz4", {"H100@535": "native"}),
        ("future", {"A100@580": "native", "H100@580": "unknown"}),
    ],
)
def test_each_form_needs_its_driver(tmp_path, form, expected):
    scanned = Scanned(library_holding(tmp_path / "libk.so", FORMS[form]()), "--gpu", ",".join(expected))
    assert scanned.of("libk.so") == list(expected.values())


@pytest.mark.parametrize(
    ("form", "code", "driver", "needs"),
    [
        ("concatenated", 209, 13000, 615),
        ("concatenated", 227, 13030, 615),
        ("tile", 209, 13000, 610),
        ("zstd", 200, 12020, 550),
    ],
)
def test_a_refusal_names_the_form_and_not_the_architecture(tmp_path, form, code, driver, needs):
    result = with_driver(LOAD, written(tmp_path, FORMS[form]()), fail=f"image={code}", STAND_IN_VERSION=driver)
    finding = result.only("driver-too-old")
    assert (finding["severity"], f"({needs} or later)" in finding["details"]["needs"]) == ("error", True)
    assert (form in finding["summary"].lower(), result.codes) == (True, ["driver-too-old"])


def test_a_malformed_list_of_concatenated_entries_is_damage(tmp_path):
    data = bytearray(concatenated(80, 90))
    data[80] = 3
    [finding] = Scanned(written(tmp_path, data), "--gpu=90").findings
    assert "malformed list" in finding["summary"]


def test_a_cubin_from_a_later_toolkit_is_not_called_damaged():
    old = with_driver(LOAD, image("sm_90.cubin"), fail="image=200", STAND_IN_VERSION=12040)
    assert "is built for CUDA 13" in old.only("driver-too-old")["summary"]
    assert with_driver(LOAD, image("sm_90.cubin"), fail="image=200").codes == ["invalid-image"]


def test_a_refusal_names_compressed_kernels_and_leaves_no_library_loaded():
    code = f"{LOAD}; assert 'libzstd' not in open('/proc/self/maps').read()"
    result = with_driver(code, image("sm_80.fatbin", *COMPRESSED))
    assert (result.status, result.only("no-kernel-image")["details"]["kernel"]) == (0, "store")


@pytest.mark.parametrize(
    "call",
    [
        "cu.cuLinkAddData_v2(None, 1, data, ctypes.c_size_t(len(data)), b'k', 0, None, None)",
        "cu.cuLinkAddFile_v2(None, 1, path, 0, None, None)",
    ],
)
@pytest.mark.parametrize(
    ("name", "driver", "codes"),
    [
        ("compute_80.ptx", 12040, ["ptx-too-new"]),
        ("sm_80.cubin", 13000, ["no-kernel-image"]),
        ("compute_80.ptx", 13000, []),
    ],
)
def test_the_linkers_inputs_are_judged(call, name, driver, codes):
    code = f"start(); path = os.fsencode(sys.argv[1]); data = open(path, 'rb').read(); show({call})"
    result = with_driver(code, image(name), STAND_IN_VERSION=driver)
    assert (result.codes, result.json() == [0]) == (codes, not codes)


def test_an_old_driver_is_named_though_the_gpu_is_not_known():
    code = "data = open(sys.argv[1], 'rb').read(); cu.cuInit(0); "
    code += "cu.cuLinkAddData_v2(None, 1, data, ctypes.c_size_t(len(data)), b'k', 0, None, None)"
    result = with_driver(code, image("compute_80.ptx"), fail="cuDeviceGetAttribute=1", STAND_IN_VERSION=12040)
    finding = result.only("ptx-too-new")
    assert "arch" not in finding["details"]
    assert "update the driver, or give the program the NVRTC or nvcc of CUDA 12.4" in finding["help"]


@pytest.mark.parametrize(
    ("variables", "name", "fix"),
    [
        ({"CUDA_DISABLE_JIT": 1}, "compute_80.ptx", "unset CUDA_DISABLE_JIT"),
        ({"CUDA_FORCE_JIT": 1}, "sm_90.fatbin", "unset CUDA_FORCE_JIT"),
        ({"CUDA_DISABLE_JIT": 1, "CUDA_DISABLE_PTX_JIT": 0}, "compute_80.ptx", None),
        ({"CUDA_FORCE_JIT": 1, "CUDA_FORCE_PTX_JIT": 0}, "sm_90.fatbin", None),
    ],
)
def test_the_general_switches_count_unless_overridden(variables, name, fix):
    live = with_driver(LOAD, image(name), **variables).loud
    scanned = [each for each in Scanned(image(name), "--gpu=90", **variables).findings if each["severity"] != "note"]
    assert [each["help"] for each in live] == [each["help"] for each in scanned] == ([fix] if fix else [])


def test_orin_takes_other_cubins_from_cuda_13_2():
    scanned = Scanned(image("sm_80.cubin"), image("sm_87.cubin"), "--gpu=Orin@13.1,Orin@13.2,L4@13.1,L4@13.2")
    assert scanned.of("sm_80.cubin") == ["unrunnable", "native", "native", "native"]
    assert scanned.of("sm_87.cubin") == ["native", "native", "unrunnable", "native"]


@pytest.mark.full
def test_what_the_newest_nvcc_builds():
    folder = tool_file("newest-builds")
    expected = {
        "answer": ["native", "native", "unrunnable"],
        "answer-concatenated": ["unrunnable", "native", "unrunnable"],
        "plain.fatbin": ["native", "native", "unrunnable"],
        "concatenated.fatbin": ["unrunnable", "native", "unrunnable"],
        "concatenated_with_ptx.fatbin": ["unrunnable", "native", "jit"],
        "ptx.fatbin": ["unrunnable", "jit", "jit"],
        "sm_107.cubin": ["unrunnable", "unrunnable", "native"],
        "tile.fatbin": ["unrunnable", "jit", "jit"],
        "tile.bc": ["unrunnable", "jit", "jit"],
        "liblinked-native.so": ["native", "native", "jit"],
        "liblinked-ptx.so": ["unrunnable", "jit", "jit"],
    }
    scanned = Scanned(*(folder / name for name in expected), "--gpu=H100@580,H100,Rubin")
    assert {name: scanned.of(name) for name in scanned.files} == expected
    assert with_driver(LOAD, folder / "concatenated.fatbin").only("driver-too-old")["details"]["kernel"] == "store"


@pytest.mark.full
def test_the_newest_static_runtime_on_an_old_driver():
    program = tool_file("newest-builds/answer")
    old = run(program, preload=True, LD_LIBRARY_PATH=SELFTEST, STAND_IN_VERSION=12040)
    assert (old.stdout, old.only("driver-too-old")["details"]["file"]) == ("error 35\n", str(program))
    assert run(program, preload=True, LD_LIBRARY_PATH=SELFTEST).findings == []
    older = run(
        tool_file("old-runtimes/answer-12.0-sm_90"), preload=True, LD_LIBRARY_PATH=SELFTEST, STAND_IN_VERSION=12040
    )
    assert older.findings == []
