import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

from ch05.errors import UserError
from ch05.evaluation import mean_batch_loss
from ch05.files import writing
from ch05.settings import PRESETS, Settings
from ch05.storage.folders import candidates, find_run
from ch05.storage.opening import open_run
from ch05.storage.run import Run
from ch05.text.corpus import Corpus
from ch05.training import autosave, load_model

import pytest
import torch
from helpers import ROOT, TINY, TRAIN, assert_same_run, losses, press_ctrl_c, refusal, run_script

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")


def test_history_columns(trained):
    lines = (trained / "history.csv").read_text().splitlines()
    assert lines[0] == "step,epoch,train_loss,val_loss,seconds"
    assert [line.split(",")[0] for line in lines[1:]] == ["0", "10", "20", "30"]


def test_patience_stops_and_keeps_the_best_weights(tmp_path):
    options = "--max-steps", 400, "--lr", 0.2, "--patience", 2, "--run", tmp_path
    assert "Stopped early" in run_script(TRAIN, *TINY, *options).out
    run = find_run(tmp_path)
    assert 20 < run.step == run.best.step + 20 < 400
    windows = run.validation_windows
    for weights, row in (("best", run.best), ("final", run.history[-1])):
        model = load_model(tmp_path, weights)
        assert not model.training
        assert mean_batch_loss(model, *windows) == pytest.approx(row.val_loss, abs=1e-5)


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
    assert find_run(tmp_path).samples == find_run(trained).samples
    assert not (tmp_path / "unfinished.pt").exists()


def test_a_kill_during_a_save_leaves_a_run_that_resumes(trained, tmp_path):
    program = """
import os, runpy, sys, torch
from ch05.training import autosave
autosave.SAVE_WITHIN_SECONDS = 0
real = torch.save
def save(contents, file):
    if contents.get("step") == 5:
        file.write(b"half a checkpoint"), file.flush(), os.kill(os.getpid(), 9)
    real(contents, file)
torch.save = save
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""
    command = [sys.executable, "-c", program, ROOT / TRAIN, *TINY, "--run", tmp_path]
    assert subprocess.run(command, capture_output=True).returncode in (9, -9)
    assert "Resuming after step 4" in run_script(TRAIN, *TINY, "--run", tmp_path).out
    assert_same_run(tmp_path, trained)
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("save_seconds", [0.5, 15])
def test_two_minutes_are_at_risk_on_a_slow_disk_too(tmp_path, monkeypatch, save_seconds):
    clock, saves = [0.0], []
    advance, save = autosave.Autosave.advance, autosave.Autosave.save

    def slow_step(self, steps):
        clock[0] += 13
        return advance(self, steps)

    def slow_save(self):
        saves.append(clock[0])
        clock[0] += save_seconds
        return save(self)

    monkeypatch.setattr(autosave, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(autosave.Autosave, "advance", slow_step)
    monkeypatch.setattr(autosave.Autosave, "save", slow_save)
    options = "--eval-every", 1000, "--epochs", 1000, "--max-steps", 40, "--run", tmp_path
    assert run_script(TRAIN, *TINY, *options).code == 0
    at_risk = [later + save_seconds - earlier for earlier, later in pairwise(saves)]
    assert max(at_risk) <= 120 and min(at_risk[:-1]) > 120 - 13 - save_seconds


def test_saves_return_to_their_pace_after_a_pause(tmp_path, monkeypatch):
    clock, saves, advance = [0.0], [], autosave.Autosave.advance

    def slow_step(self, steps):
        clock[0] += 500 if self.run.step == 4 else 1
        return advance(self, steps)

    monkeypatch.setattr(autosave, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(autosave.Autosave, "advance", slow_step)
    monkeypatch.setattr(Run, "save", lambda run: saves.append(run.step))
    run_script(TRAIN, *TINY, "--max-steps", 50, "--run", tmp_path)
    assert saves == [5, 10, 50]  # at 10, the wait for the next evaluation still seems long


def test_unchanged_best_weights_are_written_once(tmp_path, monkeypatch):
    real, written = torch.save, []

    def save(contents, file):
        written.append(isinstance(contents["best_weights"], dict))
        real(contents, file)

    monkeypatch.setattr(autosave, "SAVE_WITHIN_SECONDS", -1)
    monkeypatch.setattr(torch, "save", save)
    press_ctrl_c(monkeypatch, 18)
    assert run_script(TRAIN, *TINY, "--run", tmp_path).code == 130
    assert sum(written) == 4 < 19 < len(written)  # at steps 0, 1, 10 and 11
    run = find_run(tmp_path)
    loss = mean_batch_loss(run.model_with("best"), *run.validation_windows)
    assert run.best.step == 10 and loss == pytest.approx(run.best.val_loss, abs=1e-5)

    (apart,) = tmp_path.glob("unfinished.best-*")
    apart.write_bytes(b"damaged")
    assert apart.name in refusal(TRAIN, *TINY, "--run", tmp_path)
    assert run_script(TRAIN, *TINY, "--run", tmp_path, "--restart").code == 0
    assert [path.name for path in tmp_path.glob("*.pt")] == ["finished.pt"]


def test_a_full_disk_leaves_the_previous_checkpoint(tmp_path, monkeypatch):
    real = torch.save

    def save(contents, file):
        real(contents, file)
        if contents.get("step") == 3:
            file.truncate(100)
            raise OSError(28, os.strerror(28))

    monkeypatch.setattr(autosave, "SAVE_WITHIN_SECONDS", -1)
    monkeypatch.setattr(torch, "save", save)
    assert "disk full" in refusal(TRAIN, *TINY, "--run", tmp_path)
    assert find_run(tmp_path).step == 2
    assert not list(tmp_path.glob("*.partial"))


def test_a_finished_run_is_shown_and_not_trained_again(finished, monkeypatch):
    monkeypatch.setattr(autosave.Autosave, "advance", None)
    code, out = run_script(TRAIN, *TINY, "--run", finished)
    assert code == 0 and "already finished" in out and "Watching it learn" in out


@pytest.mark.parametrize("again", [[], ["--restart"]])
def test_a_restart_keeps_the_finished_run_and_resumes(finished, trained, monkeypatch, again):
    press_ctrl_c(monkeypatch, 2)
    assert run_script(TRAIN, *TINY, "--run", finished, "--restart").code == 130
    assert_same_run(finished, trained)
    assert "Resuming after step 2" in run_script(TRAIN, *TINY, "--run", finished, *again).out
    assert_same_run(finished, trained)


@pytest.mark.parametrize("restart", [[], ["--restart"]])
def test_other_settings_or_text_are_refused(finished, tmp_path, sample, restart):
    options = *TINY, "--run", finished, *restart
    assert "lr 0.01 where you ask for 0.02" in refusal(TRAIN, *options, "--lr", 0.02)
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
    def name(corpus, settings):
        return next(candidates(Run(None, corpus, settings))).name

    label = f"sample-{sample.fingerprint[:6]}"
    assert name(sample, Settings(lr=0.001, tie_weights=True)) == f"{label}_lr-0.001_tie-weights"
    assert name(sample, replace(PRESETS["quick"], n_layers=4)) == f"{label}_quick_n-layers-4"
    many = Settings(1, 2, 3, 4, 5, 0.123456789, 0.7, 0.8, 9, 10, 11, 5, True, True, 14, 15)
    assert len(name(sample, many)) < 80 and name(sample, many) != name(
        sample, replace(many, curve_tokens=1)
    )
    odd = Corpus("../a:b*\x1b[0m.txt", sample.ids)
    assert name(odd, Settings()) == f"a-b-0m-{sample.fingerprint[:6]}"
    assert name(replace(sample, ids=sample.ids[1:]), Settings()) != label


@pytest.mark.parametrize("damage", ["truncated", "empty", "zeroed", "not ours", "newer"])
def test_unreadable_checkpoints_get_a_message_and_are_left_alone(finished, damage):
    path = finished / "finished.pt"
    if damage in ("truncated", "empty"):
        path.write_bytes(path.read_bytes()[: 5000 if damage == "truncated" else 0])
    elif damage == "zeroed":
        data = path.read_bytes()
        path.write_bytes(data[:500_000] + bytes(4096) + data[504_096:])
    else:
        torch.save({"format": "ch05", "version": 4} if damage == "newer" else torch.ones(1), path)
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
    assert run.model_with("best").head.weight.eq(1).all()
    run.save()
    added = torch.load(tmp_path / "finished.pt", weights_only=True).keys() - stored.keys()
    assert added == {"code", "best_step", "probe", "findings", "device", "restarted", "saved_at"}


FORMAT_1 = ROOT / "tests/format_1"  # written by commit 7f6f761, with these options
OLD_OPTIONS = [*TINY, "--emb-dim", 3, "--n-heads", 1, "--tie-weights"]


def test_an_unfinished_run_in_format_1_resumes_to_the_same_losses(tmp_path):
    shutil.copy(FORMAT_1 / "unfinished.pt", tmp_path)
    assert "Resuming after step 23" in run_script(TRAIN, *OLD_OPTIONS, "--run", tmp_path).out
    for ours, theirs in zip(losses(tmp_path), losses(FORMAT_1), strict=True):
        assert ours == pytest.approx(theirs, abs=2e-5)


def test_a_finished_run_in_format_1_samples_and_plots(tmp_path):
    for name in ("finished.pt", "history.csv"):
        shutil.copy(FORMAT_1 / name, tmp_path)
    run = find_run(tmp_path)
    out = run_script(
        "ch05/05_decoding.py", "--run", tmp_path, "--temperature", 0, "--tokens", 30
    ).out
    assert run.samples[30] in out
    assert "already finished" in run_script(TRAIN, *OLD_OPTIONS, "--run", tmp_path).out
    assert (tmp_path / "loss.png").exists() and not (tmp_path / "history-2.csv").exists()
    longer = *OLD_OPTIONS, "--run", tmp_path, "--max-steps", 40
    assert "Starting again from step 0, as format 1" in run_script(TRAIN, *longer).out


FORMAT_2 = ROOT / "tests/format_2"  # written by commit 6656d71, with the same options


@pytest.mark.parametrize(("name", "step"), [("unfinished", 23), ("finished", 13)])
def test_a_run_in_format_2_goes_on_to_the_same_losses(tmp_path, name, step):
    folder = shutil.copytree(FORMAT_2 / name, tmp_path / name)
    assert f"Resuming after step {step}" in run_script(TRAIN, *OLD_OPTIONS, "--run", folder).out
    for ours, theirs in zip(losses(folder), losses(FORMAT_2), strict=True):
        assert ours == pytest.approx(theirs, abs=2e-5)


def test_a_run_of_release_0_3_0_goes_on_to_the_same_losses(tmp_path):
    shutil.copy(ROOT / "tests/format_3/unfinished.pt", tmp_path)  # written by commit 97485f1
    assert "Resuming after step 20" in run_script(TRAIN, *OLD_OPTIONS, "--run", tmp_path).out
    for ours, theirs in zip(losses(tmp_path), losses(FORMAT_2), strict=True):
        assert ours == pytest.approx(theirs, abs=2e-5)


def test_edited_runs_in_format_2_list_plot_and_sample(tmp_path, checkout):
    shutil.copytree(FORMAT_2, tmp_path / "runs")
    listing = run_script("ch05/__main__.py", "--list").out
    assert "smoothed" in listing and "tanh" in listing
    greedy = (
        "ch05/05_decoding.py",
        "--temperature",
        0,
        "--tokens",
        30,
        "--weights",
        "final",
        "--run",
    )
    for name in ("smoothed", "tanh"):
        if name == "tanh":
            assert "do not belong to the present model" in refusal(*greedy, name)
            checkout.edit("gpt.py", 'F.gelu(self.up(x), approximate="tanh")', "self.up(x).tanh()")
            checkout.edit("gpt.py", "y.flatten())", "y.flatten(), label_smoothing=0.3)")
        run = find_run(name)
        assert run.samples[run.step] in checkout.python(*greedy, name).stdout
        assert "label_smoothing=0.3" in run.code.patch


@pytest.mark.parametrize(
    "shorter", [("--max-steps", 20), ("--max-steps", 13), ("--epochs", 1, "--max-steps", 30)]
)
def test_a_finished_run_trains_on_to_the_unbroken_runs_losses(trained, tmp_path, shorter):
    assert run_script(TRAIN, *TINY, *shorter, "--run", tmp_path).code == 0
    assert "Resuming" in run_script(TRAIN, *TINY, "--run", tmp_path).out
    assert_same_run(tmp_path, trained)
    assert "max_steps 30 where you ask for 20" in refusal(
        TRAIN, *TINY, "--max-steps", 20, "--run", tmp_path
    )


@posix_only
@pytest.mark.parametrize("event", ["SIGTERM", "SIGHUP", "a closed pipe"])
def test_other_endings_save_as_ctrl_c_does(tmp_path, event):
    command = [sys.executable, ROOT / TRAIN, *TINY, "--max-steps", "400", "--run", tmp_path]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        while not process.stdout.readline().startswith(b"step   10"):
            assert process.poll() is None
        if event.startswith("SIG"):
            process.send_signal(getattr(signal, event))
        else:
            process.stdout.close()
        said = process.stderr.read().decode()
    run = find_run(tmp_path)
    assert 10 <= run.step < 400 and f"Saved at step {run.step}" in said and "Traceback" not in said


def test_no_file_of_the_readers_is_replaced(tmp_path):
    (tmp_path / "loss.png").write_text("mine")
    assert "loss.png" in refusal(TRAIN, *TINY, "--run", tmp_path)
    (tmp_path / "loss.png").rename(tmp_path / "mine.png")
    assert run_script(TRAIN, *TINY, "--max-steps", 3, "--run", tmp_path).code == 0
    (tmp_path / "history.csv").write_text("my own columns")
    assert "history-2.csv" in run_script(TRAIN, *TINY, "--max-steps", 5, "--run", tmp_path).out
    assert (tmp_path / "history.csv").read_text() == "my own columns"


def test_a_second_interrupt_stops_a_step_that_hangs(tmp_path, monkeypatch):
    def hang(self, steps):
        signal.raise_signal(signal.SIGINT), signal.raise_signal(signal.SIGINT)
        pytest.fail("the step went on")

    monkeypatch.setattr(autosave.Autosave, "advance", hang)
    assert run_script(TRAIN, *TINY, "--run", tmp_path).code == 130


def test_files_held_open_as_on_windows_lose_nothing(trained, tmp_path, monkeypatch):
    def holding(real):
        def method(path, *arguments, **options):
            target = arguments[0] if arguments else path
            if target.name in ("history.csv", "unfinished.pt", "finished.pt") and target.exists():
                raise PermissionError(13, "The process cannot access the file")
            return real(path, *arguments, **options)

        return method

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(type(tmp_path), name, holding(getattr(type(tmp_path), name)))
        patch.setattr(writing, "PAUSES", ())
        patch.setattr(autosave, "SAVE_WITHIN_SECONDS", 0)
        press_ctrl_c(patch, 12)
        assert run_script(TRAIN, *TINY, "--run", tmp_path).code == 130
        code, out = run_script(TRAIN, *TINY, "--run", tmp_path)
        assert code == 0 and "Resuming after step 12" in out and "history-2.csv" in out
    assert "already finished" in run_script(TRAIN, *TINY, "--run", tmp_path).out
    assert_same_run(tmp_path, trained)


def test_a_damaged_checkpoint_does_not_block_a_restart(finished, trained):
    (finished / "unfinished.pt").write_bytes(b"half a checkpoint")
    assert "--restart" in refusal(TRAIN, *TINY, "--run", finished)
    assert "Training on" in run_script(TRAIN, *TINY, "--run", finished, "--restart").out
    assert_same_run(finished, trained)
    assert (finished / "unfinished.damaged-1").read_bytes() == b"half a checkpoint"


def test_load_model_defaults_to_the_chapters_run():
    with pytest.raises(UserError, match="time-machine. Run ch05/03_train.py"):
        load_model()
