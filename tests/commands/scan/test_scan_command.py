"""What `gpushim scan` and gpushim.scan() make of the verdicts."""

import json
import os
import pty
import subprocess
import sys

import pytest

from support.device_code import cuda_library, cuda_object, fatbin, image, library_holding, place, toolkit_libraries
from support.libraries import library, record
from support.process import EXECUTABLE, PACKAGE, SELFTEST, cli, environment, python, run
from support.scanning import Scanned


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site-packages")
    cuda_library(site / "attention/libcommon.so", "sm_80+sm_90")
    cuda_library(site / "attention/libhopper.so", "sm_90a")
    record(site, "attention", "3.0", "attention")
    cuda_library(site / "ragged/libragged.so", "sm_80")
    cuda_library(site / "ragged/libragged_api.so", "sm_80")
    record(site, "ragged", "1.24.4", "ragged")
    with (site / "ragged-1.24.4.dist-info/METADATA").open("a") as metadata:
        metadata.write("\nSupports sm_90.\n")
    return site


def test_the_table_puts_problems_first_and_each_has_its_fix(site):
    result = cli("scan", site, "--gpu", "A100", "--gpu", "9.0")
    assert (result.status, result.stderr) == (1, "")
    assert result.stdout.splitlines()[:10] == [
        "package        files  sm_80   sm_90",
        "ragged 1.24.4  2      native  unrunnable",
        "attention 3.0  2      native  native",
        "",
        "gpushim: error[no-kernel-image]: libragged.so has no code for sm_90",
        f"  file:    {site}/ragged/libragged.so (package ragged 1.24.4)",
        "  has:     sm_80; no PTX",
        "  needs:   sm_90, or PTX for compute_90 or older",
        "  help:    install a build of ragged for sm_90, or rebuild it with nvcc -arch=sm_90",
        "  also:    libragged_api.so",
    ]


def test_gpus_need_no_quotes_and_paths_may_follow_them(site):
    scanned = Scanned("--gpu", "RTX", "4090", "sm_90,", "8.0", "ragged", "attention/libhopper.so", cwd=site)
    assert (scanned.fleet("gpu"), len(scanned.files)) == (["sm_89", "sm_90", "sm_80"], 3)
    assert "typo.so: no such file" in cli("scan", "--gpu", "90", "typo.so").stderr


def test_the_json_of_a_file(site):
    assert Scanned(site / "attention/libhopper.so", "--gpu", "90").json["files"] == [
        {
            "path": f"{site}/attention/libhopper.so",
            "package": "attention 3.0",
            "sass": ["sm_90a"],
            "ptx": [],
            "verdicts": {"sm_90": "native"},
        }
    ]


def test_a_specialised_library_is_optional_only_where_the_rest_of_its_package_runs(site, tmp_path):
    scanned = Scanned(site / "attention", "--gpu", "80")
    assert (scanned.status, scanned.said) == (0, [("note", "no-kernel-image", "libhopper.so")])
    assert scanned.of("libhopper.so") == ["unrunnable"]
    assert [severity for severity, _, _ in Scanned(site / "attention", "--gpu", "75").said] == ["error", "error"]

    for name, targets in [("hopper", "sm_90a"), ("other", "sm_80")]:
        cuda_library(tmp_path / name / f"lib{name}.so", targets)
        record(tmp_path, name, "1", name)
    assert Scanned(tmp_path, "--gpu", "80").said == [("error", "no-kernel-image", "libhopper.so")]


def test_ignoring_one_file_leaves_the_other(site):
    assert Scanned(site, "--gpu=90", "--ignore=no-kernel-image:*_api.so").loud == [
        ("error", "no-kernel-image", "libragged.so")
    ]


def test_a_conda_package_is_named(tmp_path):
    cuda_library(tmp_path / "lib/libfaiss.so", "sm_80")
    (tmp_path / "conda-meta").mkdir()
    for name, files in [("libfaiss-1.10.0-cuda_h1", ["lib/a [1].so", "lib/libfaiss.so"]), ("zlib-1.3-h2", [])]:
        listing = {"depends": ["python"], "files": files, "name": "lib/libfaiss.so"}
        (tmp_path / f"conda-meta/{name}.json").write_text(json.dumps(listing, indent=2))
    assert Scanned("libfaiss.so", "--gpu=80", cwd=tmp_path / "lib").files["libfaiss.so"]["package"] == "libfaiss 1.10.0"


def test_without_a_path_it_scans_the_environment_but_not_the_current_directory(site, tmp_path):
    place(image("sm_80.cubin"), tmp_path / "stray.cubin")
    path = os.pathsep.join([str(site), str(PACKAGE.parent)])
    result = run(sys.executable, "-S", "-m", "gpushim", "scan", "--gpu=80", "--json", cwd=tmp_path, PYTHONPATH=path)
    assert [file["package"] for file in result.json()["files"]] == ["attention 3.0"] * 2 + ["ragged 1.24.4"] * 2


def test_without_a_gpu_it_takes_the_machines(tmp_path):
    file = cuda_library(tmp_path / "libk.so", "sm_80+compute_80")
    scanned = Scanned(file, LD_LIBRARY_PATH=SELFTEST, STAND_IN_GPUS="80,80,90", STAND_IN_VERSION=12040)
    assert (scanned.fleet("gpu"), scanned.fleet("driver")) == (["sm_80", "sm_90"], ["12.4", "12.4"])
    assert not {"gpus", "driver"} & set(scanned.json)
    assert scanned.said == [("error", "driver-too-old", "libk.so"), ("error", "ptx-too-new", "libk.so")]
    assert "GPU 2 (Stand-in GPU, sm_90)" in scanned.findings[1]["summary"]


def test_on_a_machine_without_one_it_lists_what_each_file_supports(tmp_path):
    cuda_library(tmp_path / "libk.so", "sm_80+sm_90+compute_100f")
    result = cli("scan", "libk.so", cwd=tmp_path, LD_LIBRARY_PATH=SELFTEST, STAND_IN_FAIL="cuInit=100")
    assert result.status == 0
    assert "libk.so  sm_80,86,89,90  sm_100,103,107\n" in result.stdout
    broken = cli("scan", "libk.so", cwd=tmp_path, LD_LIBRARY_PATH=SELFTEST, STAND_IN_FAIL="cuInit=803")
    assert (broken.status, broken.stdout.startswith("CUDA did not start")) == (2, True)
    library_holding(tmp_path / "libnew.so", fatbin(("future", 90, 8)))
    unknown = cli("scan", "libnew.so", cwd=tmp_path, LD_LIBRARY_PATH=SELFTEST, STAND_IN_FAIL="cuInit=100")
    assert (unknown.status, "cannot be told" in unknown.stdout) == (2, True)


@pytest.mark.parametrize(
    ("gpu", "require", "said"),
    [
        ("80", "native", []),
        ("90", "runnable", [("note", "jit-only", "libk.so")]),
        ("90", "Native", [("error", "jit-only", "libk.so")]),
        ("75", "runnable", [("error", "no-kernel-image", "libk.so")]),
    ],
)
def test_the_release_gate(tmp_path, gpu, require, said):
    scanned = Scanned(cuda_library(tmp_path / "libk.so", "sm_80+compute_80"), "--gpu", gpu, "--require", require)
    assert (scanned.said, scanned.status) == (said, any("error" in finding for finding in said))


def test_the_gate_needs_gpus_and_device_code(tmp_path):
    library(tmp_path / "libcpu.so")
    result = cli("scan", tmp_path, "--require", "native")
    assert (result.status, "needs --gpu" in result.stderr) == (2, True)
    assert cli("scan", tmp_path, "--gpu=90").status == 0
    result = cli("scan", tmp_path, "--gpu=90", "--require=runnable")
    assert (result.status, "error[no-kernel-image]: no device code" in result.stdout) == (1, True)


def test_much_ptx_is_a_warning_that_says_where_the_cache_is(tmp_path):
    file = library_holding(tmp_path / "libbig.so", fatbin(("ptx", 80, 6_000_000)) * 2)
    scanned = Scanned(file, "--gpu=90", CUDA_CACHE_PATH="/cache")
    assert (scanned.status, scanned.said) == (0, [("warning", "jit-only", "libbig.so")])
    assert "12 MB" in scanned.findings[0]["summary"]
    assert scanned.findings[0]["details"]["where"].endswith(" /cache")


def test_a_build_from_a_vanished_directory(tmp_path):
    file = cuda_library(tmp_path / "libTHC.so", "sm_80", run_path=f"$ORIGIN/none:{tmp_path}:{tmp_path}/scratch/lib")
    scanned = Scanned(file, "--gpu=90")
    assert scanned.said == [("error", "no-kernel-image", "libTHC.so"), ("note", "stale-rpath", "libTHC.so")]
    assert scanned.findings[1]["details"]["where"] == [f"{tmp_path}/scratch/lib"]


def test_a_run_path_that_holds_the_stubs(tmp_path):
    library(tmp_path / "toolkit/stubs/libcuda.so")
    (tmp_path / "own/stubs").mkdir(parents=True)
    run_paths = {
        "absent": "/no/such/cuda-12.4/lib64/stubs/",
        "own": f"{tmp_path}/own/stubs",
        "real": toolkit_libraries() / "stubs",
        "relative": "$ORIGIN/toolkit/stubs",
    }
    for name, run_path in run_paths.items():
        library(tmp_path / f"{name}.so", run_path=run_path)
    library(tmp_path / "rpath.so", flags=[f"-Wl,--disable-new-dtags,-rpath,{tmp_path}/toolkit/stubs"])
    expected = [("error", "stale-rpath", f"{name}.so") for name in ("absent", "real", "relative", "rpath")]
    assert Scanned(tmp_path, "--gpu=90").said == expected


def test_a_scanned_library_is_never_loaded(tmp_path):
    file = cuda_library(tmp_path / "libloud.so", cuda_object("sm_80", "-DLOUD"))
    assert "was loaded" in run("true", LD_PRELOAD=file).stdout
    assert "was loaded" not in cli("scan", file, "--gpu=80").stdout


def test_the_function(site):
    code = """
        import pathlib, sys
        from gpushim import scan
        result = scan(pathlib.Path(sys.argv[1], "ragged"), gpu=[80, "H100"], driver="13.0", require="native")
        print(result.files[0].package, result.files[0].verdicts, result.findings[0].code, len(result.findings))
        for bad in [{"gpu": "Z9"}, {"gpu": []}, {"gpu": 90, "require": "fast"}]:
            try:
                scan(sys.argv[1], **bad)
            except ValueError as error:
                print(str(error).partition(";")[0])
    """
    assert python(code, site).stdout.splitlines() == [
        "ragged 1.24.4 {'sm_80': 'native', 'sm_90': 'unrunnable'} no-kernel-image 2",
        "'Z9' is not a GPU",
        "'' is not a GPU",
        "'fast' is not a requirement",
    ]


def test_the_function_takes_python_values(site):
    code = """
        import pathlib, sys
        from gpushim import scan
        files = sorted(pathlib.Path(sys.argv[1], "ragged").iterdir())
        for gpu in [(9, 0), [12, 0], [(8, 0), (10, 3), "H100"], (80, 90), 8.6, b"NVIDIA L4"]:
            print(*(each["gpu"] for each in scan(files[0], gpu=gpu).fleet))
        for paths in [[files], [iter(files)], [str(files[0]), (bytes(files[1]),)]]:
            print(len(scan(*paths, gpu=80, require=" Native").files))
        for paths, gpu in [([], 90), (None, 90), ([7], 90), (files, (9, 1))]:
            try:
                scan(paths, gpu=gpu)
            except ValueError as error:
                print(str(error).partition(";")[0])
    """
    assert python(code, site).stdout.splitlines() == [
        *["sm_90", "sm_120", "sm_80 sm_103 sm_90", "sm_80 sm_90", "sm_86", "sm_89"],
        *["2", "2", "2"],
        *["the list of paths is empty", "None is not a path", "7 is not a path", "'9.1' is not a GPU"],
    ]


@pytest.mark.parametrize(("seconds_a_look", "shown"), [(1, True), (0, False)])
def test_progress_is_shown_on_a_terminal_when_a_scan_is_long(site, seconds_a_look, shown, tmp_path):
    source = f"""#include <time.h>
        int clock_gettime(clockid_t clock, struct timespec* time) {{
          static long now;
          *time = (struct timespec){{__atomic_add_fetch(&now, {seconds_a_look}, __ATOMIC_RELAXED), 0}};
          return 0;
        }}"""
    variables = {"LD_PRELOAD": library(tmp_path / "libclock.so", source), "TERM": "xterm"}
    command = [EXECUTABLE, "scan", site, "--gpu=80"]
    assert run(*command, **variables).stderr == ""
    reader, writer = pty.openpty()
    subprocess.run(command, stderr=writer, env=environment(**variables), check=True)
    os.write(writer, b"end")
    text = b""
    while not text.endswith(b"end"):
        text += os.read(reader, 4096)
    assert (b"scanning file" in text, text.endswith(b"\r\033[Kend")) == (shown, shown)
