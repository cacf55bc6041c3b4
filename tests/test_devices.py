"""Our MPS and CUDA branches, on a stand-in. This finds misplaced tensors, and tests no kernel."""

from importlib import import_module
from unittest.mock import patch

from ch05.evidence import decoding, learning, overfitting
from ch05.experiments import sides
from ch05.experiments.workers import Job
from ch05.gpt import GPT
from ch05.settings import Settings
from ch05.storage.folders import find_run

import pytest
import torch
from helpers import TINY, TRAIN, losses, press_ctrl_c, refusal, run_script
from stand_in_gpu import stand_in


@pytest.fixture(params=["mps", "cuda"])
def device(request, on_the_cpu):
    with stand_in(request.param):
        yield request.param


@pytest.fixture
def tiny(device):
    return *TINY, "--device", device, "--max-steps", 3


def succeeds(*command):
    code, out = run_script(*command)
    assert code == 0, code
    return out


def test_a_misplaced_tensor_is_caught(tiny, monkeypatch):
    def embed(self, idx):
        return self.token_embedding(idx) + self.position_embedding(torch.arange(idx.shape[1]))

    monkeypatch.setattr(GPT, "embed", embed)
    with pytest.raises(RuntimeError, match="found cpu too"):
        run_script(TRAIN, *tiny)


def test_training_is_interrupted_and_resumed(device, trained, tmp_path, monkeypatch):
    options = *TINY, "--device", device, "--run", tmp_path
    press_ctrl_c(monkeypatch, 13)
    assert run_script(TRAIN, *options).code == 130
    assert f"Resuming after step 13 on {device}" in succeeds(TRAIN, *options)
    # The stand-in lacks a Mac's own dropout, which is the book's.
    for ours, theirs in zip(losses(tmp_path), losses(trained), strict=True):
        assert ours == pytest.approx(theirs, abs=0.05 if device == "mps" else 1e-4)


def test_the_five_steps_and_what_reads_their_run(tiny, device, tiny_gpt2, tmp_path, monkeypatch):
    monkeypatch.setattr(import_module("ch05.05_decoding"), "BOOK_SAMPLERS", [])
    assert f"Training on {device}" in succeeds("ch05/__main__.py", *tiny, "--zero-unused")
    for name in ("LENGTH", "NEW_TOKENS", "TEXTS"):
        monkeypatch.setattr(decoding, name, 2)
    monkeypatch.setattr(overfitting, "TOKENS", 100)
    monkeypatch.setattr(learning, "STEPS", range(2))
    monkeypatch.setattr(learning, "EARLY_STEPS", [0, 1])
    monkeypatch.setattr(
        "ch05.text.samples.Sampler.text",
        lambda *call: call[0].extend(call[1], torch.tensor([[1]]), 2).__str__(),
    )
    for script, *options in [
        ("ch05/05_decoding.py", "--tokens", 2),
        ("ch05/claims.py",),
        ("ch05/extras/gpt2.py",),
        ("ch05/extras/in_context.py", "--trials", 2),
        ("ch05/extras/export.py", tmp_path / "exported"),
    ]:
        succeeds(script, *options, "--run", "last")
    succeeds("scripts/plot_losses.py", "last")
    succeeds("ch05/exercises/check.py", "--solutions")


def test_the_panels(tiny):
    pytest.importorskip("ipywidgets")
    from ch05.lab.explorer import Explorer

    succeeds(TRAIN, *tiny)
    (explorer := Explorer()).follow(find_run("last"))
    explorer.next_token.draw_one.click()
    for panel, word in zip(explorer.panels, ("Entropy", "Mean loss", "looks most"), strict=True):
        assert word in panel.output.value


def test_the_exercises_that_go_into_the_model(device):
    def solution(name):
        return import_module(f"ch05.exercises.solutions.{name}")

    logits, ids = torch.randn(4, 8, device=device), torch.arange(4, device=device)
    layer = solution("e7_rms_norm").RMSNorm(8).to(device)
    solution("e6_label_smoothing").smoothed_loss(layer(logits), ids, 0.1).backward()
    solution("e5_clipping").clip_gradients(layer.parameters(), 0.01)
    results = [
        solution("e1_cross_entropy").cross_entropy(logits, ids),
        solution("e2_top_p").keep_top_p(logits, 0.5),
        solution("e3_repetition_penalty").penalize(logits, ids[:, None], 2),
        solution("e8_rotary").rotate(logits[None, None]),
        solution("e12_temperature").apply_temperature(logits, 2),
        solution("e13_top_k").keep_top_k(logits, 2),
    ]
    assert {result.device.type for result in [*results, layer.weight.grad]} == {device}


def test_compare_and_the_diagnosis_of_an_edit(tiny, monkeypatch):
    monkeypatch.setattr(sides, "Job", lambda *job: Job(*job[:3]))  # where the stand-in is
    edited = sides.Code("mine", ("ch05/gpt.py",), in_kernel=True)
    monkeypatch.setattr("ch05.show.report.present_code", lambda: edited)
    out = succeeds("ch05/compare.py", *tiny, "--seeds", 2, "--full")
    assert "cannot tell" in out and "your edit:" not in out


@pytest.mark.parametrize("name", ["best_recipe", "ablation", "defenses", "scaling"])
def test_the_extras_that_train(device, tiny_gpt2, more_text, name, monkeypatch):
    monkeypatch.setattr("ch05.text.samples.Sampler.text.__defaults__", (2,))
    more = {"best_recipe": (), "ablation": ("--seeds", 1)}.get(name, more_text)
    options = "--text", "sample", "--device", device, "--effort", 0.001
    succeeds(f"ch05/extras/{name}.py", *options, *more)


def test_finetuning_seeds_the_devices_dropout(device, tiny_gpt2, monkeypatch):
    monkeypatch.setattr(Settings, "model_config", lambda settings: tiny_gpt2.cfg)
    options = "--text", "sample", "--device", device, "--max-steps", 2, "--seed", 77
    with patch.object(getattr(torch, device), "manual_seed") as seeded:
        succeeds("ch05/extras/finetune.py", *options, "--batch-size", 2)
    assert seeded.call_args_list[0].args == (77,) if device == "mps" else seeded.called


def test_out_of_memory_offers_the_cpu(tiny, monkeypatch):
    def forward(self, idx):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(GPT, "forward", forward)
    assert "--device cpu" in refusal(TRAIN, *tiny)
