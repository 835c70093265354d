"""The empty kernel that `gpushim toolchain` builds, and whether its settings are enough in a clean shell."""

import os
import re
import shutil
from pathlib import Path

import pytest

from support import toolchain as helpers
from support.process import cli, python, run
from support.toolchain import compile_with, first_on_path, install_pytorch, review, script, write
from support.tools import program

pytestmark = pytest.mark.full
nvcc12, nvcc13, site = helpers.nvcc12, helpers.nvcc13, helpers.site
# Keeps the linker out of /usr/local/lib64, where a machine may have a runtime of its own.
NO_SYSTEM_RUNTIME = {"NVCC_APPEND_FLAGS": "-Xlinker=-nostdlib", "CXXFLAGS": "-Wl,-nostdlib", "LIBRARY_PATH": None}


def in_a_clean_shell(command, folder):
    write(folder / "main.cu", "__global__ void scale(float* x) { *x *= 2; }\nint main() {}\n")
    return run("env", "-i", "PATH=/usr/bin:/bin", "sh", "-c", command, cwd=folder)


def printed(label, nvcc, **variables):
    result = cli("toolchain", **{"PATH": first_on_path(nvcc), **variables})
    assert result.status == 0, result
    return re.search(rf"^  {label}: +(.*)", result.stdout, re.M)[1]


@pytest.fixture
def wheels(nvcc13, tmp_path):
    """A toolkit as PyPI lays it out: no lib64, and no libcudart.so."""
    real = Path(re.search(r"_HERE_=(.*)", run(nvcc13, "--dryrun", "-c", "x.cu").stderr)[1]).parent
    home = tmp_path / "cuda==13"
    for part in ["bin", "include"]:
        shutil.copytree(real / part, home / part, copy_function=os.symlink)
    (home / "nvvm").symlink_to(real / "nvvm")
    (home / "lib").mkdir()
    for name in ["libcudart_static.a", "libcudadevrt.a", "libcudart.so.13"]:
        (home / "lib" / name).symlink_to(real / "lib64" / name)
    return home


@pytest.mark.parametrize("name", ["NVCC_PREPEND_FLAGS", "CPLUS_INCLUDE_PATH"])
def test_a_glibc_newer_than_the_toolkit_fails_the_trial(nvcc13, tmp_path, name):
    variables = {name: f"-isystem {tmp_path}/include" if "FLAGS" in name else tmp_path / "include"}
    header = write(tmp_path / "include/bits/mathcalls.h", "#include_next <bits/mathcalls.h>\n")
    healthy = review(nvcc13, **variables)
    assert (healthy["codes"], healthy["trial"]) == ([], "passed")
    assert healthy["settings"]["common"][name] == str(variables[name])

    write(header, f"{header.read_text()}extern double rsqrt(double) noexcept(true);\n")
    report = review(nvcc13, **variables)
    assert (report["codes"], report["trial"]) == ([("build-failed", "error")], "failed")
    (finding,) = report["findings"]
    assert ("rsqrt" in finding["details"]["evidence"], "glibc" in finding["help"]) == (True, True)


@pytest.mark.parametrize(
    ("name", "faulty", "healthy", "code"),
    [
        ("NVCC_APPEND_FLAGS", "--no-such-flag", "-lineinfo", "build-failed"),
        ("NVCC_APPEND_FLAGS", "-lnowhere", "-lm", "build-failed"),
        ("NVCC_PREPEND_FLAGS", "-gencode=arch=compute_35,code=sm_35", "-rdc=true", "unsupported-arch"),
        ("CUDAFLAGS", "--no-such-flag", "-O2", "build-failed"),
        ("CXXFLAGS", "-fno-such-flag", "-Wall -Werror", "build-failed"),
    ],
)
def test_flags_in_the_environment_are_tried(nvcc13, name, faulty, healthy, code):
    (finding,) = review(nvcc13, **{name: faulty})["findings"]
    assert (finding["code"], finding["severity"]) == (code, "error")
    assert f"{name}={faulty}" in finding["details"]["found"]
    assert "glibc" not in finding["help"]
    assert review(nvcc13, **{name: healthy})["codes"] == []


def test_a_failed_trial_is_not_shown_as_working_settings(nvcc13):
    result = cli("toolchain", PATH=first_on_path(nvcc13), NVCC_APPEND_FLAGS="--no-such-flag")
    assert (result.status, "Settings that failed:" in result.stdout, "No problem" in result.stdout) == (1, True, False)


def test_a_fault_that_is_named_already_is_not_named_again(nvcc13, tmp_path):
    report = review(nvcc13, PATH=f"{nvcc13.parent}:{tmp_path}", CUDAHOSTCXX="/nowhere/g++")
    assert (report["codes"], report["trial"]) == ([("host-compiler", "error")], "failed")


def test_pytorchs_host_compiler_is_tried_beside_cmakes(nvcc13, site, tmp_path):
    install_pytorch(site, "13.0")
    cc = script(tmp_path / "cc/gcc", f'exec {program("gcc")} "$@"')
    assert review(nvcc13, CC=cc, CUDAHOSTCXX="g++")["codes"] == []
    script(cc, f'case "$*" in *.cudafe1.cpp*) echo error: broken >&2; exit 1;; esac; exec {program("gcc")} "$@"')
    (finding,) = review(nvcc13, CC=cc, CUDAHOSTCXX="g++")["findings"]
    assert (finding["severity"], "with CC" in finding["summary"]) == ("error", True)


def test_flags_that_would_overrule_the_settings_are_mended(nvcc12, site):
    install_pytorch(site, "12.0")
    report = review(nvcc12, NVCC_APPEND_FLAGS="-ccbin g++ -std=c++14 -lineinfo")
    assert report["codes"] == [("cxx-standard", "error")]
    assert report["settings"]["environment"]["NVCC_APPEND_FLAGS"] == "-std=c++17 -lineinfo"


def test_a_waiver_that_only_cmake_reads_is_given_to_nvcc(nvcc12, tmp_path):
    clang = f"{program('clang++')} -U__clang_major__ -D__clang_major__=15"
    newer = script(tmp_path / "clang++", f'[ "$1" = --version ] && echo "clang version 15.0.7" || exec {clang} "$@"')
    assert "unsupported clang" in compile_with(tmp_path, nvcc12, "-ccbin", newer).stderr
    report = review(nvcc12, CUDAHOSTCXX=newer, CUDAFLAGS="-allow-unsupported-compiler")
    assert (report["codes"], report["trial"]) == ([("host-compiler", "note")], "passed")


def test_each_printed_line_is_enough_in_a_clean_shell(nvcc13, tmp_path):
    variables = {"CUDACXX": script(tmp_path / "wrappers/nvcc", f'exec {nvcc13} "$@"'), "CC": "gcc"}
    assert in_a_clean_shell(f"{printed('nvcc', nvcc13, **variables)} main.cu && ./a.out", tmp_path).status == 0
    as_pytorch = 'test -f "$CUDA_HOME/include/cuda_runtime.h" && "$PYTORCH_NVCC" -ccbin "$CC" -c main.cu'
    assert in_a_clean_shell(f"{printed('PyTorch', nvcc13, **variables)}; {as_pytorch}", tmp_path).status == 0
    write(tmp_path / "CMakeLists.txt", "cmake_minimum_required(VERSION 3.20)\nproject(k CUDA)\nadd_library(k main.cu)")
    tools = f"PATH=$PATH:{Path(program('cmake')).parent}"
    cmake = f"{tools}; {printed('CMake', nvcc13, **variables)} -G Ninja -B out && cmake --build out"
    assert in_a_clean_shell(cmake, tmp_path).status == 0


@pytest.mark.parametrize("name", ["PATH", "LD_LIBRARY_PATH"])
def test_a_search_path_is_named_only_if_the_build_needs_it(nvcc13, tmp_path, name):
    variables = {"LD_LIBRARY_PATH": "/module/lib", "PATH": f"/module/bin:{first_on_path(nvcc13)}"}
    assert review(nvcc13, **variables)["settings"]["common"] == {}
    needy = script(tmp_path / "g++", f'case ${name} in */module/*) exec {program("g++")} "$@";; esac; exit 1')
    assert review(nvcc13, CUDAHOSTCXX=needy, **variables)["settings"]["common"] == {name: variables[name]}


def test_settings_that_lean_on_another_variable_say_so(nvcc13, tmp_path):
    needy = script(tmp_path / "g++", 'exec "$REAL_COMPILER" "$@"')
    report = review(nvcc13, CUDAHOSTCXX=needy, REAL_COMPILER=program("g++"))
    assert (report["codes"], any("another shell" in reason for reason in report["skipped"])) == ([], True)


def test_pypis_nvcc_is_told_where_its_libraries_are(wheels, tmp_path):
    nvcc = wheels / "bin/nvcc"
    assert "-lcudadevrt" in in_a_clean_shell(f"{nvcc} -Xlinker=-nostdlib main.cu", tmp_path).stderr
    assert in_a_clean_shell(f"{printed('nvcc', nvcc)} -Xlinker=-nostdlib main.cu", tmp_path).status == 0


def test_pypis_toolkit_lacks_what_pytorch_needs_until_the_fixes_are_followed(wheels, site):
    install_pytorch(site, "13.0")
    nvcc = wheels / "bin/nvcc"
    (finding,) = review(nvcc, **NO_SYSTEM_RUNTIME)["findings"]
    assert run("sh", "-c", finding["help"].partition("; run ")[2]).status == 0
    assert review(nvcc, **NO_SYSTEM_RUNTIME)["codes"] == []
    # Removing CCCL would not do, since a machine may have another in /usr/local/include.
    (wheels / "include/cuda_fp16.h").unlink()
    write(wheels / "include/cuda_fp16.h", "#include <nv/target-that-is-missing>\n")
    (finding,) = review(nvcc, **NO_SYSTEM_RUNTIME)["findings"]
    assert "nvidia-cuda-cccl" in finding["help"]


def test_condas_headers_and_runtime_are_named_for_pytorch(nvcc12, site):
    install_pytorch(site, "12.0")
    environment = review(nvcc12)["settings"]["environment"]
    assert Path(environment["CPATH"], "cuda_runtime.h").exists()
    assert Path(environment["LIBRARY_PATH"], "libcudart.so").exists()


def test_the_trial_leaves_no_files(nvcc13, tmp_path):
    (tmp_path / "here").mkdir()
    report = review(nvcc13, cwd=tmp_path / "here", TMPDIR=tmp_path / "here", NVCC_APPEND_FLAGS="-keep")
    assert (report["trial"], list((tmp_path / "here").iterdir())) == ("passed", [])


def test_a_compile_that_never_ends_is_neither_a_pass_nor_a_finding(nvcc13, tmp_path):
    stuck = script(tmp_path / "nvcc", f'case "$*" in *empty.cu*) exec sleep 600;; esac; exec {nvcc13} "$@"')
    code = """
        from gpushim._output import run_command
        from gpushim._toolchain import trial
        trial.TIMEOUT = 1
        run_command("toolchain", ["--json"])
    """
    result = python(code, CUDACXX=stuck)
    assert (result.status, result.json()["findings"], result.json()["trial"]) == (2, [], None)
    assert "the trial build did not answer" in result.stderr


def test_doctor_compiles_nothing_and_says_so(nvcc13, tmp_path):
    calls = tmp_path / "calls"
    spy = script(tmp_path / "nvcc", f'echo "$*" >> {calls}; exec {nvcc13} "$@"')
    assert re.search(r"toolchain +nvcc 13.*; no build was tried", cli("doctor", CUDACXX=spy).stdout)
    assert "empty.cu" not in calls.read_text()
    command = review(nvcc13, CUDACXX=spy)["settings"]["nvcc"]
    assert re.search(rf"^{re.escape(' '.join(command[1:]))} .*empty.cu", calls.read_text(), re.M)
