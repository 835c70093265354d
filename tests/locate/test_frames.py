"""Which of a launch's Python frames are shown, and that each is read as Python itself reads it."""

import sys

import pytest

from support.process import run
from support.python_frames import check_frames
from support.tools import tool_file


def test_the_frames_are_pythons_own(job):
    check_frames(job, sys.executable)


@pytest.mark.full
def test_the_frames_of_the_newest_python(job):
    check_frames(job, tool_file("python-3.14/bin/python3"))


def install(job, path, code):
    (job.packages / path).parent.mkdir(parents=True, exist_ok=True)
    (job.packages / path).write_text(code)


def test_a_packages_line_comes_after_the_users(job):
    install(job, "models/bert.py", "import torch\ndef forward():\n    torch.launch('bad_read')\n")
    fault = job.fault("import models.bert\nmodels.bert.forward()")
    assert fault["launched"] == "train.py:3 in <module>: models.bert.forward()"
    assert fault["within"] == "models/bert.py:3 in forward: torch.launch('bad_read')"


def test_without_a_line_of_the_users_the_packages_is_shown(job):
    install(job, "server/run.py", "import torch\ndef serve():\n    torch.launch('bad_read')\n")
    fault = job.fault(
        "import server.run\nthread = threading.Thread(target=server.run.serve)\nthread.start(), thread.join()"
    )
    assert (fault["launched"].split(" in ")[0], "within" in fault) == ("server/run.py:3", False)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_workers_line_is_not_that_of_the_code_that_started_it(job, method):
    install(job, "server/worker.py", "from torch import *\ndef work():\n    start(), launch('bad_read'), sync()\n")
    code = f"""
        import multiprocessing, server.worker
        if __name__ == "__main__":
            worker = multiprocessing.get_context({method!r}).Process(target=server.worker.work)
            worker.start(), worker.join()
    """
    assert job.run(code, first="pass").only("kernel-fault")["details"]["launched"].startswith("server/worker.py:3 ")


def test_a_full_table_of_lines_is_admitted(job):
    code = """
        def nest(depth): return nest(depth - 1) if depth else launch(name)
        name = "good"
        for turn in range(1400): exec(compile("nest(200)", f"cell{turn}.py", "exec"))
        name = "bad_read"; nest(200)
    """
    assert job.fault(code)["launched"].startswith("not recorded")


@pytest.mark.parametrize("name", ["<string>", "<eval_with_key>.3", f"/tmp/cache/c{'x2' * 25}.py"])
def test_generated_code_is_not_the_users(job, name):
    fault = job.fault(f"exec(compile('launch(\"bad_read\")', {name!r}, 'exec'))")
    assert fault["launched"].startswith("train.py:2 ")


def test_a_compiled_function_is_shown_by_its_call(job):
    install(job, "torch/_dynamo/eval_frame.py", "def call(function, *arguments): function(*arguments)\n")
    code = """
        from torch._dynamo.eval_frame import call
        def rewritten(): call(launch, "bad_read")
        call(rewritten)
    """
    fault = job.fault(code)
    assert (fault["launched"][:11], fault["within"][:23]) == ("train.py:4 ", "train.py:3 in rewritten")


def test_a_line_is_not_quoted_from_a_file_that_has_changed(job):
    fault = job.fault("launch('bad_read'); os.utime('train.py', (time.time() + 5,) * 2)")
    assert fault["launched"] == "train.py:2 in <module>"


@pytest.mark.parametrize(("start", "ending"), [("", "\r\n"), ("\ufeff", "\n"), ("", "\r")])
def test_a_script_is_quoted_however_it_was_saved(job, start, ending):
    lines = ["from torch import *; start()", "", "launch('bad_read')  # \x1b[2J größe", "sync()"]
    (job.folder / "train.py").write_bytes((start + ending.join(lines)).encode())
    result = run(sys.executable, "train.py", cwd=job.folder, **job.variables())
    assert "  launched: train.py:3 in <module>: launch('bad_read')  # \\x1b[2J größe\n" in result.stderr


FAKE_PYTHON = """
    #include <stdint.h>
    uintptr_t PyType_Type[64], PyCode_Type[64] = {1, (uintptr_t)PyType_Type}, PyUnicode_Type[1], PyBytes_Type[1];
    static uintptr_t state[64];
    const char* Py_GetVersion(void) { return "%s (main)"; }
    int Py_IsInitialized(void) { return 1; }
    void* PyGILState_GetThisThreadState(void) {
      for (int i = 0; i < 64; ++i) state[i] = %s;
      return state;
    }
    int cuInit(), cuDevicePrimaryCtxRetain(), cuModuleLoadData(), cuModuleGetFunction(), cuLaunchKernel();
    int cuCtxSynchronize();
    int main(void) {
      void *context, *module, *kernel;
      cuInit(0), cuDevicePrimaryCtxRetain(&context, 0);
      cuModuleLoadData(&module, "ptx"), cuModuleGetFunction(&kernel, module, "bad_read");
      for (int i = 0; i < 2; ++i) cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0L, 0L, 0L);
      return cuCtxSynchronize() != 700;
    }
"""


@pytest.mark.parametrize("version", ["3.9.1", "3.11.0", "3.12.4", "3.14.0", "3.14.0b2", "3.99.0", "2.7.18"])
@pytest.mark.parametrize("pointer", ["0xdead0000", "(uintptr_t)state"])
def test_an_unknown_build_gives_the_kernel_without_frames(job, version, pointer):
    (job.folder / "main.c").write_text(FAKE_PYTHON % (version, pointer))
    variables = job.variables()
    driver = variables["LD_LIBRARY_PATH"] / "libcuda.so.1"
    assert run("gcc", "-std=gnu11", "-rdynamic", "main.c", driver, "-o", "main", cwd=job.folder).status == 0
    result = run(job.folder / "main", **variables)
    details = result.only("kernel-fault")["details"]
    assert (result.status, details["kernel"], "launched_at" in details) == (0, "bad_read", False)
