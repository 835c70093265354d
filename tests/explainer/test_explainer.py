"""The child that explains a job's findings. Whatever becomes of it or of NVML, the job goes on and is told."""

import calendar
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time

import pytest

from support.process import CORE, EXECUTABLE, SELFTEST, cli, run
from support.stand_in import PRELUDE, fake_machine, seccomp_launcher, stand_in_nvml, with_driver

DYING = "start(); cu.stand_in_log(b'Returning 719 (CUDA_ERROR_LAUNCH_FAILED) from cuStreamSynchronize')"
COUNTING_CHILDREN = """
import signal
wake, woken = os.pipe2(os.O_NONBLOCK)
signal.signal(signal.SIGCHLD, lambda *_: None)
signal.set_wakeup_fd(woken)
def children():
    os.write(woken, b".")
    return len(os.read(wake, 100)) - 1
"""
STUB = {"STAND_IN_FAIL": "cuInit=34"}
STUBS_CURE = f"take {SELFTEST} out of LD_LIBRARY_PATH"


def nvml_of(folder, source):
    """A value of LD_LIBRARY_PATH with this NVML."""
    compiler = ["gcc", "-w", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libnvidia-ml.so.1"]
    subprocess.run(compiler, input=f"#include <stdio.h>\n#include <unistd.h>\n{source}", text=True, check=True)
    return f"{folder}:{SELFTEST}"


def preloaded(code, *launcher, core=CORE, **variables):
    program = PRELUDE.replace("import gpushim", "") + textwrap.dedent(code)
    options = {"LD_LIBRARY_PATH": SELFTEST, "PATH": "/usr/bin:/bin", "timeout": 60, **variables}
    return run(*launcher, "/usr/bin/env", f"LD_PRELOAD={core}", sys.executable, "-c", program, **options)


def core_with(folder, script):
    """A copy of the core whose `gpushim` is this shell script, or is missing."""
    if script is not None:
        (folder / "gpushim").write_text(script if script.startswith("\0") else f"#!/bin/sh\n{script}\n")
        (folder / "gpushim").chmod(0o755)
    return shutil.copy(CORE, folder)


def test_a_hung_nvml_does_not_hold_up_an_out_of_memory_error(tmp_path):
    path = nvml_of(tmp_path, "int nvmlInit_v2(void) { for (;;) pause(); }")
    code = "cu.cuInit(0); show(use(0)); raise RuntimeError('CUDA error: out of memory')"
    result = with_driver(code, fail="cuCtxCreate=2", GPUSHIM_RETRY=0, LD_LIBRARY_PATH=path, timeout=60)
    assert (result.status, result.json()) == (1, [2])
    assert result.only("gpu-memory-full")["details"]["holders"][0].startswith("unknown: NVML gave no answer")


@pytest.mark.parametrize(
    ("start", "health"),
    [
        ("for (;;) pause();", "not known, as NVML gave no answer: it hung"),
        ("return *(volatile int*)0;", "not known, as NVML gave no answer: the process that asked it died of signal 11"),
        ("return 9;", "not known, as NVML did not start (error 9)"),
    ],
)
def test_the_finding_says_when_nvml_gives_no_answer(start, health, tmp_path):
    result = with_driver(DYING, LD_LIBRARY_PATH=nvml_of(tmp_path, f"int nvmlInit_v2(void) {{ {start} }}"), timeout=60)
    assert (result.status, result.only("context-dead")["details"]["health"][: len(health)]) == (0, health)


def test_nvml_is_never_in_the_job():
    code = DYING + "; show('nvidia-ml' in open('/proc/self/maps').read(), len(os.listdir('/proc/self/task')))"
    result = with_driver(code, LD_LIBRARY_PATH=f"{SELFTEST}:{stand_in_nvml().parent}")
    assert result.only("context-dead")["details"]["health"] == "NVML reports no lasting trouble"
    assert result.json() == [False, 1]


def test_a_hung_nvml_is_waited_for_once(tmp_path):
    starts = tmp_path / "starts"
    source = f'int nvmlInit_v2(void) {{ FILE* f = fopen("{starts}", "a"); fputs(".", f); fclose(f); pause(); }}'
    result = with_driver("cu.cuInit(0)", fail="cuInit=999", GPUSHIM_RETRY=0, LD_LIBRARY_PATH=nvml_of(tmp_path, source))
    assert "NVML gave no answer" in result.only("retry-exhausted")["details"]["health"]
    assert starts.read_text() == "."


def test_the_stub_of_nvml_does_not_write_into_the_jobs_output(tmp_path):
    path = nvml_of(tmp_path, 'int nvmlInit_v2(void) { puts("only for linking"); fflush(stdout); return 9; }')
    result = with_driver("show(start())", fail="cuCtxCreate=46", GPUSHIM_RETRY="100ms", LD_LIBRARY_PATH=path)
    assert (result.stdout, "only for linking" in result.stderr) == ("[46]\n", False)
    assert "retry-exhausted" in result.codes


BROKEN = {
    "missing": (None, "is not installed with this libgpushim.so"),
    "not a program": ("\0", "cannot be started: Exec format error"),
    "crashes": ("kill -SEGV $$", "ended without an answer"),
    "complains": ("echo no libc >&2; exit 127", "ended without an answer: no libc"),
    "hangs": ("exec sleep 50", "did not answer in 5 s"),
    "talks without end": ("exec yes", "did not answer in 5 s"),
    "answers nonsense": ("""echo '{"answers": [[{"code": 1}]]}' >&3""", "ended without an answer"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_without_its_explainer_the_job_goes_on_with_the_plain_finding(name, tmp_path):
    script, reason = BROKEN[name]
    code = "show(cu.cuInit(0), open(f'/proc/self/task/{os.getpid()}/children').read())"
    result = preloaded(code, core=core_with(tmp_path, script), **STUB)
    finding = result.only("stub-driver")
    assert (result.status, result.json(), finding["severity"]) == (0, [34, ""], "error")
    why = finding["details"]["why"]
    assert (why.startswith("not explained: "), reason in why, finding["details"]["explained"]) == (True, True, False)
    assert f"every call fails with 34\n  file:    {SELFTEST}/libcuda.so.1\n  why:     {why}\n  help:" in result.stderr


def test_with_its_explainer_beside_it_a_copied_core_is_explained(tmp_path):
    shutil.copy(EXECUTABLE, tmp_path)
    finding = preloaded("cu.cuInit(0)", core=core_with(tmp_path, None), **STUB).only("stub-driver")
    assert (finding["help"], "explained" in finding["details"]) == (STUBS_CURE, False)


def test_an_explainer_of_another_release_says_so():
    request = b"".join(len(part).to_bytes(8, "little") + part for part in [b"0.0", b"anything"]).decode()
    result = run(EXECUTABLE, "--child", "explain", input=request)
    assert (result.status, "the job's libgpushim.so is 0.0" in result.stderr) == (2, True)


def test_a_hung_explainer_is_waited_for_once(tmp_path):
    core = core_with(tmp_path, f"echo >> {tmp_path}/starts; exec sleep 50")
    result = preloaded("cu.cuInit(0)", core=core, STAND_IN_FAIL="cuInit=999", GPUSHIM_RETRY=0)
    assert "hung a moment ago" in result.only("retry-exhausted")["details"]["why"]
    assert (tmp_path / "starts").read_text() == "\n"


@pytest.mark.parametrize(("error", "strict"), [(719, "on"), (719, "context-dead"), (214, "hardware-fault")])
def test_strict_needs_no_explainer(error, strict, tmp_path):
    result = preloaded(DYING.replace("719", str(error)), core=core_with(tmp_path, None), GPUSHIM_STRICT=strict)
    assert (result.status, result.stderr.count("gpushim: error[")) == (86, 1)


@pytest.mark.parametrize("is_explained", [True, False])
def test_a_failure_whose_cause_was_not_sought_is_not_charged_to_the_node(is_explained, tmp_path):
    core = CORE if is_explained else core_with(tmp_path, None)
    logs = tmp_path / "logs"
    for job in range(40):
        host, error = ("bad", "cuInit=999") if job % 5 == 0 else (f"n{job % 7}", None)
        variables = {"GPUSHIM_HOST": host, "SLURM_JOB_ID": job, "STAND_IN_FAIL": error, "GPUSHIM_RETRY": 0}
        preloaded("start()", core=core, GPUSHIM_LOG=logs, **variables)
    assert ("suspect-node" in cli("report", logs).stdout) == is_explained


def test_a_note_starts_no_child_until_it_is_asked_for(tmp_path):
    code = COUNTING_CHILDREN + "cu.cuInit(0); show(children(), gpushim.findings()[0].summary, children())"
    code += "; gpushim.findings(); assert children() == 0"
    result = with_driver(code, fail="cuInit=100", CUDA_VISIBLE_DEVICES="", **fake_machine(tmp_path))
    assert (result.status, result.json()) == (0, [0, "CUDA_VISIBLE_DEVICES= hides every GPU", 1])
    assert result.only("no-visible-device")["details"]["explained"] is False


def test_a_healthy_job_starts_no_child_even_for_its_report():
    assert with_driver(COUNTING_CHILDREN + "show(start(), gpushim.report().findings, children())").json() == [0, [], 0]


def test_threads_that_fail_together_share_one_explainer(tmp_path):
    core = core_with(tmp_path, f"echo >> {tmp_path}/starts; sleep 0.3; exec {EXECUTABLE} $*")
    code = """
        from concurrent.futures import ThreadPoolExecutor
        show(*ThreadPoolExecutor(8).map(cu.cuInit, [0] * 8))
    """
    result = preloaded(code, core=core, **STUB)
    assert (result.json(), result.stderr.count(STUBS_CURE)) == ([34] * 8, 1)
    assert (tmp_path / "starts").read_text() == "\n"


HARD_JOBS = {
    "ignores SIGCHLD": "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
    "has closed stdin and stdout": "os.close(0); os.close(1)",
    "has lost its directory": "os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')",
    "has no room for a large mapping": """
        import mmap, resource
        held = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE, mmap.PROT_READ)
        used = int(open('/proc/self/statm').read().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (used + (300 << 10),) * 2)
    """,
}


@pytest.mark.parametrize("name", HARD_JOBS)
def test_a_job_is_explained_whatever_it_has_done_to_itself(name, tmp_path):
    code = textwrap.dedent(HARD_JOBS[name]) + "\ncu.cuInit(0)"
    result = preloaded(code, cwd=tmp_path, GPUSHIM_LOG=None, **STUB)
    assert (result.status, STUBS_CURE in result.stderr) == (0, True), result


def test_the_explainer_gets_none_of_the_jobs_preloads_and_still_knows_them(tmp_path):
    core = core_with(tmp_path, f"env > {tmp_path}/variables; exec {EXECUTABLE} $*")
    stub = shutil.copy(SELFTEST / "libcuda.so.1", tmp_path)
    result = preloaded("cu.cuInit(0)", core=f"{stub}:{core}", STAND_IN_FAIL="cuInit=34", LD_BIND_NOW=1)
    assert result.only("stub-driver")["help"] == f"take {stub} out of LD_PRELOAD"
    names = [line.split("=")[0] for line in (tmp_path / "variables").read_text().splitlines()]
    assert [name for name in names if name.startswith("LD_")] == ["LD_LIBRARY_PATH"]


def test_a_path_that_is_not_utf8_is_still_found(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    shutil.copy(SELFTEST / "libcuda.so.1", folder)
    result = preloaded("cu.cuInit(0)", STAND_IN_FAIL="cuInit=34", LD_LIBRARY_PATH=folder)
    assert result.only("stub-driver")["help"] == f"take {tmp_path}/caf\\xe9 out of LD_LIBRARY_PATH"


@pytest.mark.parametrize(("variables", "result"), [({"STAND_IN_FAIL": "cuInit=999x2"}, 0), (STUB, 34)])
def test_a_filter_that_kills_at_a_child_spares_a_job_that_goes_on(variables, result):
    job = preloaded("show(cu.cuInit(0))", seccomp_launcher(), "kill_at_vfork", **variables)
    assert (job.status, job.json(), len(job.loud) > 0) == (0, [result], True)
    assert "seccomp filter might kill it" in job.findings[0]["details"]["why"]


def test_that_filter_does_kill():
    code = "import subprocess; subprocess.run('true')"
    assert preloaded(code, seccomp_launcher(), "kill_at_vfork").status == -signal.SIGSYS


@pytest.mark.parametrize("status", [0, 3])
def test_under_its_own_filter_a_job_is_explained_once_it_has_failed(status):
    result = preloaded(f"cu.cuInit(0); sys.exit({status})", seccomp_launcher(), "nothing", **STUB)
    assert (result.status, STUBS_CURE in result.stderr) == (status, status != 0)


def test_under_a_containers_filter_it_is_explained_at_once():
    shell = ["/bin/sh", "-c", '"$@"; exit', "sh"]
    result = preloaded("cu.cuInit(0)", seccomp_launcher(), "nothing", *shell, **STUB)
    assert result.only("stub-driver")["help"] == STUBS_CURE


def test_the_severity_is_the_same_without_the_explainer(tmp_path):
    """The core must tell by itself a job that was meant to have a GPU from one that only probes."""
    alone = core_with(tmp_path, None)
    granted = {"SLURM_JOB_ID": 1, "SLURM_JOB_GPUS": 0, "SLURM_GPUS_ON_NODE": 1}
    for variables, severity in [({}, "note"), (granted, "error")]:
        machine = fake_machine(tmp_path / "machine", withheld=True)
        for core in [CORE, alone]:
            both = f"{machine['LD_PRELOAD']}:{core}"
            result = preloaded("cu.cuInit(0)", core=both, STAND_IN_FAIL="cuInit=100", **machine, **variables)
            assert result.only("no-visible-device")["severity"] == severity


def test_a_finding_has_the_time_of_its_failure_and_not_of_its_explanation(tmp_path):
    core = core_with(tmp_path, f"date +%s%6N > {tmp_path}/started; exec {EXECUTABLE} $*")
    finding = preloaded("cu.cuInit(0)", core=core, **STUB).only("stub-driver")
    second = calendar.timegm(time.strptime(finding["time"], "%Y-%m-%dT%H:%M:%SZ"))
    assert second * 10**6 + finding["microsecond"] < int((tmp_path / "started").read_text())
