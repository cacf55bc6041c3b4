import os
import re
import subprocess
import sys
from importlib import import_module

from ch05.files.tokenizer import encode
from ch05.sampling import Decoding
from ch05.settings import Settings
from ch05.show import cli
from ch05.show.plots import render
from ch05.show.report import SAME, Report
from ch05.show.terminal import Terminal
from ch05.show.token_plots import lay_out, plot_next_token, plot_token_losses
from ch05.storage.folders import find_run
from ch05.training import load_model

import matplotlib
import pytest
import torch
from helpers import ROOT, TINY, TRAIN, losses, refusal, replaced, run_script

SCRIPTS = [
    path.relative_to(ROOT).as_posix()
    for path in sorted([*ROOT.glob("ch05/**/*.py"), *ROOT.glob("scripts/*.py")])
    if "    with script() as" in path.read_text(encoding="utf-8")
]
AWKWARD = "$\\frac{ [bold]x[/red] :smile: \x1b[2J\x07 _時$"


@pytest.mark.parametrize("script", SCRIPTS)
def test_help(script):
    code, out = run_script(script, "--help")
    assert code == 0 and "python " in out


def assert_every_digit_matches(report, *groups):
    expected = {(group, name) for group in groups for name in report.printed[group].values}
    assert {key: mark for key, (mark, _) in report.marks.items()} == dict.fromkeys(expected, SAME)


def test_cross_entropy_matches_every_printed_digit():
    import_module("ch05.01_cross_entropy").main(report := Report())
    assert_every_digit_matches(report, "softmax", "four-words")


def test_the_novel_matches_every_printed_digit(novel):
    import_module("ch05.02_load_data").main(report := Report(), novel, Settings())
    assert_every_digit_matches(report, "data")


def test_offline_the_tour_overfits_the_sample(empty_data, tmp_path):
    code, out = run_script("ch05/__main__.py", "--quick", "--device", "cpu", "--max-steps", 120)
    (folder,) = (tmp_path / "runs").glob("[!.]*")
    history = losses(folder)
    assert code == 0 and folder.name.endswith("_quick_max-steps-120")
    assert history[-1][3] > min(row[3] for row in history) + 0.15 and "Greedy: always" in out


def test_without_the_novel_everything_runs_on_the_sample(empty_data, tmp_path):
    code, out = run_script("ch05/__main__.py", *TINY[2:], "--max-steps", 3)
    assert code == 0 and str(empty_data / "pg35.txt") in out
    assert "as in the book" not in out and "Scorecard" not in out
    (folder,) = (tmp_path / "runs").glob("[!.]*")
    assert folder.name.startswith("sample-")
    pictures = {path.name for path in folder.glob("*.png")}
    assert pictures == {"loss.png", "next_token.png", "token_losses.png"}


def test_check_needs_the_novel(empty_data):
    assert "pg35.txt" in refusal("ch05/__main__.py", "--check")
    assert "--check needs" in refusal("ch05/__main__.py", "--check", *TINY)


@pytest.mark.parametrize("script", ["ch05/04_overfitting.py", "ch05/05_decoding.py"])
def test_later_steps_name_their_run_or_the_script_to_run_first(script, trained):
    assert "03_train.py first" in refusal(script) and "03_train.py --quick" in refusal(
        script, "--quick"
    )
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
        ("--emb-dim 100000000000000000000", "--emb-dim"),
        ("--emb-dim 40000", "--emb-dim"),
        ("--device tpu", "--device"),
        ("--text nowhere.txt", "nowhere.txt"),
        ("--text ~nobody-at-all/x", "nobody-at-all"),
    ],
)
def test_bad_settings(options, cause):
    assert cause in refusal("ch05/03_train.py", *options.split())


def test_a_device_that_is_not_there():
    assert "--device cuda" in refusal("ch05/03_train.py", "--device", "cuda")


@pytest.mark.parametrize("prompt", ["<|endoftext|>", "word " * 100 + "end"])
def test_own_samples_repeat_with_their_seed(trained, prompt):
    options = "--run", trained, "--prompt", prompt, "--top-p", 0.9, "--tokens", 8, "--seed"
    first, again, other = (run_script("ch05/05_decoding.py", *options, n).out for n in (1, 1, 2))
    assert prompt in first and first == again
    assert first.rpartition(prompt)[2] != other.rpartition(prompt)[2]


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


def test_a_readers_text_stays_text_in_figures():
    ids = encode(AWKWARD)
    assert "".join(word for word, _, _ in lay_out(ids)).endswith("時$")
    ways, logits = [[Decoding(heat, 10, 0.9) for heat in (0.5, 1.0)]], torch.randn(50257)
    logits[encode("$$")] = 9  # a label that is no formula, on an axis that the panels share
    svg = render(plot_next_token(logits, AWKWARD, ways), "svg")
    panels = {f"{AWKWARD}{n}": (ids, torch.rand(len(ids))) for n in range(4)}
    assert b"\\x1b[2J" in svg and b"\\x1b" in render(plot_token_losses(panels), "svg")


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
    (tmp_path / "history.csv").write_text("step,epoch,train_loss,val_loss,seconds\n0,0,nan,nan,3")
    assert "line 2" in refusal("scripts/plot_losses.py", tmp_path)
    assert ".svg" in refusal("scripts/plot_losses.py", tmp_path, "-o", "a.doc")


def test_a_card_that_is_too_old_gives_way_to_the_cpu(monkeypatch, capsys):
    def fail(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(cli, "present_devices", lambda: ["cuda", "cpu"])
    monkeypatch.setattr(torch, "ones", fail)
    assert cli.pick_device().type == "cpu" and "no kernel image" in capsys.readouterr().err
    assert "--device cpu" in refusal(TRAIN, "--device", "cuda")


def test_step_3_says_which_limit_ended_it_and_that_it_diverged():
    out = run_script(TRAIN, *TINY, "--epochs", 1, "--max-steps", 500, "--lr", 10).out
    assert re.search(r"Ended by --epochs 1 at step \d+, before --max-steps 500", out)
    assert "shot up" in out and "No. First" in out


def test_a_run_is_set_beside_its_parent_and_is_found_by_name(tmp_path):
    run_script(TRAIN, *TINY)
    (parent,) = (tmp_path / "runs").glob("[!.]*")
    out = run_script(TRAIN, *TINY, "--weight-decay", 3).out
    (child,) = set((tmp_path / "runs").glob("[!.]*")) - {parent}
    bests = [f"{min(row[3] for row in losses(folder)):.3f}" for folder in (parent, child)]
    assert re.search(
        r"weight_decay +0.1 +3.0 *\nBest validation cross-entropy +{} +{}".format(*bests), out
    )
    assert (child / "comparison.png").exists()
    yardsticks = [
        float(n) for n in re.findall(r"(?:Uniform|Unigram|Trigram): [a-z ]+([\d.]+)", out)
    ]
    assert yardsticks[0] == 10.825 > yardsticks[1] > yardsticks[2]
    listing = run_script("ch05/__main__.py", "--list").out
    assert re.findall(r" (\d\.\d{3}) +30 +\d+ +20\d\d-", listing) == sorted(bests)
    assert f"Run: {child}" in run_script("ch05/05_decoding.py", "--run", "last", "--seed", 1).out
    assert (
        f"Run: {child}" in run_script("ch05/05_decoding.py", "--run", child.name, "--seed", 1).out
    )
    assert run_script("scripts/plot_losses.py", parent.name, child.name).code == 0


@pytest.mark.parametrize("weights", ["best", "final"])
def test_a_prompt_of_ones_own_gets_the_table_and_the_picture(overfitted, weights):
    options = "--run", overfitted, "--weights", weights, "--prompt", "The tide "
    out = run_script("ch05/05_decoding.py", *options).out
    probs = load_model(overfitted, weights)(encode("The tide ")[None])[0, -1].softmax(-1)
    shown = [float(p) for p in re.findall(r'" +(0\.\d{4})', out)]
    assert shown == pytest.approx(probs.topk(8).values.tolist(), abs=1e-4)
    assert "Hint" in out and (overfitted / "own_prompt.png").exists()


def test_tokens_show_as_they_come_and_end_with_the_document(trained, monkeypatch, capsys):
    tokens, printed = iter([*encode("時 x").tolist(), 161, 50256, 0]), []

    def scripted(probs, generator):
        printed.append(capsys.readouterr().out)
        return torch.tensor([[next(tokens)]])

    monkeypatch.setattr("ch05.gpt.draw", scripted)
    step = import_module("ch05.05_decoding")
    step.own_sample(Report(), step.find_run(trained), "best", "A")
    assert "".join(printed).endswith("] A時 x") and next(tokens) == 0
    assert capsys.readouterr().out.startswith("\\xe5<|endoftext|>\n")


def test_step_4_on_a_read_only_run(finished, monkeypatch, tmp_path):
    real = type(finished).open

    def guarded(path, mode="r", *arguments, **options):
        if path.parent == finished and "r" not in mode:
            raise PermissionError(13, "Read-only")
        return real(path, mode, *arguments, **options)

    monkeypatch.setattr(type(finished), "open", guarded)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    code, out = run_script("ch05/04_overfitting.py", "--run", finished)
    (picture,) = tmp_path.glob("ch05-*/token_losses.png")
    assert code == 0 and str(picture) in out


def test_step_3_shows_a_read_only_run(finished, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError(13, "Read-only")

    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    assert "already finished" in run_script(TRAIN, *TINY, "--run", finished).out
    assert "cannot write to" in refusal(TRAIN, *TINY, "--run", finished, "--restart")


def test_a_run_is_plotted_from_its_checkpoint(finished, tmp_path):
    (finished / "history.csv").write_text("step,epoch,train_loss,val_loss,seconds\n0,0,1,1.234,0")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        run_script("scripts/plot_losses.py", finished, "-o", tmp_path / "a.svg")
    assert f"lowest {find_run(finished).best.val_loss:.3f}" in (tmp_path / "a.svg").read_text(
        "utf-8"
    )


def test_step_1_descends_the_gradient_that_pytorch_finds():
    step = import_module("ch05.01_cross_entropy")
    logits = torch.tensor(step.LOGITS, requires_grad=True)
    torch.nn.functional.cross_entropy(logits, torch.tensor(step.TARGETS)).backward()
    out = run_script("ch05/01_cross_entropy.py").out
    shown = [float(number) for number in re.findall(r"[+-]0\.\d{4}", out)]
    assert shown == pytest.approx(logits.grad.flatten().tolist(), abs=5e-5)
    falling = [float(loss) for loss in re.findall(r"(?m)^\d +(0\.\d{4})", out)]
    assert falling[0] == 0.6918 and falling == sorted(set(falling), reverse=True) and falling[1:]


def test_a_padded_vocabulary(checkout):
    checkout.edit("gpt.py", "50257", "50304")
    checkout.edit("gpt.py", "logits.argmax(dim=-1, keepdim=True)", "idx[:, :1] * 0 + 50300")
    result = checkout.python("-m", "ch05", *TINY, "--max-steps", 2)
    assert result.returncode == 0 and "<|pad|>" in result.stdout, result.stderr


def test_a_shape_bugs_traceback_ends_at_the_learners_line(checkout):
    checkout.edit("gpt.py", "nn.Linear(4 * cfg.emb_dim,", "nn.Linear(3 * cfg.emb_dim,")
    last_frame = checkout.python(TRAIN, *TINY).stderr.rpartition('  File "')[2]
    assert "gpt.py" in last_frame and "self.down(" in last_frame


def test_threads_give_way_on_a_busy_machine():
    variables = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    command = [sys.executable, ROOT / "ch05/01_cross_entropy.py"]
    said = subprocess.run(
        command, env=variables | {"OMP_DISPLAY_ENV": "VERBOSE"}, capture_output=True
    )
    assert re.search(rb"GOMP_SPINCOUNT = '1500'|KMP_BLOCKTIME='0", said.stderr + said.stdout)


def test_the_readmes_example(novel, monkeypatch, capsys):
    page = (ROOT / "ch05/README.md").read_text(encoding="utf-8")
    example = next(
        code for code in re.findall(r"(?s)```python\n(.*?)```", page) if "backward" in code
    )
    exec(replaced(example, "range(8)", "range(1)"), names := {})
    assert names["best_loss"] < 7 and "The Time Traveller" in capsys.readouterr().out
