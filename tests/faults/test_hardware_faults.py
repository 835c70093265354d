"""Is it the code or the GPU? What a job says at a dead context or a failed start, with the stand-in NVML."""

import pytest

from support.libraries import library
from support.process import SELFTEST
from support.stand_in import fake_machine, stand_in_nvml, stand_in_uuid, with_driver


def job(code, nvml="ok", **options):
    return with_driver(code, LD_LIBRARY_PATH=f"{SELFTEST}:{stand_in_nvml().parent}", STAND_IN_NVML=nvml, **options)


def dying(error, before="start()"):
    return f"{before}; cu.stand_in_log(b'Returning {error} (CUDA_ERROR_X) from cuStreamSynchronize')"


@pytest.mark.parametrize(
    ("error", "nvml"),
    [(214, "ok"), (214, "absent"), (214, "hang"), (220, "ok"), (226, "recovery=1"), (719, "query=15")],
)
def test_a_hardware_error_is_for_the_administrator(error, nvml):
    result = job(dying(error) + "; raise RuntimeError('CUDA error: unspecified launch failure')", nvml)
    assert result.codes == ["hardware-fault"]
    assert result.findings[0]["details"]["gpu_uuid"] == stand_in_uuid(0)
    assert (stand_in_uuid(0) in result.stderr, "administrator" in result.stderr) == (True, True)
    said = result.stderr + result.findings[0]["help"]
    assert [word for word in ("kernel", "GPUSHIM_LOCATE", "context-dead") if word in said] == []


@pytest.mark.parametrize(
    ("error", "nvml", "health"),
    [
        (700, "ok", "no lasting trouble"),
        (226, "ok", "no lasting trouble"),
        (719, "ecc=2 old_ecc=9 remapped=3", "2 uncorrected ECC errors"),
        (710, "recovery=1", "it needs a reset"),
    ],
)
def test_the_gpu_is_not_accused_of_a_kernels_bug(error, nvml, health):
    result = job(dying(error), nvml)
    assert result.codes == ["context-dead"]
    assert (health in result.stderr, "--locate" in result.stderr) == (True, True)


@pytest.mark.parametrize("strict", ["on", "hardware-fault", "context-dead"])
def test_strict_ends_the_job_at_either_code(strict):
    result = job(dying(214), GPUSHIM_STRICT=strict)
    assert (result.status, result.codes) == (86, ["hardware-fault"])
    assert result.stderr.count("gpushim: ") == 1


@pytest.mark.parametrize(
    ("error", "nvml", "index"),
    [
        (214, "recovery=3,recovery=0 ecc=1", 1),
        (719, "ecc=1,recovery=1", 1),
        (214, "ok,ok", None),
        (214, "ecc=1,ecc=2", None),
    ],
)
def test_of_several_gpus_one_is_named_only_on_evidence(error, nvml, index):
    result = job(dying(error, "start(); use(1)"), nvml, STAND_IN_GPUS="90,90")
    fault = result.only("hardware-fault")
    assert (fault["details"].get("device"), "one of GPUs 0, 1" in fault["summary"]) == (index, index is None)
    assert [stand_in_uuid(each) in fault["help"] for each in (0, 1)] == [index is None, True]
    assert ("no lasting trouble" in result.stderr) == (nvml == "ok,ok")


def test_an_error_at_a_new_context_names_its_gpu():
    result = job("start(); use(1)", "ok,ok", fail="cuCtxCreate@1=214", STAND_IN_GPUS="90,90")
    assert result.only("hardware-fault")["details"]["gpu_uuid"] == stand_in_uuid(1)


@pytest.mark.parametrize(
    ("fail", "nvml", "cause", "said"),
    [
        ("cuInit=999", "ok,recovery=1", None, "a GPU in trouble"),
        ("cuInit=999", "ok,query=16", "gpu-trouble", "it needs a reset"),
        ("cuCtxCreate@1=999", "ok,recovery=1", "gpu-trouble", f"NVML says of {stand_in_uuid(1)}: it needs a reset"),
        ("cuCtxCreate=46", "remap_failed,ok", "gpu-trouble", "could not be remapped"),
        ("cuCtxCreate=999", "ok,recovery=1", None, "trouble that NVML knows of"),
        ("cuInit=999", "ecc=1,ok", None, "trouble that NVML knows of"),
        ("cuInit=801", "recovery=1,ok", None, "possibly a GPU in trouble"),
        ("cuCtxCreate=46", "busy mode=3,ok", "exclusive-mode", "another process is using it"),
        ("cuCtxCreate=46", "mode=3,busy mode=3", None, "possibly a GPU in exclusive mode"),
        ("cuInit=999", "hang", None, "not known"),
    ],
)
def test_a_failed_start_asks_nvml(fail, nvml, cause, said):
    result = job("exit(start() or use(1))", nvml, fail=fail, GPUSHIM_RETRY="1ms", STAND_IN_GPUS="90,90")
    assert (result.findings[-1]["details"].get("cause"), said in result.stderr) == (cause, True), result.stderr


def test_a_healthy_job_never_loads_nvml():
    result = job("start(); show('nvidia-ml' in open('/proc/self/maps').read())", "recovery=1")
    assert (result.json(), result.findings) == ([False], [])


@pytest.mark.parametrize(
    ("fail", "nvml", "selected"),
    [
        ("cuInit=999", "recovery=1", None),
        ("cuInit=100", "query=16", None),
        ("cuInit=101", "recovery=2", None),
        ("cuInit=999", "recovery=1,ok", "0"),
        ("cuInit=999", "recovery=1,ok", stand_in_uuid(0)),
        ("cuCtxCreate=46", "recovery=1,ok", None),
    ],
)
def test_a_gpu_that_needs_a_reset_is_a_hardware_fault_without_a_retry(fail, nvml, selected, tmp_path):
    facts = {"proc/driver/nvidia/gpus/0000:00:00.0/information": f"GPU UUID: {stand_in_uuid(0)}\nDevice Minor: 0\n"}
    machine = fake_machine(tmp_path, files=facts)
    result = job("start(); start()", nvml, fail=fail, CUDA_VISIBLE_DEVICES=selected, **machine)
    [fault] = result.findings
    assert (fault["code"], fault["severity"], fault["details"].get("attempts", 1)) == ("hardware-fault", "error", 1)
    assert (fault["details"]["gpu_uuid"], "it needs" in fault["summary"]) == (stand_in_uuid(0), True)


@pytest.mark.parametrize(("nvml", "selected"), [("ok", None), ("ecc=3 sram", None), ("ok,recovery=1", "0")])
def test_a_gpu_without_trouble_keeps_its_retries(nvml, selected):
    result = job("show(start())", nvml, fail="cuInit=999x2", CUDA_VISIBLE_DEVICES=selected)
    assert (result.json(), [each["code"] for each in result.loud][-1]) == ([0], "retry-recovered")


def test_questions_that_fail_do_not_clear_the_gpu():
    said = job(dying(719), "health=999").stderr
    assert ("NVML failed at" in said, "no lasting trouble" in said) == (True, False)


def test_the_toolkits_stub_of_nvml_is_not_started(tmp_path):
    source = 'int puts(const char*); int nvmlInit_v2(void) { puts("a stub"); return 9; }'
    stub = library(tmp_path / "stubs/libnvidia-ml.so.1", source)
    options = {"LD_LIBRARY_PATH": f"{SELFTEST}:{stub.parent}", "GPUSHIM_RETRY": "1ms"}
    assert with_driver("show(start())", fail="cuInit=999", **options).stdout == "[999]\n"
