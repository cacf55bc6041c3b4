import contextlib
import io
import runpy
import sys
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import torch

from ch05.gpt import GPT, GPTConfig

ROOT = Path(__file__).parent.parent
TINY = [
    *("--text", "sample", "--device", "cpu", "--max-steps", "30", "--lr", "0.01"),
    *("--emb-dim", "8", "--n-layers", "1", "--context-length", "72", "--batch-size", "4"),
]


class Result(NamedTuple):
    code: object  # 0, another number, or the error message
    out: str


def run_script(path, *arguments):
    """As from the command line, but without importing torch anew."""
    out, code = io.StringIO(), 0
    with patch.object(sys, "argv", [path, *map(str, arguments)]), contextlib.redirect_stdout(out):
        try:
            runpy.run_path(str(ROOT / path), run_name="__main__")
        except SystemExit as stop:
            code = stop.code
    return Result(code, out.getvalue())


def refusal(path, *arguments):
    message = run_script(path, *arguments).code
    assert isinstance(message, str) and message.startswith("Error: ") and "\n" not in message
    return message


def small_model(seed=0, **changes):
    """Its weights are large, so that a mistake in attention or position changes the output."""
    torch.manual_seed(seed)
    shape = {"vocab_size": 101, "context_length": 12, "emb_dim": 24, "n_layers": 2, "n_heads": 3}
    model = GPT(GPTConfig(**shape | changes))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return model.eval()
