import re
import sys
import types

from ch05.exercises.check import NOT_STARTED, RIGHT, named, verdict
from ch05.exercises.checks import EXERCISES

import pytest
from helpers import ROOT, TINY, TRAIN, replaced, run_script

MISTAKES = [
    (1, ".mean()", ".sum()", "take the mean"),
    (1, "logits - logits.amax(dim=1, keepdim=True)", "logits", "overflow"),
    (1, "shifted.exp().sum(dim=1).log()", "shifted.logsumexp(1)", "by hand"),
    (1, "amax(dim=1, keepdim=True)", "max()", "each row's own"),
    (
        1,
        "return (log_totals - shifted[",
        "return (-(shifted.exp() / log_totals.exp()[:, None]).log()[",
        "rounds to 0",
    ),
    (1, ".mean()", ".mean().item()", "No gradient"),
    (2, "ranked.cumsum(dim=-1) < p", "ranked > p", "you get"),
    (3, "logits.gather(1, idx)", "logits[0, idx] * 0", "you get"),
    (4, "(1 + math.cos(math.pi * progress)) / 2", "1 - progress", "straight line"),
    (5, "gradient in gradients]).norm()", "gradient in gradients]).sum()", "not a sum of lengths"),
    (
        5,
        "torch.stack([gradient.norm() for gradient in gradients]).norm()\n    if length > max_norm",
        "sum(g**2 for g in gradients).sqrt()\n    if True",
        "to one number",
    ),
    (5, "max_norm / length", "1 / length", "must become max_norm"),
    (5, "gradient.mul_(max_norm / length)", "gradient.clamp_(-max_norm, max_norm)", "clamp"),
    (6, "correct.mean()", "correct.sum()", "you get"),
    (6, "log_probs.mean()", "log_probs.sum(1).mean()", "you get"),
    (7, "square().mean(", "square().sum(", "not their sum"),
    (9, "math.exp(loss)", "2**loss", "natural"),
    (9, "(loss) if", "(-loss) if", "sign"),
    (9, "loss < 700", "True", "math.inf"),
    (10, "optimizer.zero_grad()", "pass", "still there"),
    (10, "optimizer.step()", "optimizer.zero_grad(), optimizer.step()", "No weight moved"),
    (10, "return loss", "return None", "returned nothing"),
    (11, ">= patience", "> patience", "Two have failed"),
    (11, "- 1 - best", "- best", "Only one"),
    (
        11,
        "val_losses.index(min(val_losses))",
        "len(val_losses) - 1 - val_losses[::-1].index(min(val_losses))",
        "equal loss",
    ),
    (12, "logits / temperature", "logits * temperature", "Divide"),
    (12, "logits / temperature", "(logits / temperature).softmax(-1)", "Return logits"),
    (12, "logits / temperature", "logits - temperature", "ignores"),
    (13, "-torch.inf", "0", "-inf"),
    (13, "min(k, logits.shape[-1])", "k", "more than V"),
    (13, "min(k, ", "min(k - 1, ", "stays too"),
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
    assert code == 0 and out.count(RIGHT) == len(EXERCISES) == 13


@pytest.mark.parametrize(("number", "old", "new", "hint"), MISTAKES)
def test_a_plausible_mistake_fails_and_is_explained(monkeypatch, number, old, new, hint):
    said = verdict_on(monkeypatch, *named(str(number)), old, new)
    assert said.startswith("not yet") and hint in said


def test_an_exercise_that_is_not_started(monkeypatch):
    stub = "    used = logits.gather(1, idx)", "    raise NotImplementedError"
    assert verdict_on(monkeypatch, "e3_repetition_penalty", *stub) == NOT_STARTED


@pytest.mark.parametrize("which", ["13", "e13", "top-k", "Top K", "ch05/exercises/e13_top_k.py"])
def test_an_exercise_by_number_name_or_path(which):
    assert named(which) == ["e13_top_k"] and named("1") == named("e1") == ["e1_cross_entropy"]


def test_trying_an_answer_on_the_latest_run(checkout):
    assert checkout.python("ch05/exercises/e1_cross_entropy.py").stderr.startswith("Error: ")
    run_script(TRAIN, *TINY)
    for name, expected in (("e1_cross_entropy", "I looked"), ("e2_top_p", "top-p 0.9 keeps")):
        assert "write the function" in checkout.python(f"ch05/exercises/{name}.py").stderr
        checkout.solve(name)
        assert expected in checkout.python(f"ch05/exercises/{name}.py").stdout


LOSS = "F.cross_entropy(logits.flatten(0, 1), y.flatten())"
STEP = "            optimizer.step()"
FOUR_LINES = re.search(r"(?s)loss = batch_loss.*?lowers it", (ROOT / TRAIN).read_text("utf-8"))[0]
LAST = "            logits = model(idx[:, -ctx:])[:, -1, :]"
SCHEDULER = (
    "scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: lr_share(step, 20, 350))"
)
# The name to import, the file, and edits in which {} is what the exercise says to write.
WIRING = {
    1: ("cross_entropy", "gpt.py", [("F.cross_entropy", "{}", "cross_entropy")]),
    2: ("keep_top_p", "sampling.py", []),
    3: ("penalize", "gpt.py", [(LAST, LAST + "; {}", "logits = penalize(logits, idx, 1.3)")]),
    4: (
        "lr_share",
        "03_train.py",
        [
            ("for _epoch", "{}\n    for _epoch", SCHEDULER),
            (STEP, STEP + "; {}", "scheduler.step()"),
        ],
    ),
    5: (
        "clip_gradients",
        "03_train.py",
        [("optimizer.step()", "{}; optimizer.step()", "clip_gradients(model.parameters(), 0.5)")],
    ),
    6: (
        "smoothed_loss",
        "gpt.py",
        [(LOSS, "{}", "smoothed_loss(logits.flatten(0, 1), y.flatten(), 0.1)")],
    ),
    7: ("RMSNorm", "gpt.py", [("nn.LayerNorm", "{}", "RMSNorm")]),
    8: (
        "rotate",
        "gpt.py",
        [
            ("scores = q", "{}; scores = q", "queries, keys = rotate(queries), rotate(keys)"),
            (" + self.position_embedding(positions)", "{}", ""),
        ],
    ),
    9: ("perplexity", "evaluation.py", []),
    10: (
        "training_step",
        "03_train.py",
        [(FOUR_LINES, "{}", "loss = training_step(model, optimizer, x, y)")],
    ),
    11: (
        "should_stop",
        "03_train.py",
        [
            (
                "if run.evaluations_since_best == settings.patience:",
                "{}",
                "if should_stop([row.val_loss for row in run.history], 3):",
            )
        ],
    ),
    12: ("apply_temperature", "sampling.py", []),
    13: ("keep_top_k", "sampling.py", []),
}


@pytest.mark.parametrize("number", WIRING)
def test_an_answer_wired_in_as_its_file_says_runs_and_raises_no_alarm(checkout, number):
    (exercise,), (name, file, edits) = named(str(number)), WIRING[number]
    instructions = (ROOT / f"ch05/exercises/{exercise}.py").read_text("utf-8")
    line = f"from ch05.exercises.{exercise} import {name}"
    checkout.solve(exercise)
    for old, new, written in edits:
        assert written in instructions and file in instructions
        checkout.edit(file, old, new.format(written))
    if edits:
        checkout.edit(file, "import math\n", f"import math\n{line}\n")
    else:
        assert line in instructions
        checkout.edit(file, f"def {name}(", f"{line}\ndef replaced(")
    result = checkout.python(*(["-m", "ch05"] if number in (2, 3, 9, 12, 13) else [TRAIN]), *TINY)
    assert result.returncode == 0, result.stderr
    assert "You have edited" in result.stdout and "Warning" not in result.stdout
