"""A libcuda of another version than the kernel module, when cuInit does not say so with 803."""

import pytest

from support.process import cli
from support.stand_in import driver_copy, fake_machine, with_driver


@pytest.fixture
def machine(tmp_path_factory):
    def variables(version, folder="driver", **options):
        root = tmp_path_factory.mktemp("node")
        path = driver_copy(root / folder, version)
        return {"LD_LIBRARY_PATH": path, "GPUSHIM_RETRY": "50ms", **fake_machine(root / "root", **options)}

    return variables


@pytest.mark.parametrize(("error", "version"), [(100, "580.95.05"), (3, "550.54.15"), (999, "580.9"), (801, "550.54")])
def test_both_versions_are_named_whatever_the_code(machine, error, version):
    result = with_driver("sys.exit(start() != 0)", fail=f"cuInit={error}", **machine(version))
    details = result.only("driver-mismatch")["details"]
    assert (details["found"], details["error"]) == (f"libcuda {version}, kernel module 580.65.06", error)
    assert result.stderr.count("error[") == 1


def test_doctor_names_them_too(machine):
    result = cli("doctor", STAND_IN_FAIL="cuInit=100", **machine("580.95.05"))
    assert (result.status, "error[driver-mismatch]" in result.stdout) == (1, True)
    assert "libcuda 580.95.05, kernel module 580.65.06" in result.stdout


def test_a_job_that_is_to_have_no_gpu_stays_silent(machine):
    for variables in ({**machine("550.54.15"), "CUDA_VISIBLE_DEVICES": ""}, machine("550.54.15", withheld=True)):
        result = with_driver("start()", fail="cuInit=100", **variables)
        assert (result.stderr, result.codes) == ("", ["no-visible-device"])


def test_a_forward_compatible_driver_is_healthy_and_only_a_suspect_when_it_fails(machine):
    variables = machine("590.44.01", "compat")
    assert with_driver("start()", **variables).findings == []
    assert with_driver("start()", fail="cuInit=999x1", **variables).codes == ["retry-recovered"]
    details = with_driver("start()", fail="cuInit=999", **variables).only("retry-exhausted")["details"]
    assert details["why"].startswith("not known; possibly ")
    assert "libcuda 590.44.01 does not work with kernel module 580.65.06" in details["why"]
    assert "cause" not in details
