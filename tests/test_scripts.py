import os
import subprocess
import sys
from importlib import import_module

import pytest
import torch
from helpers import ROOT, TINY, refusal, run_script

from ch05.terminal import Terminal
from ch05.token_plots import lay_out, plot_next_token, plot_token_losses
from ch05.tokenizer import encode

SCRIPTS = [
    path.relative_to(ROOT).as_posix()
    for path in sorted([*ROOT.glob("ch05/**/*.py"), *ROOT.glob("scripts/*.py")])
    if "with script()" in path.read_text(encoding="utf-8")
]
AWKWARD = "$\\frac{ [bold]x[/red] :smile: \x1b[2J\x07 _時$"


@pytest.mark.parametrize("script", SCRIPTS)
def test_help(script):
    code, out = run_script(script, "--help")
    assert code == 0 and "python " in out


def test_cross_entropy_matches_every_printed_digit():
    code, out = run_script("ch05/01_cross_entropy.py")
    assert code == 0 and out.count("0.6918 = 0.6918") == 2 and out.count("!=") == 1  # the legend


def test_the_novel_matches_every_printed_digit(novel):
    code, out = run_script("ch05/02_load_data.py")
    assert code == 0 and "45,259 = 45,259" in out and out.count("!=") == 1


def test_without_the_novel_everything_runs_on_the_sample(empty_data, tmp_path):
    code, out = run_script("ch05/__main__.py", *TINY[2:], "--max-steps", 3)
    assert code == 0 and str(empty_data / "pg35.txt") in out
    assert "the book's on the right" not in out and "Scorecard" not in out
    (folder,) = (tmp_path / "runs").iterdir()
    assert folder.name.startswith("sample-")
    pictures = {path.name for path in folder.glob("*.png")}
    assert pictures == {"loss.png", "next_token.png", "token_losses.png"}


def test_check_needs_the_novel(empty_data):
    assert "pg35.txt" in refusal("ch05/__main__.py", "--check")
    assert "--check needs" in refusal("ch05/__main__.py", "--check", *TINY)


@pytest.mark.parametrize("script", ["ch05/04_overfitting.py", "ch05/05_decoding.py"])
def test_later_steps_name_their_run_or_the_script_to_run_first(script, trained):
    assert "03_train.py" in refusal(script)
    code, out = run_script(script, "--run", trained)
    assert code == 0 and f"Run: {trained}" in out


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--emb-dim 30", "emb_dim (30) must be divisible by n_heads (4)"),
        ("--n-heads 0", "n_heads"),
        ("--lr nan", "lr"),
        ("--lr fast", "--lr"),
        ("--dropout 1", "dropout"),
        ("--patience 0", "patience"),
        ("--seed -1", "seed"),
        ("--device tpu", "--device"),
        ("--text nowhere.txt", "nowhere.txt"),
    ],
)
def test_bad_settings(options, cause):
    assert cause in refusal("ch05/03_train.py", *options.split())


def test_a_device_that_is_not_there(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "--device cuda" in refusal("ch05/03_train.py", "--device", "cuda")


@pytest.mark.parametrize("prompt", ["<|endoftext|>", "word " * 100])
def test_own_samples_repeat_with_their_seed(trained, prompt):
    options = "--run", trained, "--prompt", prompt, "--top-p", 0.9, "--tokens", 8, "--seed"
    first, again, other = (run_script("ch05/05_decoding.py", *options, n).out for n in (1, 1, 2))
    assert prompt in first and first == again
    assert first.partition(prompt)[2] != other.partition(prompt)[2]


def test_an_empty_prompt(trained):
    assert "prompt is empty" in refusal("ch05/05_decoding.py", "--run", trained, "--prompt", "")


def test_longest_copy():
    longest_copy = import_module("ch05.04_overfitting").longest_copy
    assert longest_copy("a cat sat up", "the cat sat down") == " cat sat "


@pytest.mark.parametrize("variables", [{"PYTHONIOENCODING": "cp1252"}, {"LC_ALL": "C"}])
def test_a_narrow_code_page_from_another_folder(trained, tmp_path, variables):
    command = [sys.executable, ROOT / "ch05/05_decoding.py", "--run", trained]
    environment = os.environ | variables | {"PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    environment.pop("DISPLAY", None)
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
    assert result.returncode == 0 and b"Traceback" not in result.stderr
    assert b"next_token.png" in result.stdout


def test_a_closed_pipe():
    command = [sys.executable, ROOT / "ch05/01_cross_entropy.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"Traceback" not in process.stderr.read()


def test_a_readers_text_stays_text_in_the_terminal(capsys):
    Terminal().say(AWKWARD)
    Terminal().table(AWKWARD, [AWKWARD], [[AWKWARD]])
    assert capsys.readouterr().out.count("[bold]x[/red] :smile: \\x1b[2J\\x07") == 4


def test_a_readers_text_stays_text_in_figures(tmp_path):
    ids = encode(AWKWARD)
    assert "".join(word for word, _, _ in lay_out(ids)).endswith("時$")
    plot_next_token(torch.randn(50257), AWKWARD, [0.5, 1.0], 10, 0.9, tmp_path / "a.svg")
    panels = {f"{AWKWARD}{n}": (ids, torch.rand(len(ids))) for n in range(4)}
    plot_token_losses(panels, tmp_path / "b.svg")
    assert "\\x1b[2J" in (tmp_path / "a.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("kind", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")]
)
def test_overlay(trained, tmp_path, kind, start):
    other = tmp_path / "_$a^$.csv"
    other.write_text((trained / "history.csv").read_text(), encoding="utf-8-sig", newline="\r\n")
    output = tmp_path / f"both.{kind}"
    assert run_script("scripts/plot_losses.py", trained, other, "-o", output).code == 0
    assert output.read_bytes().startswith(start)


def test_overlay_refusals(tmp_path):
    assert "03_train.py" in refusal("scripts/plot_losses.py", tmp_path)
    (tmp_path / "history.csv").write_text("step,epoch,train_loss,val_loss,seconds\n0,0,1,5,2,5,3")
    assert "line 2" in refusal("scripts/plot_losses.py", tmp_path)
    assert ".svg" in refusal("scripts/plot_losses.py", tmp_path, "-o", "a.doc")
