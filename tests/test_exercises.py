import sys
import types

from ch05.exercises.check import NOT_STARTED, RIGHT, verdict
from ch05.exercises.checks import EXERCISES

import pytest
from helpers import ROOT, replaced, run_script

MISTAKES = [
    (1, ".mean()", ".sum()", "take the mean"),
    (1, "logits - logits.amax(dim=1, keepdim=True)", "logits", "overflow"),
    (1, "shifted.exp().sum(dim=1).log()", "shifted.logsumexp(1)", "by hand"),
    (2, "probs < least", "probs <= least", "past p stays"),
    (2, "-math.inf", "0", "-inf"),
    (3, "used * penalty", "used / penalty", "more likely"),
    (4, "(step + 1) /", "step /", "learn nothing"),
    (4, "min(1, ", "min(9, ", "rise again"),
    (5, "max_norm / length", "max_norm / gradient.norm()", "one vector"),
    (5, "length > max_norm", "True", "stays as it is"),
    (6, "(1 - smoothing) * ", "", "you get"),
    (
        7,
        "        return x *",
        "        x = x - x.mean(-1, keepdim=True)\n        return x *",
        "LayerNorm",
    ),
    (7, "nn.Parameter(torch.ones(emb_dim))", "torch.ones(emb_dim)", "nn.Parameter"),
    (8, "angles.sin()", "-angles.sin()", "clockwise"),
    (8, "arange(T, ", "arange(1, T + 1, ", "position 0"),
    (8, "x.shape[-2:]", "x.shape", "Traceback"),
]


def verdict_on(monkeypatch, name, old, new):
    source = (ROOT / f"ch05/exercises/solutions/{name}.py").read_text(encoding="utf-8")
    module = types.ModuleType(name)
    exec(replaced(source, old, new), vars(module))
    monkeypatch.setitem(sys.modules, f"answers.{name}", module)
    return verdict(name, "answers")


def test_every_solution_passes():
    code, out = run_script("ch05/exercises/check.py", "--solutions")
    assert code == 0 and out.count(RIGHT) == len(EXERCISES) == 8


@pytest.mark.parametrize(("number", "old", "new", "hint"), MISTAKES)
def test_a_plausible_mistake_fails_and_is_explained(monkeypatch, number, old, new, hint):
    said = verdict_on(monkeypatch, list(EXERCISES)[number - 1], old, new)
    assert said.startswith("not yet") and hint in said


def test_an_exercise_that_is_not_started(monkeypatch):
    stub = "    used = logits.gather(1, idx)", "    raise NotImplementedError"
    assert verdict_on(monkeypatch, "e3_repetition_penalty", *stub) == NOT_STARTED
