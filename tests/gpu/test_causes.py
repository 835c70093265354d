import pytest

from support.gpu import answer_program, full_card, need_module
from support.process import cli, python, run
from support.stand_in import seccomp_launcher, system_faults
from support.tools import build


def test_a_forked_worker_names_who_initialised_cuda():
    need_module("torch")
    result = python("""
        import gpushim, ctypes, os, torch
        torch.cuda.is_available()
        if os.fork() == 0:
            runtime = ctypes.CDLL(f"libcudart.so.{torch.version.cuda.split('.')[0]}")
            print(runtime.cudaFree(None), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert result.stdout == "3\n"
    assert result.only("fork-after-init")["details"]["file"].endswith("libc10_cuda.so")


def test_importing_after_cuda_has_started_says_so():
    need_module("torch")
    result = python(
        "import torch; torch.ones(1, device='cuda'); import gpushim; print(gpushim.report().coverage['driver'])"
    )
    assert (result.stdout, [finding["code"] for finding in result.loud]) == ("late\n", ["late-attach"])


def test_a_card_that_stays_full_names_its_holder():
    with full_card() as holder:
        result = run(answer_program(), preload=True, GPUSHIM_RETRY="1s")
    assert result.stdout == "error 2\n"
    assert result.codes == ["retry-waiting", "retry-exhausted", "gpu-memory-full"]
    assert f"answer (pid {holder.pid})" in result.only("gpu-memory-full")["details"]["holders"][0]


def test_a_failed_allocation_is_a_note_whose_holders_come_with_the_report():
    need_module("torch")
    result = python("""
        import gpushim, torch
        try:
            torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
        except torch.OutOfMemoryError:
            print(*[f.details["holders"] for f in gpushim.report().findings if f.code == "gpu-memory-full"])
    """)
    assert (result.stderr, result.loud) == ("", [])
    assert "this process" in result.stdout


@pytest.mark.parametrize(
    ("value", "severity"),
    [("", "note"), ("-1", "note"), *((bad, "error") for bad in ["99", "GPU-nope", '"0"', "0,0", "GPU-00000000"])],
)
def test_values_that_select_no_gpu_are_explained_without_a_wait(value, severity):
    result = run(answer_program(), preload=True, CUDA_VISIBLE_DEVICES=value)
    assert result.stdout.startswith("error 10")
    assert [(finding["code"], finding["severity"]) for finding in result.findings] == [("no-visible-device", severity)]


def test_values_that_the_driver_accepts_are_silent():
    uuid = run("nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader").stdout.split()[0]
    for value in ["0", " 0", "0,99", uuid, uuid[:12]]:
        result = run(answer_program(), preload=True, CUDA_VISIBLE_DEVICES=value)
        assert (result.stdout, result.loud) == ("42\n", [])
        assert uuid in [record["details"].get("gpu_uuid") for record in result.records]


def test_an_ignored_launch_failure_is_reported():
    result = run(answer_program(), "oversized", preload=True)
    assert result.stdout == "42\n"
    assert "4096" in result.only("launch-failed")["details"]["why"]


def test_a_kernel_fault_is_reported_and_can_end_the_process():
    result = run(answer_program(), "wild", preload=True)
    assert (result.status, result.only("context-dead")["details"]["error"]) == (1, 700)
    assert run(answer_program(), "wild", preload=True, GPUSHIM_STRICT="context-dead").status == 86


def causes(result):
    return [each["details"].get("cause") for each in result.loud if each["code"] != "retry-waiting"]


def test_address_sanitizer_is_named_and_the_fix_works():
    def under_asan(options):
        program = build("answer", "answer.cu", "-Xcompiler=-fsanitize=address")
        return run(program, preload=True, GPUSHIM_RETRY="200ms", ASAN_OPTIONS=f"detect_leaks=0:{options}")

    failed = under_asan("")
    assert (failed.stdout, causes(failed)) == ("error 2\n", ["shadow-gap"]), failed
    mended = under_asan("protect_shadow_gap=0")
    assert (mended.stdout, mended.loud) == ("42\n", []), mended


def test_a_seccomp_filter_is_named_where_it_stops_the_driver():
    results = {
        call: run(seccomp_launcher(), call, answer_program(), preload=True, GPUSHIM_RETRY="200ms")
        for call in ["nothing", "socket", "memfd_create", "clone3"]
    }
    # Which calls it needs depends on the driver's version.
    stopped = [call for call, result in results.items() if result.stdout != "42\n"]
    print("the driver needs", stopped)
    assert stopped, results
    assert "nothing" not in stopped, results
    for call, result in results.items():
        assert causes(result) == ["seccomp"] * (call in stopped), (call, result)
        assert (f"refuses {call}" in result.stderr) == (call in stopped), (call, result)


@pytest.mark.parametrize(
    ("node", "variables", "names"),
    [
        ("/dev/nvidia-uvm", {}, ["node-refused"]),
        ("/dev/nvidiactl", {}, ["node-refused"]),
        ("/dev/nvidia", {"SLURM_JOB_ID": 1, "SLURM_JOB_GPUS": 0, "SLURM_GPUS_ON_NODE": 1}, ["granted-gpu-refused"]),
        ("/dev/nvidia", {"SLURM_JOB_ID": 1}, []),
    ],
)
def test_a_refused_node(node, variables, names):
    options = {"LD_PRELOAD": system_faults(), "GPUSHIM_RETRY": "200ms", **variables}
    failed = run(answer_program(), preload=True, FAULT_REFUSE=node, **options)
    assert (failed.stdout[:5], causes(failed)) == ("error", names), failed
    assert node in failed.stderr if names == ["node-refused"] else failed.codes == ["no-visible-device"], failed
    healthy = run(answer_program(), preload=True, **options)
    assert (healthy.stdout, healthy.loud) == ("42\n", []), healthy


def test_an_older_libcuda_first_on_the_path(old_libcuda):
    fix = f"take {old_libcuda} out of LD_LIBRARY_PATH"
    by_driver = run(build("init_only", "init_only.c"), preload=True, LD_LIBRARY_PATH=old_libcuda)
    assert (by_driver.stdout, by_driver.codes, causes(by_driver)) == ("803\n", ["driver-mismatch"], ["shadowed"]), (
        by_driver
    )
    by_runtime = run(answer_program(), preload=True, LD_LIBRARY_PATH=old_libcuda)
    assert (by_runtime.stdout[:5], set(causes(by_runtime))) == ("error", {"shadowed"}), by_runtime
    by_doctor = cli("doctor", LD_LIBRARY_PATH=old_libcuda)
    assert by_doctor.status == 1, by_doctor
    for result in (by_driver, by_runtime, by_doctor):
        said = result.stdout + result.stderr
        assert (fix in said, "update the driver" in said, "restart" in said) == (True, False, False), result


def test_a_bad_ordinal_is_shown_with_pytorchs_exception():
    need_module("torch")
    code = "import gpushim, os, torch; torch.cuda.set_device(int(os.environ['SLURM_LOCALID'])); torch.ones(1).cuda()"
    binding = {"SLURM_GPUS_PER_TASK": 1, "CUDA_VISIBLE_DEVICES": 0}
    failed = python(code, SLURM_LOCALID=3, **binding)
    assert (failed.status, failed.loud, "note[invalid-device]" in failed.stderr) == (1, [], True), failed
    assert failed.only("invalid-device")["severity"] == "note", failed
    assert "but its local rank is" in failed.stderr, failed
    healthy = python(code, SLURM_LOCALID=0, **binding)
    assert (healthy.status, "gpushim" in healthy.stderr) == (0, False), healthy
    assert not {"invalid-device", "start-failed", "fabric-error"} & set(healthy.codes), healthy
