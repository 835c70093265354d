"""`gpushim toolchain` against real toolkits and compilers. What it calls broken or working is then compiled."""

import os
import re
import shutil

import pytest

from support import toolchain as helpers
from support.process import SELFTEST, cli, python, run
from support.toolchain import (
    K2_ARCHS,
    compile_with,
    first_on_path,
    gcc_claiming,
    install_pytorch,
    review,
    script,
    write,
)
from support.tools import program

pytestmark = pytest.mark.full
nvcc12, nvcc13, gcc13, site = helpers.nvcc12, helpers.nvcc13, helpers.gcc13, helpers.site


def test_three_faults_are_named_before_compiling_and_the_command_compiles(nvcc12, site, tmp_path):
    install_pytorch(site, "12.0")
    arguments = ["--archs", K2_ARCHS, "--gpu", "sm_90", "--std", "14"]
    report = review(nvcc12, *arguments)
    assert report["codes"] == [("cxx-standard", "error"), ("unsupported-arch", "error"), ("jit-only", "warning")]
    standard, refused, slow = report["findings"]
    assert "-std=c++17" in standard["help"]
    assert refused["details"]["archs"] == ["sm_35"]
    assert "an older toolkit" in refused["details"]["why"]
    assert "sm_90" in slow["summary"]
    environment = report["settings"]["environment"]
    assert environment["TORCH_CUDA_ARCH_LIST"] == "5.0;5.2;6.0;6.1;7.0;7.5;8.0;8.6+PTX;9.0"
    assert environment["CUDAARCHS"] == "50-real;52-real;60-real;61-real;70-real;75-real;80-real;86;90-real"
    assert "compute_35" in compile_with(tmp_path, nvcc12, "-arch=compute_35").stderr
    assert "#error old" in compile_with(tmp_path, nvcc12, "-std=c++14").stderr

    assert compile_with(tmp_path, *report["settings"]["nvcc"]).status == 0
    assert review(nvcc12, "--gpu", "sm_90", "--std", "17", **report["settings"]["environment"])["codes"] == []


def test_the_printed_cmake_settings_build_with_nvcc_13(nvcc13, tmp_path):
    report = review(nvcc13, "--archs", K2_ARCHS, "--gpu", "H100", "--std", "17")
    assert report["findings"][0]["details"]["archs"] == ["sm_35", "sm_50", "sm_52", "sm_60", "sm_61", "sm_70"]
    write(tmp_path / "kernel.cu", "__global__ void scale(float* x) { *x *= 2; }\n")
    write(
        tmp_path / "CMakeLists.txt", "cmake_minimum_required(VERSION 3.20)\nproject(k CUDA)\nadd_library(k kernel.cu)\n"
    )
    assert run(program("cmake"), "-B", "out", "-G", "Ninja", *report["settings"]["cmake"], cwd=tmp_path).status == 0
    built = run("cmake", "--build", "out", "--verbose", cwd=tmp_path)
    assert built.status == 0
    assert re.findall(r"sm_\d+", built.stdout) == ["sm_75", "sm_80", "sm_86", "sm_90"]


@pytest.mark.parametrize(
    ("typed", "images"),
    [
        ("8.0;8.6+PTX", "sm_80 sm_86 compute_86"),
        (' "8.0, 8.6 + ptx;" \r\n', "sm_80 sm_86 compute_86"),
        ("export TORCH_CUDA_ARCH_LIST='8.0 8.6+PTX'", "sm_80 sm_86 compute_86"),
        ("Ampere", "sm_80 sm_86 compute_86"),
        ("-DCMAKE_CUDA_ARCHITECTURES=80-real;86", "sm_80 sm_86 compute_86"),
        ("['sm_80', 'sm_86', 'compute_86']", "sm_80 sm_86 compute_86"),
        ("80-virtual;90a-real;10.0f", "compute_80 sm_90a sm_100f"),
        ("-arch=sm_86", "sm_86 compute_86"),
        ("-arch sm_90a", "compute_90 sm_90a compute_90a"),
        ("-arch=compute_80 -code=sm_80,sm_86", "sm_80 sm_86"),
        (
            "-gencode arch=compute_80,code=sm_86 \\\n -gencode=arch=compute_90,code=[sm_90,compute_90]",
            "sm_86 sm_90 compute_90",
        ),
        ('--generate-code=arch=compute_90,code=\\"sm_90,compute_90\\"', "sm_90 compute_90"),
    ],
)
def test_every_spelling_is_read(nvcc13, typed, images):
    report = review(nvcc13, f"--archs={typed}")
    assert (report["archs"], report["codes"]) == (images.split(), [])


def images_without_nvcc(*lists, **variables):
    code = """
        import sys
        from gpushim._toolchain import check
        for typed in sys.argv[1:]:
            print(*sorted(check(typed).images))
    """
    return python(code, *lists, CUDA_HOME="/nowhere", **variables).stdout.splitlines()


@pytest.mark.parametrize(
    "variables", [{}, {"NVCC_PREPEND_FLAGS": "-O2 -arch=sm_75", "NVCC_APPEND_FLAGS": "-arch compute_80"}]
)
def test_flags_together_mean_what_they_mean_to_nvcc(nvcc13, variables):
    lists = [
        "-arch=sm_80 -arch=sm_90",
        "-arch=all-major --gpu-architecture sm_86",
        "-arch=sm_80 -gencode arch=compute_90,code=sm_90 -arch=sm_86",
        "-arch=compute_75 -code=sm_86 -arch=compute_80 -code=sm_80,compute_80",
        "-gencode code=sm_86,arch=compute_80 -gencode arch=compute_100f,code=sm_103",
        "-arch=compute_90a",
    ]
    plans = [run(nvcc13, "--dryrun", *flags.split(), "-c", "x.cu", **variables).stderr for flags in lists]
    assert images_without_nvcc(*lists, **variables) == [" ".join(sorted(images_in(plan))) for plan in plans]


def test_an_arch_that_nvcc_drops_is_named(nvcc13):
    report = review(nvcc13, "--archs=-arch=sm_80 -arch=sm_90", "--gpu=A100")
    assert report["codes"] == [("arch-not-covered", "warning"), ("arch-not-covered", "error")]
    assert report["findings"][0]["summary"].endswith("-arch=sm_90 drops -arch=sm_80")


def test_flags_that_nvcc_refuses_together(nvcc13):
    code = """
        import sys
        from gpushim._toolchain import check
        for typed in sys.argv[1:]:
            print(*[finding.details["why"].split()[0] for finding in check(typed).findings])
    """
    expected = {
        "-gencode arch=compute_90,code=sm_80": "Incompatible",
        "-arch=sm_80,sm_90": "Unsupported",
        "-arch=sm_80 -code=sm_80": "Value",
        "-code=sm_80": "-arch",
        "-arch=sm_80 -arch=sm_80": "",
        "['-gencode', 'arch=compute_80,code=[sm_80, sm_86]', '-gencode=arch=compute_90,code=lto_90']": "",
    }
    assert python(code, *expected, PATH=first_on_path(nvcc13)).stdout.splitlines() == list(expected.values())


def test_cache_lines_as_cmake_writes_them():
    lines = [
        "CMAKE_CUDA_ARCHITECTURES:UNINITIALIZED=80-real;90",
        "-DCMAKE_CUDA_ARCHITECTURES:INTERNAL=80-real;90",
        "//No help, variable specified on the command line.\r\nCMAKE_CUDA_ARCHITECTURES:STRING=80-real;90\r\n",
        "build/CMakeCache.txt:CMAKE_CUDA_ARCHITECTURES:STRING=80-real;90\n"
        "build/CMakeCache.txt:CMAKE_CUDA_ARCHITECTURES-ADVANCED:INTERNAL=1",
    ]
    assert images_without_nvcc(*lines) == ["compute_90 sm_80 sm_90"] * len(lines)


def test_repeated_gpus_are_not_read_as_one_name():
    assert cli("toolchain", "--json", "--gpu=H100", "--gpu=80", CUDA_HOME="/nope").json()["gpus"] == ["sm_90", "sm_80"]
    assert "write sm_80" in cli("toolchain", "--gpu", "H100", "80").stderr


def test_a_shown_fault_beats_a_missing_nvcc(site):
    install_pytorch(site, "12.0")
    for standard, status in [("17", 2), ("CMAKE_CUDA_STANDARD:UNINITIALIZED=14", 1)]:
        assert cli("toolchain", "--std", standard, CUDA_HOME="/nope").status == status


def test_gpus_that_a_broken_driver_hides_are_not_judged(nvcc13):
    result = cli("toolchain", PATH=first_on_path(nvcc13), LD_LIBRARY_PATH=SELFTEST, STAND_IN_FAIL="cuInit=803")
    assert (result.status, "CUDA did not start" in result.stderr) == (2, True)


def images_in(plan):
    kinds = {"elf": "sm", "ptx": "compute"}
    return {f"{kinds[kind]}_{arch}" for kind, arch in re.findall(r"kind=(elf|ptx),sm=(\w+)", plan)}


@pytest.mark.parametrize("toolkit", ["nvcc12", "nvcc13"])
@pytest.mark.parametrize("flag", ["-arch=all", "-arch=all-major", "-arch=sm_90a", "-arch=compute_80"])
def test_a_shorthand_means_what_it_means_to_nvcc(request, toolkit, flag):
    nvcc = request.getfixturevalue(toolkit)
    plan = run(nvcc, "--dryrun", flag, "-c", "x.cu").stderr
    assert set(review(nvcc, f"--archs={flag}")["archs"]) == images_in(plan)


@pytest.mark.parametrize(
    ("archs", "gpu", "codes", "working"),
    [
        ("8.0", "sm_86", [], "8.0"),
        ("9.0a", "H100", [], "9.0a"),
        ("8.0;8.6", "sm_90", [("arch-not-covered", "error")], "8.0;8.6;9.0"),
        ("9.0a+PTX", "B200", [("arch-not-covered", "error")], "9.0a+PTX;10.0"),
        ("8.0+PTX", "sm_90", [("jit-only", "warning")], "8.0+PTX;9.0"),
        ("7.0+PTX;8.0", "A100", [("unsupported-arch", "error")], "8.0+PTX"),
        ("-gencode arch=compute_70,code=sm_80", "A100", [("unsupported-arch", "error")], "8.0"),
        ("native", "sm_90", [("arch-not-covered", "warning"), ("jit-only", "warning")], "9.0+PTX"),
    ],
)
def test_the_list_must_cover_the_gpu(nvcc13, archs, gpu, codes, working):
    report = review(nvcc13, f"--archs={archs}", "--gpu", gpu)
    assert (report["codes"], report["settings"]["environment"]["TORCH_CUDA_ARCH_LIST"]) == (codes, working)


def test_a_gpu_that_the_toolkit_has_dropped_needs_an_older_one(nvcc12, nvcc13):
    (finding,) = review(nvcc13, "--gpu", "V100", TORCH_CUDA_ARCH_LIST=None)["findings"]
    assert (finding["code"], "older toolkit" in finding["help"]) == ("arch-not-covered", True)
    assert review(nvcc12, "--gpu", "V100", TORCH_CUDA_ARCH_LIST=None)["codes"] == []


def test_a_gpu_newer_than_the_toolkit_gets_ptx(nvcc12):
    report = review(nvcc12, "--archs", "9.0;12.0", "--gpu", "sm_120")
    assert report["codes"] == [("unsupported-arch", "error"), ("arch-not-covered", "error")]
    assert report["settings"]["environment"]["TORCH_CUDA_ARCH_LIST"] == "9.0+PTX"


def test_this_machines_gpus_and_driver_are_the_default(nvcc13):
    machine = {"LD_LIBRARY_PATH": SELFTEST, "CUDA_VISIBLE_DEVICES": None, "STAND_IN_GPUS": "86,90"}
    report = review(nvcc13, "--archs", "native", **machine)
    assert (report["gpus"], report["archs"], report["codes"]) == (["sm_86", "sm_90"], ["sm_86", "sm_90"], [])
    assert review(nvcc13, "--archs", "86", STAND_IN_VERSION=12040, **machine)["codes"] == [("ptx-too-new", "error")]
    assert any("--gpu" in reason for reason in review(nvcc13)["skipped"])


@pytest.mark.parametrize(
    ("variables", "codes"),
    [
        ({"TORCH_CUDA_ARCH_LIST": "8.0 9.0+PTX", "CUDAARCHS": "80-real;90"}, []),
        ({"TORCH_CUDA_ARCH_LIST": "", "CUDAARCHS": "OFF"}, []),
        ({"TORCH_CUDA_ARCH_LIST": "8.0", "CUDAARCHS": "35"}, [("unsupported-arch", "error")]),
        ({"TORCH_CUDA_ARCH_LIST": "fastest"}, [("unsupported-arch", "error")]),
        ({"TORCH_CUDA_ARCH_LIST": "8.0,9.0"}, [("unsupported-arch", "warning")]),
        ({"CUDAARCHS": "8.0"}, [("unsupported-arch", "warning")]),
    ],
)
def test_each_variable_is_held_to_its_readers_spelling(nvcc13, variables, codes):
    assert review(nvcc13, **variables)["codes"] == codes


def test_the_installed_pytorch_decides_names_and_limits(nvcc13, site):
    install_pytorch(site, "13.0")
    assert review(nvcc13, "--archs", "blackwell")["archs"] == ["sm_100", "sm_120", "compute_120"]
    (finding,) = review(nvcc13, TORCH_CUDA_ARCH_LIST="9.0;10.0f")["findings"]
    assert finding["summary"].endswith("does not know 10.0f")
    assert review(nvcc13, TORCH_CUDA_ARCH_LIST="9.0")["codes"] == []


@pytest.mark.parametrize("name", ["CC", "CUDAHOSTCXX", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"])
def test_a_compiler_too_new_for_nvcc_is_named_with_one_that_fits(nvcc12, nvcc13, gcc13, tmp_path, name):
    variables = {name: f"-ccbin={gcc13}" if "FLAGS" in name else gcc13}
    report = review(nvcc12, "--archs", "8.0", **variables)
    (finding,) = report["findings"]
    assert re.fullmatch(r"gcc 13\S+ is too new for nvcc 12.0", finding["summary"])
    assert (finding["details"]["file"], finding["details"]["needs"]) == (str(gcc13), "gcc 6 to 12")
    assert name in finding["details"]["found"]
    assert report["settings"]["environment"]["CUDAHOSTCXX"] in finding["help"]

    fixed = {**variables, **report["settings"]["environment"]}
    assert "unsupported GNU version" in compile_with(tmp_path, nvcc12, "-ccbin", gcc13).stderr
    assert compile_with(tmp_path, *report["settings"]["nvcc"], **fixed).status == 0
    assert review(nvcc12, **fixed)["codes"] == []
    assert review(nvcc13, **variables)["codes"] == []


def test_the_upper_limit_binds_only_nvccs_compiler_and_can_be_waived(nvcc12, gcc13, tmp_path):
    assert review(nvcc12, CXX=gcc13)["codes"] == []
    waived = review(nvcc12, CC=gcc13, NVCC_APPEND_FLAGS="-allow-unsupported-compiler")
    # The waiver lifts the limit, but this pair really cannot compile.
    assert waived["codes"] == [("host-compiler", "note"), ("host-compiler", "error")]
    assert compile_with(tmp_path, nvcc12, "-ccbin", gcc13, "-allow-unsupported-compiler").status != 0


def test_clangs_limit_is_its_own(nvcc12, nvcc13, tmp_path):
    newer = script(
        tmp_path / "clang++", f'[ "$1" = --version ] && echo "clang version 15.0.7" || exec {program("clang++")} "$@"'
    )
    assert review(nvcc12, CUDAHOSTCXX=newer)["findings"][0]["details"]["needs"] == "clang 14 or earlier"
    assert review(nvcc13, CUDAHOSTCXX=newer)["codes"] == []
    assert review(nvcc13, CUDAHOSTCXX="clang++")["tools"]["host compiler"]["version"].startswith("clang ")


@pytest.mark.parametrize("way", ["CC", "CXX", "c++", "gcc"])
def test_an_ancient_gcc_is_picked_although_a_newer_one_is_on_path(nvcc13, tmp_path, way):
    old = gcc_claiming(tmp_path / "old tools" / (way if way.islower() else "g++"), "4.4.7")
    report = review(nvcc13, **({"PATH": first_on_path(nvcc13, old)} if way.islower() else {way: old}))
    (finding,) = report["findings"]
    assert (finding["code"], finding["details"]["file"]) == ("host-compiler", str(old))
    assert "gcc 4.4.7 is too old" in finding["summary"]
    assert os.path.realpath(program("g++")) == os.path.realpath(report["settings"]["environment"]["CXX"])


def test_a_gcc_in_nvccs_own_directory_wins_over_path(nvcc12, gcc13, tmp_path):
    home = tmp_path / "cuda"
    shutil.copytree(nvcc12.parents[1], home, symlinks=True, copy_function=os.symlink)
    hidden = script(home / "bin/gcc", f'exec {gcc13} "$@"')
    (finding,) = review(nvcc12, CUDACXX=home / "bin/nvcc")["findings"]
    assert os.path.samefile(finding["details"]["file"], hidden)


def test_a_compiler_that_cannot_run_is_an_error_and_a_launcher_is_not(nvcc13, tmp_path):
    without_cxx = script(
        tmp_path / "gcc", f'[ "$1" = --version ] && exec {program("gcc")} "$1"; echo no cc1plus >&2; exit 1'
    )
    assert "no cc1plus" in review(nvcc13, CC=without_cxx)["findings"][0]["details"]["evidence"]
    for name in ["CUDAHOSTCXX", "CXX"]:
        assert review(nvcc13, **{name: "/nowhere/g++"})["codes"] == [("host-compiler", "error")]
    assert review(nvcc13, CC="ccache gcc", CXX=" ccache g++ -O2")["codes"] == []


def test_another_major_release_than_pytorchs_is_an_error_that_names_a_match(nvcc12, nvcc13, site):
    install_pytorch(site, "12.1")
    report = review(nvcc13, "--archs", "7.0", PATH=first_on_path(nvcc13, nvcc12))
    assert report["codes"][0] == ("toolkit-mismatch", "error")
    assert f"CUDA_HOME to {nvcc12.parents[1]}" in report["findings"][0]["help"]
    assert report["settings"]["nvcc"][:2] == [str(nvcc12), "-gencode=arch=compute_70,code=sm_70"]
    assert review(nvcc13, **report["settings"]["environment"])["codes"] == [("toolkit-mismatch", "warning")]
    install_pytorch(site, "12.0")
    assert review(nvcc12)["codes"] == []


def test_a_wrapper_around_nvcc_is_not_taken_for_a_toolkit(nvcc12, nvcc13, site, tmp_path):
    install_pytorch(site, "12.0")
    wrapper = script(tmp_path / "wrappers/nvcc", f'exec {nvcc12} "$@"')
    settings = review(nvcc13, CUDACXX=wrapper)["settings"]["environment"]
    assert (settings["PYTORCH_NVCC"], settings["CUDA_HOME"]) == (str(wrapper), str(nvcc12.parents[1]))


def test_build_systems_that_take_different_toolkits_are_told_apart(nvcc12, nvcc13, site):
    install_pytorch(site, "12.0")
    report = review(nvcc13, CUDA_HOME=nvcc12.parents[1])
    assert (report["tools"]["nvcc"]["origin"], report["tools"]["CMake's nvcc"]["path"]) == ("CUDA_HOME", str(nvcc13))
    assert report["codes"] == [("toolkit-mismatch", "warning")]
    assert report["findings"][0]["summary"].startswith("in a CMake build")
    assert review(nvcc13, **report["settings"]["environment"])["codes"] == []


@pytest.mark.parametrize(
    ("arguments", "variables", "headers", "faulty"),
    [
        (["--std", "c++14"], {}, 201703, True),
        (["--std=-std=gnu++1z"], {}, 201703, False),
        (["--std", "14"], {}, 201402, False),
        (["--std", "C++17"], {}, 202002, True),
        (["--std", "23"], {}, 201703, True),
        ([], {"CXXFLAGS": "-O2 -std=c++14"}, 201703, True),
        ([], {}, 201703, False),
    ],
)
def test_the_standard_must_suit_pytorch_and_nvcc(nvcc12, site, arguments, variables, headers, faulty):
    install_pytorch(site, "12.0", standard=headers)
    assert review(nvcc12, *arguments, **variables)["codes"] == [("cxx-standard", "error")] * faulty


@pytest.mark.parametrize(
    ("flag", "value"), [("--archs", "8.0;fast"), ("--archs", ";"), ("--std", "18"), ("--gpu", "x")]
)
def test_a_bad_argument_is_named(flag, value):
    result = cli("toolchain", flag, value)
    assert (result.status, result.stdout) == (2, "")
    assert repr(value.removeprefix("8.0;")) in result.stderr


def test_a_missing_nvcc_fails_the_command_and_is_only_a_skipped_check_for_others(nvcc13):
    result = cli("toolchain", CUDA_HOME="/no\x1b[2Jwhere")
    assert result.status == 2
    assert "(from CUDA_HOME) cannot be run" in result.stderr
    assert f"{nvcc13} works" in result.stderr
    assert "\x1b" not in result.stdout + result.stderr
    code = "from gpushim._toolchain import check; r = check(); print(r.findings, len(r.skipped), r.summary)"
    assert python(code, CUDA_HOME="/nowhere").stdout == "[] 1 no usable nvcc\n"
    assert re.fullmatch(r"\[\] 0 nvcc 13\.\d, gcc [\d.]+\n", python(code).stdout)


@pytest.mark.parametrize("value", ["ccache gcc", "gcc -m64", " gcc", ""])
def test_a_cc_that_pytorch_would_give_nvcc_whole(value, nvcc12, site, tmp_path):
    assert review(nvcc12, CC=value)["codes"] == []
    install_pytorch(site, "12.0")
    report = review(nvcc12, "--archs", "9.0", CC=value)
    assert report["codes"] == [("host-compiler", "error")]
    assert not [reason for reason in report["skipped"] if "compiler" in reason]
    assert compile_with(tmp_path, nvcc12, "-ccbin", value).status != 0
    settings = report["settings"]["environment"]
    assert f"set CC to {settings['CC']};" in report["findings"][0]["help"]
    assert settings["CXX"] == shutil.which("c++")
    assert compile_with(tmp_path, nvcc12, "-ccbin", settings["CC"]).status == 0
    assert review(nvcc12, **settings)["codes"] == []
    beside_cmakes = review(nvcc12, CC=value, CUDAHOSTCXX="g++")
    assert beside_cmakes["codes"] == [("host-compiler", "warning")]
    assert beside_cmakes["settings"]["environment"]["CC"] == settings["CC"]


def test_a_launcher_in_cudahostcxx(nvcc13):
    report = review(nvcc13, CUDAHOSTCXX="ccache g++")
    assert report["codes"] == [("host-compiler", "error")]
    assert report["settings"]["environment"]["CUDAHOSTCXX"] == shutil.which("g++")
    assert review(nvcc13, CUDAHOSTCXX="g++ -m64")["codes"] == []


@pytest.mark.parametrize(("typed", "images", "shown"), [("9.0", ["sm_90"], "sm_90"), ("all", [], "all (from --archs)")])
def test_the_list_is_shown_without_an_nvcc(typed, images, shown):
    result = cli("toolchain", "--archs", typed, CUDA_HOME="/nope")
    assert (result.status, result.stdout.splitlines()[0]) == (2, f"architectures: {shown}")
    assert cli("toolchain", "--json", "--archs", typed, CUDA_HOME="/nope").json()["archs"] == images
