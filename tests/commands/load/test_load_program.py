"""`gpushim load PROGRAM`: its libraries are judged, and none of its code runs."""

import shutil
import sys

import pytest

from support.libraries import calling, defining, executable, library
from support.process import cli, run

LEAVES_MARK = """
    #include <fcntl.h>
    static void nothing(void) {}
    static void* choose(void) { creat("ran", 0600); return nothing; }
    void chosen(void) __attribute__((ifunc("choose")));
    __attribute__((constructor)) static void start(void) { chosen(); creat("ran", 0600); }
"""
MAIN = "int main(void) { return 0; }"


def judged(program, **variables):
    result = cli("load", "--json", program, **variables)
    return result.status, result.json()["findings"]


@pytest.mark.parametrize("flag", ["-pie", "-no-pie", "-static", "-static-pie"])
def test_a_healthy_program_passes_and_is_not_run(tmp_path, flag):
    program = executable(LEAVES_MARK + MAIN, flag)
    result = cli("load", program, cwd=tmp_path)
    assert (result.status, result.stdout, result.stderr) == (0, f"{program}: would load\n", "")
    assert not (tmp_path / "ran").exists()


def test_real_programs_pass():
    assert [judged(program) for program in (sys.executable, shutil.which("ls"))] == [(0, [])] * 2


@pytest.mark.parametrize(("name", "home"), [("libnccl.so.2", "NCCL_HOME"), ("libcudart.so.12", "CUDA_HOME")])
def test_a_lazily_bound_function_that_the_chosen_copy_lacks(tmp_path, name, home):
    old = library(tmp_path / "system" / name, defining("ncclOld"))
    new = library(tmp_path / "own/lib" / name, defining("ncclOld", "ncclNew"))
    program = executable(calling("ncclNew") + MAIN, new, "-Wl,-z,lazy")
    status, (finding,) = judged(program, LD_LIBRARY_PATH=old.parent, **{home: tmp_path / "own"})
    assert status == 1
    assert [finding["details"][each] for each in ("symbol", "winner", "loser")] == ["ncclNew", str(old), str(new)]
    assert judged(program, LD_LIBRARY_PATH=new.parent) == (0, [])


def test_a_missing_library_hides_its_symbols(tmp_path):
    program = executable(calling("part") + MAIN, library(tmp_path / "libpart.so", defining("part")))
    status, (finding,) = judged(program)
    assert (status, finding["code"], finding["details"]["needs"]) == (1, "missing-library", "libpart.so")


def test_a_missing_version(tmp_path):
    def release(version):
        (tmp_path / f"{version}.map").write_text(f"{version} {{ part; }};")
        flags = [f"-Wl,--version-script={tmp_path}/{version}.map"]
        return library(tmp_path / version / "libpart.so", defining("part"), flags=flags)

    old = release("PART_1")
    status, (finding,) = judged(executable(calling("part") + MAIN, release("PART_2")), LD_LIBRARY_PATH=old.parent)
    assert (status, finding["details"]["needs"], finding["details"]["winner"]) == (1, "PART_2", str(old))


@pytest.mark.parametrize(("binding", "status", "severity"), [("lazy", 0, "warning"), ("now", 1, "error")])
def test_a_librarys_call_that_may_never_be_made_is_only_a_warning(tmp_path, binding, status, severity):
    part = library(tmp_path / "libpart.so", calling("nowhere"), flags=[f"-Wl,-z,{binding}"])
    program = executable(MAIN, "-Wl,--no-as-needed,--allow-shlib-undefined", part)
    assert (run(program, LD_LIBRARY_PATH=tmp_path).status == 0) == (status == 0)
    result, (finding,) = judged(program, LD_LIBRARY_PATH=tmp_path)
    assert (result, finding["severity"], finding["details"]["file"]) == (status, severity, str(part))


def test_a_link_to_a_program_keeps_its_origin(tmp_path):
    part = library(tmp_path / "app/libpart.so", defining("part"))
    (tmp_path / "link").symlink_to(
        shutil.copy(executable(calling("part") + MAIN, part, "-Wl,-rpath,$ORIGIN"), part.parent)
    )
    assert judged(tmp_path / "link") == (0, [])


def test_what_cannot_be_judged_without_running_it_is_refused(tmp_path):
    auditor = library(tmp_path / "libaudit.so", LEAVES_MARK)
    (tmp_path / "script").write_text("#!/bin/sh\ntouch ran\n")
    (tmp_path / "cut").write_bytes(executable(MAIN, "-no-pie").read_bytes()[:3000])
    refused = {
        tmp_path / "script": "it is a script",
        tmp_path / "cut": "truncated",
        executable(MAIN, f"-Wl,--audit={auditor}"): "audit library",
        executable(MAIN, f"-Wl,-I{executable(LEAVES_MARK + MAIN, '-static')}"): "is not this system's",
        executable(MAIN, "-Wl,-I/lib/ld-absent.so"): "does not exist here",
    }
    for program, words in refused.items():
        result = cli("load", program, cwd=tmp_path)
        assert (result.status, words in result.stderr) == (2, True), result
    assert cli("load", "--after", "libm.so.6", executable(MAIN)).status == 2
    assert not (tmp_path / "ran").exists()
