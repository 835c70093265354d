"""What PyTorch's extension builder refuses before nvcc runs."""

import json
import shutil

import pytest

from support import toolchain as helpers
from support.process import SELFTEST, python
from support.toolchain import first_on_path, gcc_claiming, install_pytorch, review, script
from support.tools import program

pytestmark = pytest.mark.full
nvcc13, site = helpers.nvcc13, helpers.site
WITH_A_GPU = {"LD_LIBRARY_PATH": SELFTEST, "CUDA_VISIBLE_DEVICES": None, "STAND_IN_GPUS": "86"}
NO_LIST = {"TORCH_CUDA_ARCH_LIST": None}
NATIVE = 'if not _arch_list or _arch_list == "native":'


def limits(comparison=">=", gcc="(14, 0)", cuda="13.0"):
    return (
        "MINIMUM_GCC_VERSION = (5, 0, 0)\n"
        f"CUDA_GCC_VERSIONS: VersionMap = {{\n    '{cuda}': (MINIMUM_GCC_VERSION, {gcc}),\n}}\n"
        f"CUDA_CLANG_VERSIONS: VersionMap = {{\n    '{cuda}': ((7, 0), (99, 0)),\n}}\n"
        f"if compiler_version {comparison} TorchVersion(end): raise RuntimeError\n"
    )


def doctors_view(nvcc, **variables):
    code = "from gpushim.commands.toolchain import answer_doctor; answer_doctor('')"
    return json.loads(python(code, PATH=first_on_path(nvcc), **variables).stdout)


def test_without_a_gpu_pytorch_needs_a_list(nvcc13, site):
    assert review(nvcc13, "--gpu", "H100", **NO_LIST)["codes"] == []
    install_pytorch(site, "13.0")
    report = review(nvcc13, "--gpu", "H100", **NO_LIST)
    assert report["codes"] == [("arch-not-covered", "error")]
    assert 'TORCH_CUDA_ARCH_LIST="9.0+PTX"' in report["findings"][0]["help"]
    assert review(nvcc13, **report["settings"]["environment"])["codes"] == []
    assert doctors_view(nvcc13, **NO_LIST)["findings"] == []


@pytest.mark.parametrize(
    ("arguments", "variables", "severities"),
    [
        ([], {"TORCH_CUDA_ARCH_LIST": ""}, ["error"]),
        ([], {"TORCH_CUDA_ARCH_LIST": "native"}, ["error"]),
        ([], {"CUDAARCHS": "native"}, ["error"]),
        ([], {**NO_LIST, "CUDAARCHS": "80"}, ["warning"]),
        (["--archs", "8.0"], NO_LIST, []),
        ([], {**NO_LIST, **WITH_A_GPU}, []),
        ([], {"TORCH_CUDA_ARCH_LIST": "native", **WITH_A_GPU}, []),
    ],
)
def test_a_list_that_is_left_to_the_gpus_needs_one(nvcc13, site, arguments, variables, severities):
    install_pytorch(site, "13.0", builder=NATIVE)
    assert review(nvcc13, *arguments, **variables)["codes"] == [("arch-not-covered", each) for each in severities]


def test_a_pytorch_without_cuda_builds_no_extension_but_is_no_fault_of_the_machine(nvcc13, site):
    install_pytorch(site, None, version="2.1.0+cpu")
    report = review(nvcc13)
    assert report["codes"] == [("toolkit-mismatch", "error")]
    assert "2.1.0+cpu was built without CUDA" in report["findings"][0]["summary"]
    assert review(nvcc13, "--ignore", "toolkit-mismatch")["codes"] == [("toolkit-mismatch", "note")]
    assert doctors_view(nvcc13)["findings"] == []
    install_pytorch(site, "13.0")
    assert review(nvcc13)["codes"] == []


@pytest.mark.parametrize(
    ("text", "blamed", "working"),
    [
        ("8.0;9.0;", "rejects an empty entry", "8.0;9.0"),
        ("8.0; 9.0", "rejects an empty entry", "8.0;9.0"),
        (" 8.0", "rejects an empty entry", "8.0"),
        ("8.0,9.0", "rejects '8.0,9.0'", "8.0;9.0"),
        ("9.0+ptx", "rejects '9.0+ptx'", "9.0+PTX"),
        ("sm_80", "rejects 'sm_80'", "8.0"),
        ("Hopper", "rejects 'Hopper'", "9.0+PTX"),
        ("9.0a", "does not know 9.0a", "9.0"),
        ("8.9", "does not know 8.9", "8.6"),
        ("12.0", "does not know 12.0", "9.0+PTX"),
        ("Ampere 9.0+PTX", None, "8.0;8.6+PTX;9.0+PTX"),
    ],
)
def test_a_list_that_pytorch_rejects_is_an_error_and_is_not_printed(nvcc13, site, text, blamed, working):
    install_pytorch(site, "13.0")
    report = review(nvcc13, TORCH_CUDA_ARCH_LIST=text)
    assert report["codes"] == [("unsupported-arch", "error")] * bool(blamed)
    assert all(blamed in each["summary"] and f'"{working}"' in each["help"] for each in report["findings"])
    assert report["settings"]["environment"]["TORCH_CUDA_ARCH_LIST"] == working


def test_an_older_pytorch_rejects_native(nvcc13, site):
    install_pytorch(site, "13.0")
    (finding,) = review(nvcc13, TORCH_CUDA_ARCH_LIST="native", **WITH_A_GPU)["findings"]
    assert "rejects 'native'" in finding["summary"]


def test_only_pytorchs_own_setting_gives_up_what_it_does_not_know(nvcc13, site):
    install_pytorch(site, "13.0")
    report = review(nvcc13, "--archs", "8.9")
    assert report["codes"] == [("unsupported-arch", "warning")]
    environment = report["settings"]["environment"]
    assert (environment["TORCH_CUDA_ARCH_LIST"], environment["CUDAARCHS"]) == ("8.6", "89-real")


def test_pytorch_has_a_limit_of_its_own_on_cxx(nvcc13, site, tmp_path):
    install_pytorch(site, "13.0", builder=limits())
    newer = gcc_claiming(tmp_path / "new/g++", "14.2.0")
    report = review(nvcc13, CXX=newer)
    (finding,) = report["findings"]
    assert (finding["code"], finding["severity"], finding["details"]["file"]) == ("host-compiler", "error", str(newer))
    assert finding["details"]["needs"] == "a version from 5.0.0 to below 14.0"
    assert finding["help"].endswith(report["settings"]["environment"]["CXX"])
    assert review(nvcc13, **report["settings"]["environment"])["codes"] == []
    waived = review(nvcc13, CXX=newer, TORCH_DONT_CHECK_COMPILER_ABI="1")
    assert (waived["codes"], waived["settings"]["environment"]["TORCH_DONT_CHECK_COMPILER_ABI"]) == ([], "1")


@pytest.mark.parametrize(
    ("pytorch", "refused"),
    [
        ({"builder": limits()}, True),
        ({"builder": limits(">", "(14, 0, 0)")}, False),
        ({"builder": limits(">", "(13, 5, 0)")}, True),
        ({"builder": limits(cuda="12.9")}, False),
        ({"builder": limits(), "version": "2.1.0a0+git1234"}, False),
    ],
)
def test_the_limit_is_read_as_each_pytorch_applies_it(nvcc13, site, tmp_path, pytorch, refused):
    install_pytorch(site, "13.0", **pytorch)
    findings = doctors_view(nvcc13, CXX=gcc_claiming(tmp_path / "g++", "14.0.0"))["findings"]
    assert [finding["code"] for finding in findings] == ["host-compiler"] * refused


def test_a_launcher_in_cxx_fails_pytorchs_limit(nvcc13, site, tmp_path):
    variables = {"CXX": "ccache g++ -O2", "PATH": first_on_path(nvcc13, script(tmp_path / "bin/ccache", 'exec "$@"'))}
    install_pytorch(site, "13.0")
    assert review(nvcc13, **variables)["codes"] == []
    install_pytorch(site, "13.0", builder=limits())
    report = review(nvcc13, **variables)
    assert report["codes"] == [("host-compiler", "error")]
    assert report["settings"]["environment"]["CXX"] == f"{shutil.which('g++')} -O2"


def test_pytorch_knows_clang_only_by_its_bare_name(nvcc13, site):
    install_pytorch(site, "13.0", builder=limits(gcc="(13, 0)"))
    report = review(nvcc13, CXX=program("clang++"))
    assert report["findings"][0]["help"].startswith("set CXX to clang++, without a directory")
    assert report["settings"]["environment"]["CXX"] == "clang++"
    assert review(nvcc13, CXX="clang++")["codes"] == []
