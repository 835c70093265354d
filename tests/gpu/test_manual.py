"""The manual's output that needs a real GPU."""

import pytest

from support.gpu import need_module
from support.manual import ON_A_GPU, blocks_of, check_console

BLOCKS = [block for page in ["README.md", "docs/getting-started.md", "docs/faults.md"] for block in blocks_of(page)]
HUGGING_FACE = """\
import torch, transformers

model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1)).cuda()

def step(tokens):
    output = model(tokens)
    return output.logits.cpu()
step(torch.tensor([[1, 2, 60000]], device="cuda"))
"""


@pytest.mark.parametrize("heading", ON_A_GPU)
def test_a_command_prints_what_is_shown(heading, tmp_path):
    need_module("transformers")
    [script] = [block.text for block in BLOCKS if block.language == "python"]
    (tmp_path / "train.py").write_text(HUGGING_FACE if heading == "Kernel faults and hangs" else script)
    [shown] = [block for block in BLOCKS if (block.heading, block.language) == (heading, "console")]
    check_console(shown.text, tmp_path)
