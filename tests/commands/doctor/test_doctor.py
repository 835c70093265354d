import os
import re
import shutil

import pytest

from support.device_code import cuda_library
from support.libraries import library, on_python_path, record, torch_wheel
from support.process import CORE, EXECUTABLE, SELFTEST, cli, run
from support.stand_in import REFUSED_BY_CGROUP, REFUSED_BY_PERMISSIONS, computing_driver, driver_copy, fake_machine
from support.tools import build, program, system_library

CHECKS = ["driver", "devices", "health", "kernel images", "libraries", "preloads", "toolchain", "hooks"]


def doctor(*arguments, **variables):
    """Without a toolchain, which takes most of its time, unless the test gives a PATH."""
    result = cli("doctor", "--json", *arguments, **{"PATH": "/absent", "CUDA_HOME": "/absent", **variables})
    answer = result.json()
    checks = {check["name"]: check for check in answer["checks"]}
    assert not [check for check in checks.values() if "could not run" in check["summary"]]
    return result.status, checks, [each for each in answer["findings"] if each["severity"] != "note"]


def with_gpus(*arguments, **variables):
    return doctor(*arguments, LD_LIBRARY_PATH=computing_driver().parent, **variables)


def test_a_healthy_machine_is_one_line_a_check_and_keeps_its_secrets():
    result = cli("doctor", MY_TOKEN="hunter2")
    assert (result.status, result.stderr) == (0, "")
    marked = [line for line in result.stdout.splitlines() if line.startswith("[")]
    assert [name for line in marked if not (name := line[7:22].strip()).startswith("GPU")] == CHECKS
    assert all(line.startswith(("[ok]", "[skip]")) for line in marked)
    assert "gpushim:" not in result.stdout
    assert "hunter2" not in result.stdout


def test_healthy_gpus_agree_with_the_cpu():
    status, checks, problems = with_gpus()
    assert (status, problems) == (0, [])
    assert checks["devices"]["summary"] == "2 x Computing GPU (sm_90)"
    assert [checks[name]["status"] for name in ("driver", "GPU 0", "GPU 1", "hooks")] == ["ok"] * 4


@pytest.mark.parametrize(
    ("fault", "summary", "evidence"),
    [
        ("flip", "wrong answers in 5 of 50 runs", "value 777777 is"),
        ("idle", "wrong answers in 49 of 50 runs", "value 0 is 0x00000000"),
        ("hang", "hung while running the kernel", "no answer in 6 s"),
        ("crash", "died of signal 6", ""),
        ("ecc", "failed while running the kernel", "cuCtxSynchronize returned 214"),
    ],
)
def test_a_bad_gpu_is_named_and_the_rest_goes_on(fault, summary, evidence):
    status, checks, [problem] = with_gpus("--timeout", 6, FAULT=fault)
    assert (status, problem["code"], problem["details"]["device"]) == (1, "gpu-test-failed", 1)
    assert summary in problem["summary"]
    assert evidence in problem["details"].get("evidence", "")
    assert [checks[name]["status"] for name in ("GPU 0", "GPU 1", "hooks")] == ["ok", "error", "ok"]


def test_a_full_gpu_is_not_called_broken():
    _, checks, problems = with_gpus(FAULT="full")
    assert "memory is full" in checks["GPU 1"]["summary"]
    assert "gpu-memory-full" in checks["GPU 1"]["codes"]
    assert "gpu-test-failed" not in [problem["code"] for problem in problems]


def test_a_driver_that_hangs_at_its_start_is_a_result():
    status, checks, [problem] = with_gpus("--timeout", 2, FAULT="start")
    assert (status, problem["code"], checks["driver"]["status"]) == (1, "gpu-test-failed", "error")
    assert list(checks) == CHECKS


def test_the_kernel_is_valid_ptx(tmp_path):
    (tmp_path / "k.ptx").write_bytes(re.search(rb"\.version [^\0]+scramble[^\0]+", EXECUTABLE.read_bytes())[0])
    result = run(program("ptxas"), "-v", "-arch=sm_90", "k.ptx", cwd=tmp_path)
    assert (result.status, "'scramble'" in result.stdout + result.stderr) == (0, True)


def test_a_driver_that_cannot_run_the_kernel_is_not_called_fine():
    status, checks, _ = doctor(LD_LIBRARY_PATH=SELFTEST)
    assert (status, checks["GPU 0"]["status"]) == (0, "skipped")


def test_the_cores_diagnosis_of_the_driver_is_passed_on_and_can_be_ignored():
    variables = {"LD_LIBRARY_PATH": SELFTEST, "STAND_IN_FAIL": "cuInit=803"}
    status, checks, problems = doctor(**variables)
    assert (status, [problem["code"] for problem in problems]) == (1, ["driver-mismatch"])
    status, checks, problems = doctor("--ignore", "driver-mismatch", **variables)
    assert (status, problems, checks["hooks"]["status"]) == (0, [], "ok")


def test_a_driver_too_old_for_torch_without_importing_it(tmp_path):
    torch_wheel(tmp_path, f"open('{tmp_path}/imported', 'w')")
    variables = {"LD_LIBRARY_PATH": SELFTEST, "PYTHONPATH": on_python_path(tmp_path)}
    status, _, problems = doctor(STAND_IN_VERSION=12040, **variables)
    assert (status, [problem["code"] for problem in problems]) == (1, ["driver-too-old"])
    assert doctor(**variables)[0] == 0
    assert not (tmp_path / "imported").exists()


def test_why_torch_does_not_import(tmp_path):
    gone = library(tmp_path / "libgone.so.2")
    torch_wheel(tmp_path, links=[gone])
    gone.unlink()
    status, checks, [problem] = doctor(PYTHONPATH=on_python_path(tmp_path))
    assert (status, problem["code"], problem["details"]["needs"]) == (1, "missing-library", "libgone.so.2")
    assert problem["details"]["file"].endswith("libtorch_cuda.so")
    assert "`import torch` fails" in checks["libraries"]["summary"]


@pytest.mark.parametrize("size", [10, 5000])
def test_a_pytorch_whose_library_the_loader_cannot_read(tmp_path, size):
    torch_wheel(tmp_path)
    assert doctor(PYTHONPATH=on_python_path(tmp_path))[0] == 0
    os.truncate(tmp_path / "torch/lib/libtorch_cuda.so", size)
    status, checks, _ = doctor(PYTHONPATH=on_python_path(tmp_path))
    assert (status, "`import torch` fails" in checks["libraries"]["summary"]) == (1, True)


def test_a_slow_import_of_pytorch_is_not_judged(tmp_path):
    torch_wheel(tmp_path, "import signal; signal.pause()", links=[library(tmp_path / "off-path/libgone.so.2")])
    result = cli("doctor", "--timeout=1", PATH="/absent", PYTHONPATH=on_python_path(tmp_path))
    assert (result.status, "`import torch` ran out of time" in result.stdout) == (2, True)


def test_a_package_without_code_for_this_gpu(tmp_path):
    site = tmp_path / "site-packages"
    (site / "k2").mkdir(parents=True)
    (tmp_path / "k.cu").write_text("__global__ void k() {}")
    shutil.copy(build("libk2.so", tmp_path / "k.cu", "-gencode=arch=compute_80,code=sm_80"), site / "k2")
    record(site, "k2", "1.24.4", "k2")
    variables = {"LD_LIBRARY_PATH": SELFTEST, "PYTHONPATH": on_python_path(site)}
    status, _, [problem] = doctor(**variables)
    assert (status, problem["code"], problem["details"]["package"]) == (1, "no-kernel-image", "k2 1.24.4")
    assert doctor(STAND_IN_GPUS=86, **variables)[0] == 0
    status, checks, _ = doctor(STAND_IN_GPUS=990, **variables)  # a GPU from after this release
    assert (status, "not-checked" in checks["kernel images"]["codes"]) == (2, True)


@pytest.mark.parametrize(("name", "status"), [("libcusolver.so.12", "ok"), ("libextra.so", "warning")])
def test_a_gap_in_a_package_that_runs_is_a_warning_unless_the_library_is_nvidias(name, status, tmp_path):
    site = tmp_path / "site-packages"
    cuda_library(site / "k2/libk2.so", "sm_90")
    cuda_library(site / "k2" / name, "sm_80")
    record(site, "k2", "1.24.4", "k2")
    check = doctor(LD_LIBRARY_PATH=SELFTEST, PYTHONPATH=on_python_path(site))[1]["kernel images"]
    assert (check["status"], "no-kernel-image" in check["codes"]) == (status, True)


def test_a_toolchains_problems_do_not_fail_the_machine():
    path = f"{program('nvcc').rpartition('/')[0]}:/usr/bin:/bin"
    status, checks, problems = doctor(PATH=path, CUDA_HOME=None, CUDAARCHS="35")
    assert (status, checks["toolchain"]["status"]) == (0, "warning")
    assert "unsupported-arch" in [problem["code"] for problem in problems]
    assert doctor()[1]["toolchain"]["status"] == "skipped"


def test_preloads():
    status, checks, [problem] = doctor(LD_PRELOAD="/absent/libgone.so")
    assert (status, problem["code"], problem["details"]["file"]) == (0, "missing-library", "/absent/libgone.so")
    status, checks, problems = doctor(LD_PRELOAD=system_library("libjemalloc.so.2"))
    assert (status, problems, checks["hooks"]["status"]) == (0, [], "ok")
    assert "GPUSHIM_HEAL=allocator" in checks["preloads"]["summary"]


def test_hooks_that_are_off_or_in_the_way(tmp_path):
    assert doctor(GPUSHIM="off")[1]["hooks"]["status"] == "skipped"
    assert doctor(GPUSHIM_RETRY="soon")[1]["hooks"]["codes"] == ["bad-option"]
    source = "int cuInit(void) { return 999; } void* dlsym(void) { return cuInit; }"
    hijacker = library(tmp_path / "libhijack.so", source)
    answer = run(EXECUTABLE, "doctor", "--json", PATH="/absent", LD_PRELOAD=hijacker).json()
    assert answer["checks"][-1]["codes"] == ["unwatched"]


def test_a_check_that_breaks_says_so_and_the_rest_go_on(tmp_path):
    shutil.copytree(SELFTEST, tmp_path / "selftest")
    shutil.copy(CORE, tmp_path)
    (tmp_path / "gpushim-python").write_text("#!/bin/sh\necho broken >&2; exit 3")
    (tmp_path / "gpushim-python").chmod(0o755)
    result = run(shutil.copy(EXECUTABLE, tmp_path), "doctor")
    lines = result.stdout.splitlines()
    assert (result.status, lines[-1].endswith("; not all could be judged")) == (2, True)
    assert any(
        re.fullmatch(r"\[skip\] toolchain +could not run: the Python package .* 3: broken", line) for line in lines
    )
    assert any(line.startswith("[ok]   hooks") for line in lines)


def test_libraries_in_the_loaders_cache_are_found(tmp_path):
    cublas = library(tmp_path / "system/libcublas.so.77")
    ldconfig = tmp_path / "ldconfig"
    ldconfig.write_text(f"#!/bin/sh\necho '\tlibcublas.so.77 (libc6,x86-64) => {cublas}'\n")
    ldconfig.chmod(0o755)
    assert doctor(PATH=tmp_path, LD_LIBRARY_PATH=None)[1]["libraries"]["summary"] == "libcublas.so.77"
    cublas.unlink()
    assert doctor(PATH=tmp_path, LD_LIBRARY_PATH=None)[1]["libraries"]["summary"].startswith("no cuDNN, cuBLAS")


@pytest.mark.parametrize("rule", ["cuInit=801", "cuInit=1234", "cuDriverGetVersion=999"])
def test_no_failing_code_is_called_ok(rule):
    variables = {"LD_LIBRARY_PATH": SELFTEST, "STAND_IN_FAIL": rule}
    status, checks, [problem] = doctor(**variables)
    assert (status, checks["driver"]["status"], problem["code"]) == (1, "error", "start-failed")
    assert rule.replace("=", " failed with ") in problem["summary"]
    assert doctor("--ignore", "start-failed", **variables)[1]["driver"]["status"] == "skipped"


@pytest.mark.parametrize(
    ("node", "status", "said"), [(REFUSED_BY_PERMISSIONS, "error", "ls -l"), (REFUSED_BY_CGROUP, "skipped", "--gpus=1")]
)
def test_a_gpu_that_is_closed_by_mistake_fails_and_one_that_is_withheld_is_explained(node, status, said, tmp_path):
    machine = fake_machine(tmp_path, files={"dev/nvidia0": node})
    _, checks, problems = doctor(LD_LIBRARY_PATH=SELFTEST, STAND_IN_FAIL="cuInit=100", **machine)
    assert (checks["driver"]["status"], checks["devices"]["status"]) == ("skipped", status)
    assert said in (problems[0]["help"] if problems else checks["devices"]["summary"])


@pytest.mark.parametrize(
    ("content", "said"), [("", "is an empty file"), ("not a library" * 9, "cannot be loaded"), (None, "is a link to")]
)
def test_a_libcuda_that_is_there_but_unusable_is_not_called_missing(content, said, tmp_path):
    link = driver_copy(tmp_path / "lib", "515.43.04") / "libcuda.so.1"
    variables = {"LD_LIBRARY_PATH": link.parent, **fake_machine(tmp_path)}
    assert doctor(**variables)[1]["driver"]["status"] == "ok"
    if content is None:
        link.resolve().unlink()
        variables["LD_AUDIT"] = build("libhide.so", "hide_driver.c")  # or the loader would go on to a real driver
    else:
        link.write_text(content)
    _, checks, [problem] = doctor(**variables)
    assert (problem["code"], problem["details"]["file"], said in problem["summary"]) == ("no-driver", str(link), True)
    assert "none is installed" not in checks["driver"]["summary"]


def test_wsl_without_an_nvidia_driver_in_windows_is_no_fault_but_one_off_the_path_is(tmp_path):
    def driver_check(name, files):
        machine = fake_machine(tmp_path / name, gpus=0, files={"dev/dxg": "", **files})
        return doctor(LD_AUDIT=build("libhide.so", "hide_driver.c"), **machine)

    assert driver_check("other maker", {})[::2] == (0, [])
    [problem] = driver_check("nvidia", {"usr/lib/wsl/lib/libcuda.so.1": ""})[2]
    assert problem["help"] == "add /usr/lib/wsl/lib to LD_LIBRARY_PATH"


@pytest.mark.parametrize(("failure", "code"), [(None, "driver-too-old"), ("cuInit=803", "driver-mismatch")])
def test_an_old_libcuda_on_the_path_is_one_finding_with_that_fix(failure, code, tmp_path):
    torch_wheel(tmp_path)
    old = driver_copy(tmp_path / "old", "575.57.08")
    variables = {"LD_LIBRARY_PATH": old, "PYTHONPATH": on_python_path(tmp_path), **fake_machine(tmp_path)}
    _, _, [problem] = doctor(STAND_IN_VERSION=12090, STAND_IN_FAIL=failure, **variables)
    assert (problem["code"], problem["help"].startswith(f"take {old} out of LD_LIBRARY_PATH")) == (code, True)


@pytest.mark.parametrize(("installed", "code"), [(False, "jit-disabled"), (True, "gpu-test-failed")])
def test_a_driver_that_crashes_in_its_compiler_does_not_condemn_the_gpu(installed, code, tmp_path):
    part = "libnvidia-gpucomp.so.999.1"
    driver = build("libcuda.so.1", "crashing_compiler.c", "-Wl,-soname,libcuda.so.1")
    if installed:
        library(tmp_path / part)
    status, checks, problems = doctor(LD_LIBRARY_PATH=f"{driver.parent}:{tmp_path}")
    assert (status, {problem["code"] for problem in problems} - {"not-checked"}) == (1 if installed else 2, {code})
    assert checks["GPU 0"]["summary"].startswith("not tested")
    assert ("keep jobs off" in problems[0]["help"], part in problems[0]["details"]["evidence"]) == (
        False,
        not installed,
    )
