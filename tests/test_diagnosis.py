"""A mistake is named, and a sound edit raises no alarm."""

from ch05.storage.folders import read_run

import pytest
from helpers import TINY, TRAIN, run_script

OPTIONS = "--emb-dim", 32, "--max-steps", 40, "--lr", 0.005, "--zero-unused"
WINDOWS = "spans[:, :-1], spans[:, 1:]"
BUILT = "    return model\n"
MISTAKES = {
    "causal mask": ("gpt.py", " + self.mask[..., :T, :T]", ""),
    "the inputs themselves": ("loader.py", WINDOWS, "spans[:, :-1], spans[:, :-1]"),
    "are two tokens ahead": ("loader.py", WINDOWS, "spans[:, :-2], spans[:, 2:]"),
    "predict two tokens ahead": (
        "gpt.py",
        "    logits = model(x)",
        "    logits, y = model(x[:, :-1]), y[:, 1:]",
    ),
    "no softmax before it": (
        "gpt.py",
        "logits.flatten(0, 1), y",
        "logits.softmax(-1).flatten(0, 1), y",
    ),
    "returns probabilities": ("gpt.py", "self.final_norm(x))", "self.final_norm(x)).softmax(-1)"),
    "repeat its input": ("03_train.py", "batch_loss(model, x, y)", "batch_loss(model, x, x)"),
    "No weight ever moved": ("03_train.py", "optimizer.step()", "pass"),
    "got gradients but never moved": (
        "03_train.py",
        "model.parameters()",
        "list(model.parameters())[1:]",
    ),
    "carry over": ("03_train.py", "optimizer.zero_grad()", "pass"),
    "dropout were still on": ("gpt.py", "model.eval()", "pass"),
    "check its sign": ("03_train.py", "loss.backward()", "(-loss).backward()"),
    "first weights are too large": ("gpt.py", "std=0.02", "std=1.0"),
}
SOUND = {
    "accumulation, and frozen layers": [
        ("03_train.py", "for x, y in train_loader", "for n, (x, y) in enumerate(train_loader)"),
        ("03_train.py", "optimizer.zero_grad()", "loss = loss / 3"),
        (
            "03_train.py",
            "optimizer.step()",
            "n % 3 == 2 and (optimizer.step(), optimizer.zero_grad())",
        ),
        ("03_train.py", BUILT, "    model.blocks.requires_grad_(False)\n" + BUILT),
    ],
    "a penalty on a gradient": [
        (
            "03_train.py",
            "optimizer.zero_grad()",
            "torch.autograd.grad(loss, model.final_norm.bias, retain_graph=True); "
            "model.zero_grad()",
        ),
    ],
    "a sum, tied weights, and overlapping windows": [
        ("gpt.py", "y.flatten())", "y.flatten(), reduction='sum') / len(y)"),
        ("gpt.py", "if cfg.tie_weights", "if True"),
        ("loader.py", "context_length + 1, context_length)", "context_length + 1, 9)"),
    ],
}


def findings_after(checkout, folder, *edits, steps=40):
    for edit in edits:
        checkout.edit(*edit)
    out = checkout.train(*OPTIONS, "--max-steps", steps, "--run", folder)
    return read_run(folder).findings, out.partition("Is my loss normal?")[2]


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(checkout, tmp_path, words):
    steps = 120 if "predict" in words else 40  # it must first learn more than frequencies
    findings, verdict = findings_after(checkout, tmp_path / "run", MISTAKES[words], steps=steps)
    assert len(findings) == 1 and words in findings[0], findings
    assert findings[0] in verdict and "Yes" not in verdict and "train on" not in verdict


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_edit_raises_no_alarm(checkout, tmp_path, name):
    assert findings_after(checkout, tmp_path / "run", *SOUND[name])[0] == []


def test_a_rate_that_is_far_too_high():
    assert "shot up" in run_script(TRAIN, *TINY, *OPTIONS, "--lr", 1).out
    assert "Warning" not in run_script(TRAIN, *TINY, *OPTIONS).out


def test_overfitting_is_seen_though_early_stopping_is_broken(checkout):
    checkout.edit("03_train.py", "val_loss < run.best_loss", "val_loss > run.best_loss")
    options = "--quick", "--text", "sample", "--device", "cpu", "--max-steps", 120
    out = checkout.python(TRAIN, *options).stdout
    assert "step 120 are kept as the best, though the validation loss was lowest at" in out
    assert "That is overfitting" in out and "still falling" not in out


def test_a_mask_that_hides_every_token(checkout):
    checkout.edit("gpt.py", ".triu(1)", ".triu(0)")
    result = checkout.python(TRAIN, *TINY)
    assert result.returncode == 1 and "a mask that hides every token" in result.stderr
