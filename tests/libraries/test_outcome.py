"""A job that fails, or does without its GPU, because of a library is told why. Any other is told nothing."""

import shutil
import sys
import textwrap

import pytest

from support.libraries import calling, cudnn_install, defining, executable, extension, library, on_python_path, record
from support.process import CORE, EXECUTABLE, SELFTEST, cli, run
from support.stand_in import driver_copy, fake_machine

START_CUDA = """
cu, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert cu.cuInit(0) == cu.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
"""
PRELUDE = """
import ctypes, os, sys
def probe(name):
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None
"""


@pytest.fixture
def job(tmp_path):
    """Runs Python under a bare preload. Its result tells whether the explainer was `asked`."""
    (tmp_path / "spy").mkdir()
    core = shutil.copy(CORE, tmp_path / "spy")
    (tmp_path / "spy/gpushim").write_text(f"#!/bin/sh\n: > {tmp_path}/asked; exec {EXECUTABLE} $*\n")
    (tmp_path / "spy/gpushim").chmod(0o755)

    def run_job(*parts, gpus=1, **variables):
        (tmp_path / "asked").unlink(missing_ok=True)
        machine = fake_machine(tmp_path / f"machine{gpus}", gpus=gpus)
        machine["LD_PRELOAD"] = f"{machine['LD_PRELOAD']}:{core}"
        options = {"PYTHONPATH": tmp_path / "site", "CUDA_VISIBLE_DEVICES": None, "LD_LIBRARY_PATH": None, **variables}
        result = run(sys.executable, "-c", "\n".join([PRELUDE, *map(textwrap.dedent, parts)]), **machine, **options)
        result.asked = (tmp_path / "asked").exists()
        return result

    return run_job


@pytest.fixture
def provider(tmp_path):
    """A plug-in that needs a CUDA library, which is in a wheel that it does not search."""
    site = tmp_path / "site"
    needed = library(site / "nvidia/cusolver/lib/libcusolver.so.77", defining("solve"))
    record(site, "nvidia_cusolver_cu12", "11.7", "nvidia/cusolver")
    return library(site / "runtime/libprovider.so", calling("solve"), links=[needed])


def cudnn_8(folder, release):
    file = library(folder / f"libcudnn.so.{release}", soname="libcudnn.so.8")
    (folder / "libcudnn.so.8").symlink_to(file)
    return folder / "libcudnn.so.8"


def said(result):
    return [(finding["severity"], finding["code"]) for finding in result.loud]


@pytest.mark.parametrize("way_in", ["import", "run", "preload"])
def test_a_failed_import_is_explained_once_however_gpushim_came_in(way_in, tmp_path):
    needed = library(tmp_path / "conda/lib/libhelper.so.1", defining("help"))
    extension(tmp_path / "site", "_fsa", calling("help"), links=[needed])
    code = "import gpushim, _fsa" if way_in == "import" else "import _fsa"
    options = {"PYTHONPATH": on_python_path(tmp_path / "site"), "CONDA_PREFIX": tmp_path / "conda"}
    command = (sys.executable, "-c", code)
    result = (
        cli("run", "--", *command, **options)
        if way_in == "run"
        else run(*command, preload=way_in == "preload", **options)
    )
    assert (result.status, result.stderr.count(f"add {needed.parent} to LD_LIBRARY_PATH")) == (1, 1), result
    assert "ImportError" in result.stderr


def test_a_frameworks_own_message_need_not_mention_the_library(job, provider):
    result = job(f"probe({str(provider)!r}) or sys.exit('no platform was chosen')")
    assert (result.status, said(result)) == (1, [("error", "missing-library")])
    assert result.only("missing-library")["details"]["where"].endswith("nvidia/cusolver/lib/libcusolver.so.77")


def test_a_job_that_falls_back_to_the_cpu_is_warned_only_if_it_has_a_gpu(job, provider):
    falling_back = f"probe({str(provider)!r}); import json, decimal, sqlite3, zlib, lzma"
    result = job(falling_back)
    assert (result.status, said(result)) == (0, [("warning", "missing-library")])
    assert "the job ran without its GPU: libprovider.so needs libcusolver.so.77" in result.stderr
    for healthy in [job(falling_back, gpus=0), job(falling_back, CUDA_VISIBLE_DEVICES="")]:
        assert (healthy.status, healthy.stderr, healthy.asked) == (0, "", False)
    assert job(falling_back, "sys.exit(3)", gpus=0).stderr == ""
    assert said(job(falling_back, "sys.exit(3)")) == [("error", "missing-library")]


def test_a_library_that_is_opened_by_name_is_not_blamed_on_ctypes(job, provider):
    finding = job("ctypes.CDLL('libcusolver.so.77')").only("missing-library")
    assert (finding["summary"].startswith("the program needs"), "file" in finding["details"]) == (True, False)


def test_a_helper_of_one_of_cudas_libraries_counts_as_that_library_does(job):
    def dying_of(name):
        return job(START_CUDA, f"probe({name!r}) or sys.exit(1)", LD_LIBRARY_PATH=SELFTEST)

    assert said(dying_of("libnvrtc-builtins.so.77.1")) == [("error", "missing-library")]
    assert (dying_of("libnccl-net.so").stderr, dying_of("libnvidia-absent.so.1").stderr) == ("", "")


@pytest.mark.parametrize("ending", ["sys.exit(3)", "{}['key']"])
def test_a_job_that_fails_after_healthy_gpu_work_hears_nothing(ending, job, provider, tmp_path):
    parts = cudnn_install(tmp_path / "cudnn")
    late_probes = f"""
        probe("libcudnn_graph.so.9.19.0"); probe("libcudnn_graph.so.9.19"); ctypes.CDLL("libcudnn_graph.so.9")
        probe("libcutensor.so.2"); probe("libnccl-net.so"); probe("libtpu.so"); probe("{tmp_path}/absent/libplugin.so")
    """
    path = f"{SELFTEST}:{parts}"
    result = job(f"probe({str(provider)!r})", START_CUDA, late_probes, ending, LD_LIBRARY_PATH=path)
    assert (result.status > 0, "gpushim" in result.stderr, result.asked) == (True, False, False), result


def test_a_load_that_the_job_got_over_is_not_blamed(job, tmp_path):
    needed = library(tmp_path / "site/extras/libfast.so.1", defining("fast"))
    optional = library(tmp_path / "site/extras/liboptional.so", calling("fast"), links=[needed])
    at_once = job(f"probe({str(optional)!r})", "sys.exit(3)")
    assert said(at_once) == [("error", "missing-library")]
    more = [library(tmp_path / f"lib{number}.so") for number in range(3)]
    later = job(f"probe({str(optional)!r})", *(f"probe({str(each)!r})" for each in more), "sys.exit(3)")
    assert (later.stderr, later.asked) == ("", False)
    assert (job(f"probe({str(optional)!r})").stderr, job("sys.exit(3)").asked) == ("", False)
    needed.unlink()
    assert job(f"probe({str(optional)!r})", "sys.exit(3)").stderr == ""


def test_a_failed_lookup_is_not_a_failed_load(job, tmp_path):
    sound = library(tmp_path / "libsound.so")
    result = job(f"ctypes.CDLL({str(sound)!r}); ctypes.CDLL({str(sound)!r}).absent_function")
    assert (result.status, "gpushim" in result.stderr, result.asked) == (1, False, False)


@pytest.mark.parametrize(("status", "severity"), [(1, "error"), (0, "warning")])
def test_a_driver_off_the_path_is_named_where_there_is_a_gpu(status, severity, job, tmp_path):
    for gpus in (0, 1):
        driver_copy(tmp_path / f"machine{gpus}/run/opengl-driver/lib", "580.65.06")
    code = f"probe('libcuda.so.1') or sys.exit({status})"
    result = job(code)
    assert (result.status, said(result)) == (status, [(severity, "no-driver")])
    assert "run/opengl-driver/lib to LD_LIBRARY_PATH" in result.stderr
    without = job(code, gpus=0)
    assert (without.stderr, without.asked) == ("", False)


@pytest.mark.parametrize("later", ["", "import decimal"])
@pytest.mark.parametrize(("status", "gpus", "severity"), [(34, 0, "error"), (0, 1, "warning"), (0, 0, None)])
def test_a_stub_that_never_calls_the_load_hook_is_named(status, gpus, severity, later, job, tmp_path):
    source = "int cuInit(void) { return 34; } int cuDriverGetVersion(void) { return 34; }"
    stub = library(tmp_path / "stubs/libcuda.so.1", source, flags=["-nostdlib"])
    code = f"ctypes.CDLL('libcuda.so.1').cuInit(0)\n{later}\nsys.exit({status})"
    result = job(code, gpus=gpus, LD_LIBRARY_PATH=stub.parent)
    assert (result.status, said(result)) == (status, [(severity, "stub-driver")] if severity else [])
    assert (f"take {stub.parent} out of LD_LIBRARY_PATH" in result.stderr) == bool(severity)


ABORTING_CUDNN = """
#include <dlfcn.h>
#include <stdlib.h>
void cudnnCreate(void) { const char* names[] = {NAMES, 0};
  for (const char** name = names; *name; ++name) if (dlopen(*name, RTLD_NOW)) return;
  if (!names[1]) dlerror();
  abort();
}
"""


@pytest.mark.parametrize(
    ("major", "part", "endings"), [(9, "later", [".9.1.0", ".9.1", ".9", ""]), (8, "ops_infer", [".8"])]
)
def test_a_part_for_want_of_which_cudnn_aborts_is_told_first(major, part, endings, job, tmp_path):
    site = tmp_path / "site"
    folder = library(site / f"nvidia/cudnn/lib/libcudnn_{part}.so.{major}").parent
    record(site, "nvidia_cudnn_cu12", f"{major}.1.0", "nvidia/cudnn")
    names = ", ".join(f'"libcudnn_{part}.so{ending}"' for ending in endings)
    front = library(site / f"translate.libs/libcudnn-74a4c495.so.{major}.1.0", ABORTING_CUDNN.replace("NAMES", names))
    code = f"ctypes.CDLL({str(front)!r}).cudnnCreate()"
    result = job(code)
    assert (result.status, f"add {folder} to LD_LIBRARY_PATH" in result.stderr) == (-6, True), result
    cured = job(code, LD_LIBRARY_PATH=folder)
    assert (cured.status, cured.stderr) == (0, "")


@pytest.mark.parametrize(("release", "codes"), [("9.0.0", ["mixed-libraries"]), ("9.1.0", []), ("9.10.2", [])])
def test_a_split_family_is_told_at_the_load(release, codes, job, tmp_path):
    front, other = cudnn_install(tmp_path / "wheel", "9.1.0"), cudnn_install(tmp_path / "system", release)
    code = f"ctypes.CDLL('{front}/libcudnn.so.9'); ctypes.CDLL('{other}/libcudnn_graph.so.9'); os.abort()"
    assert job(code).codes == codes


@pytest.mark.parametrize(
    ("release", "ending", "is_named"),
    [("8.0.3", START_CUDA + "sys.exit(1)", True), ("8.9.7", START_CUDA + "sys.exit(1)", False)]
    + [("8.0.3", ending, False) for ending in (START_CUDA, "sys.exit(2)")],
    ids=["older", "newer", "job works", "CUDA not started"],
)
def test_an_older_cudnn_in_place_of_the_packages_own_is_named_if_the_job_fails(
    release, ending, is_named, job, tmp_path
):
    own = cudnn_8(tmp_path / "site/torch/lib", "8.3.2")
    user = library(own.with_name("libtorch_cuda.so"), links=[own], run_path="$ORIGIN")
    other = cudnn_8(tmp_path / "apps", release)
    result = job(f"ctypes.CDLL({str(user)!r})", ending, LD_LIBRARY_PATH=f"{other.parent}:{SELFTEST}")
    assert said(result) == [("warning", "mixed-libraries")] * is_named, result
    assert (str(own) in result.stderr, f"remove {other.parent} from" in result.stderr) == (is_named, is_named)


@pytest.mark.parametrize(
    ("message", "is_named"),
    [("cuDNN version incompatibility: compiled against 8.3.2", True), ("Outdated cuBLAS installation", False)],
)
def test_an_exception_about_an_older_cudnn_gets_a_note(message, is_named, job, tmp_path):
    own = cudnn_8(tmp_path / "site/torch/lib", "8.3.2")
    user = library(own.with_name("libtorch_cuda.so"), links=[own], run_path="$ORIGIN")
    other = cudnn_8(tmp_path / "apps", "8.0.3")
    code = f"import gpushim; ctypes.CDLL({str(user)!r})"
    variables = {"PYTHONPATH": on_python_path(tmp_path / "site"), "LD_LIBRARY_PATH": f"{other.parent}:{SELFTEST}"}
    # Without CUDA, the job's failure alone would not have it named.
    for start in ["", START_CUDA][: 1 + is_named]:
        result = job(code, f"{start}raise RuntimeError({message!r})", **variables)
        assert f"RuntimeError: {message}" in result.stderr
        assert result.stderr.count(f"remove {other.parent} from") == is_named, result
        assert ("warning[mixed-libraries]" in result.stderr) == is_named


def test_a_copy_without_the_version_in_its_name_does_not_excuse_a_failed_load(job, tmp_path):
    folder = library(tmp_path / "site/torch/lib/libnvrtc-builtins.so").parent
    code = "ctypes.CDLL(None).dlopen(b'libnvrtc-builtins.so.77.1', os.RTLD_NOW) or sys.exit(1)"
    assert said(job(START_CUDA, code, LD_LIBRARY_PATH=f"{SELFTEST}:{folder}")) == [("error", "missing-library")]


def test_a_program_that_never_calls_dlerror_is_explained_too(provider, tmp_path):
    program = executable(
        "#include <dlfcn.h>\nint main(int n, char** words) { return !dlopen(words[1], RTLD_NOW); }", "-ldl"
    )
    beside = tmp_path / "site/nvidia/cusolver"
    result = run(program, provider, preload=True, CUDA_HOME=beside)
    assert (result.status, f"add {beside}/lib to" in result.stderr) == (1, True), result


@pytest.mark.parametrize("tags", ["--enable-new-dtags", "--disable-new-dtags"])
@pytest.mark.parametrize("mode", ["os.RTLD_NOW", "os.RTLD_NOW | os.RTLD_DEEPBIND"])
def test_the_hook_keeps_the_callers_run_path_and_errors(tags, mode, job, tmp_path):
    library(tmp_path / "private/libfound.so")
    source = """#include <dlfcn.h>
        const char* try_to_open(const char* name) { return dlopen(name, RTLD_NOW) ? "found" : dlerror(); }"""
    opener = library(tmp_path / "libopener.so", source, run_path="$ORIGIN/private", flags=[f"-Wl,{tags}"])
    code = f"""
        attempt = ctypes.CDLL({str(opener)!r}, {mode}).try_to_open
        attempt.restype = ctypes.c_char_p
        print(probe("libfound.so"), *map(attempt, [b"libfound.so", b"$ORIGIN/private/libfound.so", b"libno.so"]))
    """
    watched = job(code).stdout
    assert (watched, watched.count("found")) == (job(code, GPUSHIM="off").stdout, 2)
