"""`gpushim doctor --node`, and the health check of plain `doctor`, with a stand-in driver, NVML and machine."""

import itertools
import os

import pytest

from support.libraries import library
from support.process import EXECUTABLE, run
from support.recipes import Site
from support.stand_in import REFUSED_BY_CGROUP, computing_driver, fake_machine, stand_in_nvml, stand_in_uuid
from support.tools import build

SECOND = "0000:01:00.0"
CARD = "PCI_CLASS=30200\nPCI_ID=10DE:2330\n"


def facts_of(index, more=""):
    text = f"Model: \t Stand-in\nGPU UUID: \t {stand_in_uuid(index)}\nDevice Minor: \t {index}\n{more}"
    return {f"proc/driver/nvidia/gpus/0000:0{index}:00.0/information": text}


@pytest.fixture
def doctor(tmp_path):
    """`nvml` is a value of STAND_IN_NVML. The result's `contexts` are the GPUs that were given one."""
    numbers = itertools.count()

    def command(nvml, *arguments, gpus=2, files=None, config=None, command=(EXECUTABLE, "doctor"), **variables):
        root = tmp_path / str(next(numbers))
        (root / "contexts").mkdir(parents=True)
        known = {path: text for index in range(gpus) for path, text in facts_of(index).items()}
        machine = fake_machine(root, gpus=gpus, files={**known, **(files or {})})
        if config:
            (root / f"sys/bus/pci/devices/{SECOND}/config").write_bytes(config)
        libraries = f"{computing_driver().parent}:{stand_in_nvml().parent}"
        usual = {"LD_LIBRARY_PATH": libraries, "CONTEXTS": root / "contexts", "GPUS": gpus}
        usual |= {"PATH": "/absent", "CUDA_HOME": "/absent"}  # no toolchain, whose trial build is slow
        result = run(*command, *arguments, STAND_IN_NVML=nvml, **{**usual, **machine, **variables})
        result.contexts = {int(file.name): file.read_text() for file in (root / "contexts").iterdir()}
        return result

    return command


@pytest.fixture
def node(doctor):
    """The status, the one line, and the GPUs that were given a context."""

    def command(nvml, *arguments, **options):
        result = doctor(nvml, "--node", *arguments, **options)
        assert result.stderr == ""
        [line] = result.stdout.splitlines()
        return result.status, line, sorted(result.contexts)

    return command


def test_a_sound_node_whose_gpus_are_tested_side_by_side(node):
    answer = node(",".join(["ok"] * 8), "--expect-gpus", " 8", gpus=8, TOGETHER=8)
    assert answer == (0, "ok: 8 GPUs: 8 tested", list(range(8)))


def test_the_line_has_a_failed_starts_cause_only_when_one_is_shown(node):
    assert "102 (CUDA_ERROR_DEVICE_NOT_LICENSED): " in node("ok,ok", INIT=102)[1]
    assert node("ok,ok", INIT=801)[1].endswith("801 (CUDA_ERROR_NOT_SUPPORTED)")


def test_it_starts_no_python(doctor, tmp_path):
    (tmp_path / "python3").write_text(f"#!/bin/sh\n: >{tmp_path}/ran")
    (tmp_path / "python3").chmod(0o755)
    answer = doctor("ok,ok", "--node", "--json", PATH=tmp_path).json()
    assert [check["name"] for check in answer["checks"]] == ["health", "driver", "devices", "GPU 0", "GPU 1"]
    assert {check["status"] for check in answer["checks"]} == {"ok"}
    assert (answer["summary"], answer["about"]["python"]) == ("ok: 2 GPUs: 2 tested", None)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("state", "said"),
    [
        ("handle=15", "it has fallen off the bus, or is otherwise lost"),
        ("query=15", "it has fallen off the bus, or is otherwise lost"),
        ("query=16", "it needs a reset"),
        ("handle=8", "its power cables are not properly attached"),
        ("remap_failed recovery=0", "its bad memory could not be remapped"),
        ("pending ecc=1", "bad memory waits for a reset to be remapped"),
        ("retiring", "bad memory waits for a restart to be retired"),
        ("unrepairable recovery=0", "it has memory that cannot be repaired"),
        ("recovery=1", "it needs a reset"),
        ("recovery=2 busy", "it needs the machine restarted"),
        ("recovery=4 pending mig", "it needs a reset once its jobs have ended"),
    ],
)
def test_a_gpu_in_trouble_fails_the_node_and_is_left_alone(state, said, node):
    line = f"hardware-fault: GPU {SECOND} (Stand-in) has a hardware fault: {said}"
    assert node(f"ok,{state}") == (1, line, [0])


@pytest.mark.parametrize(
    "state",
    [
        *["old_ecc=9", "remapped=4", "corrected=5000", "recovery=0", "used=30"],
        *[
            "health=3",
            "health=4",
            "fabric=3 mask=426",
            "fabric=3 summary=1 mask=64",
            "fabric=3 joined=3",
            "fabric=2 joined=27",
        ],
    ],
)
def test_what_is_past_corrected_or_not_supported_accuses_nobody(state, node):
    assert node(f"ok,{state}") == (0, "ok: 2 GPUs: 2 tested", [0, 1])


@pytest.mark.parametrize(
    ("state", "said"),
    [
        ("ecc=2", "2 uncorrected ECC errors since the driver was loaded"),
        ("pending ecc=1 recovery=0", "bad memory waits for a reset to be remapped"),
        ("sram", "its SRAM errors are past the threshold for replacement"),
        ("fabric=3 joined=23", "it failed to join the NVLink fabric, with error 23"),
        ("fabric=3 summary=2", "its NVLink fabric is unhealthy"),
        ("fabric=3 summary=3 mask=1", "its NVLink fabric has degraded bandwidth"),
        ("fabric=3 mask=1040", "its NVLink fabric has an unhealthy route and an incorrect configuration"),
        ("recovery=5", "it asks for recovery action 5"),
        ("recovery=99", "it asks for recovery action 99"),
    ],
)
def test_a_gpu_that_can_still_take_jobs_only_warns(state, said, node):
    warning = f"hardware-fault: GPU {SECOND} (Stand-in) can take jobs, but NVML says: {said}"
    assert node(f"ok,{state}") == (0, f"ok: 2 GPUs: 2 tested; {warning}", [0, 1])


def test_the_finding_is_for_an_administrator(doctor):
    [finding] = doctor("handle=15,ok", "--node", "--json").json()["findings"]
    assert finding["details"]["gpu_uuid"] == stand_in_uuid(0)
    assert (stand_in_uuid(0) in finding["help"], "kernel" in finding["help"]) == (True, False)
    [finding] = doctor("ok,pending ecc=3", "--node", "--json").json()["findings"]
    assert finding["details"]["evidence"].endswith("remapped; 3 uncorrected ECC errors since the driver was loaded")


@pytest.mark.parametrize(
    ("state", "said"),
    [
        ("busy", "in use"),
        ("used=79000", "in use"),
        ("mode=3", "in exclusive mode"),
        ("mode=2", "in exclusive mode"),
        ("mig", "in MIG mode"),
        ("secretive", "perhaps in use"),
    ],
)
def test_a_busy_gpu_gets_no_context_and_does_not_fail(state, said, node):
    assert node(f"ok,{state}", "--expect-gpus=2", FAULT="full") == (0, f"ok: 2 GPUs: 1 tested, 1 {said}", [0])


def test_cuda_must_start_even_when_every_gpu_is_busy_unless_it_lacks_only_memory_or_an_instance(node):
    status, line, contexts = node("busy,busy", "--timeout=2", INIT=802)
    assert (status, "802" in line, contexts) == (1, True, [])
    assert node("busy,busy", INIT=2) == (0, "ok: 2 GPUs: 2 in use", [])
    assert node("ok,ok", INIT=2)[0] == 1
    assert node("mig,mig", INIT=100) == (0, "ok: 2 GPUs: 2 in MIG mode", [])
    assert node("ok,ok", INIT=100)[0] == 1


def test_a_node_whose_gpus_are_all_split_still_needs_a_driver_that_starts(node):
    status, line, _ = node("mig,mig", INIT=803)
    assert (status, line.partition(":")[0]) == (1, "driver-mismatch")
    assert node("mig,mig", "--expect-gpus=3", GPUS=7)[0] == 1
    assert node("mig,mig", GPUS=7) == node("mig,mig", INIT=3) == (0, "ok: 2 GPUs: 2 in MIG mode", [])


def test_a_driver_that_does_not_start_is_not_blamed_on_each_gpu(doctor):
    answer = doctor("ok,ok", "--node", "--json", INIT=803).json()
    assert [finding["code"] for finding in answer["findings"]] == ["driver-mismatch"]


@pytest.mark.parametrize("fault", ["full", "taken"])
def test_a_job_that_arrives_during_the_check_does_not_fail_it(fault, node, tmp_path):
    assert node(f"ok,busy_if={tmp_path}/0/contexts/1", FAULT=fault) == (0, "ok: 2 GPUs: 1 tested, 1 in use", [0, 1])
    assert node("ok,ok", FAULT=fault)[0] == 1


def test_the_callers_job_and_mps_are_left_out_of_it(doctor):
    result = doctor("ok,ok", "--node", CUDA_VISIBLE_DEVICES="", CUDA_MPS_PIPE_DIRECTORY="/run/mps")
    assert result.contexts == dict.fromkeys([0, 1], "/dev/null/no-mps")
    assert doctor("absent", "--node", "--expect-gpus=2", CUDA_VISIBLE_DEVICES="").status == 2


def test_without_nvml_the_node_is_not_judged_unless_a_fault_shows(node):
    line = "not-checked: the GPUs were not checked, as NVML did not start (error 9)"
    assert node("absent", "--expect-gpus=2") == (2, line, [])
    assert node("absent", "--expect-gpus=3")[0] == node("absent", INIT=803)[0] == 1
    assert node("absent", "--ignore=not-checked") == (0, "ok: 2 GPUs: not tested without NVML", [])


@pytest.mark.parametrize(("state", "contexts"), [("health=999", [0, 1]), ("health=10", [0, 1]), ("use=999", [0])])
def test_a_gpu_whose_questions_fail_is_named_and_not_passed(state, contexts, node):
    status, line, given = node(f"ok,{state}", "--expect-gpus=2")
    assert (status, given) == (2, contexts)
    assert line.startswith(f"not-checked: GPU {SECOND} (Stand-in) was not fully checked")
    assert node(f"recovery=1,{state}")[0] == 1


def test_a_check_that_cannot_run_is_not_passed_and_accuses_nobody(node):
    assert node("ok,ok", FAULT="killed")[0] == 2
    short_of_descriptors = ("/bin/sh", "-c", 'ulimit -n 8; exec "$0" doctor "$@"', EXECUTABLE)
    status, line, _ = node("ok,ok", "--expect-gpus=2", command=short_of_descriptors)
    assert (status, line.startswith("not-checked: the health check could not run")) == (2, True)
    short_of_addresses = ("/bin/sh", "-c", 'ulimit -v 8000000; exec "$0" doctor "$@"', EXECUTABLE)
    assert node("ok,ok", INIT=2, command=short_of_addresses)[0] == 2


def test_a_test_that_runs_out_of_memory_does_not_accuse_its_gpu(node, tmp_path):
    source = """#include <stddef.h>
        void* __libc_malloc(size_t);
        void* malloc(size_t size) { return size < 4 << 20 ? __libc_malloc(size) : NULL; }"""
    status, line, _ = node("ok,ok", LD_PRELOAD=library(tmp_path / "libshort.so", source))
    assert (status, "ran out of memory" in line) == (2, True)


def test_it_needs_no_room_on_any_disk(node, doctor, tmp_path):
    to_a_file = ("/bin/sh", "-c", f'ulimit -f 0; exec "$0" doctor --node >{tmp_path}/line', EXECUTABLE)
    assert doctor("ok,ok", command=to_a_file, CONTEXTS="").status == 2
    no_room = ("/bin/sh", "-c", 'ulimit -f 0; exec "$0" doctor "$@"', EXECUTABLE)
    assert node("ok,ok", "--expect-gpus=2", command=no_room, CONTEXTS="")[:2] == (0, "ok: 2 GPUs: 2 tested")
    assert node("ok,handle=15", command=no_room, CONTEXTS="")[1].startswith("hardware-fault: ")


@pytest.mark.parametrize("code", [802, 919])
def test_a_fabric_that_comes_up_within_the_timeout_is_waited_for(code, node):
    assert node("fabric=2", gpus=1, INIT=code, UNREADY_FOR=2) == (0, "ok: 1 GPU: 1 tested", [0])


@pytest.mark.parametrize(
    ("nvml", "uptime", "status"),
    [("fabric=2", 90, 2), ("ok", 90, 2), ("fabric=2", 900, 1), ("fabric=3 joined=23", 90, 1)],
)
def test_a_fabric_that_stays_down_is_a_fault_unless_the_node_has_just_booted(nvml, uptime, status, node):
    answer = node(nvml, "--timeout=2", "--expect-gpus=1", gpus=1, INIT=802, files={"proc/uptime": f"{uptime}.25 1.00"})
    assert (answer[0], "802" in answer[1], "still starting" in answer[1]) == (status, True, status == 2)


@pytest.mark.parametrize(("nvml", "uptime", "status"), [("fabric=2", 90, 2), ("fabric=2", 900, 1), ("ok", 90, 1)])
def test_so_is_a_start_that_hangs_while_a_gpu_joins_the_fabric(nvml, uptime, status, node):
    answer = node(nvml, "--timeout=1", gpus=1, FAULT="start", files={"proc/uptime": f"{uptime}.25 1.00"})
    assert (answer[0], "still starting" in answer[1]) == (status, status == 2)


@pytest.mark.parametrize(("nvml", "drains"), [("ok,ok,ok,ok", False), ("ok,ok,ok,recovery=1", True), ("absent", False)])
def test_the_manuals_health_script_drains_only_a_node_that_is_shown_to_be_broken(nvml, drains, doctor, tmp_path):
    site = Site(tmp_path / "site")
    site.script("scontrol", '#!/bin/sh\necho "$@"')
    script = site.script("health", site.recipe("Slurm: drain a broken node"))
    result = doctor(nvml, gpus=4, command=[script], PATH=f"{site.root}:{os.defpath}", SLURMD_NODENAME="n1")
    said = result.stdout.partition(":")[0]
    assert (said, result.stderr) == ("update NodeName=n1 State=drain Reason=hardware-fault" * drains, "")


def test_a_wrong_answer_names_its_gpu(doctor):
    result = doctor("busy,ok", "--node", "--json", FAULT="flip")
    [finding] = result.json()["findings"]
    assert (result.status, finding["details"]["gpu_uuid"]) == (1, stand_in_uuid(1))
    assert result.json()["summary"] == "gpu-test-failed: GPU 1 (Stand-in) gave wrong answers in 5 of 50 runs"


def test_an_nvml_that_hangs_is_a_result(node):
    line = "gpu-test-failed: a process that only asks NVML about the GPUs timed out"
    assert node("hang", "--timeout=1") == (1, line, [])


def test_fewer_gpus_than_expected(node):
    assert node("ok,ok", "--expect-gpus", 3)[:2] == (1, "missing-gpu: only 2 of 3 expected GPUs are usable")
    assert node("ok,ok", "--expect-gpus", 1)[0] == 0
    assert node("ok,recovery=1", "--expect-gpus", 2)[1].endswith("it needs a reset (and 1 more)")


def test_a_machine_without_gpus_is_sound_unless_some_are_expected(node):
    hidden = {"gpus": 0, "LD_AUDIT": build("libhide.so", "hide_driver.c"), "LD_LIBRARY_PATH": stand_in_nvml().parent}
    assert node("absent", **hidden)[:2] == (0, "ok: no GPU")
    assert node("absent", "--expect-gpus=4", **hidden)[:2] == (1, "missing-gpu: only 0 of 4 expected GPUs are usable")
    assert node("ok,ok", **{**hidden, "gpus": 2})[1].startswith("no-driver: ")


@pytest.mark.parametrize("nvml", ["ok", "ok,handle=999"])
def test_a_gpu_that_only_the_kernel_module_knows_fails_without_a_count(nvml, node):
    line = f"missing-gpu: GPU {SECOND} (Stand-in) is in this machine, but the driver cannot use it"
    assert node(nvml, GPUS=1) == (1, line, [0])


@pytest.mark.parametrize(
    "files", [{"dev/nvidia1": REFUSED_BY_CGROUP}, {"dev/nvidia1": None}, facts_of(1, "GPU Excluded:\t Yes\n")]
)
@pytest.mark.parametrize("nvml", ["ok", "ok,handle=4"])
def test_a_gpu_that_is_withheld_or_excluded_is_not_missing(files, nvml, node):
    assert node(nvml, GPUS=1, files=files) == (0, "ok: 1 GPU: 1 tested", [0])


@pytest.mark.parametrize("files", [{"dev/nvidia1": REFUSED_BY_CGROUP}, {"dev/nvidia1": None, ".dockerenv": ""}])
def test_withheld_gpus_leave_the_count_unjudged_unless_it_falls_short_even_with_them(files, node):
    assert [node("ok", f"--expect-gpus={count}", GPUS=1, files=files)[0] for count in (1, 2, 3)] == [0, 2, 1]
    assert node("ok", "--expect-gpus=2", GPUS=1, files={"dev/nvidia1": None})[0] == 1


def test_a_node_whose_gpus_are_all_withheld_is_not_passed(node):
    line = "not-checked: a device cgroup or a container withholds 1 of the node's GPUs"
    assert node("handle=4", gpus=1, GPUS=0, files={"dev/nvidia0": REFUSED_BY_CGROUP}) == (2, line, [])


@pytest.mark.parametrize(("nvml", "gpus", "driver"), [("absent", 2, "DRIVER=nvidia\n"), ("ok", 1, "")])
def test_a_card_that_has_fallen_off_the_bus(nvml, gpus, driver, node):
    options = {"gpus": gpus, "files": {f"sys/bus/pci/devices/{SECOND}/uevent": driver + CARD}}
    status, line, _ = node(nvml, config=b"\xff" * 64, **options)
    assert (status, line[:32], line[-25:]) == (1, f"hardware-fault: GPU {SECOND}", "it has fallen off the bus")
    virtual_function = b"\xff" * 4 + bytes(60)
    assert node(nvml, config=virtual_function, **options)[0] == (2 if nvml == "absent" else 0)


def test_the_line_stays_one_short_line_and_a_finding_can_be_ignored(node):
    named = {path: text.replace("Stand-in", "\x1b[2J\r" + "é" * 300) for path, text in facts_of(1).items()}
    status, line, _ = node("ok", GPUS=1, files=named)
    assert (status, line.isprintable(), len(line.encode()) < 210) == (1, True, True)
    assert node("ok,recovery=1", "--ignore=hardware-fault")[:2] == (0, "ok: 1 GPU: 1 tested")


@pytest.mark.parametrize("value", ["", "eight", "-1", "8.5", "9" * 20])
def test_a_bad_count_is_refused(value, doctor):
    result = doctor("ok,ok", "--node", f"--expect-gpus={value}")
    assert (result.status, result.stdout, "takes a whole number" in result.stderr) == (2, "", True)


def test_plain_doctor_asks_too_and_only_warns_of_a_gpu_that_the_job_is_not_shown(doctor):
    def health(nvml, **variables):
        result = doctor(nvml, "--json", **variables)
        [check] = [check for check in result.json()["checks"] if check["name"] == "health"]
        return result.status, check["status"], check["summary"]

    assert health("ok,busy") == (0, "ok", "by NVML, 2 GPUs can take jobs")
    assert health("ok,handle=15", GPUS=1) == (1, "error", "by NVML, 1 of 2 GPUs cannot take jobs")
    assert health("ok,recovery=1", CUDA_VISIBLE_DEVICES=stand_in_uuid(0))[:2] == (0, "warning")
    assert health("ok,recovery=1", CUDA_VISIBLE_DEVICES=stand_in_uuid(1))[:2] == (1, "error")
    assert health("ok,health=999")[:2] == (2, "warning")
    assert health("ok,health=999", CUDA_VISIBLE_DEVICES=stand_in_uuid(0))[0] == 0
    assert health("absent")[:2] == (0, "skipped")
    assert "goes with --node" in doctor("ok,ok", "--expect-gpus=2").stderr


@pytest.mark.parametrize(
    ("nvml", "fault", "status", "mark"),
    [
        ("ok,busy mode=3", "taken", 0, "skipped"),
        ("ok,used=79000", "full", 0, "skipped"),
        ("absent", "taken", 2, "skipped"),
        ("busy,mode=3", "taken", 1, "error"),
    ],
)
def test_plain_doctor_does_not_fail_a_gpu_that_another_job_holds(nvml, fault, status, mark, doctor):
    result = doctor(nvml, "--json", FAULT=fault)
    [check] = [check for check in result.json()["checks"] if check["name"] == "GPU 1"]
    assert (result.status, check["status"], check["summary"].endswith("it is in use")) == (status, mark, status == 0)
