"""The scanner's verdicts, against a real driver's answers, cuobjdump's lists and the rule for whole libraries."""

import re
import subprocess

import pytest

from support.device_code import (
    COMPRESSED,
    cuda_library,
    cuda_object,
    gencode,
    image,
    library_holding,
    place,
    toolkit_libraries,
)
from support.libraries import library
from support.scanning import Scanned
from support.stand_in import with_driver
from support.tools import build, table, tool_file

H100 = table("h100-image-verdicts.tsv")
CODES = {"200": "invalid-image", "209": "no-kernel-image", "218": "no-kernel-image", "222": "ptx-too-new"}


@pytest.fixture(scope="module")
def h100_images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    ptx = image("compute_90.ptx").read_text()
    edited = {
        "broken.ptx": ptx.replace("ret;", "no_such_instruction;"),
        "compute_120_retargeted.ptx": image("compute_120.ptx").read_text().replace("sm_120", "sm_90"),
        "isa_9.1.ptx": re.sub(r"\.version \S+", ".version 9.1", ptx),
        "junk.bin": "junk" * 64,
    }
    for name in {row["image"] for row in H100}:
        (folder / name).write_bytes(edited[name].encode() if name in edited else image(name).read_bytes())
    return sorted(folder.iterdir())


every_setting = pytest.mark.parametrize("setting", sorted({row["setting"] for row in H100}))


@every_setting
def test_the_stand_in_driver_answers_as_an_h100(h100_images, setting):
    variables = dict([setting.split("=")]) if "=" in setting else {}
    code = "start(); show({os.path.basename(f): cu.cuModuleLoad(out(), os.fsencode(f)) for f in sys.argv[1:]})"
    [answers] = with_driver(code, *h100_images, GPUSHIM="off", **variables).json()
    expected = {row["image"]: int(row["cuModuleLoadData"]) for row in H100 if row["setting"] == setting}
    assert answers == {**expected, "broken.ptx": answers["compute_90.ptx"]}  # it compiles nothing


@every_setting
def test_verdicts_agree_with_an_h100(h100_images, setting):
    variables = dict([setting.split("=")]) if "=" in setting else {}
    scanned = Scanned(*h100_images, "--gpu", "H100", "--driver", "580.178.04", **variables)
    verdicts = scanned.verdicts("sm_90")
    codes = {name: code for _, code, name in scanned.loud}
    for name, answer in ((row["image"], row["cuModuleLoadData"]) for row in H100 if row["setting"] == setting):
        if (name, answer) == ("broken.ptx", "218"):  # only compiling it shows that
            continue
        assert verdicts.get(name) in {"0": ["native", "jit"], "200": [None]}.get(answer, ["unrunnable"]), name
        # The driver does not even read PTX that it may not compile. Allowing it would not help this one.
        disabled = "no-kernel-image" if name == "compute_120.ptx" else "jit-disabled"
        assert codes.get(name) == (disabled if answer == "223" else CODES.get(answer)), name


@pytest.mark.full
def test_verdicts_on_the_toolkits_libraries():
    scanned = Scanned(toolkit_libraries(), "--gpu", "61,75,86,90,120")
    found = {re.sub(r"\.so.*", "", name): file["verdicts"] for name, file in scanned.files.items()}
    compared = []
    for row in table("toolkit-verdicts.tsv"):
        name = row.pop("file")
        if any(toolkit_libraries().glob(name if name.endswith(".a") else f"{name}.so*")):
            assert found.get(name, dict.fromkeys(row, "none")) == row, name
            compared.append(name)
    assert {"libcublasLt", "libcufft", "libcufftw", "libcudadevrt.a"} <= set(compared)
    # Users of the GPUs that CUDA 13 dropped must not be sent to update their driver.
    assert all("a newer driver will not help" in finding["details"]["why"] for finding in scanned.findings)


@pytest.mark.full
def test_architecture_lists_agree_with_cuobjdump(tmp_path):
    parts = [cuda_object("sm_80+sm_90a+compute_90"), cuda_object("sm_120+compute_100f", *COMPRESSED, kernel="other")]
    subprocess.run(["ar", "rc", tmp_path / "libboth.a", *parts], check=True)
    files = [
        parts[0],
        tmp_path / "libboth.a",
        cuda_library(tmp_path / "libboth.so", *parts),
        build("answer", "answer.cu", *gencode("sm_86+compute_75")),
        image("sm_80+sm_100+compute_100.fatbin"),
        toolkit_libraries() / "libcudadevrt.a",
        toolkit_libraries() / "libcurand.so",
    ]
    scanned = Scanned(*files, "--gpu", "90")
    cuobjdump = tool_file("cuobjdump-13/bin/cuobjdump")
    for file in files:
        listing = subprocess.check_output([cuobjdump, "-all", "-lelf", "-lptx", file], text=True)
        for field, suffix in [("sass", "cubin"), ("ptx", "ptx")]:
            # Its names leave the `f` out.
            ours = {name.partition("_")[2].rstrip("f") for name in scanned.files[file.name][field]}
            assert ours == set(re.findall(rf"sm_(\d+a?)f?\.{suffix}$", listing, re.MULTILINE)), file


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        pytest.param(["sm_80+sm_90"], {75: "unrunnable", 86: "native", 90: "native", 120: "unrunnable"}, id="cubins"),
        pytest.param(["sm_80+compute_80"], {75: "unrunnable", 80: "native", 90: "jit"}, id="ptx"),
        pytest.param(["sm_80", "sm_90"], {80: "partial", 90: "partial", 75: "unrunnable"}, id="mixed build"),
        pytest.param(["sm_80+sm_90", "sm_90"], {80: "native", 90: "native"}, id="kernels for newer GPUs"),
        pytest.param(["sm_80+sm_90", "sm_80"], {80: "native", 90: "partial"}, id="kernels left behind"),
        pytest.param(["sm_80", "sm_90a"], {80: "native", 90: "partial"}, id="specialised kernels"),
        pytest.param(["sm_80", "sm_90", "sm_75", "sm_120"], {80: "native", 100: "unrunnable"}, id="dispatch"),
        pytest.param(["sm_80"], {87: "unknown", 110: "unrunnable"}, id="embedded parts"),
    ],
)
def test_a_library_is_judged_as_a_whole(tmp_path, parts, expected):
    scanned = Scanned(cuda_library(tmp_path / "libk.so", *parts), "--gpu", ",".join(map(str, expected)))
    assert scanned.of("libk.so") == list(expected.values())
    severities = {"unrunnable": "error", "partial": "warning", "unknown": "warning", "jit": "note"}
    said = {finding["details"]["arch"]: finding["severity"] for finding in scanned.findings}
    assert said == {f"sm_{gpu}": severities[verdict] for gpu, verdict in expected.items() if verdict != "native"}
    assert scanned.status == (1 if "error" in said.values() else 2 if "unknown" in expected.values() else 0)


@pytest.mark.parametrize("flags", [COMPRESSED, (*COMPRESSED, "--compress-mode=speed")], ids=["zstd", "lz4"])
def test_compressed_kernels_are_opened_for_their_names(tmp_path, flags):
    for kernel in ("gemm_sm75_nn", "softmax"):
        cuda_library(tmp_path / f"lib{kernel}.so", "sm_80+sm_90", cuda_object("sm_75", *flags, kernel=kernel))
    scanned = Scanned(tmp_path, "--gpu", "90")
    assert scanned.verdicts("sm_90") == {"libgemm_sm75_nn.so": "native", "libsoftmax.so": "partial"}
    [finding] = scanned.findings
    assert finding["summary"] == "part of libsoftmax.so has no code for sm_90"
    assert (finding["details"]["kernel"], finding["details"]["has"]) == ("softmax", "sm_75; no PTX")


def test_without_zstd_what_needs_a_payload_is_unknown(tmp_path):
    hollow = library(tmp_path / "lib/libzstd.so.1").parent
    file = cuda_library(tmp_path / "libk.so", cuda_object("sm_75", *COMPRESSED, kernel="softmax"))
    assert Scanned(file, "--gpu", "90").of("libk.so") == ["unrunnable"]
    scanned = Scanned(file, "--gpu", "90", LD_LIBRARY_PATH=hollow)
    assert (scanned.status, scanned.of("libk.so")) == (2, ["unknown"])
    assert scanned.findings[0]["details"]["why"] == "libzstd.so.1 is not installed"
    assert Scanned(file, "--gpu", "90", "--require", "runnable", LD_LIBRARY_PATH=hollow).status == 2


def test_fatbins_without_kernels_count_for_nothing(tmp_path):
    # Host code, and the link itself, for nvcc's default of sm_75 with PTX.
    place(build("libk.so", "kernel.cu", cuda_object("sm_80")), tmp_path / "libk.so")
    cuda_library(tmp_path / "libhost.so", cuda_object("sm_80", *COMPRESSED, kernel=None))
    scanned = Scanned(tmp_path, "--gpu", "75,80,90")
    assert list(scanned.files) == ["libk.so"]
    assert scanned.of("libk.so") == ["unrunnable", "native", "unrunnable"]
    assert scanned.findings[0]["details"]["has"] == "sm_80; no PTX"


def test_a_device_linked_library_is_judged_with_its_inputs_ptx(tmp_path):
    flags = ["-rdc=true", "-DKERNEL=first", *gencode("sm_80+compute_80")]
    place(build("libk.so", "kernel.cu", *flags), tmp_path / "libwhole.so")
    place(build("libk.so", "kernel.cu", *flags, cuda_object("sm_80", "-rdc=true")), tmp_path / "libgap.so")
    place(cuda_object("sm_80", "-rdc=true"), tmp_path / "unlinked.o")
    scanned = Scanned(tmp_path, "--gpu", "75,80,90")
    assert scanned.of("libwhole.so") == ["unrunnable", "native", "jit"]
    assert scanned.of("libgap.so") == scanned.of("unlinked.o") == ["unrunnable", "native", "unrunnable"]


def test_a_device_link_of_ptx_alone_is_as_good_as_its_worst_input(tmp_path):
    helper = cuda_object("sm_75+sm_80+sm_90+compute_75", "-rdc=true")
    linked = build("libk.so", "kernel.cu", "-rdc=true", "-DKERNEL=first", *gencode("compute_80"), helper)
    assert Scanned(linked, "--gpu=75,80,90").of("libk.so") == ["unrunnable", "jit", "jit"]


def test_fatbins_outside_their_section_are_found(tmp_path):
    decoy = image("sm_90.fatbin").read_bytes()[:40]
    library_holding(tmp_path / "libloose.so", decoy + b"x" + image("sm_80.fatbin").read_bytes(), ".ldata")
    assert Scanned(tmp_path, "--gpu", "80,90").of("libloose.so") == ["native", "unrunnable"]


def test_a_few_kernels_with_ptx_too_new_for_the_driver(tmp_path):
    file = cuda_library(tmp_path / "libserve.so", "sm_80+sm_90", "sm_80+compute_80")
    old = Scanned(file, "--gpu", "A100,H100", "--driver", "550.54.14")
    assert old.of("libserve.so") == ["native", "partial"]
    assert old.said == [("error", "driver-too-old", "libserve.so"), ("warning", "ptx-too-new", "libserve.so")]
    assert "CUDA 13.0 (580 or later)" in old.findings[1]["details"]["needs"]
    assert Scanned(file, "--gpu", "H100", "--driver", "13.0").said == []


def test_ptx_too_new_is_excused_only_where_a_dispatching_library_left_the_gpu_out(tmp_path):
    dispatch = ["sm_80", "sm_90", "sm_75"]
    cuda_library(tmp_path / "libsparse.so", *dispatch, "sm_80+sm_120+compute_80")
    cuda_library(tmp_path / "libserve.so", *dispatch, "sm_80+sm_86+compute_80")
    scanned = Scanned(tmp_path, "--gpu", "90", "--driver", "12.2")
    assert scanned.verdicts("sm_90") == {"libserve.so": "partial", "libsparse.so": "native"}
