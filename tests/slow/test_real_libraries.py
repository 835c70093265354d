"""PyPI's PyTorch and NVIDIA's own libraries, in releases that fit each other and that do not."""

import pytest

from support.libraries import EXTENSION, extension, from_pypi, on_python_path, real_nvjitlink
from support.process import SELFTEST, cli, python

USE_CUDNN = """
    import ctypes, gpushim, torch
    print(ctypes.CDLL("libcudnn.so.9").cudnnGetVersion())
    gpushim.report()
"""


@pytest.fixture(scope="module")
def site():
    return from_pypi("torch==2.11.0")


def problems(result):
    return [finding for finding in result.json()["findings"] if finding["severity"] != "note"]


def test_torch_is_clean_with_and_without_another_cublas_on_the_path(site):
    other = from_pypi("nvidia-cublas==13.0.0.19") / "nvidia/cu13/lib"
    for path in (SELFTEST, f"{SELFTEST}:{other}"):
        variables = {"PYTHONPATH": on_python_path(site), "LD_LIBRARY_PATH": path}
        assert problems(cli("doctor", "--json", **variables)) == []
        result = python(USE_CUDNN, **variables)
        assert (result.stdout, result.loud) == ("91900\n", [])
    # By itself, without PyTorch's order of loading, the wheel's cuBLAS does get the other's part.
    [finding] = problems(cli("load", "--json", site / "nvidia/cu13/lib/libcublas.so.13", LD_LIBRARY_PATH=other))
    assert (finding["code"], finding["details"]["path_entry"]) == ("mixed-libraries", str(other))


def test_doctor_foresees_the_cudnn_parts_that_a_process_really_gets(site):
    other = from_pypi("--no-deps", "nvidia-cudnn-cu13==9.13.0.50") / "nvidia/cudnn/lib"
    variables = {"PYTHONPATH": on_python_path(site), "LD_LIBRARY_PATH": other}
    result = python(USE_CUDNN, **variables)
    assert result.stdout == "91300\n"
    [foreseen] = problems(cli("doctor", "--json", **variables))
    for finding in (result.only("mixed-libraries"), foreseen):
        assert finding["details"]["winner_release"] == "9.13.0"
        assert finding["details"]["loser_release"] == "9.19.0"
        assert finding["help"] == f"remove {other} from LD_LIBRARY_PATH"


def test_cusparse_and_an_older_nvjitlink():
    wheels = from_pypi("nvidia-cusparse-cu12==12.3.1.170", "nvidia-nvjitlink-cu12==12.4.127")
    cusparse, older = wheels / "nvidia/cusparse/lib/libcusparse.so.12", real_nvjitlink("12.1").parent
    for command in (["load", cusparse], ["doctor"]):
        assert problems(cli(*command, "--json", PYTHONPATH=on_python_path(wheels))) == []
        [finding] = problems(cli(*command, "--json", PYTHONPATH=on_python_path(wheels), LD_LIBRARY_PATH=older))
        assert (finding["code"], finding["help"]) == ("mixed-libraries", f"remove {older} from LD_LIBRARY_PATH")


@pytest.mark.parametrize(
    ("symbol", "words"),
    [
        ("_ZN3c106detail14torchCheckFailEPKcS2_jRKSs", "without the C++11 string ABI"),
        ("_ZN3c104impl3cow11cow_deleterEPvi", "another PyTorch release than torch 2.11.0"),
    ],
)
def test_an_extension_built_for_another_torch(site, tmp_path, symbol, words):
    source = f"void {symbol}(void); void* used = {symbol};"
    module = extension(tmp_path, "ops", source, links=[site / "torch/lib/libc10.so"])
    variables = {"PYTHONPATH": on_python_path(site)}
    assert problems(cli("load", "--json", module, **variables))[0]["help"].startswith("import torch first")
    [finding] = problems(cli("load", "--json", module, "--after", "torch", **variables))
    assert words in finding["summary"]


def test_torchs_own_extension_loads(site):
    assert cli("load", site / f"torch/_C{EXTENSION}", PYTHONPATH=on_python_path(site)).status == 0
