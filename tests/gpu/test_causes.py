import pytest

from support.gpu import answer_program, full_card, need_module
from support.process import python, run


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
