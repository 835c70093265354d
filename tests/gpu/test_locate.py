"""GPUSHIM_LOCATE and `gpushim locate`, with the real driver's dumps."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.gpu import answer_program, faults_program, need_module
from support.process import EXECUTABLE, cli, environment, python, read_logs, run
from support.stand_in import PRELUDE
from support.tools import FIXTURES, build, program

ARMED = {"GPUSHIM_LOCATE": "on"}
JOBS = FIXTURES / "faulty_jobs.py"
KINDS = {
    "bad_read": "illegal-address",
    "bad_write": "illegal-address",
    "misaligned": "misaligned-address",
    "shared_overrun": "out-of-range",
    "assertion": "assertion",
}


def marked_line(file, name):
    lines = (FIXTURES / file).read_text().splitlines()
    return f"{FIXTURES / file}:{1 + next(i for i, line in enumerate(lines) if line.endswith(f'line of {name}'))}"


def located(result):
    print(result.stderr)
    assert (result.status, [each["code"] for each in result.loud]) == (
        -signal.SIGABRT,
        ["kernel-fault"],
    )
    assert ("result" in result.stdout, result.stderr.count("gpushim: ")) == (False, 1)
    return result.only("kernel-fault")["details"]


@pytest.mark.parametrize("mode", [*KINDS, "graph"])
def test_each_fault_in_a_plain_program(mode, tmp_path):
    kernel = mode.replace("graph", "bad_read")
    details = located(run(faults_program(), mode, preload=True, cwd=tmp_path, **ARMED))
    assert (details["kernel"], details["fault"], details["file"]) == (kernel, KINDS[kernel], str(faults_program()))
    assert details["source"] == marked_line("faults.cu", kernel)
    if kernel != "bad_write" or "block_index" in details:
        assert details["block_index"] == [3, 0, 0]
        assert details["thread_index"] == [17, 0, 0]
    assert (kernel == "bad_read") == ("fetch" in details.get("function", ""))
    assert details["health"] == "NVML reports no lasting trouble"
    assert list(tmp_path.iterdir()) == []


def test_without_line_information_it_says_how_to_get_it():
    result = run(build("faults", "faults.cu"), "bad_read", preload=True, **ARMED)
    assert (located(result)["kernel"], "-lineinfo" in result.stderr) == ("bad_read", True)


def test_unarmed_it_is_advised_and_the_gpu_is_cleared():
    result = run(faults_program(), "bad_read", preload=True)
    assert (result.status, result.stdout) == (0, "launched\nresult 700\n")
    dead = result.only("context-dead")
    assert dead["help"].startswith("run again with CUDA_LAUNCH_BLOCKING=1")
    assert dead["details"]["health"] == "NVML reports no lasting trouble"


# Its first try for a context fails, and its first context is gone by the time that it hangs.
AFTER_A_CONTEXT = """
cu.cuInit(0), use(77), cu.cuCtxCreate_v2(ctypes.byref(context), 0, 0), cu.cuCtxDestroy_v2(context), start()
data = ctypes.c_void_p()
cu.cuMemAlloc_v2(ctypes.byref(data), ctypes.c_size_t(64)), cu.cuMemsetD32_v2(data, 0, ctypes.c_size_t(16))
cu.cuCtxSynchronize(), ctypes.CDLL(sys.argv[1]).launch(b"hang", data)
"""


@pytest.mark.parametrize("context", ["first", "second"])
def test_a_hang(context, tmp_path):
    library = build("libfaults.so", "faults.cu", "-DLIBRARY", "-lineinfo")
    second = [sys.executable, "-c", PRELUDE + AFTER_A_CONTEXT, library]
    command = [faults_program(), "hang"] if context == "first" else second
    variables = environment(preload=True, GPUSHIM_LOG=tmp_path, **ARMED)
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as job:
        try:
            assert job.stdout.readline() == b"launched\n"
            assert list(Path("/dev/shm").glob(f"gpushim-locate-{job.pid}.*")) == []
            assert run(EXECUTABLE, "locate", job.pid).status == 2
            time.sleep(0.5)
            assert job.poll() is None
            result = run(EXECUTABLE, "locate", job.pid, "--yes")
            assert job.wait(20) == -signal.SIGABRT
        finally:
            job.kill()
    print(result.stdout)
    assert result.stdout.startswith("kernel hang is running"), result
    assert marked_line("faults.cu", "hang") in result.stdout
    assert read_logs(tmp_path)[-1]["details"]["kernel"] == "hang"


@pytest.mark.parametrize("mode", ["bad_read", "bad_write"])
def test_a_pytorch_extension(mode, tmp_path):
    torch = Path(need_module("torch").origin).parent
    glue, library = tmp_path / "glue.o", tmp_path / "_C.so"
    source = FIXTURES / "faults_extension.cpp.in"
    assert run("g++", "-std=c++20", "-c", "-fPIC", f"-I{torch}/include", "-xc++", source, "-o", glue).status == 0
    flags = ["-shared", "-Xcompiler=-fPIC", "-lineinfo", "-DLIBRARY", f"-L{torch}/lib", "-ltorch_cpu", "-lc10"]
    assert run(program("nvcc"), FIXTURES / "faults.cu", glue, *flags, "-o", library).status == 0
    details = located(run(sys.executable, JOBS, "extension", library, mode, **ARMED))
    assert (details["kernel"], details["file"]) == (mode, str(library))
    assert details["source"] == marked_line("faults.cu", mode)
    healthy = run(sys.executable, JOBS, "extension", library, "healthy", **ARMED)
    assert (healthy.stdout, healthy.loud) == ("launched\nresult 0\n", [])


@pytest.mark.parametrize("strict", ["off", "on"])
def test_pytorchs_own_embedding(strict):
    need_module("torch")
    result = run(sys.executable, JOBS, "embedding", GPUSHIM_STRICT=strict, **ARMED)
    print(result.stdout, result.stderr)
    assert result.status == (86 if strict == "on" else -signal.SIGABRT)
    details = result.only("kernel-fault")["details"]
    assert (details["fault"], Path(details["file"]).name) == ("assertion", "libtorch_cuda.so")
    assert "indexSelect" in details["kernel"] or "gather" in details["kernel"]
    assert details["package"].startswith("torch ")
    assert "in embedding" in result.stderr.partition("Fatal Python error")[2]


def test_triton_names_the_python_line():
    need_module("triton")
    details = located(run(sys.executable, JOBS, "triton_kernel", **ARMED))
    assert (details["kernel"], details["source"]) == ("gather_rows", marked_line("faulty_jobs.py", "gather_rows"))


def test_under_torchrun_the_faulting_rank_is_named(tmp_path):
    need_module("torch")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    result = cli("run", "--locate", "--log", tmp_path, "--", *launcher, "--master-port=29617", JOBS, "second_rank")
    faults = [record for record in read_logs(tmp_path) if record.get("code") == "kernel-fault"]
    assert [(each["rank"], each["details"]["fault"]) for each in faults] == [(1, "assertion")], result
    assert result.stderr.count("error[kernel-fault]") == 1
    report = cli("report", tmp_path).stdout
    print(report)
    assert "rank 1" in report


@pytest.mark.parametrize("name", ["pytorch", "cupy", "triton"])
def test_an_armed_healthy_job_is_the_same_and_silent(name):
    need_module(name.removeprefix("py"))
    bare = run(sys.executable, FIXTURES / "healthy_jobs.py", name, "bare")
    armed = run(sys.executable, FIXTURES / "healthy_jobs.py", name, "first", **ARMED)
    assert (armed.status, armed.loud, armed.json()["results"]) == (0, [], bare.json()["results"])


def test_the_profiler_sees_the_same_kernels():
    need_module("torch")
    code = """
        import gpushim, torch
        x = torch.ones(64, 64, device="cuda")
        (x @ x).softmax(1).cpu()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            (x @ x).softmax(1).cpu()
        print(sorted(event.name for event in profile.events() if event.device_type.name == "CUDA"))
    """
    bare, armed = python(code, GPUSHIM="off"), python(code, **ARMED)
    assert (armed.stdout, armed.loud, "softmax" in armed.stdout.lower()) == (bare.stdout, [], True)


def test_contexts_that_come_and_go_leave_nothing_and_stay_armed():
    code = """
import glob
cu.cuInit(0)
def state(): return len(os.listdir("/proc/self/fd")), glob.glob(f"/dev/shm/gpushim-locate-{os.getpid()}.*")
def cycle():
    contexts = [ctypes.c_void_p(), ctypes.c_void_p()]
    assert [cu.cuCtxCreate_v2(ctypes.byref(each), 0, 0) for each in contexts] == [0, 0]
    during = state()
    assert [cu.cuCtxDestroy_v2(each) for each in contexts] == [0, 0]
    return during, state()
cycles = [cycle() for _ in range(10)]
start()
busy = time.process_time()
time.sleep(0.5)
show(cycles, state(), time.process_time() - busy)
ctypes.CDLL(sys.argv[1]).launch(b"healthy", None)
"""
    library = build("libfaults.so", "faults.cu", "-DLIBRARY")
    result = python(PRELUDE + code, library, **ARMED)
    print(result.stdout)
    assert located(result)["fault"] == "illegal-address"
    cycles, last, busy = json.loads(result.stdout.splitlines()[0])
    assert cycles[-1][1][0] - cycles[-2][1][0] <= 2  # the driver keeps a descriptor for each armed context
    assert [files for states in [*cycles, [last]] for _, files in states if files] == []
    assert busy < 0.25


def test_endless_contexts_do_not_use_up_the_descriptors():
    code = """
cu.cuInit(0)
def cycle(): return cu.cuCtxCreate_v2(ctypes.byref(context), 0, 0) or cu.cuCtxDestroy_v2(context)
def descriptors_after(count): return {cycle() for _ in range(count)} == {0} and len(os.listdir("/proc/self/fd"))
show(descriptors_after(130), descriptors_after(3))
"""
    result = python(PRELUDE + code, **ARMED)
    first, later = result.json()
    assert (100 < first == later < 256, result.only("unwatched")["details"]["cause"]) == (True, "many-contexts"), result


@pytest.mark.parametrize(
    ("cause", "before", "variables"),
    [
        ("own-settings", [], {"CUDA_ENABLE_COREDUMP_ON_EXCEPTION": 0}),
        ("sanitizer", ["compute-sanitizer"], {}),
    ],
)
def test_it_stands_aside(cause, before, variables):
    result = run(*map(program, before), answer_program(), preload=True, **ARMED, **variables)
    assert ("42\n" in result.stdout, [each["details"]["cause"] for each in result.loud]) == (True, [cause]), result


def test_too_late_leaves_the_exception_as_it_was():
    need_module("torch")
    code = """
        import gpushim, torch
        layer = torch.nn.Embedding(10, 4).cuda()
        gpushim.configure(locate=True)
        layer(torch.tensor([1000], device="cuda")).cpu()
    """
    result = python(code)
    assert (result.status, [each["code"] for each in result.loud]) == (1, ["unwatched", "context-dead"]), result


def test_a_full_dump_from_the_users_own_settings_is_read(tmp_path):
    dump = tmp_path / "core.dump"
    run(faults_program(), "misaligned", CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1, CUDA_COREDUMP_FILE=dump, cwd=tmp_path)
    result = run(EXECUTABLE, "locate", dump)
    print(dump.stat().st_size, result.stdout)
    assert (result.status, marked_line("faults.cu", "misaligned") in result.stdout) == (1, True), result
