"""driver-too-old: which CUDA a file needs, and how the table shows it."""

import os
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
from support.libraries import library, record
from support.process import cli
from support.scanning import Scanned
from support.tools import FIXTURES, build, tool_file

FORMS = {
    "k.cubin": ["-cubin", *gencode("sm_80")],
    "packed.fatbin": ["-fatbin", *gencode("sm_80"), *COMPRESSED],
    "packed.o": ["-c", "-Xcompiler=-fPIC", *gencode("sm_80"), *COMPRESSED],
    "with_ptx.o": ["-c", *gencode("sm_80+compute_80")],
    "rdc.o": ["-c", "-rdc=true", *gencode("sm_80")],
}


def too_old(*paths, driver):
    scanned = Scanned(*paths, "--gpu=A100", f"--driver={driver}")
    return sorted(name for severity, code, name in scanned.said if (severity, code) == ("error", "driver-too-old"))


@pytest.fixture(scope="module")
def cuda_12(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda-12")
    for name, flags in FORMS.items():
        command = [tool_file("nvcc-12.0/bin/nvcc"), FIXTURES / "kernel.cu", "-DKERNEL=older", *flags]
        subprocess.run([*command, "-o", folder / name], check=True)
    return folder


def test_the_gate_fails_a_static_runtime_that_the_driver_refuses():
    gate = [build("answer", "answer.cu", "-arch=sm_80"), "--gpu=A100", "--require=native"]
    old = Scanned(*gate, "--driver=535")
    assert (old.status, old.said, old.of("answer")) == (1, [("error", "driver-too-old", "answer")], ["native"])
    assert old.findings[0]["summary"] == "answer is built for CUDA 13, but the driver supports CUDA 12.2"
    assert old.findings[0]["details"]["needs"] == "driver 580 or later"
    assert Scanned(*gate, "--driver=580").said == Scanned(*gate).said == []


def test_every_form_of_cuda_13_code(tmp_path):
    for name, flags in FORMS.items():
        place(build(name, "kernel.cu", "-DKERNEL=store", *flags), tmp_path / name)
    cuda_library(tmp_path / "libstatic.so", "sm_80")
    cuda_library(tmp_path / "libshared.so", "sm_80", runtime="libcudart.so")
    subprocess.run(["ar", "rc", tmp_path / "libk.a", tmp_path / "packed.o"], check=True)
    assert too_old(tmp_path, driver=575) == sorted([*FORMS, "libk.a", "libshared.so", "libstatic.so"])
    assert too_old(tmp_path, driver=580) == []


@pytest.mark.full
def test_every_form_of_cuda_12_code(cuda_12):
    assert too_old(cuda_12, driver=520) == sorted(FORMS)
    assert too_old(cuda_12, driver=525) == []


@pytest.mark.full
def test_the_toolkits_libraries():
    names = ["libcublas.so.13", "libcudart.so.13", "libcufft.so.12", "libcurand.so.10"]
    paths = [toolkit_libraries() / name for name in names]
    assert (too_old(*paths, driver=550), too_old(*paths, driver=580)) == (names, [])


@pytest.mark.full
def test_a_link_needs_its_newest_object_and_a_loose_image_its_oldest(cuda_12, tmp_path):
    subprocess.run(["ar", "rc", tmp_path / "libmixed.a", cuda_12 / "packed.o", cuda_object("sm_80")], check=True)
    both = (cuda_12 / "packed.fatbin").read_bytes() + image("sm_80.fatbin").read_bytes()
    (tmp_path / "both.fatbin").write_bytes(both)
    library_holding(tmp_path / "libchooses.so", both, ".rodata")
    place(image("compute_80.ptx"), tmp_path / "k.ptx")
    assert too_old(tmp_path, driver=550) == ["libmixed.a"]


def test_libraries_that_are_numbered_as_cuda_is(tmp_path):
    needs = {"bundled": "libcudart-9335f6a2.so.13.0.96", "blas": "libcublas.so.13", "other": "libcudart_x.so.13"}
    for name, soname in needs.items():
        needed = library(tmp_path / "needed" / soname, flags=[f"-Wl,-soname,{soname}"])
        library(tmp_path / f"users/{name}.so", links=[needed])
    assert too_old(tmp_path / "users", driver=550) == ["blas.so", "bundled.so"]


@pytest.mark.full
def test_the_table_marks_what_cannot_start_and_puts_it_first(cuda_12, tmp_path):
    place(cuda_12 / "k.cubin", tmp_path / "healthy/k.cubin")
    place(image("sm_80.cubin"), tmp_path / "recent/k.cubin")
    library(tmp_path / "stubbed/libhost.so", run_path="/no/such/cuda/lib64/stubs")
    for name in ("healthy", "recent", "stubbed"):
        record(tmp_path, name, "1", name)
    assert cli("scan", tmp_path, "--gpu=80", "--driver=550").stdout.splitlines()[:4] == [
        "package    files  sm_80   blocked by",
        "recent 1   1      native  driver-too-old",
        "stubbed 1  0      -       stale-rpath",
        "healthy 1  1      native",
    ]
    assert "blocked" not in cli("scan", tmp_path, "--gpu=80", "--driver=580", "--ignore=stale-rpath").stdout


def test_a_package_is_marked_after_another_has_filled_the_list(tmp_path):
    first = place(image("sm_80.cubin"), tmp_path / "many/0.cubin")
    for index in range(1, 1002):
        os.link(first, tmp_path / f"many/{index}.cubin")
    place(first, tmp_path / "one/k.cubin")
    for name in ("many", "one"):
        record(tmp_path, name, "1", name)
    output = cli("scan", tmp_path / "many", tmp_path / "one", "--gpu=80", "--driver=550").stdout
    assert [row.split()[-1] for row in output.splitlines()[1:3]] == ["driver-too-old"] * 2
    assert "and 996 more\n" in output
    assert "2 more findings like these" in Scanned(tmp_path, "--gpu=80", "--driver=550").findings[-1]["summary"]
