import json
import sys

import pytest

from support.languages import HEALTHY, examples, python, trainer
from support.process import run


def test_the_import_loads_next_to_nothing():
    code = "import os, sys; before = set(sys.modules); import gpushim; print(*sorted(set(sys.modules) - before))"
    assert run(sys.executable, "-S", "-c", code).stdout == "__future__ gpushim gpushim._core gpushim._hooks\n"


def test_every_public_name_resolves():
    result = python("import gpushim; from gpushim import *; print(set(gpushim.__all__) <= set(dir(gpushim)))")
    assert result.stdout == "True\n", result


def test_a_finding_has_the_logs_fields_and_survives_pickling():
    result = python("""
        import gpushim, json, pickle, trainer
        trainer.train()
        try:
            gpushim.check()
        except gpushim.CheckError as error:
            print(json.dumps(pickle.loads(pickle.dumps(error)).findings[0].as_dict()))
    """)
    assert result.json() == result.only("no-kernel-image")


@pytest.mark.full
def test_a_report_reads_well_and_a_file_name_stays_text(tmp_path):
    library = tmp_path / "<img src=x>\x1b.so"
    library.write_bytes(trainer().read_bytes())
    code = """
        import gpushim, json, trainer
        from IPython.core.formatters import DisplayFormatter
        trainer.train()
        print(json.dumps(DisplayFormatter().format(gpushim.report())[0]))
    """
    forms = python(code, TRAINER=library).json()
    assert "GPU 0:      Stand-in GPU, sm_90" in forms["text/plain"]
    assert (
        forms["text/plain"].count("error[no-kernel-image]") == forms["text/html"].count("error[no-kernel-image]") == 1
    )
    assert "unrunnable on sm_90</td>" in forms["text/html"]
    assert "&lt;img src=x&gt;" in forms["text/html"]
    assert "<img" not in forms["text/html"]
    assert "\x1b" not in forms["text/plain"] + forms["text/html"]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("retry=10", "10000ms"),
        ("retry=0", "0ms"),
        ("retry=0.25", "250ms"),
        ("retry=' 2 M '", "120000ms"),
        ("retry=datetime.timedelta(minutes=1)", "60000ms"),
        ("retry=None", "5000ms"),
        ("heal=True", "allocator,ptx,libraries"),
        ("ignore=['jit-only', 'LATE_ATTACH']", "jit-only,late-attach"),
        ("log=pathlib.Path('/var/log/x')", "/var/log/x"),
    ],
)
def test_options_take_pythons_own_types(setting, expected):
    code = f"""
        import datetime, gpushim, pathlib
        gpushim.configure(retry=1)
        gpushim.configure({setting})
        print(gpushim.report().options["{setting.partition("=")[0]}"])
    """
    assert python(code).stdout == f"{expected}\n"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("retry='soon'", "ValueError retry=soon is not valid"),
        ("retry=-1", "ValueError retry=-1 is not valid"),
        ("retyr=1", 'ValueError "retyr" is not an option'),
        ("ignore=[1]", "TypeError ignore takes a string"),
        ("log='a' + chr(0)", "ValueError embedded null byte"),
    ],
)
def test_a_bad_option_is_named_and_nothing_changes(setting, message):
    code = f"""
        import gpushim
        try:
            gpushim.configure(heal=True, {setting})
        except Exception as error:
            print(gpushim.report().options["heal"], type(error).__name__, error)
    """
    assert python(code).stdout.startswith(f"none {message}")


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.parametrize("children", [False, True])
def test_children_covers_spawned_workers(method, children):
    result = python(f"""
        import gpushim, multiprocessing, trainer
        gpushim.configure(children={children})
        gpushim.configure(format="json")
        worker = multiprocessing.get_context("{method}").Process(target=trainer.train)
        worker.start()
        worker.join()
        print(gpushim.report().coverage["children"], gpushim.findings())
    """)
    assert result.stdout == f"{children} []\n"
    assert [json.loads(line)["code"] for line in result.stderr.splitlines()] == ["no-kernel-image"] * children


def test_children_can_be_withdrawn():
    code = """
        import gpushim, os
        gpushim.configure(children=True)
        gpushim.configure(children=False)
        os.system("echo $LD_PRELOAD")
        print(os.environ["LD_PRELOAD"])
    """
    assert python(code, LD_PRELOAD="libm.so.6").stdout == "libm.so.6\n" * 2


def test_the_pages_examples():
    for example in examples("python.md", "python"):
        healthy = python(example, **HEALTHY)
        assert (healthy.status, healthy.stderr) == (0, ""), example
        if "train()" in example:
            assert "no-kernel-image" in python(example).stdout
