import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from helpers import ROOT, TINY, refusal, run_script

from ch05 import autosave, training
from ch05.corpus import Corpus
from ch05.evaluation import mean_loss
from ch05.history import read_history
from ch05.run_folders import default_folder, find_run, open_run
from ch05.schedule import Schedule
from ch05.settings import Settings

TRAIN = "ch05/03_train.py"


def losses(folder):
    return [row[:4] for row in read_history(folder / "history.csv")]


def assert_same_run(folder, other):
    assert losses(folder) == losses(other)
    first, second = find_run(folder), find_run(other)
    assert first.samples == second.samples
    torch.testing.assert_close(first.final_weights, second.final_weights, rtol=0, atol=0)


def press_ctrl_c(monkeypatch, during_step):
    steps, real = [], training.train_step

    def train_step(*arguments):
        steps.append(None)
        if len(steps) == during_step:
            signal.raise_signal(signal.SIGINT)
        return real(*arguments)

    monkeypatch.setattr(training, "train_step", train_step)


@pytest.fixture
def finished(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "finished")


def test_history_columns(trained):
    lines = (trained / "history.csv").read_text().splitlines()
    assert lines[0] == "step,epoch,train_loss,val_loss,seconds"
    assert [line.split(",")[0] for line in lines[1:]] == ["0", "10", "20", "30"]


def test_patience_stops_and_keeps_the_best_weights(tmp_path):
    options = "--max-steps", 400, "--lr", 0.2, "--patience", 2, "--run", tmp_path
    assert "Stopped early" in run_script(TRAIN, *TINY, *options).out
    run = find_run(tmp_path)
    assert run.step == run.best.step + 20 < 400
    windows = Schedule(run.corpus, run.settings).val_windows
    for weights, row in ((run.best_weights, run.best), (run.final_weights, run.history[-1])):
        assert mean_loss(run.model(weights), *windows) == pytest.approx(row.val_loss, abs=1e-5)


def test_a_nan_loss_stops_and_keeps_the_best_weights(tmp_path):
    assert "NaN" in refusal(TRAIN, *TINY, "--lr", 1e30, "--run", tmp_path)
    run = find_run(tmp_path)
    assert run.best.step == 0
    assert all(tensor.isfinite().all() for tensor in run.best_weights.values())


@pytest.mark.parametrize("step", [10, 23])
def test_ctrl_c_saves_and_the_run_resumes_exactly(trained, tmp_path, monkeypatch, step):
    press_ctrl_c(monkeypatch, step)
    assert run_script(TRAIN, *TINY, "--run", tmp_path).code == 130
    assert f"Resuming after step {step}" in run_script(TRAIN, *TINY, "--run", tmp_path).out
    assert_same_run(tmp_path, trained)
    assert not (tmp_path / "unfinished.pt").exists()


def test_a_kill_during_a_save_leaves_a_run_that_resumes(trained, tmp_path):
    program = """
import os, runpy, sys, torch
from ch05 import autosave
autosave.SAVE_EVERY_SECONDS = 0
real = torch.save
def save(contents, file):
    if contents["step"] == 5:
        file.write(b"half a checkpoint"), file.flush(), os.kill(os.getpid(), 9)
    real(contents, file)
torch.save = save
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""
    command = [sys.executable, "-c", program, ROOT / TRAIN, *TINY, "--run", tmp_path]
    assert subprocess.run(command, capture_output=True).returncode in (9, -9)
    assert "Resuming after step 4" in run_script(TRAIN, *TINY, "--run", tmp_path).out
    assert_same_run(tmp_path, trained)


def test_a_full_disk_leaves_the_previous_checkpoint(tmp_path, monkeypatch):
    real = torch.save

    def save(contents, file):
        real(contents, file)
        if contents["step"] == 3:
            file.truncate(100)
            raise OSError(28, os.strerror(28))

    monkeypatch.setattr(autosave, "SAVE_EVERY_SECONDS", -1)
    monkeypatch.setattr(torch, "save", save)
    assert "disk full" in refusal(TRAIN, *TINY, "--run", tmp_path)
    assert find_run(tmp_path).step == 2
    assert not list(tmp_path.glob("*.partial"))


def test_a_finished_run_is_shown_and_not_trained_again(finished, monkeypatch):
    monkeypatch.setattr(training, "train_step", None)
    code, out = run_script(TRAIN, *TINY, "--run", finished)
    assert code == 0 and "already finished" in out and "Watching it learn" in out


def test_restart_keeps_the_finished_run_until_it_has_a_new_one(finished, trained, monkeypatch):
    press_ctrl_c(monkeypatch, 2)
    assert run_script(TRAIN, *TINY, "--run", finished, "--restart").code == 130
    assert_same_run(finished, trained)
    assert "Resuming after step 2" in run_script(TRAIN, *TINY, "--run", finished).out


@pytest.mark.parametrize("restart", [[], ["--restart"]])
def test_other_settings_or_text_are_refused(finished, tmp_path, sample, restart):
    options = *TINY, "--run", finished, *restart
    assert "lr 0.01 (now 0.02)" in refusal(TRAIN, *options, "--lr", 0.02)
    (tmp_path / "sample.txt").write_text(sample.text + " More.", encoding="utf-8")
    assert "another text" in refusal(TRAIN, *options, "--text", tmp_path / "sample.txt")


def test_someone_elses_history_is_not_overwritten(tmp_path):
    (tmp_path / "history.csv").write_text("mine")
    assert "history.csv" in refusal(TRAIN, *TINY, "--run", tmp_path)
    assert (tmp_path / "history.csv").read_text() == "mine"


def test_two_writers_cannot_share_a_run(sample, tmp_path):
    with open_run(sample, Settings(), tmp_path):
        assert "another process" in refusal(TRAIN, *TINY, "--run", tmp_path)


def test_folder_names(sample):
    name = default_folder(sample, Settings(lr=0.001, tie_weights=True)).name
    assert name == f"sample-{sample.fingerprint[:6]}_lr-0.001_tie-weights"
    odd = Corpus("../a:b*\x1b[0m.txt", sample.ids)
    assert default_folder(odd, Settings()).name == f"a-b-0m-{sample.fingerprint[:6]}"
    shorter = replace(sample, ids=sample.ids[1:])
    assert default_folder(shorter, Settings()) != default_folder(sample, Settings())


@pytest.mark.parametrize("damage", ["truncated", "empty", "not ours", "newer"])
def test_unreadable_checkpoints_get_a_message_and_are_left_alone(finished, damage):
    path = finished / "finished.pt"
    if damage in ("truncated", "empty"):
        path.write_bytes(path.read_bytes()[: 5000 if damage == "truncated" else 0])
    else:
        torch.save({"format": "ch05", "version": 2} if damage == "newer" else torch.ones(1), path)
    before = path.read_bytes()
    for command in (["ch05/05_decoding.py"], [TRAIN, *TINY]):
        assert ("newer" if damage == "newer" else "damaged") in refusal(*command, "--run", finished)
    assert path.read_bytes() == before


def test_format_1_from_another_device_opens(tmp_path, monkeypatch):
    """Spelled out, so that a change to the code cannot change the format unnoticed."""
    shapes = {"token_embedding.weight": (50257, 2), "position_embedding.weight": (4, 2)}
    shapes |= {"head.weight": (50257, 2), "final_norm.weight": (2,), "final_norm.bias": (2,)}
    for name, shape in {
        "norm1": (2,),
        "norm2": (2,),
        "attention.qkv": (6, 2),
        "attention.out": (2, 2),
        "feed_forward.up": (8, 2),
        "feed_forward.down": (2, 8),
    }.items():
        shapes |= {f"blocks.0.{name}.weight": shape, f"blocks.0.{name}.bias": shape[:1]}
    weights = {name: torch.ones(shape) for name, shape in shapes.items()}
    settings = {"seed": 1, "epochs": 1, "max_steps": None, "patience": None, "batch_size": 2}
    settings |= {"lr": 0.1, "weight_decay": 0.0, "dropout": 0.0, "context_length": 4}
    settings |= {"emb_dim": 2, "n_layers": 1, "n_heads": 1, "tie_weights": False}
    stored = {
        "format": "ch05",
        "version": 1,
        "corpus": {"name": "a.txt", "ids": torch.arange(99, dtype=torch.int32)},
        "settings": settings,
        "step": 11,
        "seconds": 2.0,
        "history": [{"step": 11, "epoch": 1, "train_loss": 3.0, "val_loss": 4.0, "seconds": 2.0}],
        "samples": {11: "text"},
        "best_weights": weights,
        "final_weights": weights,
        "resume": {},
        "outcome": "complete",
    }
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "mps")
        torch.save(stored, tmp_path / "finished.pt")
    run = find_run(tmp_path)
    assert (run.best.val_loss, run.samples, run.settings.lr) == (4.0, {11: "text"}, 0.1)
    assert run.model(run.best_weights).head.weight.eq(1).all()
    run.save()
    assert torch.load(tmp_path / "finished.pt", weights_only=True).keys() == stored.keys()
