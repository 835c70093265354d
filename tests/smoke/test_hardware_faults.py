"""Is it the code or the GPU? What a job says at a dead context or a failed start, with the stand-in NVML."""

import pytest

from support.process import SELFTEST
from support.stand_in import stand_in_nvml, stand_in_uuid, with_driver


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
    assert result.codes == ["hardware-fault", "context-dead"]
    assert result.findings[0]["details"]["gpu_uuid"] == stand_in_uuid(0)
    assert (stand_in_uuid(0) in result.stderr, "administrator" in result.stderr) == (True, True)
    said = result.stderr + result.findings[1]["help"]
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
    assert (health in result.stderr, "CUDA_LAUNCH_BLOCKING=1" in result.stderr) == (True, True)


@pytest.mark.parametrize("strict", ["on", "hardware-fault", "context-dead"])
def test_strict_ends_the_job_with_both_logged(strict):
    result = job(dying(214), GPUSHIM_STRICT=strict)
    assert (result.status, result.codes) == (86, ["hardware-fault", "context-dead"])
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
        ("cuInit=999", "hang", None, "not known"),
    ],
)
def test_a_failed_start_asks_nvml(fail, nvml, cause, said):
    result = job("start() or use(1)", nvml, fail=fail, GPUSHIM_RETRY="1ms", STAND_IN_GPUS="90,90")
    assert (result.findings[-1]["details"].get("cause"), said in result.stderr) == (cause, True), result.stderr


def test_a_healthy_job_never_loads_nvml():
    result = job("start(); show('nvidia-ml' in open('/proc/self/maps').read())", "recovery=1")
    assert (result.json(), result.findings) == ([False], [])
