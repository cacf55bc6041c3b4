"""All but the first tests need the optional packages: pip install -e '.[notebook-test]'"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from itertools import pairwise

from ch05.evaluation import next_logits
from ch05.files.paths import SAMPLE
from ch05.files.tokenizer import encode, spell
from ch05.gpt import Attention
from ch05.lab import probes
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


def test_surprise_is_each_tokens_loss_given_the_text_before_it(monkeypatch):
    monkeypatch.setattr(lazy_logits, "said", set())
    monkeypatch.setattr(probes, "PAGE", 7)
    model, ids = small_model(), torch.arange(30)
    expected = [F.cross_entropy(next_logits(model, ids[:n]), ids[n]) for n in range(1, 30)]
    starts = probes.page_starts(model, 30)
    pages = [surprises(model, ids, start or 1, end)[0] for start, end in pairwise(starts)]
    torch.testing.assert_close(torch.cat(pages), torch.stack(expected))
    assert len(pages) == 5 and not lazy_logits.said


def test_the_panels(overfitted, tmp_path):
    pytest.importorskip("ipywidgets")
    from ch05.lab.explorer import Explorer

    shutil.copytree(overfitted, tmp_path / "runs/other")
    (explorer := Explorer()).follow(find_run(overfitted))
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


@pytest.fixture
def explorer(trained):
    pytest.importorskip("ipywidgets")
    from ch05.lab.explorer import Explorer

    (explorer := Explorer()).follow(find_run(trained))
    return explorer


def test_weights_that_are_loading_or_fail_to_show_no_figures(explorer, monkeypatch, tiny_gpt2):
    from ch05.lab import explorer as module

    panel, meanwhile = explorer.next_token, []

    def fail():
        meanwhile.append((panel.output.value, panel.bars[0].value))
        raise OSError("no network")

    assert "unused in training" in panel.output.value
    monkeypatch.setattr(module, "load_gpt2", fail)
    explorer.weights.value, ids = module.GPT2, panel.ids
    panel.draw_one.click()
    assert "Loading" in meanwhile[0][0] and meanwhile[0][1] == panel.bars[0].value == ""
    assert all("no network" in each.output.value for each in explorer.panels) and panel.ids is ids
    monkeypatch.setattr(module, "load_gpt2", lambda: tiny_gpt2)
    explorer.load()
    assert "Entropy" in panel.output.value and "unused" not in panel.output.value


def test_a_byte_token_stays_when_one_types_on(explorer):
    panel = explorer.next_token
    start = panel.ids
    panel.append(torch.tensor([564]))  # a space, and two bytes of a curly quote
    panel.prompt.value += " and"
    assert panel.ids.tolist() == [*start, 564, *encode(" and")]
    panel.undo.click(), panel.undo.click()
    assert torch.equal(panel.ids, start)
    panel.top_k.value = 1
    assert "cut, from" in panel.bars[1].value and ",0.3)" in panel.bars[1].value


def test_pages_lose_no_character_and_every_token_has_a_width(explorer):
    panel, shown = explorer.surprise, []
    panel.text.value = text = "時間“過”" * 60
    for number in range(1, panel.page.max + 1):
        panel.page.value = number
        shown += re.findall(r'class="token"[^>]*>([^<]*)<', panel.output.value)
    assert panel.page.max > 1 and all(shown) and len(shown) == len(encode(text))
    assert "".join(shown).replace("◌", "") == text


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
        o.get("text") or "\n".join(o.get("traceback", [])) or o.data["text/plain"] + "\n"
        for o in outputs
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


def test_the_chapters_other_calls(tmp_path):
    (tmp_path / "mine.txt").write_text(SAMPLE.read_text("utf-8")[500:], "utf-8")
    smoothed = replaced(listing("batch_loss"), "y.flatten()", "y.flatten(), label_smoothing=0.9")
    _, later = execute(
        "chapter.train(weight_decay=1); print(explorer.name.value)",
        "chapter.train(run='x', max_steps=3)",
        f"{smoothed}\nchapter.compare(seeds=2)",
        "chapter.check(13)",
        f"Chapter({str(tmp_path / 'mine.txt')!r});",
        "Chapter(max_step=3)",
    )
    assert (
        "_edit" not in later[0]
        and "already finished" in run_script(TRAIN, *TINY, "--weight-decay", 1).out
    )
    assert f"of {find_run('last').folder.name}" in later[0]
    assert "larger max_steps=" in later[1] and "--" not in later[1] and find_run("x").step == 3
    assert re.search(r"your edit .* worse", later[2]) and "e13_top_k.py: not started" in later[3]
    assert "Text: mine.txt" in later[4] and "there is no setting max_step" in later[5]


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
        tokens = page.locator(f".panel-{name} .token")
        expect(tokens).to_have_count(len(encode(AWKWARD)), timeout=30_000)
        assert "".join(tokens.all_text_contents()).replace("◌", "") == AWKWARD
        tokens.nth(1).click()
        expect(page.locator(f".panel-{name}")).to_contain_text('"script" (outlined)')
        page.locator(f".panel-{name} .choose-token input").press("ArrowUp")
        expect(page.locator(f".panel-{name}")).to_contain_text('">" (outlined)')

    panel.locator("select").press("r")
    page.set_viewport_size({"width": 800, "height": 12000})
    page.wait_for_timeout(1000)
    assert page.locator(".jp-RawCell").count() == 0
    tracks = page.locator(".ch05-panel .slider-container").all()
    assert len(tracks) == 15 and all(track.bounding_box()["width"] > 60 for track in tracks)
    assert page.evaluate("window.hacked") is None
    assert page.locator(".jp-OutputArea mjx-container").count() == 0


def test_the_report_opens_offline_and_text_stays_text(checkout, tmp_path):
    sync_api = pytest.importorskip("playwright.sync_api")
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    checkout.edit("gpt.py", "import math", f"import math\nNOTE = {'</section>' + AWKWARD!r}")
    checkout.python("-m", "ch05", *TINY, "--run", tmp_path / "run")
    checkout.python("ch05/05_decoding.py", "--run", "last", "--prompt", AWKWARD)
    alone = shutil.move(tmp_path / "run/report.html", tmp_path / "handed in.html")
    with sync_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page(offline=True)
        page.goto(alone.as_uri())
        text = page.inner_text("body")
        assert (
            page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
        )
        assert page.locator("script, b").count() == 0
    for expected in (
        "weight_decay",
        "+NOTE = ",
        "Watching it learn",
        "Perplexity",
        "[greedy]",
        AWKWARD,
    ):
        assert expected in text
    assert str(tmp_path) not in text
