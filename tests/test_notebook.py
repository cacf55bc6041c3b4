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
from ch05.storage.folders import find_run, read_run
from ch05.training import load_model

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


def execute(*more, root=ROOT):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.reads(TINY_NOTEBOOK, 4)
    own = len(notebook.cells)
    notebook.cells += [nbformat.v4.new_code_cell(source) for source in more]
    nbclient.NotebookClient(notebook, allow_errors=True).execute(cwd=root / "ch05")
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
    loss = "F.cross_entropy(logits.flatten(0, 1), y.flatten())"
    by_module = replaced(listing("batch_loss"), "F.cross_entropy", "criterion")
    feed_forward = listing("FeedForward").split("\n\n\n")[0]
    tanh = replaced(
        feed_forward, 'F.gelu(self.up(x), approximate="tanh")', "activation(self.up(x))"
    )
    logging = replaced(
        listing("training_steps"), "yield loss.detach()", "yield losses.append(loss.item())"
    )
    interrupt = """
import signal, threading, time
def later():
    for _ in range(2):
        time.sleep(0.5), signal.raise_signal(2)
def training_steps(*arguments):
    threading.Thread(target=later).start()
    while True: pass
    yield
chapter.train()"""
    assert loss in listing("batch_loss")
    outputs, later = execute(
        f"{by_module}\ncriterion = nn.CrossEntropyLoss(label_smoothing=0.1)\nchapter.train()",
        "criterion = nn.CrossEntropyLoss(label_smoothing=0.2)\nchapter.train()",
        f"{listing('batch_loss')}\nchapter.train()",
        f"{tanh}\nactivation = torch.tanh\nchapter.decoding()",
        "chapter.train(); chapter.decoding()",
        f"{feed_forward}\n{logging}\nlosses = []\nchapter.train(); chapter.overfitting()",
        "chapter.train(lr=-1)",
        interrupt,
        "del training_steps\nF.gelu = lambda x, **_: x.sin()\nchapter.train()",
    )
    runs = sorted(run for run in (tmp_path / "runs").glob("sample*") if (run / "loss.png").exists())
    (unedited,) = (run for run in runs if "_edit-" not in run.name)
    assert_same_run(unedited, trained)
    text, last = as_text(outputs), losses(trained)[-1]
    assert "0.6918" in text and f"step   30  epoch {last[1]:2}  training {last[2]:6.3f}" in text
    assert read_run(trained).samples[30] in text and "You have edited" not in text
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    assert "already finished" in run_script(TRAIN, *TINY).out

    assert all("You have edited batch_loss" in said for said in later[:2])
    assert "already finished" in later[2] and "Train again" in later[3]
    for said in later[4:6]:
        folder = re.search(r"into (\S+_edit-\S+)", said)[1]
        assert f"Run: {folder} " in said and "other code" not in said
    assert len(runs) == 6 and len({losses(run)[-1] for run in runs}) == 5
    assert later[6] == "lr must be a number above 0"
    assert "The step had not finished" in later[7] and "You have edited" in later[8]


def test_files_that_change_under_the_kernel(checkout):
    checkout.edit("gpt.py", " / math.sqrt(keys.shape[-1])", "")
    mine = checkout.root / "mine.py"
    mine.write_text("def act(x, **_): return x.sin()")
    feed_forward = replaced(listing("FeedForward"), "F.gelu", "mine.act")
    outputs, later = execute(
        f"import mine\n{feed_forward}\nchapter.train()",
        f"open({str(mine)!r}, 'w').write('def act(x, **_): return x * 99')\nchapter.train()",
        "import importlib\nimportlib.reload(mine)\nchapter.train()",
        root=checkout.root,
    )
    assert "You have edited Attention in ch05/gpt.py, but a cell" in as_text(outputs)
    assert "mine.py has changed" in later[1]
    first, mended = (re.search(r"best weights +(\S+)", said)[1] for said in later[::2])
    assert first != mended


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
