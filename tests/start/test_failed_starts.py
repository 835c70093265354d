"""Each cause of a failed start is named on its evidence, and not on the same failure without it."""

import platform

import pytest

from support.gpu import answer_program
from support.process import AS_A_USER, SELFTEST, STAND_IN, python, run
from support.stand_in import (
    CONTAINER,
    JETSON,
    REFUSED_BY_CGROUP,
    REFUSED_BY_PERMISSIONS,
    WSL,
    driver_copy,
    fake_machine,
    seccomp_launcher,
    with_driver,
)
from support.tools import build

MODULE = {"proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.65.06  Sun\n"}
NVSWITCH = {"proc/driver/nvidia-nvswitch/devices/0000:05:00.0/information": "", "proc/2/comm": "kthreadd\n"}
SUSPENDS = "sys/power/suspend_stats/success"


def card(driver=None, kind="30200"):
    held = f"DRIVER={driver}\n" if driver else ""
    return {"sys/bus/pci/devices/0000:01:00.0/uevent": f"{held}PCI_CLASS={kind}\nPCI_ID=10DE:2330\n"}


def init_only(*flags):
    return build("init_only", "init_only.c", *flags)


def start(error, root, *, before=(), program=None, gpus=1, files=None, **options):
    """Runs a program whose cuInit gives `error` for good, on a made-up machine."""
    defaults = {"LD_LIBRARY_PATH": SELFTEST, "STAND_IN_FAIL": error and f"cuInit={error}", "GPUSHIM_RETRY": "1ms"}
    variables = {**defaults, "CUDA_VISIBLE_DEVICES": None, **fake_machine(root, gpus=gpus, files=files), **options}
    result = run(*before, program or init_only(), preload=True, **variables)
    assert (result.status, result.stdout) == (0, f"{error or 0}\n"), result
    return result


def outcome(*arguments, **options):
    """The one finding that ends such a start."""
    [finding] = [each for each in start(*arguments, **options).findings if each["code"] != "retry-waiting"]
    return finding


def cause(finding):
    return finding["details"].get("cause")


@pytest.mark.parametrize(
    ("error", "evidence", "twin", "name", "fix"),
    [
        (999, {"dev/nvidia-uvm": None}, {}, "node-missing", "nvidia-modprobe"),
        (999, {"dev/nvidia-uvm": None, **CONTAINER}, CONTAINER, "node-missing", "pass it to the container"),
        (100, {"dev/nvidiactl": REFUSED_BY_PERMISSIONS}, {}, "node-refused", "ls -l /dev/nvidiactl"),
        (999, {"dev/nvidia-uvm": REFUSED_BY_CGROUP}, {}, "node-refused", "DeviceAllow="),
        (999, {**JETSON, "dev/nvmap": REFUSED_BY_PERMISSIONS}, JETSON, "node-refused", "ls -l /dev/nvmap"),
        (999, {SUSPENDS: "2\n"}, {SUSPENDS: "0\n"}, "suspended", "rmmod nvidia_uvm"),
        (802, NVSWITCH, {**NVSWITCH, "proc/812/comm": "nv-fabricmanage\n"}, "fabric-manager", "systemctl start"),
        # Where the host's processes cannot be seen, the manager may well be running.
        (802, NVSWITCH, {**NVSWITCH, "proc/2/comm": "python\n"}, "fabric-manager", "systemctl start"),
    ],
)
def test_a_cause_on_the_machine(error, evidence, twin, name, fix, tmp_path):
    named = outcome(error, tmp_path / "faulty", files=evidence)
    assert (named["code"], cause(named), fix in named["help"]) == ("retry-exhausted", name, True), named
    unnamed = outcome(error, tmp_path / "twin", files=twin)
    assert (cause(unnamed), fix in unnamed["help"]) == (None, False), unnamed
    assert start(None, tmp_path / "healthy", files=evidence).findings == []


@pytest.mark.parametrize("error", [1, 2, 3, 36, 46, 100, 304, 800, 801, 802, 805, 919, 999, 1234])
def test_no_code_is_passed_over_or_given_a_cause_without_evidence(error, tmp_path):
    result = start(error, tmp_path, CUDA_MPS_PIPE_DIRECTORY=tmp_path)
    finding = result.findings[-1]
    assert (finding["severity"], finding["details"]["error"], cause(finding)) == ("error", error, None), finding
    assert finding["details"]["why"].startswith("not known")
    assert (f"failed with {error}" in result.stderr, "rmmod" in result.stderr) == (True, False)


def test_what_was_ruled_out_is_not_offered(tmp_path):
    plain = outcome(3, tmp_path / "plain")
    assert ("possibly HMM" in plain["details"]["why"], "uvm_disable_hmm=1" in plain["help"]) == (True, True)
    assert "ruled out: a device node's permissions; a missing device node" in plain["details"]["evidence"]
    off = outcome(3, tmp_path / "off", files={"sys/module/nvidia_uvm/parameters/uvm_disable_hmm": "Y\n"})
    assert ("HMM" in off["details"]["evidence"], "hmm" in (off["help"] + off["details"]["why"]).lower()) == (
        True,
        False,
    )


def test_another_jobs_gpu_is_neither_blamed_nor_ruled_out(tmp_path):
    details = outcome(999, tmp_path, gpus=2, files={"dev/nvidia1": REFUSED_BY_CGROUP})["details"]
    assert (details.get("cause"), "/dev/nvidia1" in details["why"]) == (None, True)
    assert "permissions" not in details["evidence"]


@pytest.mark.parametrize(("error", "name"), [(102, "unlicensed"), (808, "mps-full")])
def test_a_code_that_has_one_meaning_is_its_own_evidence(error, name, tmp_path):
    assert cause(outcome(error, tmp_path)) == name


def test_a_later_steps_failure_is_a_note_and_one_at_exit_is_nothing():
    finding = with_driver("start()", fail="cuCtxCreate=801").only("start-failed")
    assert (finding["severity"], finding["details"]["call"]) == ("note", "cuDevicePrimaryCtxRetain")
    assert with_driver("start()", fail="cuStreamCreate=4").findings == []


def test_a_driver_that_is_only_tried_by_its_path_fails_quietly():
    result = python(f"import ctypes, gpushim; ctypes.CDLL('{STAND_IN}').cuInit(0)", STAND_IN_FAIL="cuInit=801")
    assert (result.stderr, result.codes) == ("", ["start-failed"])


@pytest.mark.parametrize("call", ["socket", "memfd_create", "clone3"])
def test_a_seccomp_filter_is_named_only_for_a_call_that_it_refuses(call, tmp_path):
    if call == "clone3" and tuple(map(int, platform.libc_ver()[1].split("."))) < (2, 34):
        pytest.skip("this glibc does not use clone3")
    named = outcome(304, tmp_path, before=[seccomp_launcher(), call])
    assert (cause(named), f"refuses {call}" in named["details"]["why"]) == ("seccomp", True), named
    assert named["details"]["user_caused"]
    assert cause(outcome(304, tmp_path, before=[seccomp_launcher(), "nothing"])) is None
    assert cause(outcome(999, tmp_path, before=[seccomp_launcher(), call])) is None
    assert start(None, tmp_path, before=[seccomp_launcher(), call]).findings == []


@pytest.mark.parametrize("linking", [[], ["-static-libasan"]])
def test_address_sanitizer_is_named_only_while_it_protects_its_gap(linking, tmp_path):
    def under_asan(error, options=""):
        program = init_only("-fsanitize=address", *linking)
        options = f"detect_leaks=0:verify_asan_link_order=0:{options}"
        # Its shadow memory does not fit the widest address randomisation.
        return start(error, tmp_path, before=["setarch", "-R"], program=program, ASAN_OPTIONS=options, LD_PRELOAD=None)

    named = under_asan(2).only("start-failed")
    assert (cause(named), "protect_shadow_gap=0" in named["help"]) == ("shadow-gap", True)
    assert cause(under_asan(2, "protect_shadow_gap=0").only("start-failed")) is None
    assert under_asan(None).findings == []


def test_a_limit_on_the_address_space(tmp_path):
    limited = ["sh", "-c", 'ulimit -v 4194304; exec "$0"']
    named = outcome(2, tmp_path, before=limited)
    assert (cause(named), "4096 MiB" in named["details"]["why"]) == ("address-limit", True)
    assert start(None, tmp_path, before=limited).findings == []


@pytest.mark.parametrize(("limit", "doubted"), [(1 << 36, True), (-1, False)])
def test_a_full_card_is_in_doubt_under_that_limit(limit, doubted):
    code = f"import resource; resource.setrlimit(resource.RLIMIT_AS, ({limit}, -1)); start()"
    result = with_driver(code, fail="cuCtxCreate=2", GPUSHIM_RETRY="1ms")
    assert ["ulimit -v" in result.only(code)["help"] for code in ("retry-exhausted", "gpu-memory-full")] == [
        doubted
    ] * 2


def test_a_closed_directory_on_the_way_to_mps(tmp_path):
    (tmp_path / "run/mps").mkdir(parents=True)
    options = {"before": AS_A_USER, "CUDA_MPS_PIPE_DIRECTORY": tmp_path / "run/mps"}
    unnamed = outcome(805, tmp_path, **options)
    assert (cause(unnamed), "control.log" in unnamed["help"]) == (None, True)
    (tmp_path / "run").chmod(0)
    named = outcome(805, tmp_path, **options)
    (tmp_path / "run").chmod(0o700)
    assert (cause(named), f"permissions of {tmp_path}/run keep" in named["details"]["why"]) == ("mps-permissions", True)


WITHHELD = {"dev/nvidia0": REFUSED_BY_CGROUP}
NOT_IN_GROUP = {"dev/nvidia0": REFUSED_BY_PERMISSIONS}
GRANTED = {"SLURM_JOB_ID": 7, "SLURM_JOB_GPUS": 2, "SLURM_GPUS_ON_NODE": 1}


@pytest.mark.parametrize(
    ("files", "variables", "name", "severity"),
    [
        ({}, {}, "no-gpu", "note"),
        (WITHHELD, {"SLURM_JOB_ID": 7}, "gpus-withheld", "note"),
        ({**WITHHELD, **CONTAINER}, {}, "gpus-withheld", "note"),
        (WITHHELD, GRANTED, "granted-gpu-refused", "error"),
        (WITHHELD, {**GRANTED, "SLURM_STEP_ID": 0, "SLURM_GPUS_ON_NODE": None}, "gpus-withheld", "note"),
        (WITHHELD, {**GRANTED, "CUDA_VISIBLE_DEVICES": ""}, "granted-gpu-refused", "note"),
        ({**WITHHELD, "dev/nvidiactl": REFUSED_BY_CGROUP, **CONTAINER}, {}, "container-lost-gpus", "error"),
        (NOT_IN_GROUP, {}, "node-permissions", "note"),
        ({**NOT_IN_GROUP, **CONTAINER}, {}, "node-permissions", "error"),
        (NOT_IN_GROUP, {"SLURM_JOB_ID": 7}, "gpus-withheld", "note"),
        (card(), {}, "module-not-loaded", "note"),
        (card("nouveau"), {}, "module-not-loaded", "note"),
        (card("vfio-pci"), {}, "no-gpu", "note"),
        (card(kind="40300"), {}, "no-gpu", "note"),
        ({**card("nvidia"), **MODULE, **CONTAINER}, {}, "gpu-nodes-missing", "note"),
        ({**MODULE, **CONTAINER}, GRANTED, "gpu-nodes-missing", "error"),
    ],
)
def test_why_no_gpu_can_be_opened(files, variables, name, severity, tmp_path):
    finding = outcome(100, tmp_path, gpus=0, files=files, GPUSHIM_PRINT="note", **variables)
    assert (finding["code"], cause(finding), finding["severity"]) == ("no-visible-device", name, severity), finding


@pytest.mark.parametrize(
    ("variables", "code", "why", "fix"),
    [
        ({"RAY_RAYLET_PID": 1, "CUDA_VISIBLE_DEVICES": ""}, "", "Ray empties it", "num_gpus=1"),
        ({"RAY_RAYLET_PID": 1, "CUDA_VISIBLE_DEVICES": "-1"}, "", "already set", "unset it"),
        ({"SLURM_JOB_ID": 7, "CUDA_VISIBLE_DEVICES": "NoDevFiles"}, "", "Slurm sets", "--gpus=1"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "", "already set", "unset it"),
        ({"CUDA_VISIBLE_DEVICES": "0"}, "os.environ['CUDA_VISIBLE_DEVICES'] = '3'", "the program set it", "use 0"),
    ],
)
def test_who_set_the_visible_devices(variables, code, why, fix, tmp_path):
    result = with_driver(
        f"{code}\nstart()", fail="cuInit=100", GPUSHIM_PRINT="note", **variables, **fake_machine(tmp_path)
    )
    finding = result.only("no-visible-device")
    assert (why in finding["details"]["why"], fix in finding["help"]) == (True, True), finding


@pytest.mark.parametrize(
    ("files", "error", "own"),
    [(WSL, 100, "/usr/lib/wsl/lib"), (JETSON, 801, "/usr/lib/aarch64-linux-gnu/tegra"), (JETSON, 803, "tegra")],
)
def test_a_linux_drivers_libcuda_on_a_platform_that_has_its_own(files, error, own, tmp_path):
    foreign = driver_copy(tmp_path / "lib", "535.54.03")
    named = outcome(error, tmp_path, gpus=0, files=files, LD_LIBRARY_PATH=foreign)
    assert (cause(named), named["details"]["file"]) == ("other-platform", f"{foreign}/libcuda.so.1")
    assert named["help"].startswith(f"take {foreign} out of LD_LIBRARY_PATH")
    assert own in named["help"]
    nodes = {name: content for name, content in files.items() if name.startswith("dev/")}
    its_own = driver_copy(tmp_path / "own", "1.1")
    unnamed = outcome(error, tmp_path / "twin", gpus=0, files=nodes, LD_LIBRARY_PATH=its_own)
    assert (cause(unnamed), "uvm" in unnamed["help"]) == (None, False)


@pytest.mark.parametrize("error", [803, 804])
def test_a_libcuda_of_another_version_is_taken_off_the_path_whatever_its_folder_is_called(error, tmp_path):
    old, host = driver_copy(tmp_path / "old", "575.57.08"), driver_copy(tmp_path / "host", "580.65.06")
    named = outcome(error, tmp_path, LD_LIBRARY_PATH=f"{old}:{host}")
    assert (cause(named), named["details"]["needs"]) == ("shadowed", f"{host}/libcuda.so.580.65.06")
    assert named["help"].startswith(f"take {old} out of LD_LIBRARY_PATH")
    unnamed = outcome(error, tmp_path, LD_LIBRARY_PATH=f"{host}:{old}")
    assert (cause(unnamed), "restart" in unnamed["help"]) == (None, False)


@pytest.mark.parametrize("error", [803, 804])
@pytest.mark.parametrize(
    ("folder", "files", "name"),
    [("run/opengl-driver/lib", {}, "driver-updated"), ("run/opengl-driver/lib", CONTAINER, None), ("site", {}, None)],
)
def test_a_restart_is_advised_only_when_the_installed_driver_has_changed(error, folder, files, name, tmp_path):
    finding = outcome(error, tmp_path, files=files, LD_LIBRARY_PATH=driver_copy(tmp_path / folder, "580.105.08"))
    assert (cause(finding), "restart" in finding["help"], "take" in finding["help"]) == (name, bool(name), False)


def test_a_link_that_leads_to_an_earlier_drivers_file(tmp_path):
    folder = driver_copy(driver_copy(tmp_path / "lib", "580.65.06"), "575.57.08")
    named = outcome(803, tmp_path, LD_LIBRARY_PATH=folder)
    assert (cause(named), named["help"]) == ("stale-link", f"remove {folder}/libcuda.so.575.57.08, and run `ldconfig`")


@pytest.mark.parametrize("compat", ["590.48.01", "575.57.08"])
def test_a_compat_libcuda_that_a_containers_runtime_mounted_beside_the_hosts(compat, tmp_path):
    folder = driver_copy(driver_copy(tmp_path / "lib", "580.65.06"), "590.48.01")
    files = {**CONTAINER, f"usr/local/cuda/compat/libcuda.so.{compat}": ""}
    named = outcome(804, tmp_path, files=files, LD_LIBRARY_PATH=folder)
    source = "/usr/local/cuda/compat" if compat == "590.48.01" else f"{folder}/libcuda.so.590.48.01"
    assert (cause(named), named["help"].startswith(f"remove {source} from the image")) == ("stale-link", True), named


@pytest.mark.parametrize(("module", "shadowed"), [("580.65.06", True), ("575.57.08", False), ("550.54.15", False)])
def test_error_35_from_a_libcuda_that_is_older_than_the_machines_driver(module, shadowed, tmp_path):
    old = driver_copy(tmp_path / "old", "575.57.08")
    options = {"LD_LIBRARY_PATH": old, "STAND_IN_VERSION": 12090, **fake_machine(tmp_path, module=module)}
    finding = run(answer_program(), preload=True, **options).only("driver-too-old")
    assert finding["details"]["found"] == f"libcuda 575.57.08 for CUDA 12.9, kernel module {module}"
    assert (f"take {old} out of" in finding["help"], "update the driver" in finding["help"]) == (shadowed, not shadowed)


# A note is explained only when it is asked for.
SHOW_FINDINGS = "show(*({'help': each.help, 'details': each.details} for each in gpushim.findings()))"
RUNTIMES_BAD_ORDINAL = "cu.stand_in_log(b'Invalid device number 3 provided, must be in the range of 0 to 0')"
BAD_ORDINAL = "cu.stand_in_log(b'Returning 101 (CUDA_ERROR_INVALID_DEVICE) from cuDeviceGet')"
PER_TASK = {"SLURM_LOCALID": 3, "SLURM_GPUS_PER_TASK": 1, "CUDA_VISIBLE_DEVICES": 0}


@pytest.mark.parametrize(
    ("call", "variables", "why", "fix"),
    [
        ("use(3)", PER_TASK, "sees 1 GPU (CUDA_VISIBLE_DEVICES=0), but its local rank is 3", "--gpus-per-node"),
        (BAD_ORDINAL, PER_TASK, "SLURM_GPUS_PER_TASK=1", "--gpus-per-node"),
        (BAD_ORDINAL, {"LOCAL_RANK": 4}, "sees at most 4 GPUs, but its local rank is 4", "no more ranks"),
        (RUNTIMES_BAD_ORDINAL, PER_TASK, "sees 1 GPU (CUDA_VISIBLE_DEVICES=0), but its local rank is 3", "--gpus-per"),
        ("use(7)", PER_TASK, "sees 1 GPU", "use GPU 0: CUDA numbers"),
        (BAD_ORDINAL, {"LOCAL_RANK": 1, "CUDA_VISIBLE_DEVICES": "2,3"}, "at most 2 GPUs", "use GPU 0 to 1"),
    ],
)
def test_a_bad_ordinal_is_a_note_that_its_exception_shows(call, variables, why, fix, tmp_path):
    options = {"CUDA_VISIBLE_DEVICES": None, **variables, **fake_machine(tmp_path, gpus=4)}
    failing = "raise RuntimeError('CUDA error: invalid device ordinal')"
    survived = with_driver(f"start(); {call}; {SHOW_FINDINGS}", **options)
    [finding] = survived.json()
    assert survived.codes == ["invalid-device"]
    assert (survived.stderr, why in finding["details"]["why"], fix in finding["help"]) == ("", True, True), finding
    assert fix in with_driver(f"start(); {call}; {failing}", **options).stderr
    assert "gpushim" not in with_driver(f"start(); {failing}", **options).stderr


@pytest.mark.parametrize(("files", "name"), [(NVSWITCH, "fabric-manager"), ({}, None)])
def test_a_fabric_error_after_the_start_is_a_note(files, name, tmp_path):
    code = "start(); cu.stand_in_log(b'Returning 802 (CUDA_ERROR_SYSTEM_NOT_READY) from cuMulticastBindMem')"
    result = with_driver(f"{code}; {SHOW_FINDINGS}", **fake_machine(tmp_path, files=files))
    [finding] = result.json()
    assert result.codes == ["fabric-error"]
    assert (result.stderr, cause(finding), "nvidia-fabricmanager" in finding["help"]) == ("", name, True)


def test_the_same_codes_with_another_meaning_are_passed_over():
    lines = [
        "Returning 101 (CUDA_ERROR_INVALID_DEVICE) from cuMemAdvise_v2",
        "Returning 802 (CUDA_ERROR_SYSTEM_NOT_READY) from cuDevicePrimaryCtxRetain",
        "Returning 401 (CUDA_ERROR_ILLEGAL_STATE) from cuStreamEndCapture",
    ]
    assert with_driver(f"start()\nfor line in {lines!r}: cu.stand_in_log(line.encode())").findings == []
