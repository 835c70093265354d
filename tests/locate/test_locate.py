"""GPUSHIM_LOCATE and `gpushim locate PID`, with the stand-in driver, which dumps what a test has written."""

import itertools
import os
import pty
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.device_code import image, library_exporting
from support.dumps import Gpu, Warp, dump, faulted_warp, made_up_cubin
from support.libraries import library
from support.process import CORE, EXECUTABLE, SELFTEST, STAND_IN, cli, environment, read_logs, run
from support.stand_in import PRELUDE, stand_in_nvml, stand_in_uuid, with_driver
from support.tools import build

CUBIN = made_up_cubin("innocent", "store")
FAULT = faulted_warp(CUBIN["store"] + 0x40, block=(3, 0, 0), thread=(17, 0, 0))
FAULTING = "start(); {}\nshow(cu.stand_in_fault())"
ABORTED = -signal.SIGABRT
LOAD = "cu.cuModuleLoad(out(), {!r}.encode())"
WITHOUT_IMPORT = PRELUDE.replace("import gpushim\n", "")


@pytest.fixture
def armed(tmp_path):
    def variables(content=None, **gpu):
        (tmp_path / "dump").write_bytes(dump(Gpu([CUBIN], [FAULT], **gpu)) if content is None else content)
        return {"GPUSHIM_LOCATE": "on", "STAND_IN_DUMP": tmp_path / "dump"}

    return variables


def leftovers(pid):
    return [path for folder in ("/dev/shm", "/tmp") for path in Path(folder).glob(f"gpushim-locate-{pid}.*")]


def test_the_kernel_is_named_before_the_process_aborts(armed):
    path = str(image("sm_90.cubin"))
    result = with_driver(FAULTING.format(LOAD.format(path)), **armed())
    assert (result.status, result.stdout, result.codes) == (ABORTED, "", ["kernel-fault"])
    finding, stacks = result.stderr.split("Fatal Python error")
    assert finding.splitlines()[:3] == [
        "gpushim: error[kernel-fault]: kernel store used an illegal address on GPU 0 (Stand-in GPU)",
        f"  file:    {path}",
        "  thread:  (17, 0, 0) of block (3, 0, 0)",
    ]
    assert (finding.count("gpushim: "), 'File "<string>"' in stacks) == (1, True)
    assert result.findings[0]["details"]["gpu_uuid"] == stand_in_uuid(0)
    assert leftovers(result.findings[0]["pid"]) == []


def test_a_healthy_job_is_silent_and_leaves_nothing(armed):
    code = "show(start(), *[cu.cuCtxCreate_v2(out(), 0, 0) for _ in range(40)], len(os.listdir('/proc/self/fd')))"
    result = with_driver(code, GPUSHIM_RETRY=0, **armed())
    *codes, descriptors = result.json()
    assert (result.status, set(codes), result.stderr, result.findings) == (0, {0}, "", [])
    assert descriptors < 30
    assert leftovers(result.records[0]["pid"]) == []


def test_it_is_off_by_default_and_is_not_advised(armed):
    code = "start(); show(cu.stand_in_fault()); cu.stand_in_log(b'Returning 700 (X) from cuCtxSynchronize')"
    result = with_driver(code, **{**armed(), "GPUSHIM_LOCATE": None})
    assert (result.status, result.json()) == (0, [700])
    assert "LOCATE" not in result.only("context-dead")["help"] + cli("explain", "context-dead").stdout


@pytest.mark.parametrize(
    ("strict", "status"), [("on", 86), ("kernel-fault", 86), ("context-dead", 86), ("jit-only", ABORTED)]
)
def test_crash_handlers_run_under_strict_too(armed, strict, status):
    code = """
        import faulthandler, signal
        faulthandler.disable()
        handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda _: os.write(2, b"the host's handler\\n") and None)
        start()
        ctypes.CDLL(None).signal(signal.SIGABRT, handler)
        faulthandler.enable()
        cu.stand_in_fault()
    """
    result = with_driver(code, GPUSHIM_STRICT=strict, **armed())
    order = [result.stderr.index(text) for text in ("kernel-fault", "Fatal Python error", "the host's handler")]
    assert (result.status, order) == (status, sorted(order))


def test_under_the_run_command_python_needs_no_import(armed):
    variables = {**armed(), "GPUSHIM_LOCATE": None, "LD_LIBRARY_PATH": SELFTEST}
    result = cli("run", "--locate", "--", sys.executable, "-c", WITHOUT_IMPORT + FAULTING.format(""), **variables)
    assert (result.status, result.codes[0], "Fatal Python error" in result.stderr) == (ABORTED, "kernel-fault", True)


@pytest.mark.parametrize(("interpreter", "value"), [(sys.executable, "1"), ("/bin/sh", "")], ids=["python", "other"])
def test_only_a_python_command_gets_faulthandler(tmp_path, interpreter, value):
    """It would kill a JVM that embeds Python."""
    body = "import os; os.system('echo $PYTHONFAULTHANDLER')" if value else "echo $PYTHONFAULTHANDLER"
    (tmp_path / "launcher").write_text(f"#!{interpreter}\n{body}\n")
    (tmp_path / "launcher").chmod(0o755)
    options = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONFAULTHANDLER": None}
    assert cli("run", "--locate", "--", "launcher", **options).stdout == f"{value}\n"
    assert cli("run", "--", "launcher", **options).stdout == "\n"


def test_another_runtimes_fault_handler_is_left_alone():
    code = "import faulthandler, signal; {}; gpushim.configure(locate=True); show(faulthandler.is_enabled())"
    assert with_driver(code.format("pass")).json() == [True]
    assert with_driver(code.format("signal.signal(signal.SIGSEGV, print)")).json() == [False]


def test_the_gpu_is_the_one_on_the_dumps_bus(armed):
    result = with_driver(FAULTING.format("use(2)"), STAND_IN_GPUS="90,90,90", **armed(id=5, pci_bus=0x12))
    fault = result.only("kernel-fault")
    assert (fault["summary"].endswith("on GPU 2 (Stand-in GPU)"), fault["details"]["device"]) == (True, 2)
    unknown = with_driver(FAULTING.format("use(2)"), STAND_IN_GPUS="90,90,90", **armed(pci_bus=0x77))
    assert unknown.only("kernel-fault")["summary"].endswith("on one of GPUs 0, 2")


def test_the_owner_is_the_file_that_has_the_kernel(armed, tmp_path):
    def holder(name, kernel):
        built = build("libk.so", "kernel.cu", f"-DKERNEL={kernel}", "-arch=sm_90", "-Xfatbin=-compress-all")
        return str(shutil.copy(built, tmp_path / name))

    def owner(*paths):
        code = """
            start()
            for path in sys.argv[1:]:
                ctypes.CDLL(path)
                at = open(path, "rb").read().rindex(bytes.fromhex("50ed55ba0100"))
                base = int(next(line for line in open("/proc/self/maps") if path in line).split("-")[0], 16)
                assert cu.cuLibraryLoadData(out(), ctypes.c_void_p(base + at), None, None, 0, None, None, 0) == 0
            cu.stand_in_fault()
        """
        details = with_driver(code, *paths, **armed()).only("kernel-fault")["details"]
        return details.get("file"), details.get("files")

    guilty, twin, other = holder("liba.so", "store"), holder("libb.so", "store"), holder("libc_.so", "store_more")
    assert owner(guilty, other) == (guilty, None)
    assert owner(other) == (None, None)
    assert owner(guilty, other, twin) == (None, [guilty, twin])


@pytest.mark.parametrize("compress", ["-Xfatbin=-compress-all", "-Xfatbin=-compress=false"])
def test_another_thread_may_close_a_library_while_it_is_searched_for_the_kernel(armed, tmp_path, compress):
    library = library_exporting(tmp_path / "libclosed.so", image=image("sm_90.fatbin", compress).read_bytes())
    host = build("unloading", "harm/unloading.cpp", "-O1", "-pthread", "-Wl,-z,now")
    for look in itertools.count(1):
        result = run(host, "fault", library, look, preload=True, LD_LIBRARY_PATH=SELFTEST, **armed())
        assert (result.status, result.codes) == (ABORTED, ["kernel-fault"]), look
        assert result.only("kernel-fault")["details"].get("file") == str(library), look
        if result.stdout != "closing\n":
            break
    assert look > 2


def test_an_image_that_was_freed_is_traced_to_its_loader_which_is_not_blamed(armed):
    load = f"cu.cuModuleLoadData(out(), open({str(image('sm_90.cubin'))!r}, 'rb').read())"
    details = with_driver(FAULTING.format(load), MALLOC_PERTURB_=165, **armed()).only("kernel-fault")["details"]
    assert ("in memory" in details["where"], Path(details["passed_by"]).exists()) == (True, True)
    assert {"file", "package"}.isdisjoint(details)


@pytest.mark.parametrize(("name", "is_jax"), [("xla_cuda_plugin.so", True), ("libother.so", False)])
def test_a_kernel_that_xla_made_gets_advice_for_jax(armed, tmp_path, name, is_jax):
    source = "int cuModuleLoadData(void**, void*); int load(void* data) { void* m; return cuModuleLoadData(&m, data); }"
    plugin = library(tmp_path / name, source, links=[STAND_IN])
    load = f"ctypes.CDLL({str(plugin)!r}).load(open({str(image('sm_90.cubin'))!r}, 'rb').read())"
    fault = with_driver(FAULTING.format(load), **armed()).only("kernel-fault")
    assert ("JAX" in fault["help"], "nvcc" in fault["help"]) == (is_jax, not is_jax)
    assert (fault["details"].get("file"), fault["details"]["passed_by"]) == (None, str(plugin))


def test_a_gpu_in_trouble_is_given_as_evidence(armed):
    options = {"LD_LIBRARY_PATH": f"{SELFTEST}:{stand_in_nvml().parent}", **armed()}
    sick = with_driver(FAULTING.format(""), STAND_IN_NVML="recovery=1", **options).stderr
    assert ("NVML says: it needs a reset" in sick, "may be to blame" in sick) == (True, True)
    sound = with_driver(FAULTING.format(""), STAND_IN_NVML="ok", **options).stderr
    assert ("no lasting trouble" in sound, "may be to blame" in sound) == (True, False)


@pytest.mark.parametrize("kind", ["empty", "damaged", "no fault", "unknown fault"])
def test_a_gpu_in_trouble_is_blamed_when_the_dump_shows_no_mistake(armed, kind):
    warps = [faulted_warp(CUBIN["store"], exception=99)] if kind == "unknown fault" else []
    content = dump(Gpu([CUBIN], warps))[: {"empty": 0, "damaged": 500}.get(kind)]
    options = {"LD_LIBRARY_PATH": f"{SELFTEST}:{stand_in_nvml().parent}", **armed(content)}
    assert with_driver(FAULTING.format(""), STAND_IN_NVML="recovery=1", **options).codes[0] == "hardware-fault"
    assert "hardware-fault" not in with_driver(FAULTING.format(""), STAND_IN_NVML="ok", **options).codes


def test_a_damaged_dump_still_gives_context_dead(armed):
    result = with_driver(FAULTING.format(""), **armed(dump(Gpu([CUBIN], [FAULT]))[:500]))
    assert (result.status, result.codes) == (ABORTED, ["context-dead"])
    assert "truncated" in result.findings[0]["details"]["evidence"]


def test_an_abort_without_a_dump_accuses_nobody(armed):
    for result in (with_driver(FAULTING.format(""), **armed(b"")), with_driver("start(); os.abort()", **armed())):
        assert (result.status, result.findings) == (ABORTED, [])


def installation(root, reader):
    """The variables that preload a copy of the core, whose command is this shell script."""
    (root / "lib").mkdir(parents=True)
    if reader:
        (root / "bin").mkdir()
        (root / "bin/gpushim").write_text(f"#!/bin/sh\n{reader}\n")
        (root / "bin/gpushim").chmod(0o755)
    return {"LD_PRELOAD": shutil.copy(CORE, root / "lib")}


@pytest.mark.parametrize(
    ("reader", "reason"),
    [
        ("kill -SEGV $$", "ended without an answer"),
        pytest.param("exec sleep 99", "did not answer", marks=pytest.mark.full),
    ],
)
def test_a_reader_that_fails_still_gives_context_dead(armed, tmp_path, reader, reason):
    result = with_driver(FAULTING.format(""), **installation(tmp_path, reader), **armed())
    assert (result.status, reason in result.only("context-dead")["details"]["why"]) == (ABORTED, True)


def test_closed_streams_and_an_ignored_sigchld_do_not_stop_it(armed):
    code = "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN); os.close(0); os.close(1)\n"
    assert with_driver(code + "start(); cu.stand_in_fault()", **armed()).codes[0] == "kernel-fault"


OWN_DUMPS = "cu.cuCoredumpSetAttributeGlobal(1, b'\\1', ctypes.byref(ctypes.c_size_t(1)))"


@pytest.mark.parametrize(
    ("cause", "code", "variables"),
    [
        ("mps", "start()", {"STAND_IN_MPS": 1}),
        ("sanitizer", "start()", {"NV_SANITIZER_INJECTION_PORT_BASE": 1}),
        ("debugger", "ctypes.CDLL(None).ptrace(0, 0, 0, 0); start()", {}),
        ("own-settings", "os.environ['CUDA_COREDUMP_FILE'] = 'mine'; start()", {}),
        ("many-contexts", "start(); [cu.cuCtxCreate_v2(out(), 0, 0) for _ in range(200)]", {}),
        ("old-driver", "start()", {"STAND_IN_VERSION": 12020}),
        ("too-late", "start(); gpushim.configure(locate=True)", {"GPUSHIM_LOCATE": None}),
    ],
)
def test_it_says_why_it_stands_aside(armed, cause, code, variables):
    result = with_driver(f"{code}; use(0); show(cu.stand_in_fault())", **{**armed(), **variables})
    assert (result.status, result.json(), result.only("unwatched")["details"]["cause"]) == (0, [700], cause)
    assert result.stderr.count("gpushim: warning") == 1


def test_a_program_that_turned_dumps_on_keeps_its_own_file(armed, tmp_path):
    own_file = "cu.cuCoredumpSetAttributeGlobal(5, b'mine', ctypes.byref(ctypes.c_size_t(5)))"
    result = with_driver(f"cu.cuInit(0); {OWN_DUMPS}; {own_file}; " + FAULTING.format(""), cwd=tmp_path, **armed())
    assert (result.codes, result.findings[0]["details"]["cause"]) == (["unwatched"], "own-settings")
    assert (tmp_path / "mine").read_bytes() == (tmp_path / "dump").read_bytes()


def test_a_late_import_and_a_missing_command_are_told(armed, tmp_path):
    code = WITHOUT_IMPORT + "start(); import gpushim; show(cu.stand_in_fault())"
    late = run(sys.executable, "-c", code, LD_LIBRARY_PATH=SELFTEST, **armed())
    assert (late.json(), late.only("unwatched")["details"]["cause"]) == ([700], "too-late")
    alone = with_driver(FAULTING.format(""), **installation(tmp_path / "a/b/c/d", None), **armed())
    assert (alone.json(), alone.only("unwatched")["details"]["cause"]) == ([700], "no-reader")


@pytest.fixture
def stuck(armed, tmp_path):
    @contextmanager
    def job(code="", **variables):
        variables = {**armed(dump(Gpu([CUBIN], [Warp(CUBIN["store"] + 0x20)]))), **variables}
        start = "cu.cuInit(0), use(7), start()"  # a failed try for a context comes first
        command = [sys.executable, "-c", f"{PRELUDE}{start}\n{code}\nshow(os.getpid()); sys.stdin.read()"]
        options = environment(LD_LIBRARY_PATH=SELFTEST, GPUSHIM_LOG=tmp_path / "logs", **variables)
        with subprocess.Popen(command, env=options, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            yield process, int(process.stdout.readline().strip(b"[]\n"))

    return job


def test_a_stuck_process_tells_what_it_is_running(stuck, tmp_path):
    with stuck() as (process, pid):
        assert leftovers(pid) == []
        refused = run(EXECUTABLE, "locate", pid)
        assert (refused.status, "--yes" in refused.stderr, process.poll()) == (2, True, None)
        result = run(EXECUTABLE, "locate", f" {pid}", "--yes")
        assert process.wait(60) == ABORTED
    assert (result.status, result.stdout.startswith("kernel store is running on GPU 0")) == (0, True), result
    last = read_logs(tmp_path / "logs")[-1]
    assert (last["code"], last["details"]["kernel"]) == ("context-dead", "store")


@pytest.mark.parametrize(("reply", "status"), [("", 0), ("n", 0), (" Y ", ABORTED), ("yes", ABORTED)])
def test_on_a_terminal_it_asks_first(stuck, reply, status):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{reply}\n".encode())
    with stuck() as (process, pid):
        done = subprocess.run([EXECUTABLE, "locate", str(pid)], stdin=terminal, capture_output=True, text=True)
        if status:
            process.wait(60)
    os.close(keyboard), os.close(terminal)
    assert (f"ends process {pid}" in done.stderr, process.returncode) == (True, status)


def test_a_process_that_is_not_armed_is_left_running(stuck):
    with stuck(GPUSHIM_LOCATE="off") as (process, pid):
        result = run(EXECUTABLE, "locate", pid, "--yes")
    assert (result.status, "is not armed" in result.stderr, process.returncode) == (2, True, 0)
    assert "no file or process" in run(EXECUTABLE, "locate", pid, "--yes").stderr


def test_a_forked_workers_pid_does_not_end_its_parent(stuck):
    with stuck("if os.fork(): sys.exit(os.wait()[1])") as (parent, worker):
        result = run(EXECUTABLE, "locate", worker, "--yes")
    assert (result.status, result.stderr.endswith(f"these are: {parent.pid}\n"), parent.returncode) == (2, True, 0)


def test_a_stopped_process_is_given_up_on(stuck):
    with stuck() as (process, pid):
        process.send_signal(signal.SIGSTOP)
        os.waitpid(pid, os.WUNTRACED)
        result = run(EXECUTABLE, "locate", pid, "--yes", "--timeout=0.1")
        process.kill()
    assert (result.status, "gave no dump" in result.stderr) == (2, True)
