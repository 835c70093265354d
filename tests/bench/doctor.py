"""`gpushim doctor` on a PyTorch environment, against importing PyTorch. The stand-in driver leaves out the GPU test."""

from importlib.util import find_spec

from bench.timing import interleaved
from support.libraries import from_pypi, on_python_path
from support.process import SELFTEST, cli, python


def main():
    variables = {} if find_spec("torch") else {"PYTHONPATH": on_python_path(from_pypi("torch==2.11.0"))}

    def doctor():
        result = cli("doctor", LD_LIBRARY_PATH=SELFTEST, **variables)
        assert "native on sm_90" in result.stdout, result

    def import_torch():
        assert python("import torch", **variables).status == 0

    times = interleaved({"doctor": doctor, "import": import_torch}, rounds=5)
    print(f"doctor: {times['doctor']:.2f} s, {times['doctor'] / times['import']:.2f} x `import torch`")
