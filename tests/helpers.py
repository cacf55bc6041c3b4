import contextlib
import io
import os
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from ch05.gpt import GPT, GPTConfig
from ch05.storage.folders import read_run
from ch05.storage.history import read_history
from ch05.training.autosave import Autosave

import torch

ROOT = Path(__file__).parent.parent
TRAIN = "ch05/03_train.py"
V = 4201  # wide enough for the speed-ups to take it for a vocabulary
TINY = [
    *("--text", "sample", "--device", "cpu", "--max-steps", "30", "--lr", "0.01"),
    *("--emb-dim", "8", "--n-layers", "1", "--context-length", "72", "--batch-size", "4"),
]
INTERRUPTED = """
import os, runpy, signal, sys
from ch05.training.autosave import Autosave
real, last = Autosave.advance, int(os.environ.get("LAST_STEP", 23))
def advance(self, steps):
    self.run.step + 1 == last and signal.raise_signal(2)
    return real(self, steps)
Autosave.advance = advance
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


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
    shape = {"vocab_size": V, "context_length": 12, "emb_dim": 24, "n_layers": 2, "n_heads": 3}
    model = GPT(GPTConfig(**shape | changes))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return model.eval()


def plainly():
    """With every speed-up off."""
    return patch.dict(os.environ, CH05_PLAIN="1")


def press_ctrl_c(monkeypatch, during_step):
    real, pressed = Autosave.advance, []

    def advance(self, steps):
        if self.run.step + 1 == during_step and not pressed:
            pressed.append(True)
            signal.raise_signal(signal.SIGINT)
        return real(self, steps)

    monkeypatch.setattr(Autosave, "advance", advance)


def losses(folder):
    return [row[:4] for row in read_history(folder / "history.csv")]


def assert_same_run(folder, other):
    assert losses(folder) == losses(other)
    first, second = read_run(folder), read_run(other)
    torch.testing.assert_close(first.final_weights, second.final_weights, rtol=0, atol=0)
    torch.testing.assert_close(first.best_weights, second.best_weights, rtol=0, atol=0)


def replaced(source, old, new):
    assert old in source, f"this test edits a line that is not there: {old}"
    return source.replace(old, new)


class Checkout:
    """A copy of the project for a learner to edit."""

    def __init__(self, root):
        self.root = root
        for name in ("ch05", "scripts"):
            shutil.copytree(ROOT / name, root / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", root)
        (root / "data").mkdir()
        shutil.copy(ROOT / "data/sample.txt", root / "data")

    def edit(self, name, old, new):
        path = self.root / "ch05" / name
        path.write_text(replaced(path.read_text("utf-8"), old, new), "utf-8")

    def solve(self, exercise):
        stub, solution = (
            self.root / "ch05/exercises" / at / f"{exercise}.py" for at in ("", "solutions")
        )
        _, start, trial = stub.read_text("utf-8").partition("if __name__")
        stub.write_text(f"import sys\n{solution.read_text('utf-8')}\n{start}{trial}", "utf-8")

    def python(self, *arguments, **variables):
        return subprocess.run(
            [sys.executable, "-B", *map(str, arguments)],
            cwd=self.root,
            env=os.environ | {"PYTHONUTF8": "1", "PYTHONPATH": str(self.root)} | variables,
            capture_output=True,
            encoding="utf-8",
        )

    def interrupt(self, *options, step=23):
        result = self.python("-c", INTERRUPTED, TRAIN, *TINY, *options, LAST_STEP=str(step))
        assert result.returncode == 130, result.stderr
        return result.stderr

    def train(self, *options, **variables):
        result = self.python(TRAIN, *TINY, *options, **variables)
        assert result.returncode == 0, result.stderr
        return result.stdout
