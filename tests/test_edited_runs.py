"""A learner edits a checkout and runs the same command."""

import ast
from graphlib import TopologicalSorter

from ch05.training import definitions, edits
from ch05.training.folders import read_run

import pytest
from helpers import ROOT, TINY, TRAIN, assert_same_run, losses

OPTIMIZER = "    optimizer = make_optimizer(model, settings)\n"
LOOP = "    for _epoch in range(epochs):\n"
STEP = "            optimizer.step()"
YIELD = "            yield loss.detach()\n"
MEASURE = "            if step.measure_on:"
SMOOTHING = "gpt.py", "y.flatten())", "y.flatten(), label_smoothing=0.3)"
RMS_NORM = "gpt.py", "nn.LayerNorm", "nn.RMSNorm"
INTERRUPTED = """
import runpy, signal, sys
from ch05.training.autosave import Autosave
real = Autosave.advance
Autosave.advance = lambda self, n: (n == 23 and signal.raise_signal(2), real(self, n))[1]
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.fixture
def edits_after(checkout, monkeypatch):
    def read(*changes):
        for change in changes:
            checkout.edit(*change)
        definitions.read_module.cache_clear()
        return edits.present_edits()

    monkeypatch.setattr(definitions, "PACKAGE", checkout.root / "ch05")
    yield read
    definitions.read_module.cache_clear()


def test_the_released_code_has_no_edits():
    assert edits.snapshot() == edits.released(), "after a change of ours, run scripts/release.py"


def test_comments_formatting_printing_and_flags_are_no_edit(edits_after):
    assert not edits_after(
        (
            "gpt.py",
            "        T, limit =",
            '        """Doc."""\n        print(idx.shape)  # hm\n        (T, limit) =',
        ),
        (
            "gpt.py",
            "def initialize(layer: nn.Module)",
            "def unused(): ...\ndef initialize(\n    layer,\n)",
        ),
        ("03_train.py", YIELD, "            if loss > 1:\n                print(loss)\n" + YIELD),
        ("03_train.py", ".training()", ".training().reading()"),
        ("settings.py", "windows in a batch", "how many at once"),
    )


@pytest.mark.parametrize(
    ("change", "part", "names"),
    [
        (("gpt.py", " / math.sqrt(keys.shape[-1])", ""), "model", ["Attention.forward"]),
        (("gpt.py", "std=0.02", "std=0.2"), "model", ["initialize"]),
        (("gpt.py", "class Block", "nn.Dropout = nn.Identity\nclass Block"), "model", ["gpt.py"]),
        (SMOOTHING, "training", ["batch_loss"]),
        (("loader.py", "0.9 *", "0.8 *"), "training", ["split"]),
        (("loader.py", "drop_last=shuffle", "drop_last=False"), "training", ["make_loader"]),
        (("settings.py", "4e-4", "1e-3"), "training", ["Settings.lr"]),
        (("03_train.py", "optimizer.zero_grad()", "pass"), "training", ["training_steps"]),
        (("training/dropout.py", "ROUNDS = 9", "ROUNDS = 10"), "training", ["ROUNDS"]),
        (("sampling.py", "logits / temperature", "logits"), "sampling", ["apply_temperature"]),
    ],
)
def test_an_edit_is_named(edits_after, change, part, names):
    found = edits_after(change)
    assert list(getattr(found, part)) == names
    assert list(found.of_weights) == (names if part != "sampling" else [])


@pytest.mark.parametrize("use", ["from mine import act", "import mine; act = mine.act"])
def test_a_learners_own_module_counts(checkout, edits_after, use):
    (checkout.root / "ch05/mine.py").write_text("SLOPE = 2\ndef act(x, **_): return x * SLOPE")
    first = edits_after(
        ("gpt.py", "F.gelu", "act"), ("gpt.py", "import math", f"import math\n{use}")
    )
    assert edits_after(("mine.py", "2", "3")).differences(first) == ["SLOPE"]


def test_an_edit_trains_beside_the_old_run_and_takes_effect_everywhere(checkout, tmp_path):
    checkout.train()
    (old,) = (tmp_path / "runs").iterdir()
    checkout.edit(*SMOOTHING)
    checkout.edit(*RMS_NORM)
    checkout.edit("gpt.py", "cfg.vocab_size, bias=False", "cfg.vocab_size")
    out = checkout.train()
    (new,) = set((tmp_path / "runs").iterdir()) - {old}
    assert (
        new.name.startswith(f"{old.name}_edit-")
        and "label_smoothing=0.3" in (new / "edits.txt").read_text()
    )
    assert "You have edited Block.__init__, GPT.__init__, batch_loss" in out
    assert f"Beside {old.name}" in out and "The curves show your batch_loss" in out
    assert read_run(new).final_weights["head.bias"].abs().max() > 0.01
    checkout.train("--run", tmp_path / "plain", CH05_PLAIN="1")
    for ours, plain in zip(losses(new), losses(tmp_path / "plain"), strict=True):
        assert ours == pytest.approx(plain, abs=1e-4)
    assert read_run(new).samples == read_run(tmp_path / "plain").samples

    refused = checkout.python(TRAIN, *TINY, "--run", old).stderr
    assert refused.startswith("Error:") and "batch_loss" in refused
    refused = checkout.python("ch05/05_decoding.py", "--run", old).stderr
    assert refused.startswith("Error:") and "GPT.__init__" in refused and new.name in refused
    assert "batch_loss" in checkout.python("-m", "ch05", "--check").stderr


def test_steps_4_and_5_pick_the_run_of_the_present_code(checkout, tmp_path, novel):
    checkout.edit("settings.py", "max_steps=350", "max_steps=2")
    checkout.python(TRAIN, "--quick", "--device", "cpu")
    checkout.edit(*RMS_NORM)
    assert (
        "Run ch05/03_train.py --quick" in checkout.python("ch05/05_decoding.py", "--quick").stderr
    )
    checkout.python(TRAIN, "--quick", "--device", "cpu")
    old, new = sorted((tmp_path / "runs").iterdir())
    assert f"Run: {new} " in checkout.python("ch05/05_decoding.py", "--quick").stdout
    checkout.edit("gpt.py", "nn.RMSNorm", "nn.LayerNorm")
    assert f"Run: {old} " in checkout.python("ch05/05_decoding.py", "--quick", "--seed", 1).stdout


def test_an_edit_to_sampling_keeps_the_weights_and_drops_the_stored_samples(checkout, finished):
    checkout.edit("gpt.py", "logits.argmax(", "logits.argmin(")
    checkout.edit("sampling.py", "logits / temperature", "logits * 0")
    out = checkout.train("--run", finished)
    assert "already finished" in out and "[step 30]" not in out
    assert (
        "0.3333  0.3333  0.3333" in checkout.python("ch05/05_decoding.py", "--run", finished).stdout
    )


ADDITIONS = {
    "a scheduler in the loop, a counter, and no zero_grad": [
        (LOOP, "    decay, n = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5), 0\n" + LOOP),
        (
            STEP,
            "            n += 1\n            optimizer.param_groups[0]['eps'] = 1e-4 * n\n" + STEP,
        ),
        (YIELD, YIELD + "        decay.step()\n"),
        ("optimizer.zero_grad()", "x = x + 0"),
    ],
    "a scheduler around the loop, another optimizer, and noise": [
        ("torch.optim.AdamW(", "torch.optim.RMSprop("),
        (", fused=fused(model.device)", ", momentum=0.5"),
        (OPTIMIZER, OPTIMIZER + "    decay = torch.optim.lr_scheduler.StepLR(optimizer, 7, 0.5)\n"),
        (MEASURE, "            step.number and decay.step()\n" + MEASURE),
        ("batch_loss(model, x, y)", "batch_loss(model, x * (torch.rand(x.shape) > 0.2), y)"),
    ],
    "momentum by hand": [
        (LOOP, "    speeds = {p: torch.zeros_like(p) for p in model.parameters()}\n" + LOOP),
        (STEP, "            for p in speeds: p.data -= speeds[p].mul_(0.9).add_(p.grad)"),
    ],
}


@pytest.mark.parametrize("name", ADDITIONS)
def test_what_a_learner_adds_is_resumed(checkout, tmp_path, trained, name):
    for old, new in ADDITIONS[name]:
        checkout.edit("03_train.py", old, new)
    checkout.edit(
        "gpt.py",
        "self.up = nn.Linear(cfg.emb_dim, 4 * cfg.emb_dim)",
        "self.up = nn.Sequential(nn.Dropout(0.3), nn.Linear(cfg.emb_dim, 4 * cfg.emb_dim))",
    )
    checkout.train("--run", tmp_path / "unbroken")
    stopped = checkout.python("-c", INTERRUPTED, TRAIN, *TINY, "--run", tmp_path / "broken")
    assert stopped.returncode == 130, stopped.stderr
    assert "Resuming after step 23" in checkout.train("--run", tmp_path / "broken")
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")
    assert losses(tmp_path / "broken") != losses(trained)


@pytest.mark.parametrize(
    "bug", ["x.T.view(-1)", "x[..., None] + x.new_zeros(()).expand(10**12)", "open('mine.txt')"]
)
def test_a_learners_bug_gets_its_traceback(checkout, bug):
    checkout.edit(
        "gpt.py", "        B, T, _ = x.shape", f"        {bug}\n        B, T, _ = x.shape"
    )
    said = checkout.python(TRAIN, *TINY).stderr
    assert "Traceback" in said and bug in said and str(checkout.root) in said


def test_the_extras_show_no_row_of_other_code(checkout):
    command = "ch05/extras/ablation.py", *TINY[:4], "--effort", 0.005, "--seeds", 1
    before = checkout.python(*command).stdout.partition("Nothing")[2]
    checkout.edit("03_train.py", STEP, "            pass")
    after = checkout.python(*command).stdout.partition("Nothing")[2]
    assert before and after and before != after


def test_imports_go_one_way():
    layers = ["errors", "speed", "files", "sampling", "gpt", "loader", "settings", "evaluation"]
    layers += ["training", "show"]
    imports = {}
    for path in (ROOT / "ch05").rglob("*.py"):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        nodes = ast.walk(ast.parse(path.read_bytes()))
        found = (node.module for node in nodes if isinstance(node, ast.ImportFrom))
        imports[name] = {module for module in found if module.startswith("ch05.")}

    def height(module):
        part = [*module.split("."), ""][1]
        return layers.index(part) if part in layers else len(layers)

    for name, used in imports.items():
        assert all(height(module) <= height(name) for module in used), name
        assert not name.startswith("ch05.speed") or all(m.startswith("ch05.speed") for m in used)
    TopologicalSorter(imports).prepare()  # raises on a cycle
