import signal

import pytest

from support.gpu import answer_program
from support.process import SELFTEST, run
from support.stand_in import fake_machine, minimal_driver, paused_clock, with_driver

# A wait of an hour would end the test by its time-out, so no test needs a stopwatch.
FOREVER = {"GPUSHIM_RETRY": "1h", "timeout": 60}
STICKY = [214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911]


def test_the_real_static_runtime_gets_past_two_failures():
    def outcome(**options):
        return run(answer_program(), LD_LIBRARY_PATH=SELFTEST, **options)

    # Past cuInit the runtime needs a real driver, so the same later error shows that it got there.
    past_init = outcome().stdout
    assert outcome(STAND_IN_FAIL="cuInit=999x2").stdout == "error 999\n" != past_init
    watched = outcome(STAND_IN_FAIL="cuInit=999x2", preload=True)
    assert (watched.stdout, watched.codes) == (past_init, ["retry-waiting", "retry-recovered"])
    permanent = outcome(STAND_IN_FAIL="cuInit=803", preload=True, **FOREVER)
    assert (permanent.stdout, permanent.codes) == ("error 803\n", ["driver-mismatch"])


@pytest.mark.parametrize(
    "call",
    [
        "cuDevicePrimaryCtxRetain(out(), 1)",
        "cuCtxCreate(out(), 0, 1)",
        "cuCtxCreate_v2(out(), 0, 1)",
        "cuCtxCreate_v3(out(), None, 0, 0, 1)",
        "cuCtxCreate_v4(out(), None, 0, 1)",
        "cuGreenCtxCreate(out(), None, 1, 0)",
        "cuGLCtxCreate(out(), 0, 1)",
        "cuGLCtxCreate_v2(out(), 0, 1)",
        "cuVDPAUCtxCreate(out(), 0, 1, 0, None)",
        "cuVDPAUCtxCreate_v2(out(), 0, 1, 0, None)",
        "cuStreamCreate(out(), 0)",
        "cuStreamCreateWithPriority(out(), 0, 0)",
        "cuGreenCtxStreamCreate(out(), context, 0, 0)",
    ],
)
def test_every_form_is_retried_and_names_its_gpu(call):
    code = f"start(1); os.environ['STAND_IN_FAIL'] = 'cuCtxCreate=2x1,cuStreamCreate=2x1'; show(cu.{call})"
    result = with_driver(code, STAND_IN_GPUS="90,80")
    assert (result.json(), result.codes) == ([0], ["retry-recovered"])  # the first retry does not wait
    details = result.findings[0]["details"]
    assert (details["call"], details["device"], details["gpu_uuid"][:8]) == (call.partition("(")[0], 1, "GPU-a1a1")


def test_the_query_that_the_runtime_makes_while_starting_is_retried():
    code = "cu.cuInit(0); show(cu.cuDeviceGetName(ctypes.create_string_buffer(64), 64, 0))"
    result = with_driver(code, fail="cuDeviceGetName=304x1")
    assert (result.json(), result.only("retry-recovered")["details"]["call"]) == ([0], "cuDeviceGetName")


@pytest.mark.parametrize("error", [3, 46, 304, 802, 805, 806, 807, 808, 809, 919, 999])
def test_codes_that_may_pass(error):
    result = with_driver("show(start())", fail=f"cuInit={error}x3")
    assert (result.json(), result.codes) == ([0], ["retry-waiting", "retry-recovered"])
    assert result.findings[1]["details"]["attempts"] == 4


@pytest.mark.parametrize(
    "rule",
    [
        *(f"cuInit={error}" for error in [2, 34, 36, 101, 803, 804]),
        *(f"cuStreamCreate={error}" for error in [3, *STICKY]),
    ],
)
def test_codes_that_are_never_retried(rule):
    result = with_driver("show(start())", fail=f"{rule}x1")
    assert result.json() == [int(rule.partition("=")[2])]
    assert not [code for code in result.codes if code.startswith("retry")]


def test_a_load_is_never_retried():
    assert with_driver("start(); show(cu.cuModuleLoadData(out(), b''))", fail="cuModuleLoad=999x1").json() == [999]


@pytest.mark.parametrize(
    ("machine", "visible", "retried"),
    [
        ({}, None, True),
        ({}, " 0", True),
        ({}, "0,7", True),
        ({}, "GPU-abc0", True),
        ({}, "MIG-1234", True),
        ({}, "", False),
        ({}, "7", False),
        ({"gpus": 0}, None, False),
        ({"withheld": True}, None, False),
    ],
)
def test_no_device_is_retried_only_where_a_gpu_could_be_visible(machine, visible, retried, tmp_path):
    variables = fake_machine(tmp_path, **machine)
    result = with_driver("show(start())", fail="cuInit=100x1", CUDA_VISIBLE_DEVICES=visible, **variables)
    assert (result.json(), result.codes) == (([0], ["retry-recovered"]) if retried else ([100], ["no-visible-device"]))


@pytest.mark.parametrize("error", [3, 304, 802, 999])
@pytest.mark.parametrize(("machine", "visible"), [({}, ""), ({}, "7"), ({"withheld": True}, None)])
def test_no_code_is_waited_for_where_no_gpu_could_be_visible(error, machine, visible, tmp_path):
    variables = {"CUDA_VISIBLE_DEVICES": visible, **fake_machine(tmp_path, **machine), **FOREVER}
    result = with_driver("show(start())", fail=f"cuInit={error}", **variables)
    assert (result.json(), result.codes) == ([error], ["no-visible-device"])


@pytest.mark.parametrize(("gpus", "outcome"), [(0, ([999], ["no-visible-device"])), (1, ([0], ["retry-recovered"]))])
def test_a_driver_that_needs_device_nodes_is_not_waited_for_without_any(gpus, outcome, tmp_path):
    variables = {"LD_LIBRARY_PATH": minimal_driver("-DREAL_LOOKING").parent, **fake_machine(tmp_path, gpus=gpus)}
    result = with_driver("ctypes.c_int.in_dll(cu, 'failures_left').value = 1; show(cu.cuInit(0))", **variables)
    assert (result.json(), result.codes) == outcome


def test_a_process_that_is_out_of_descriptors_is_not_told_that_it_has_no_gpu():
    code = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3)); show(start())"
    result = with_driver(code, fail="cuInit=100x1", GPUSHIM_LOG=None, GPUSHIM_PRINT="note")
    assert (result.json(), "no-visible-device" in result.stderr) == ([0], False)


@pytest.mark.parametrize("fault", ["cuStreamCreate=999x3", "cuCtxCreate@2=999x3", "cuCtxCreate@2=46x2"])
def test_busy_gpus_do_not_end_the_retries_of_the_one_that_is_free(fault):
    options = {"fail": f"cuCtxCreate@0=46,cuCtxCreate@1=2,{fault}", "STAND_IN_GPUS": "90,90,90", "GPUSHIM_RETRY": "2s"}
    result = with_driver("show(*map(start, range(3)))", LD_PRELOAD=paused_clock(), **options)
    assert (result.json(), result.only("retry-recovered")["details"]["device"]) == ([46, 2, 0], 2)


def test_a_fault_that_passes_at_once_prints_once():
    result = with_driver("start()", fail="cuInit=999x2")
    assert (result.codes, result.stderr.count("gpushim:")) == (["retry-waiting", "retry-recovered"], 1)


@pytest.mark.parametrize("query", ["cuDeviceGetAttribute", "cuDeviceGetUuid", "cuDeviceGetName"])
def test_a_device_query_that_failed_is_asked_again(query):
    [devices] = with_driver("start(); show(gpushim.report().devices)", fail=f"{query}=999x1").json()
    assert [(each["name"], each["uuid"][:8], each["arch"]) for each in devices] == [
        ("Stand-in GPU", "GPU-a0a0", "sm_90")
    ]


def test_one_limit_covers_an_episode_until_the_failing_call_succeeds():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        def create(device): return cu.cuDevicePrimaryCtxRetain(out(), device)
        def plan(rule): os.environ["STAND_IN_FAIL"] = rule
        cu.cuInit(0)
        threads = set(ThreadPoolExecutor(8).map(create, [1] * 32))
        gpushim.configure(retry="1h")
        others = cu.cuInit(0), create(0)
        spent = create(1)
        plan("")
        create(1)
        plan("cuCtxCreate=999x2")
        show(*threads, *others, spent, create(1))
    """
    result = with_driver(code, fail="cuCtxCreate@1=46", STAND_IN_GPUS="90,90", GPUSHIM_RETRY="200ms", timeout=60)
    assert result.json() == [46, 0, 0, 46, 0]
    assert result.only("retry-exhausted")["details"]["device"] == 1


def test_a_failure_that_turns_into_a_lasting_one_is_not_lost():
    result = with_driver("show(start())", fail="cuCtxCreate=999x1,cuCtxCreate=1", **FOREVER)
    finding = result.only("retry-exhausted")
    assert (result.json(), finding["details"]["error"]) == ([1], 999)
    assert "then with 1 (CUDA_ERROR_INVALID_VALUE)" in finding["summary"]


def test_a_limit_of_zero_never_retries():
    result = with_driver("show(start())", fail="cuInit=999x1", GPUSHIM_RETRY=0)
    assert (result.json(), result.stderr) == ([999], "")
    assert with_driver("start()", fail="cuInit=999x1", GPUSHIM_RETRY=0, GPUSHIM_STRICT=1).status == 86


def signalled_once_waiting(number):
    return f"""
        import signal, threading
        got = []
        signal.signal({number}, lambda *_: got.append(1))
        def send():
            while not gpushim.findings(): time.sleep(0.001)
            signal.pthread_kill(threading.main_thread().ident, {number})
        threading.Thread(target=send).start()
        show(start(), got)
    """


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_ends_the_wait_and_reaches_the_host(number):
    result = with_driver(signalled_once_waiting(int(number)), fail="cuInit=999", **FOREVER)
    assert result.json() == [999, [1]]
    assert "signal" in result.only("retry-exhausted")["summary"]


@pytest.mark.parametrize("number", [signal.SIGCHLD, signal.SIGPROF])
def test_other_signals_do_not_end_it_and_are_not_lost(number):
    assert with_driver(signalled_once_waiting(int(number)), fail="cuInit=999x7", **FOREVER).json() == [0, [1]]


def test_a_child_forked_after_initialisation_starts_clean_and_does_not_wait():
    code = """
        start()
        if os.fork() == 0:
            show(len(gpushim.findings()), cu.cuInit(0), [finding.code for finding in gpushim.findings()])
            os._exit(0)
        os.wait()
    """
    assert with_driver(code, fail="cuInit=999x1", **FOREVER).json() == [0, 3, ["fork-after-init"]]


def test_a_child_forked_before_initialisation_is_retried():
    assert with_driver("os.wait() if os.fork() else show(start())", fail="cuInit=999x2").json() == [0]


def test_a_repeat_that_the_driver_calls_invalid_does_not_hide_the_error():
    """The real cuInit does so from its third call, when a seccomp filter refuses it a socket."""
    result = with_driver("show(cu.cuInit(0))", fail="cuInit=304x2,cuInit=1", GPUSHIM_RETRY="300ms")
    assert (result.json(), result.codes[-1], "start-failed" in result.codes) == ([304], "retry-exhausted", False)
