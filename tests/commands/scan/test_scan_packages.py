"""A package's files, weighed together: how severe each one's trouble is, and how it is told."""

import pytest

from support.device_code import COMPRESSED, LZ4, cuda_library, cuda_object, fatbin, image, library_holding, place
from support.libraries import calling, defining, library, record
from support.process import cli
from support.scanning import Scanned

MB = 1 << 20


def package(site, name="pkg", **files):
    """Each file is libNAME.so, with a kernel for these targets. A double underscore in NAME is a directory."""
    for file, targets in files.items():
        folder, _, stem = file.rpartition("__")
        cuda_library(site / name / folder / f"lib{stem}.so", *targets.split())
    record(site, name, "1", name)
    return site


def built_by(path, isa, *archs, size=MB):
    """A library with cubins, and PTX of this version for the last of them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    entries = [*(("cubin", arch, size) for arch in archs), ("ptx", archs[-1], 1000)]
    return library_holding(path, fatbin(*entries, version=isa, flags=LZ4))


def compiler(path, release):
    return library(path, f'const char banner[] = "Cuda compilation tools, release {release}, V{release}.93";')


def test_a_library_that_a_working_package_may_never_call_is_a_warning(tmp_path):
    site = package(tmp_path, core="sm_75+sm_90", attention="sm_80+sm_90")
    scanned = Scanned(site, "--gpu=T4,H100,V100")
    assert scanned.row("pkg") == ["partial", "native", "unrunnable"]
    assert [(each["severity"], each["details"]["arch"]) for each in scanned.findings] == [
        *[("error", "sm_70")] * 2,
        ("warning", "sm_75"),
    ]
    assert Scanned(site, "--gpu=T4").status == 0
    assert Scanned(site, "--gpu=T4", "--require=runnable").said == [("error", "no-kernel-image", "libattention.so")]
    assert Scanned(site / "pkg/libattention.so", "--gpu=T4").status == 1


def test_an_old_driver_does_not_put_the_blame_on_a_library_for_other_gpus(tmp_path):
    site = package(tmp_path, core="sm_75+sm_80", attention="sm_80", hopper="sm_90a")
    old = Scanned(site, "--gpu=T4@550,A100@550")
    assert old.row("pkg") == ["unrunnable"] * 2
    assert {code for severity, code, _ in old.said if severity == "error"} == {"driver-too-old"}
    lacking = [("warning", "no-kernel-image", "libattention.so")]
    assert [each for each in old.loud if each[0] != "error"] == Scanned(site, "--gpu=T4@580,A100@580").loud == lacking
    assert ("error", "no-kernel-image", "libcore.so") in Scanned(site, "--gpu=V100@550").said


@pytest.mark.parametrize(("code", "status", "cell"), [("jit-only", 0, "ignored"), ("no-kernel-image", 1, "jit")])
def test_a_library_with_only_ptx_is_ignored_by_its_own_code(tmp_path, code, status, cell):
    scanned = Scanned(package(tmp_path, core="compute_80"), "--gpu=H100", "--require=native", f"--ignore={code}")
    assert (scanned.status, scanned.row("pkg")) == (status, [cell])


def test_a_partial_library_fails_only_the_gate(tmp_path):
    site = package(tmp_path, core="sm_80+sm_90 sm_80")
    assert Scanned(site, "--gpu=90").said == [("warning", "no-kernel-image", "libcore.so")]
    assert Scanned(site, "--gpu=90", "--require=runnable").status == 1


@pytest.mark.parametrize(("helper_size", "severity"), [(MB, "error"), (50 * MB, "warning")])
def test_a_small_helper_with_ptx_does_not_make_a_package_run(tmp_path, helper_size, severity):
    (tmp_path / "pkg").mkdir()
    library_holding(tmp_path / "pkg/libops.so", fatbin(("cubin", 90, 100 * MB)))
    library_holding(tmp_path / "pkg/libhelper.so", fatbin(("ptx", 80, helper_size // 10)) * 10)
    record(tmp_path, "pkg", "1", "pkg")
    assert (severity, "no-kernel-image", "libops.so") in Scanned(tmp_path, "--gpu=120").said


@pytest.mark.parametrize(("ptx_size", "verdicts"), [(5000, ["unrunnable"] * 2), (MB, ["unrunnable", "partial"])])
def test_a_stub_with_ptx_does_not_make_a_library_run(tmp_path, ptx_size, verdicts):
    kernels = fatbin(("cubin", 75, 100 * MB), ("ptx", 100, 100 * MB), version=(8, 8), flags=LZ4)
    stub = fatbin(("ptx", 50, ptx_size), ("ptx", 75, ptx_size), ("ptx", 100, ptx_size), version=(8, 8), flags=LZ4)
    scanned = Scanned(library_holding(tmp_path / "libk.so", kernels + stub), "--gpu=V100@535,V100@580")
    assert scanned.of("libk.so") == verdicts
    assert scanned.findings[0]["code"] == ("no-kernel-image" if ptx_size == 5000 else "ptx-too-new")


@pytest.mark.parametrize(
    ("source", "row"), [(calling("nvrtcCompileProgram"), ["unrunnable", "partial"]), ("", ["unrunnable"] * 2)]
)
def test_a_library_that_calls_nvrtc_may_do_without_its_kernels(tmp_path, source, row):
    """This one is for CUDA 13, whose NVRTC cannot build for a V100."""
    nvrtc = library(tmp_path / "elsewhere/libnvrtc.so.13", defining("nvrtcCompileProgram"))
    site = tmp_path / "site"
    library(
        site / "pkg/libk.so", source, links=[cuda_object("sm_80"), nvrtc], flags=["-Wl,--unresolved-symbols=ignore-all"]
    )
    record(site, "pkg", "1", "pkg")
    assert Scanned(site, "--gpu=V100,T4").row("pkg") == row
    assert Scanned(site, "--gpu=T4").status == (0 if source else 1)
    assert Scanned(site, "--gpu=T4", "--require=runnable").status == Scanned(site, "--gpu=T4@550").status == 1


@pytest.mark.parametrize(("newer", "verdict"), [(5 * MB, "native"), (50 * MB, "partial")])
def test_a_small_fatbin_that_fits_does_not_excuse_the_bulk_of_a_library(tmp_path, newer, verdict):
    data = fatbin(("cubin", 70, MB), ("cubin", 80, MB)) + fatbin(("cubin", 80, newer))
    scanned = Scanned(library_holding(tmp_path / "libk.so", data), "--gpu=V100,A100", "--require=native")
    assert (scanned.of("libk.so"), scanned.status) == ([verdict, "native"], verdict != "native")


@pytest.mark.parametrize(("size", "verdict", "oldest"), [(MB, "native", 525), (12 * MB, "jit", 575)])
def test_a_library_that_is_mostly_ptx_is_compiled_and_needs_the_driver_for_that(tmp_path, size, verdict, oldest):
    (tmp_path / "pkg").mkdir()
    bulk = fatbin(("cubin", 90, size), ("ptx", 90, size), version=(8, 8), flags=LZ4)
    library_holding(tmp_path / "pkg/libk.so", bulk + fatbin(("cubin", 90, MB), ("cubin", 100, MB), flags=LZ4))
    scanned = Scanned(package(tmp_path), "--gpu=H100@580,B200@570,B200@580")
    assert scanned.row("pkg") == ["native", "partial", verdict]
    assert scanned.json["packages"][0]["oldest_driver"] == oldest
    compiled = [each["summary"] for each in scanned.findings if each["code"] == "jit-only"]
    assert [text.startswith("most of libk.so has only PTX") for text in compiled] == [True] * (verdict == "jit")


@pytest.fixture(scope="module")
def nvrtc(tmp_path_factory):
    source = defining("nvrtcCompileProgram", "nvrtcGetPTX", "nvrtcGetCUBIN")
    banner = 'const char banner[] = "Cuda compilation tools, release 12.9, V12.9.86";'
    return library(tmp_path_factory.mktemp("nvrtc") / "libnvrtc.so.12", source + banner)


@pytest.mark.parametrize(("size", "cell", "status"), [(10 * MB, "partial", 0), (100 * MB, "unrunnable", 1)])
def test_calling_nvrtc_does_not_excuse_a_large_library(tmp_path, nvrtc, size, cell, status):
    (tmp_path / "blob").write_bytes(fatbin(("cubin", 75, size)))
    kernels = f'asm(".section .nv_fatbin,\\"a\\"; .incbin \\"{tmp_path}/blob\\"; .previous");'
    library(tmp_path / "site/pkg/libk.so", kernels + calling("nvrtcCompileProgram"), links=[nvrtc])
    scanned = Scanned(package(tmp_path / "site"), "--gpu=V100")
    assert (scanned.row("pkg"), scanned.status) == ([cell], status)


def test_ptx_from_an_nvrtc_that_is_newer_than_the_driver(tmp_path, nvrtc):
    place(nvrtc, tmp_path / "nvidia_cuda_nvrtc_cu12/libnvrtc.so.12")
    library(tmp_path / "ptx/libk.so", calling("nvrtcGetPTX"), links=[nvrtc])
    both = "void nvrtcGetPTX(void), nvrtcGetCUBIN(void); void f(void) { nvrtcGetPTX(); nvrtcGetCUBIN(); }"
    library(tmp_path / "cubin/libk.so", both, links=[nvrtc])
    for name in ("nvidia_cuda_nvrtc_cu12", "ptx", "cubin"):
        package(tmp_path, name)
    scanned = Scanned(tmp_path, "--gpu=H100@550,H100@575")
    assert (scanned.row("ptx"), scanned.row("cubin")) == (["unrunnable", "run time"], ["run time"] * 2)
    assert (scanned.status, scanned.loud) == (1, [("error", "ptx-too-new", "libk.so")])
    assert scanned.findings[0]["help"].startswith("install nvidia-cuda-nvrtc-cu12 12.4 or older")
    assert {each["package"]: each["oldest_driver"] for each in scanned.json["packages"]}["ptx 1"] == 575
    assert Scanned(tmp_path, "--gpu=H100").json["needed_driver"]["branch"] == 575


def test_without_a_driver_it_says_which_is_needed(tmp_path):
    built_by(tmp_path / "pkg/libk_cuda124.so", (8, 4), 80)
    built_by(tmp_path / "pkg/libk_cuda132.so", (9, 2), 80)
    package(tmp_path)
    assert Scanned(tmp_path, "--gpu=H100").json["needed_driver"]["branch"] == 550  # the older build will do
    loose = built_by(tmp_path / "libops.so", (9, 2), 80)
    assert Scanned(tmp_path, "--gpu=H100").json["needed_driver"] == {
        "driver": "13.2",
        "branch": 595,
        "file": str(loose),
    }
    assert "needs driver 595 or later, because of libops.so" in cli("scan", tmp_path, "--gpu=H100").stdout
    assert "needs driver 580 or later" in cli("scan", tmp_path, "--gpu=A100").stdout
    assert "needs driver" not in cli("scan", tmp_path, "--gpu=H100", "--driver=595").stdout


def test_a_bundled_library_does_not_make_a_package_run(tmp_path):
    site = package(tmp_path, core="sm_80", cupti="sm_80+sm_90")
    assert Scanned(site, "--gpu=90").said == [("error", "no-kernel-image", "libcore.so")]


def test_extras_for_the_newest_gpus_alone_are_not_all_of_a_package(tmp_path):
    site = package(tmp_path, cutlass="sm_90a", mxfp8="sm_100+sm_120")
    assert {severity for severity, _, _ in Scanned(site, "--gpu=A100").said} == {"warning"}


def test_libraries_for_different_cuda_releases_are_alternatives(tmp_path):
    built_by(tmp_path / "pkg/libk_cuda124.so", (8, 4), 70, 90, size=20 * MB)
    built_by(tmp_path / "pkg/libk_cuda130.so", (9, 0), 75, 90, 100)
    record(tmp_path, "pkg", "1", "pkg")
    scanned = Scanned(tmp_path, "--gpu=V100@535,H100@550,B200@580", "--require=native")
    assert (scanned.loud, scanned.row("pkg")) == ([], ["native"] * 3)
    assert scanned.json["packages"][0]["oldest_driver"] == 550  # for the older one's PTX, on a B200
    assert Scanned(tmp_path, "--gpu=P100@535").status == 1


def test_libraries_for_different_gpus_are_alternatives_but_numbered_ones_are_not(tmp_path):
    site = package(tmp_path, sm80__ops="sm_80", sm90__ops="sm_90", fa2="sm_80", fa3="sm_90")
    assert Scanned(site, "--gpu=90").loud == [("warning", "no-kernel-image", "libfa2.so")]


def test_loose_ptx_decides_nothing(tmp_path):
    place(image("compute_120.ptx"), tmp_path / "pkg/data/k.ptx")
    record(tmp_path, "pkg", "1", "pkg")
    scanned = Scanned(tmp_path, "--gpu=A100")
    assert (scanned.loud, scanned.row("pkg")) == ([], ["run time"])
    assert "pkg 1 compiles at run time" in cli("scan", tmp_path, "--gpu=A100").stdout
    assert Scanned(tmp_path / "pkg/data/k.ptx", "--gpu=A100").status == 1
    assert Scanned(tmp_path, "--gpu=A100", "--require=runnable").status == 1


def test_loose_cubins_are_chosen_among(tmp_path):
    for name, arch in [("a", 80), ("b", 90)]:
        place(image(f"sm_{arch}.cubin"), tmp_path / f"pkg/{name}.cubin")
    record(tmp_path, "pkg", "1", "pkg")
    assert Scanned(tmp_path, "--gpu=80,90").loud == []
    assert Scanned(tmp_path, "--gpu=75").row("pkg") == ["unrunnable"]


def test_source_shows_compiling_only_in_a_package_without_kernels(tmp_path):
    for name in ("jit", "aot"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "k.cu").touch()
    record(tmp_path, "jit", "1", "jit")
    scanned = Scanned(package(tmp_path, "aot", core="sm_80"), "--gpu=80")
    assert (scanned.row("jit"), scanned.row("aot")) == (["run time"], ["native"])
    assert scanned.said == [("note", "compiled-at-run-time", "k.cu")]


@pytest.mark.parametrize("name", ["ptxas", "libnvrtc-a1f1e7d6.so.12"])
def test_a_bundled_compiler_that_cannot_build_for_the_gpu(tmp_path, name):
    compiler(tmp_path / "pkg" / name, "12.8")
    site = package(tmp_path, cupti="sm_90+sm_100")
    scanned = Scanned(site, "--gpu=B200,B300")
    assert (scanned.row("pkg"), scanned.loud) == (["run time", "no compiler"], [("warning", "bundled-compiler", name)])
    assert scanned.findings[0]["details"]["needs"] == "CUDA 12.9 or later"


def test_one_fitting_compiler_is_enough(tmp_path):
    compiler(tmp_path / "pkg/ptxas", "12.8")
    compiler(tmp_path / "pkg/ptxas-blackwell", "13.1")
    assert Scanned(package(tmp_path), "--gpu=V100,B300").loud == []


@pytest.mark.parametrize("flags", [(), COMPRESSED])
def test_a_large_table_is_no_kernel(tmp_path, flags):
    data = cuda_object("sm_75+compute_75", "-DTABLE=50000", *flags, kernel=None)
    cuda_library(tmp_path / "librand.so", "sm_90", data)
    cuda_library(tmp_path / "libold.so", "sm_80", data)
    scanned = Scanned(tmp_path, "--gpu=90")
    assert scanned.verdicts("sm_90") == {"libold.so": "unrunnable", "librand.so": "native"}


def test_the_kernels_that_are_named_are_the_commonest(tmp_path):
    empty = "_ZN3cub11EmptyKernelIvEEvv"
    kernels = [empty, "aside", *(f"_Z6MarlinILi{n}EEvv" for n in range(2))]
    cuda_library(tmp_path / "libk.so", "sm_80+sm_90", *(cuda_object("sm_80", kernel=name) for name in kernels))
    cuda_library(tmp_path / "libcub.so", "sm_80+sm_90", cuda_object("sm_80", kernel=empty))
    [finding] = Scanned(tmp_path, "--gpu=90").findings
    assert (finding["details"]["kernel"], finding["details"]["kernels"]) == ("Marlin<…>", ["Marlin<…>", "aside"])


def test_what_is_ignored_does_not_colour_the_table(tmp_path):
    site = package(tmp_path, core="sm_80+sm_90", side="sm_80")
    assert Scanned(site, "--gpu=90,75", "--ignore=no-kernel-image:*side*").row("pkg") == ["native", "unrunnable"]
    assert Scanned(site, "--gpu=75", GPUSHIM_IGNORE="no-kernel-image").row("pkg") == ["ignored"]


def test_each_cause_is_told_once_and_files_are_told_apart(tmp_path):
    site = package(tmp_path, a__ops="sm_90", b__ops="sm_90")
    lines = cli("scan", site, "--gpu=V100,T4,A100,H100,B200,5090").stdout.splitlines()
    assert sorted(line.partition(": ")[2] for line in lines if line.startswith("gpushim")) == [
        "error[no-kernel-image]: a/libops.so has no code for sm_100, sm_120",
        "error[no-kernel-image]: a/libops.so has no code for sm_70, sm_75, sm_80",
    ]
    assert lines.count("  also:    b/libops.so") == 2


def test_nvidias_packages_share_one_finding(tmp_path):
    for name in ("cublas", "cufft", "cusparse"):
        package(tmp_path, f"nvidia_{name}", **{name: "sm_80"})
    text = cli("scan", tmp_path, "--gpu=V100").stdout
    assert (text.count("error["), "likewise nvidia_cufft, nvidia_cusparse" in text) == (1, True)


def test_nvidias_packages_with_different_fixes_do_not(tmp_path):
    for name in ("cublas", "nccl_cu13", "cudnn_cu13", "cufft_cu12"):
        package(tmp_path, f"nvidia_{name}", **{name.partition("_")[0]: "sm_80"})
    lines = cli("scan", tmp_path, "--gpu=V100").stdout.splitlines()
    assert len({line for line in lines if line.startswith("  help:")}) == sum("error[" in line for line in lines) == 3
    assert [line for line in lines if "likewise" in line] == ["  also:    likewise nvidia_nccl_cu13"]


def test_the_fix_fits_who_built_the_file(tmp_path):
    c10 = library(tmp_path / "elsewhere/libc10.so")
    site = tmp_path / "site"
    library(site / "ops/_C.so", links=[cuda_object("sm_80"), c10], flags=["-Wl,--unresolved-symbols=ignore-all"])
    record(site, "ops", "1", "ops")
    package(site, "nvidia_cudnn_cu13", cudnn_ops="sm_80")
    package(site, "cutensor_cu12", cutensorMg="sm_80")
    package(site, "cutensor_cu13", cutensor="sm_80")
    package(site, "torch", torch_cuda="sm_80")
    package(site, "faiss", faiss="sm_80")
    assert {each["details"]["package"]: each["help"] for each in Scanned(site, "--gpu=V100").findings} == {
        "ops 1": 'install a build of ops for sm_70, or rebuild it with TORCH_CUDA_ARCH_LIST="7.0" and CUDA 12 or older',
        "nvidia_cudnn_cu13 1": "install nvidia-cudnn-cu12 (cuDNN 9.10 or older), "
        "and builds for CUDA 12 of what uses it",
        "cutensor_cu12 1": "install an older release of cutensor-cu12 that supports sm_70",
        "cutensor_cu13 1": "install cutensor-cu12, and builds for CUDA 12 of what uses it",
        "torch 1": "install a build of torch for sm_70 (one for CUDA 12 or older)",
        "faiss 1": "install a build of faiss for sm_70, or rebuild it with nvcc -arch=sm_70 and CUDA 12 or older",
    }


@pytest.mark.parametrize(
    ("gpus", "toolkit"),
    [("V100,B300", "CUDA 12, from 12.9 on"), ("V100,Rubin", "CUDA 12 or older for the old GPUs")],
)
def test_the_fix_for_old_and_new_gpus_names_a_toolkit_that_builds_for_them(tmp_path, gpus, toolkit):
    library_holding(tmp_path / "libk.so", fatbin(("ptx", 60, 20 * MB), version=(8, 0), flags=LZ4))
    assert f"and {toolkit}" in cli("scan", tmp_path, f"--gpu={gpus}").stdout
