"""GPUSHIM_LOCATE names the launch that faulted, and never another."""

import os

import pytest

from support.process import cli, run

NO_LOG = {"driver": ["-DWITHOUT_LOG"]}
STEP = """
    def step(kernel):
        launch("good")
        launch(kernel)  # here
        launch("innocent")
    def main():
        step("good")
        step({!r})
    try:
        main()
        sync()
    finally:
        print("finally")
"""


def candidates(fault):
    return [(each.get("kernel", each["kind"]), each["launched_at"][1]["line"]) for each in fault["candidates"]]


@pytest.mark.parametrize("driver", [{}, NO_LOG])
def test_a_fault_names_its_kernel_and_line_and_the_program_gets_its_error(job, driver):
    result = job.run(STEP.format("assert_labels"), **driver)
    assert (result.status, result.stdout) == (0, "[710]\nfinally\n")
    assert result.stderr.splitlines()[:3] == [
        "gpushim: error[kernel-fault]: kernel assert_labels failed an assertion on GPU 0 (Queueing GPU)",
        "  launched: train.py:4 in step: launch(kernel)  # here",
        "  from:     train.py:8 in main, from train.py:10 in <module>",
    ]
    frames = result.only("kernel-fault")["details"]["launched_at"]
    assert [(each["function"], os.path.basename(each["file"])) for each in frames] == [
        ("launch", "__init__.py"),
        *((name, "train.py") for name in ("step", "main", "<module>")),
    ]


@pytest.mark.parametrize("driver", [{}, NO_LOG])
def test_a_healthy_job_is_silent(job, driver):
    result = job.run(STEP.format("good"), GPUSHIM_STRICT="on", **driver)
    assert (result.status, result.stdout, result.stderr, result.findings) == (0, "[0]\nfinally\n", "", [])


def test_without_the_option_it_is_advised_and_no_launch_is_wrapped(job):
    code = """
        given = c_void_p()
        cu.cuGetProcAddress_v2(b"cuLaunchKernel", byref(given), 13000, None, None)
        maps = [line.split() for line in open("/proc/self/maps") if "libcuda.so" in line]
        low, high = int(maps[0][0].split("-")[0], 16), int(maps[-1][0].split("-")[1], 16)
        exported = [ctypes.cast(each, c_void_p) for each in (cu.cuLaunchKernel, cu.cuMemcpyAsync, cu.cuCtxSynchronize)]
        show(*[low < each.value < high for each in [given, *exported]], len(os.listdir("/proc/self/task")))
        launch("bad_read"), cu.cuCtxSynchronize()
    """
    off = job.run(code, GPUSHIM_LOCATE=None)
    assert (off.json(), "--locate" in off.only("context-dead")["help"]) == ([True, True, True, True, 1], True)
    assert job.run(code, GPUSHIM_LOG=None).json() == [False, False, False, True, 1]


def test_strict_stops_at_the_fault(job):
    result = job.run(STEP.format("bad_read"), GPUSHIM_STRICT="kernel-fault")
    assert (result.status, result.stdout, result.codes) == (86, "", ["kernel-fault"])


def test_several_streams_give_candidates(job):
    fault = job.fault("launch('slow_sum', 5)\nlaunch('good', 6)\nlaunch('bad_read', 7)\nlaunch('innocent', 5)")
    assert (candidates(fault), "kernel" in fault, "launched_at" in fault) == (
        [("slow_sum", 2), ("bad_read", 4)],
        False,
        False,
    )
    assert fault["summary"].startswith("one of 2 launches used an illegal address")
    assert fault["maybe"][1] == "kernel bad_read, launched at train.py:4 in <module>: launch('bad_read', 7)"


@pytest.mark.parametrize("before", ["pass", "launch('good', 5)"])
def test_a_launch_behind_a_wait_is_not_blamed(job, before):
    assert job.fault(f"{before}; wait(5); launch('innocent', 5); launch('bad_read')")["kernel"] == "bad_read"


def test_a_launch_behind_a_faulting_copy_is_not_blamed(job):
    fault = job.fault("copy(0)\nlaunch('innocent')")
    assert (fault["summary"].split(" on ")[0], fault["launched"]) == (
        "a copy used an illegal address",
        "train.py:2 in <module>: copy(0)",
    )
    assert job.fault("copy(1)\nlaunch('bad_read')")["kernel"] == "bad_read"


def test_threads_that_queue_at_once_are_both_candidates(job):
    code = """
        def other(): thread = threading.Thread(target=lambda: launch("innocent")); thread.start(); thread.join()
        callback = ctypes.CFUNCTYPE(None)(other)
        cu.stand_in_after_next_launch(callback); launch("bad_read")
        launch("later")
    """
    assert candidates(job.fault(code)) == [("bad_read", 4), ("innocent", 2)]
    # Their marks come in the other order than their numbers, and must still count as done.
    assert (
        job.fault(code.replace('launch("bad_read")', 'launch("good")').replace("later", "bad_x"))["kernel"] == "bad_x"
    )


def test_the_threads_own_default_stream_is_another_stream(job):
    fault = job.fault("launch('slow_sum', by='cuLaunchKernel_ptsz')\nlaunch('bad_read')")
    assert [each["stream"] for each in fault["candidates"]] == [2, 0]


def test_a_later_thread_does_not_finish_an_earlier_threads_work(job):
    code = """
        for name in ["bad_read", "good", "good"]:
            launcher.launch_in_thread(cu.cuLaunchKernel_ptsz, kernel(name), c_long(1))
    """
    assert job.fault(code)["kernel"] == "bad_read"


def test_a_launch_that_has_not_returned_is_a_candidate_unless_its_own_thread_reports(job):
    code = """
        def other(): thread = threading.Thread(target=cu.cuCtxSynchronize); thread.start(); thread.join()
        callback = ctypes.CFUNCTYPE(None)({})
        launch("{}", 5); cu.stand_in_after_next_launch(callback); launch("{}")
    """
    assert candidates(job.fault(code.format("other", "slow_sum", "bad_read"))) == [("slow_sum", 4), ("bad_read", 4)]
    own = code.format("lambda: cu.cuCtxSynchronize() and None", "bad_read", "innocent")
    assert job.fault(own)["kernel"] == "bad_read"


def test_a_graph_whose_node_was_changed_does_not_blame_what_was_captured(job):
    code = """
        with capture() as graph: launch("innocent", 9)
        executable = ready(graph)
        cu.cuGraphExecKernelNodeSetParams_v2(executable, None, b"bad_read"), replay(executable)
    """
    fault = job.fault(code)
    assert (fault["summary"].startswith("a kernel in a CUDA graph"), "changed nodes" in fault["evidence"]) == (
        True,
        True,
    )


def test_a_handle_that_comes_back_is_not_taken_for_the_old_one(job):
    code = """
        module = load()
        launch(made(cu.cuModuleGetFunction, module, b"good"), 5)
        launch(made(cu.cuModuleGetFunction, module, b"bad_read"), 5)
        cu.cuStreamDestroy_v2(c_void_p(5))
        launch("good", 5)
    """
    assert job.fault(code)["kernel"] == "bad_read"


def test_streams_and_contexts_that_come_and_go_use_nothing_up(job):
    code = """
        for stream in range(10, 1000): launch("good", stream)
        for _ in range(200): launch("slow_sum"), cu.cuDevicePrimaryCtxReset_v2(0)
        launcher.launch_here(cu.cuLaunchKernel, kernel("good"), c_long(20_000))
        launch("bad_read")
    """
    assert job.fault(code)["kernel"] == "bad_read"


@pytest.mark.parametrize(
    ("code", "variables"),
    [
        ("launch('slow_sum'); launch('unmarked'); launch('bad_read', 5)", {"STAND_IN_NO_MARKS": 1}),
        ("launch('slow_sum', 5); launch('bad_read'); [launch('innocent') for _ in range(5000)]", {}),
        ("[launch('slow_sum', 10 + each) for each in range(300)]; launch('bad_read')", {}),
    ],
)
def test_a_trail_with_gaps_blames_nothing_with_certainty(job, code, variables):
    fault = job.fault(code, **variables)
    assert ("kernel" in fault, "launched" in fault, "may be none of these" in fault["evidence"]) == (False, False, True)


def test_a_thread_without_frames_says_so_and_gives_the_last_line_that_had_some(job):
    fault = job.fault("launch('good')  # backward\nlaunch_without_frames('bad_gradient')")
    assert (fault["kernel"], "launched_at" in fault, fault["launched_after"][1]["line"]) == ("bad_gradient", False, 2)
    assert fault["launched"].startswith("by a thread with no Python frames, as in a backward pass, after train.py:2 ")


@pytest.mark.parametrize("driver", [{}, NO_LOG])
def test_a_failed_launch_gets_its_kernel_and_line_and_is_not_pending(job, driver):
    result = job.run("show(launch('wide', threads=2048))\nlaunch('bad_read'); cu.cuCtxSynchronize()", **driver)
    refused = result.only("launch-failed")
    assert (result.json(), refused["summary"].split(":")[0]) == ([1], "kernel wide did not run")
    assert refused["details"]["launched"].startswith("train.py:2 in <module>")
    assert refused["details"].get("why") == (None if driver else "the block is too large")
    assert result.only("kernel-fault")["details"]["kernel"] == "bad_read"


GRAPH = """
    def record(kernel):
        with capture() as graph:
            for _ in range(32): launch("early", 9)
            for _ in range(5): launch("near", 9)
            launch(kernel, 9)
            for _ in range(30): launch("late", 9)
        return graph
"""


def test_a_graph_gives_the_replay_and_the_launches_between_two_marks(job):
    code = """
    executable = ready(record("good"))
    replay(executable)
    launch("between")
    assert cu.cuGraphExecUpdate_v2(executable, record("bad_read"), None) == 0
    replay(executable)
    launch("innocent")
    """
    fault = job.fault(GRAPH + code)
    assert candidates(fault) == [("near", 5)] * 5 + [("bad_read", 6)] + [("late", 7)] * 10
    assert (fault["launched"], "kernel" in fault) == ("train.py:14 in <module>: replay(executable)", False)
    assert fault["maybe"][1] == "kernel bad_read, captured at train.py:6 in record: launch(kernel, 9)"


def test_a_second_replay_starts_from_the_first_segment(job):
    code = """
        with capture() as graph:
            launch("slow_first", 9)
            for _ in range(40): launch("late", 9)
        executable = ready(graph)
        replay(executable), cu.stand_in_release(), replay(executable), launch("bad_read", 5)
    """
    assert ("slow_first", 3) in candidates(job.fault(code))


def test_a_small_graph_is_left_as_it_is(job):
    code = """
        with capture() as graph: launch("bad_read", 9)
        count = c_void_p()
        assert (cu.cuGraphGetNodes(graph, None, byref(count)), count.value) == (0, 1)
        replay(ready(graph))
    """
    fault = job.fault(code)
    assert (fault["kernel"], fault["captured"][:11], fault["launched"][:11]) == (
        "bad_read",
        "train.py:2 ",
        "train.py:5 ",
    )


def test_a_graph_with_nodes_that_were_not_captured_does_not_blame_those_that_were(job):
    code = """
        with capture() as graph: launch("innocent", 9)
        cu.stand_in_add_kernel_node(graph, b"bad_added")
        replay(ready(graph))
    """
    fault = job.fault(code)
    assert ("kernel" in fault, "other nodes" in fault["evidence"], fault["launched"][:11]) == (
        False,
        True,
        "train.py:4 ",
    )


def test_a_program_without_python_gets_its_kernel_and_file(job, tmp_path):
    (tmp_path / "main.c").write_text("""
        int main(void) {
          void *context, *module, *kernel;
          cuInit(0), cuDevicePrimaryCtxRetain(&context, 0);
          static const unsigned char fatbin[32] __attribute__((aligned(8))) = {0x50, 0xed, 0x55, 0xba, 1, 0, 16};
          cuModuleLoadData(&module, fatbin), cuModuleGetFunction(&kernel, module, "bad_read");
          cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0L, 0L, 0L);
          return cuCtxSynchronize() != 700;
        }""")
    variables = job.variables()
    driver = variables["LD_LIBRARY_PATH"] / "libcuda.so.1"
    assert run("gcc", "-w", "-std=gnu89", tmp_path / "main.c", driver, "-o", tmp_path / "main").status == 0
    result = run(tmp_path / "main", **variables)
    fault = result.only("kernel-fault")
    assert (result.status, fault["details"]["kernel"], fault["details"]["file"]) == (
        0,
        "bad_read",
        str(tmp_path / "main"),
    )
    assert ("launched" in fault["details"], "--dump" in fault["help"]) == (False, True)


def test_configure_works_until_cuda_has_started(job):
    turn_on = "import gpushim; gpushim.configure(locate=True)"
    assert job.fault("launch('bad_read')", first=f"{turn_on}; start()", GPUSHIM_LOCATE=None)["kernel"] == "bad_read"
    late = job.run("launch('bad_read'); sync()", first=f"start(); {turn_on}", GPUSHIM_LOCATE=None)
    assert (late.json(), late.codes, late.findings[0]["details"]["cause"]) == (
        [700],
        ["unwatched", "context-dead"],
        "too-late",
    )


def test_an_import_after_cuda_has_started_keeps_no_trail(job):
    result = job.run("import gpushim; launch('bad_read'); sync()", preload=False)
    assert sorted(result.codes) == ["context-dead", "late-attach", "unwatched"]


def test_a_limit_on_file_sizes_does_not_kill_the_job(job):
    first = "import resource, signal; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2)"
    result = job.run("launch('good'); sync()", first=f"{first}; signal.signal(signal.SIGXFSZ, signal.SIG_DFL); start()")
    assert (result.json(), result.only("unwatched")["details"]["cause"]) == ([0], "no-memory")


def test_a_file_that_takes_the_trails_descriptor_is_never_written(job):
    code = """
        os.closerange(3, 100)
        files = [open(f"checkpoint{each}", "w") for each in range(20)]
        launch("bad_read")
    """
    assert job.fault(code)["kernel"] == "bad_read"
    assert {file.stat().st_size for file in job.folder.glob("checkpoint*")} == {0}


def test_python_keeps_its_signal_handling(job):
    code = "import faulthandler, gpushim; show(faulthandler.is_enabled(), os.environ.get('PYTHONFAULTHANDLER'))"
    variables = job.variables(preload=False, GPUSHIM_LOCATE=None, PYTHONFAULTHANDLER=None)
    assert cli("run", "--locate", "--", *job.command(code), cwd=job.folder, **variables).json() == [False, None]
