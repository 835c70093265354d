"""`gpushim doctor` on a PyTorch environment, against importing PyTorch. The stand-in driver leaves out the GPU test."""

from bench.timing import interleaved
from support.libraries import variables_for_torch
from support.process import SELFTEST, cli, python


def main():
    variables = variables_for_torch()

    def doctor():
        result = cli("doctor", LD_LIBRARY_PATH=SELFTEST, **variables)
        assert "native on sm_90" in result.stdout, result

    def import_torch():
        assert python("import torch", **variables).status == 0

    times = interleaved({"doctor": doctor, "import": import_torch}, rounds=5)
    print(f"doctor: {times['doctor']:.2f} s, {times['doctor'] / times['import']:.2f} x `import torch`")
