"""All but the first tests need the optional packages: pip install -e '.[notebook-test]'"""

import json
import os
import re
import shutil
import subprocess
import sys
import time

from ch05.evaluation import token_losses
from ch05.files.tokenizer import encode, spell
from ch05.gpt import Attention
from ch05.lab.probes import attention_weights, surprises
from ch05.sampling import Decoding, entropy
from ch05.speed import lazy_logits
from ch05.training import load_model
from ch05.training.folders import find_run, read_run

import pytest
import torch
import torch.nn.functional as F
from helpers import ROOT, TINY, TRAIN, assert_same_run, losses, replaced, run_script, small_model

NOTEBOOK = (ROOT / "ch05/chapter.ipynb").read_text(encoding="utf-8")
SETTINGS = "max_steps=30, lr=0.01, emb_dim=8, n_layers=1, context_length=72, batch_size=4"
TINY_NOTEBOOK = replaced(
    NOTEBOOK, "Chapter(QUICK)", f"Chapter(False, 'sample', device='cpu', {SETTINGS})"
)
AWKWARD = "<script>window.hacked=1</script><b>$x$ and \\(y\\)</b> 時間 🙂"


def listings():
    cells = json.loads(NOTEBOOK)["cells"]
    return [
        "".join(cell["source"]) for cell in cells if "listing" in cell["metadata"].get("tags", [])
    ]


def listing(name):
    return next(text for text in listings() if re.search(rf"(def|class) {name}\(", text))


def test_the_listings_are_the_source():
    source = "\n".join(
        (ROOT / "ch05" / name).read_text("utf-8") for name in ("gpt.py", "03_train.py")
    )
    shown = [part for text in listings() for part in text.split("\n\n\n")]
    assert len(shown) == 8 and all(f"\n\n\n{part}\n\n" in source + "\n" for part in shown)


def test_it_is_stored_without_outputs():
    cells = json.loads(NOTEBOOK)["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.parametrize("tokens", [1, 5, 8])  # 8 is also the width of a head
def test_attention_weights_are_those_of_the_running_forward(monkeypatch, tokens):
    model, ids, seen = small_model(), torch.arange(tokens), []
    for block in model.blocks:
        block.attention.dropout.register_forward_hook(lambda *call: seen.append(call[-1][0]))
    original = attention_weights(model, ids)
    torch.testing.assert_close(original, seen)

    def unmasked(self, x):
        parts = self.qkv(x).unflatten(-1, (3, self.n_heads, -1)).permute(2, 0, 3, 1, 4)
        return self.out(F.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2))

    monkeypatch.setattr(Attention, "forward", unmasked)
    edited = attention_weights(model, ids)[0]
    torch.testing.assert_close(edited[:, -1], original[0][:, -1])
    assert edited.min() > 0


def test_surprise_is_each_tokens_loss(monkeypatch):
    monkeypatch.setattr(lazy_logits, "said", set())
    model, ids = small_model(), torch.arange(30)
    expected = token_losses(model, ids[:24].view(2, 12), ids[1:25].view(2, 12)).flatten()
    found, guesses, _ = surprises(model, ids)
    torch.testing.assert_close(found[:24], expected)
    assert len(found) == 29 and guesses[11, 0] == model(ids[None, :12])[0, -1].argmax()
    assert not lazy_logits.said


def test_the_panels(overfitted, tmp_path):
    pytest.importorskip("ipywidgets")
    from ch05.lab.explorer import Explorer

    shutil.copytree(overfitted, tmp_path / "runs/other")
    explorer = Explorer(find_run(overfitted))
    panel, panels = (
        explorer.next_token,
        (explorer.next_token, explorer.surprise, explorer.attention),
    )
    start = panel.ids
    panel.draw_one.click(), panel.buttons[2].click()
    assert len(panel.ids) == len(start) + 2
    for _ in range(3):
        panel.undo.click()
    assert torch.equal(panel.ids, start) and panel.prompt.value == spell(start)

    shown = {}
    for choice in ("final", "untrained", "run other", "best"):
        explorer.weights.value = choice
        shown[choice] = [each.output.value for each in panels]
    assert shown.pop("run other") == shown["best"]
    assert len({output for outputs in shown.values() for output in outputs}) == 9

    for text in ("", "a", "word " * 5000, AWKWARD, "<|endoftext|>"):
        panel.prompt.value = explorer.surprise.text.value = explorer.attention.text.value = text
        assert not any(
            bad in each.output.value for each in panels for bad in ("Traceback", "<script")
        )


def execute(*more):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.reads(TINY_NOTEBOOK, 4)
    own = len(notebook.cells)
    notebook.cells += [nbformat.v4.new_code_cell(source) for source in more]
    nbclient.NotebookClient(notebook, allow_errors=True).execute(cwd=ROOT / "ch05")
    outputs = [cell.get("outputs", []) for cell in notebook.cells]
    errors = [o.traceback for cell in outputs[:own] for o in cell if o.output_type == "error"]
    assert not errors
    return [o for cell in outputs[:own] for o in cell], [as_text(cell) for cell in outputs[own:]]


def as_text(outputs):
    parts = (
        o.get("text") or "\n".join(o.get("traceback", [])) or o.data["text/plain"] for o in outputs
    )
    return "".join(parts)


def test_top_to_bottom_and_then_a_readers_edits(trained, tmp_path):
    smoothed = replaced(listing("batch_loss"), "y.flatten()", "y.flatten(), label_smoothing=EPS")
    relu = replaced(
        listing("FeedForward").split("\n\n\n")[0],
        'F.gelu(self.up(x), approximate="tanh")',
        "self.up(x).relu()",
    )
    interrupt = """
import signal
from ch05.training.autosave import Autosave
real = Autosave.advance
Autosave.advance = lambda self, n: (n == 13 and signal.raise_signal(2), real(self, n))[1]
chapter.train(run=%r)"""
    folder = str(tmp_path / "broken")
    outputs, later = execute(
        f"{smoothed}\nEPS = 0.1\nchapter.train()",
        "EPS = 0.2\nchapter.train()",
        f"{listing('batch_loss')}\nchapter.train()",
        f"{relu}\nchapter.decoding()",
        "chapter.train()",
        "del FeedForward, Block, GPT\nchapter.train(lr=-1)",
        interrupt % folder,
        f"Autosave.advance = real\nchapter.train(run={folder!r})",
    )
    runs = sorted((tmp_path / "runs").iterdir())
    assert_same_run(runs[0], trained)
    text, last = as_text(outputs), losses(trained)[-1]
    assert (
        "0.6918 = 0.6918" in text
        and f"step   30  epoch {last[1]:2}  training {last[2]:6.3f}" in text
    )
    assert read_run(trained).samples[30] in text and "You have edited" not in text
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    assert "already finished" in run_script(TRAIN, *TINY).out

    assert all("You have edited EPS, batch_loss" in said for said in later[:2])
    assert "already finished" in later[2] and "Train it first" in later[3]
    assert "You have edited FeedForward.forward" in later[4]
    assert len({losses(run)[-1] for run in runs}) == 4
    assert later[5] == "lr must be a number above 0"
    assert "Saved at step 13" in later[6] and "Resuming after step 13" in later[7]
    assert_same_run(tmp_path / "broken", trained)


@pytest.fixture
def lab_page(tmp_path):
    sync_api = pytest.importorskip("playwright.sync_api")
    pytest.importorskip("jupyterlab")
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    source = replaced(TINY_NOTEBOOK, 'SOURCE = \\"\\"', f"SOURCE = {ROOT.as_posix()!r}")
    (tmp_path / "chapter.ipynb").write_text(source, encoding="utf-8")
    homes = {
        f"JUPYTER{name}_DIR": str(tmp_path / name)
        for name in ("_RUNTIME", "_CONFIG", "LAB_WORKSPACES", "LAB_SETTINGS")
    }
    options = [
        "--no-browser",
        "--ip=127.0.0.1",
        "--port=0",
        "--expose-app-in-browser",
        "--LabApp.news_url=",
        "--LabApp.extension_manager=readonly",
    ]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    options += ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | homes) as lab:
        try:
            while not (pages := list(tmp_path.glob("_RUNTIME/jpserver-*-open.html"))):
                assert lab.poll() is None
                time.sleep(0.2)
            info = json.loads(
                pages[0].with_name(pages[0].name.replace("-open.html", ".json")).read_bytes()
            )
            with sync_api.sync_playwright() as playwright:
                page = playwright.chromium.launch(executable_path=browser).new_page(
                    viewport={"width": 1400, "height": 12000}
                )
                page.set_default_timeout(120_000)
                page.goto(f"{info['url']}lab/tree/chapter.ipynb?token={info['token']}")
                yield page, sync_api.expect
        finally:
            lab.terminate()


def test_in_a_browser(lab_page, trained, sample):
    page, expect = lab_page
    page.get_by_text("| Idle").wait_for()
    page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
    page.locator(".panel-attention .token").first.wait_for()
    panel, model = page.locator(".panel-next-token"), load_model(trained)

    def expect_shown(ids, decoding):
        logits = model(ids[None])[0, -1]
        probs = decoding.probabilities(logits)
        summary = f"survive: {(probs > 0).sum():,}. Entropy: {entropy(probs):.2f}"
        expect(panel).to_contain_text(summary, timeout=30_000)
        expect(panel).to_contain_text(f"{probs.max():.4f}")
        return logits.topk(2).indices

    ids = encode(sample.prompt)
    expect_shown(ids, Decoding(1.0))
    top_k = panel.locator(".noUi-handle").nth(1)
    for k in (1, 2, 3):
        top_k.press("ArrowRight")
        top = expect_shown(ids, Decoding(1.0, k))
    panel.locator(".token-button").nth(1).click()
    ids = torch.cat([ids, top[1:]])
    expect(panel.locator("textarea")).to_have_value(spell(ids))
    expect_shown(ids, Decoding(1.0, 3))

    for name in ("surprise", "attention"):
        page.locator(f".panel-{name} textarea").fill(AWKWARD)
        expect(page.locator(f".panel-{name} .mathjax_ignore")).to_have_text(AWKWARD, timeout=30_000)
    assert page.evaluate("window.hacked") is None
    assert page.locator(".jp-OutputArea mjx-container").count() == 0
