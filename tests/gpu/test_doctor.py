from support.process import cli


def doctor(**variables):
    result = cli("doctor", "--json", **variables)
    return result.status, {check["name"]: check for check in result.json()["checks"]}, result.json()["findings"]


def test_it_is_clean():
    status, checks, findings = doctor()
    assert (status, [finding for finding in findings if finding["severity"] != "note"]) == (0, [])
    assert [check for check in checks.values() if check["status"] != "ok"] == []
    assert checks["GPU 0"]["summary"] == "50 runs of a kernel agree with the CPU"


def test_the_users_jit_settings_do_not_stop_the_kernel():
    assert doctor(CUDA_DISABLE_PTX_JIT="1")[1]["GPU 0"]["status"] == "ok"


def test_hiding_the_gpu_on_purpose_is_no_error():
    status, checks, _ = doctor(CUDA_VISIBLE_DEVICES="")
    assert (status, checks["devices"]["status"], "GPU 0" in checks) == (0, "skipped", False)


def test_a_value_that_selects_nothing():
    status, checks, _ = doctor(CUDA_VISIBLE_DEVICES='"0"')
    assert (status, checks["devices"]["codes"]) == (1, ["no-visible-device"])
