"""A prefix and a rock, used after their sources and build directory are gone and they have been moved."""

import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from support import languages
from support.device_code import image
from support.installing import check_commands, check_explained, check_modulefile, copy_sources, succeed
from support.languages import HEALTHY, LUAS, examples, trainer
from support.process import PACKAGE, ROOT, run
from support.tools import matching, program

pytestmark = pytest.mark.full
LUA = 'local gpushim = require "gpushim"; require("trainer").train(); print(gpushim.report().core)'


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    first, final = tmp_path_factory.mktemp("scratch"), tmp_path_factory.mktemp("apps")
    source = copy_sources(first / "source")
    rocks = [program("luarocks"), "--lua-version=5.1", "--tree", first / "rocks"]
    succeed(*rocks, "make", "lua/gpushim-scm-1.rockspec", cwd=source)
    # The rock's objects are reused, which spares a second compilation.
    build = source / "build" / "luarocks"
    succeed("cmake", build, "-UCMAKE_BUILD_WITH_INSTALL_RPATH", "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON")
    succeed("cmake", "--build", build)
    succeed("cmake", "--install", build, "--prefix", first / "prefix")
    for name in ["rocks", "prefix"]:
        shutil.move(first / name, final)
    shutil.rmtree(first)
    return first, final


@pytest.fixture
def prefix(place):
    return place[1] / "prefix"


def served_by(result, core):
    check_explained(result)
    return Path(result.stdout.strip()) == core


def test_no_file_remembers_where_it_was_built(place, prefix):
    files = [file for file in matching(prefix, "**/*") if file.is_file()]
    for folder in (place[0], ROOT):  # some objects were compiled for the main build
        assert [file for file in files if bytes(folder) + b"/" in file.read_bytes()] == []


def test_the_core_needs_glibc_alone(prefix):
    dynamic = run(program("readelf"), "-d", prefix / "lib" / "libgpushim.so").stdout
    needed = {line.split("[")[1].split(".")[0] for line in dynamic.splitlines() if "NEEDED" in line}
    assert {"libc"} <= needed <= {"libc", "libm", "libdl", "libpthread", "ld-linux-x86-64", "ld-linux-aarch64"}


@pytest.mark.parametrize("interpreter", LUAS)
def test_lua(prefix, interpreter):
    command = f'{examples("lua.md", "sh")[1]} {program(interpreter)} -e "$0"'
    result = run("sh", "-c", command, LUA, cwd=trainer().parent, TRAINER=trainer(), PREFIX=prefix)
    assert served_by(result, prefix / "lib" / "libgpushim.so")


def test_the_command_needs_no_python(prefix, tmp_path):
    with zipfile.ZipFile(tmp_path / "k.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.write(image("sm_80.cubin"), "k.cubin")
    for arguments, status, words in [
        (["run", "--", "/bin/cat", "/proc/self/maps"], 0, f"{prefix}/lib/libgpushim.so"),
        (["path"], 0, f"{prefix}/lib/libgpushim.so"),
        (["explain", "no-kernel-image"], 0, "no-kernel-image"),
        (["selftest"], 0, "4 of 4"),
        (["scan", tmp_path / "k.whl", "--gpu=90"], 1, "k.cubin has no code for sm_90"),
        (["load", trainer()], 0, "libtrainer.so"),
        (["doctor"], 0, "[ok]   hooks"),
        (["report", tmp_path], 2, "-DGPUSHIM_PYTHON=ON"),
        (["toolchain"], 2, "pip install"),
        (["scan", "--gpu=90"], 2, "no python3 on PATH"),
    ]:
        result = run(prefix / "bin/gpushim", *arguments, PATH="/absent", PYTHONPATH=None)
        assert (result.status, words in result.stdout + result.stderr) == (status, True), result


def test_the_command_tests_pass_against_a_prefix_with_python(tmp_path):
    succeed("cmake", "--install", PACKAGE.parents[1], "--prefix", tmp_path / "first")
    moved = Path(shutil.move(tmp_path / "first", tmp_path / "prefix"))
    assert "No records" in run(moved / "bin/gpushim", "report", moved / "include", PYTHONPATH=None).stdout
    check_commands(moved / "bin/gpushim", sys.executable, moved / "lib/gpushim/python")


def test_the_rocks_command(place):
    rocks = place[1] / "rocks"
    assert "4 of 4" in succeed(rocks / "bin/gpushim", "selftest").stdout
    paths = {"LUA_PATH": f"{rocks}/share/lua/5.1/?.lua", "LUA_CPATH": f"{rocks}/lib/lua/5.1/?.so"}
    assert languages.lua('print(#require("gpushim").load("libm.so.6"))', **paths).stdout == "0\n"


def test_the_rock(place):
    rocks = place[1] / "rocks"
    result = languages.lua(LUA, LUA_PATH=f"{rocks}/share/lua/5.1/?.lua;;", LUA_CPATH=f"{rocks}/lib/lua/5.1/?.so")
    assert served_by(result, rocks / "lib/lua/5.1/gpushim/libgpushim.so")


def test_julia(prefix, tmp_path):
    command = f'{examples("julia.md", "sh")[0]} {program("julia")} -e "$0"'
    code = 'using GPUShim; include("trainer.jl"); train(); println(report().core)'
    variables = {"TRAINER": trainer(), "PREFIX": prefix, "JULIA_DEPOT_PATH": f"{tmp_path}:"}
    result = run("sh", "-c", command, code, cwd=trainer().parent, **variables)
    assert served_by(result, prefix / "lib" / "libgpushim.so")


def check_example(job):
    faulty, healthy = run(job), run(job, **HEALTHY)
    assert (faulty.status, faulty.stdout) == (1, "no-kernel-image\n")
    check_explained(faulty, status=1)
    assert (healthy.status, healthy.stdout, healthy.stderr) == (0, "", "")


def test_pkg_config(prefix, tmp_path):
    program("pkg-config")
    (tmp_path / "job.c").write_text(examples("c.md", "c")[0])
    command = examples("c.md", "sh")[0]
    succeed("sh", "-c", command, cwd=tmp_path, PKG_CONFIG_PATH=prefix / "lib" / "pkgconfig", LDLIBS=trainer())
    check_example(tmp_path / "job")


@pytest.mark.parametrize(("language", "file"), [("C", "job.c"), ("CXX", "job.cpp")])
def test_the_cmake_package(prefix, tmp_path, language, file):
    code = examples("c.md", "c")[0]
    (tmp_path / file).write_text(code if language == "C" else code.replace("int train", 'extern "C" int train'))
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.20)\nproject(job {language})\nadd_executable(job {file})\n"
        f"target_link_libraries(job PRIVATE {trainer()})\n{examples('c.md', 'cmake')[0]}"
    )
    succeed("cmake", "-B", "build", cwd=tmp_path, CMAKE_PREFIX_PATH=prefix)
    succeed("cmake", "--build", "build", cwd=tmp_path)
    check_example(tmp_path / "build" / "job")


def test_lmod(prefix, tmp_path):
    start = Path("/usr/share/lmod/lmod/init/bash")
    if not start.exists():
        pytest.skip("Lmod is not installed")
    check_modulefile(start, prefix, tmp_path)
