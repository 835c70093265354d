"""GPUSHIM_LOCATE and `gpushim locate` on the real driver. Only one process faults at a time."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.gpu import answer_program, faults_program, need_module
from support.process import EXECUTABLE, cli, environment, python, run
from support.stand_in import PRELUDE
from support.tools import FIXTURES, build, program, tool_file

ON = {"GPUSHIM_LOCATE": "on"}
JOBS = FIXTURES / "faulty_jobs.py"
KINDS = {
    "bad_read": "illegal-address",
    "bad_write": "illegal-address",
    "misaligned": "misaligned-address",
    "assertion": "assertion",
}


def marked(file, name):
    lines = (FIXTURES / file).read_text().splitlines()
    return 1 + next(i for i, line in enumerate(lines) if line.endswith(f"line of {name}"))


def located(result):
    print(*(line for line in result.stderr.splitlines() if line.startswith(("gpushim: ", "  "))), sep="\n")
    assert [each["code"] for each in result.loud] == ["kernel-fault"], result.stderr
    return result.only("kernel-fault")["details"]


def own_line(frames):
    return next(frame["line"] for frame in frames if frame["file"] == str(JOBS))


def faulty_job(*words, **variables):
    """The job gets its exception, and imports nothing of gpushim's."""
    result = cli("run", "--locate", "--", sys.executable, JOBS, *words, **variables)
    assert (result.status, result.stdout.splitlines()[-1:]) == (1, ["finally"]), result
    return result


@pytest.mark.parametrize(
    ("kernel", "way"),
    [
        *((kernel, "") for kernel in [*KINDS, "trap", "shared_overrun"]),
        *(("bad_write", way) for way in ["default_stream", "cooperative", "ahead_of_a_wait", "after_reset"]),
    ],
)
def test_a_plain_program_gets_its_kernel_and_its_error(kernel, way):
    result = run(faults_program(), kernel, way, preload=True, **ON)
    details = located(result)
    assert (details["kernel"], details["file"]) == (kernel, str(faults_program()))
    assert details["fault"] == KINDS.get(kernel, details["fault"])
    assert (result.status, result.stdout.splitlines()[-1]) == (0, f"result {details['error']}")
    assert (details["health"], "--dump" in result.stderr) == ("NVML reports no lasting trouble", True)


def test_per_thread_default_streams():
    built = build("faults", "faults.cu", "--default-stream=per-thread")
    assert located(run(built, "bad_read", "default_stream", preload=True, **ON))["kernel"] == "bad_read"


@pytest.mark.parametrize("runtime", ["11.8", "12.0"])
def test_older_runtimes(runtime):
    result = run(tool_file(f"old-runtimes/faults-{runtime}"), "bad_read", "after_reset", preload=True, **ON)
    assert located(result)["kernel"] == "bad_read"


def test_blocking_launches():
    details = located(run(faults_program(), "bad_read", preload=True, CUDA_LAUNCH_BLOCKING=1, **ON))
    assert details["kernel"] == "bad_read"


@pytest.mark.parametrize(("way", "others"), [("beside_another", "slow"), ("graph", "healthy")])
def test_where_several_were_running_it_lists_them(way, others):
    details = located(run(faults_program(), "bad_read", way, preload=True, **ON))
    assert ({each["kernel"] for each in details["candidates"]}, "kernel" in details) == ({"bad_read", others}, False)


def test_a_failed_launch_names_its_kernel():
    result = run(faults_program(), "bad_read", "too_wide", preload=True, **ON)
    details = result.only("launch-failed")["details"]
    assert (details["kernel"], "block" in details["why"].lower(), len(result.loud)) == ("bad_read", True, 1), result


def test_a_driver_without_an_error_log(tmp_path):
    real = python("import ctypes; ctypes.CDLL('libcuda.so.1'); print(open('/proc/self/maps').read())").stdout
    driver = Path(next(line.split()[-1] for line in real.splitlines() if "/libcuda.so" in line))
    (tmp_path / "libcuda.so.1").write_bytes(driver.read_bytes().replace(b"cuLogsRegisterCallback", b"x" * 22, 1))
    path = f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', driver.parent)}"
    assert run(faults_program(), "bad_read", preload=True, LD_LIBRARY_PATH=path).loud == []
    assert located(run(faults_program(), "bad_read", preload=True, LD_LIBRARY_PATH=path, **ON))["kernel"] == "bad_read"


def test_without_the_option_it_is_advised():
    result = run(faults_program(), "bad_read", preload=True)
    assert (result.status, result.stdout) == (0, "launched\nresult 700\n")
    assert "--locate" in result.only("context-dead")["help"]


@pytest.mark.parametrize(
    ("job", "module", "kernel", "file"),
    [
        ("bad_label", "torch", "nll_loss_forward", "libtorch_cuda.so"),
        ("embedding", "torch", "", "libtorch_cuda.so"),
        ("cublas", "torch", "gemm", "libcublas"),
        ("triton", "triton", "gather_rows", None),
        ("compiled", "triton", "triton_", "triton_"),
        ("custom_backward", "torch", "", "libtorch_cuda.so"),
        ("hugging_face", "transformers", "", "libtorch_cuda.so"),
        ("cupy", "cupy", "far_write", None),
    ],
)
def test_the_users_line_is_named(job, module, kernel, file, tmp_path):
    need_module(module)
    result = faulty_job(job, TORCHINDUCTOR_CACHE_DIR=tmp_path)
    details = located(result)
    assert kernel in details["kernel_symbol"]
    assert Path(details["file"]).name.startswith(file) if file else "file" not in details
    assert ("--dump" in result.stderr) == (job == "triton")
    assert f"faulty_jobs.py:{marked(JOBS, job)} in " in details["launched"]
    assert {"hugging_face": "modeling_gpt2.py", "compiled": "in lookup"}.get(job, "") in details.get("within", "")


def test_a_backward_pass_has_no_frames_and_says_so():
    need_module("torch")
    details = located(faulty_job("own_backward"))
    assert (own_line(details["launched_after"]), "launched_at" in details) == (marked(JOBS, "own_backward"), False)
    assert "no Python frames" in details["launched"]


def test_a_graphs_replay():
    need_module("torch")
    details = located(faulty_job("graph"))
    lines = [own_line(each["launched_at"]) for each in details["candidates"]]
    assert own_line(details["launched_at"]) == marked(JOBS, "graph")
    assert (marked(JOBS, "captured") in lines, len(lines), len(set(lines))) == (True, 16, 3)


def test_a_pytorch_extension(tmp_path):
    torch = Path(need_module("torch").origin).parent
    glue, library = tmp_path / "glue.o", tmp_path / "_C.so"
    source = FIXTURES / "faults_extension.cpp.in"
    assert run("g++", "-std=c++20", "-c", "-fPIC", f"-I{torch}/include", "-xc++", source, "-o", glue).status == 0
    flags = ["-shared", "-Xcompiler=-fPIC", "-DLIBRARY", f"-L{torch}/lib", "-ltorch_cpu", "-lc10"]
    assert run(program("nvcc"), FIXTURES / "faults.cu", glue, *flags, "-o", library).status == 0
    details = located(faulty_job("extension", library))
    assert (details["kernel"], details["file"]) == ("bad_write", str(library))
    assert own_line(details["launched_at"]) == marked(JOBS, "extension")


def test_jax_gets_its_kernel():
    need_module("jax")
    result = cli("run", "--locate", "--", sys.executable, JOBS, "jax")
    assert ("far_read" in located(result)["kernel"], "comes from JAX" in result.stderr) == (True, True)


def test_configure_works_until_cuda_starts():
    need_module("torch")
    code = """
        import gpushim, torch
        {}
        gpushim.configure(locate=True)
        torch.nn.Embedding(10, 4).cuda()(torch.tensor([1000], device="cuda")).cpu()
    """
    assert located(python(code.format("pass")))["launched"] == "<string>:5 in <module>"
    late = python(code.format("torch.cuda.is_available()"))
    assert (late.status, [each["code"] for each in late.loud]) == (1, ["unwatched", "context-dead"]), late


def test_a_running_kernel_is_seen_from_outside_even_when_stopped():
    command, variables = [faults_program(), "slow", "ahead_of_a_wait"], environment(preload=True, **ON)
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"launched\n"
        job.send_signal(signal.SIGSTOP)
        try:
            result = run(EXECUTABLE, "locate", job.pid)
        finally:
            job.send_signal(signal.SIGCONT)
        assert (job.stdout.read(), job.wait(20)) == (b"result 0\n", 0)
    print(result.stdout)
    assert "is stopped and waits in slow\n" in result.stdout, result
    assert "kernel slow is running, with 30 more queued" in result.stdout
    assert "kernel innocent waits for an event" in result.stdout


def test_the_late_rank_is_named_live_and_from_the_logs(tmp_path):
    need_module("torch")
    variables = {"preload": True, "GPUSHIM_LOG": tmp_path / "logs", "_GPUSHIM_LOOK_MS": 50, "SLURM_JOB_ID": 7, **ON}
    variables |= {"NCCL_SOCKET_IFNAME": "lo", "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": 500}
    command = [sys.executable, JOBS, "late_rank", tmp_path / "store"]
    with ExitStack() as stack:
        ranks = []
        for rank in range(2):
            own = environment(RANK=rank, NCCL_HOSTID=f"host{rank}", **variables)
            ranks.append(stack.enter_context(subprocess.Popen(command, env=own, stdout=subprocess.PIPE, cwd=FIXTURES)))
            stack.callback(ranks[-1].kill)
        assert [b"ready\n" in each.stdout for each in ranks] == [True, True]
        time.sleep(1)
        live = run(EXECUTABLE, "locate", "--all").stdout
        assert ranks[0].wait(25) != 0
    logged = cli("report", tmp_path / "logs").stdout
    print(live, logged)
    for text in (live, logged):
        assert "rank 0 waits in ncclDevKernel_AllReduce" in text
        assert f"from faulty_jobs.py:{marked(JOBS, 'late_rank')} (" in text
        assert (
            f"rank 1 has nothing pending, and last launched from faulty_jobs.py:{marked(JOBS, 'last_launch')}" in text
        )
    assert "rank 1 did not arrive" in logged


@pytest.mark.parametrize("flags", [[], ["--default-stream=per-thread"]])
def test_every_kind_of_launch_works_as_it_does_bare(flags):
    built = build("launch_kinds", "launch_kinds.cu", "-arch=native", "-rdc=true", *flags)
    bare = run(built).stdout.splitlines()
    assert [line.split()[1] for line in bare[:-1]] == ["0"] * 12, bare
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([built], env=environment(preload=True, GPUSHIM_PRINT="note", **ON), **pipes) as job:
        lines = [job.stdout.readline().strip() for _ in bare]
        [seen] = run(EXECUTABLE, "locate", job.pid, "--json").json()["processes"]
    assert (lines, seen["state"], seen["is_incomplete"]) == (bare, "idle", False)


@pytest.mark.parametrize("name", ["pytorch", "cupy", "jax", "triton"])
def test_a_healthy_job_is_the_same_and_silent(name):
    need_module(name.removeprefix("py"))
    bare = run(sys.executable, FIXTURES / "healthy_jobs.py", name, "bare")
    traced = run(sys.executable, FIXTURES / "healthy_jobs.py", name, "first", **ON)
    assert (traced.status, traced.loud, traced.json()["results"]) == (0, [], bare.json()["results"])
    assert [gap for gap in traced.json()["report"]["coverage"]["gaps"] if "children" not in gap] == []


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
    bare, traced = python(code, GPUSHIM="off"), python(code, **ON)
    assert (traced.stdout, traced.loud, "softmax" in traced.stdout.lower()) == (bare.stdout, [], True)


def test_contexts_that_come_and_go_keep_their_marks():
    code = """
cu.cuInit(0)
data = ctypes.c_void_p()
def cycle():
    made = cu.cuCtxCreate_v2(ctypes.byref(context), 0, 0) or cu.cuMemAlloc_v2(ctypes.byref(data), ctypes.c_size_t(64))
    used = made or cu.cuMemsetD32_v2(data, 0, ctypes.c_size_t(16)) or cu.cuCtxSynchronize()
    return used or cu.cuCtxDestroy_v2(context)
show({cycle() for _ in range(4)} == {0})
start()
ctypes.CDLL(sys.argv[1]).launch(b"healthy", b"", None)
"""
    result = python(PRELUDE + code, build("libfaults.so", "faults.cu", "-DLIBRARY"), **ON)
    assert (result.stdout.splitlines()[0], located(result)["kernel"]) == ("[true]", "innocent")


def test_green_contexts():
    code = """
start()
data, resource, description, green, stream = ctypes.c_void_p(), ctypes.create_string_buffer(1024), *(
    ctypes.c_void_p() for _ in range(3))
ref, size = ctypes.byref, ctypes.c_size_t
def cycle(): return [
    cu.cuDeviceGetDevResource(0, resource, 1), cu.cuDevResourceGenerateDesc(ref(description), resource, 1),
    cu.cuGreenCtxCreate(ref(green), description, 0, 1), cu.cuGreenCtxStreamCreate(ref(stream), green, 1, 0),
    cu.cuMemsetD32Async(data, 7, size(16), stream), cu.cuStreamSynchronize(stream),
    cu.cuStreamDestroy_v2(stream), cu.cuGreenCtxDestroy(green), cu.cuMemsetD32_v2(data, 0, size(16))]
cu.cuMemAlloc_v2(ref(data), size(64))
results = [cycle() for _ in range(3)]
show(results, cu.cuCtxSynchronize(), [gap for gap in gpushim.report().coverage["gaps"] if "trail" in gap])
"""
    assert python(PRELUDE + code, **ON).json() == [[[0] * 9] * 3, 0, []]


def test_distributed_training_with_torch_compile_learns_in_silence(tmp_path):
    need_module("transformers")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    result = run(*launcher, FIXTURES / "train.py", preload=True, TORCHINDUCTOR_CACHE_DIR=tmp_path, **ON)
    first, last = map(float, result.stdout.split()[-2:])
    assert (result.status, result.loud, last < first / 2) == (0, [], True), result.stderr


def test_compute_sanitizer_works_beside_it():
    result = run(program("compute-sanitizer"), answer_program(), preload=True, **ON)
    assert ("42\n" in result.stdout, "ERROR SUMMARY: 0 errors" in result.stdout, result.loud) == (True, True, [])


@pytest.mark.parametrize("kernel", ["bad_read", "bad_write", "misaligned", "shared_overrun", "assertion", "trap"])
def test_a_dump_has_the_line_inside_the_kernel(kernel, tmp_path):
    job = cli("run", "--dump", tmp_path / "dumps", "--", faults_program(), kernel)
    result = run(EXECUTABLE, "locate", tmp_path / "dumps", "--json")
    assert (job.status, result.status) == (-signal.SIGABRT, 1), (job, result)
    details = result.json()["findings"][0]["details"]
    assert (details["kernel"], details["source"]) == (kernel, f"{FIXTURES / 'faults.cu'}:{marked('faults.cu', kernel)}")
    if kernel != "bad_write":
        assert (details["block_index"], details["thread_index"]) == ([3, 0, 0], [17, 0, 0])


def test_a_dump_of_a_triton_kernel_has_its_python_line(tmp_path):
    need_module("triton")
    cli("run", "--dump", tmp_path, "--", sys.executable, JOBS, "triton")
    details = run(EXECUTABLE, "locate", tmp_path, "--json").json()["findings"][0]["details"]
    assert details["source"] == f"{JOBS}:{marked(JOBS, 'gather_rows')}"


def test_a_full_dump_from_the_users_own_settings_is_read(tmp_path):
    dump = tmp_path / "core.dump"
    run(faults_program(), "misaligned", CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1, CUDA_COREDUMP_FILE=dump, cwd=tmp_path)
    result = run(EXECUTABLE, "locate", dump)
    assert (result.status, f"faults.cu:{marked('faults.cu', 'misaligned')}" in result.stdout) == (1, True), result
