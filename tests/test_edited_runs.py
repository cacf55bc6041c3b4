"""A learner edits a checkout and runs the same command."""

import ast
import json
import re
import shutil
import subprocess
from graphlib import TopologicalSorter

from ch05.storage import code
from ch05.storage.folders import read_run

import pytest
from helpers import ROOT, TINY, TRAIN, Checkout, losses, replaced

SMOOTHING = "gpt.py", "y.flatten())", "y.flatten(), label_smoothing=0.3)"
RMS_NORM = "gpt.py", "nn.LayerNorm", "nn.RMSNorm"
FORWARD = "        T, limit ="
PRINT = "gpt.py", FORWARD, '        print("in forward")\n' + FORWARD
DECODE = "ch05/05_decoding.py", "--temperature", 0, "--tokens", 30
READ_BY_LEARNERS = ["gpt.py", "loader.py", "sampling.py", "evaluation.py", "settings.py"]
READ_BY_LEARNERS += [path.name for path in ROOT.glob("ch05/0*.py")]


def code_after(*changes, **new_files):
    sources = code.read_sources() | {f"ch05/{name}.py": text for name, text in new_files.items()}
    for name, old, new in changes:
        sources[f"ch05/{name}"] = replaced(sources[f"ch05/{name}"], old, new)
    return code.code_of(sources)


def test_the_released_code_has_no_edits():
    ours = {name: code.read_sources()[name] for name in code.release()[1]}
    assert ours == code.release()[1], "after a change of ours, run scripts/release.py"
    assert {p.relative_to(ROOT).as_posix() for p in ROOT.glob("ch05/**/*.py")} <= ours.keys()


def test_comments_docstrings_formatting_and_other_files_are_no_edit():
    assert code.present_code() == code_after(
        ("gpt.py", FORWARD, '        """Doc."""\n        # hm\n        (T, limit) ='),
        ("05_decoding.py", "10, 0.9", "5, 0.5"),
        scratch="print(",
    )


@pytest.mark.parametrize(
    "change",
    [
        PRINT,
        ("03_train.py", "optimizer.step()", "print(optimizer.step())"),
        ("03_train.py", "optimizer.step()", "show_it(optimizer.step())"),
        ("text/corpus.py", "split(self.ids)[1]", "split(self.ids)[0]"),
        ("files/text.py", "piece.strip() for", "piece.lower() for"),
        ("training/dropout.py", "ROUNDS = 9", "ROUNDS = 10"),
    ],
)
def test_an_edit_is_other_code(change):
    edited = code_after(change)
    assert edited.edited == (f"ch05/{change[0]}",) and change[2].split("\n")[0] in edited.patch
    assert edited.digest != code.present_code().digest


def test_after_an_edit_a_learners_own_module_counts():
    assert (
        code_after(PRINT, mine="SLOPE = 2\n").digest != code_after(PRINT, mine="SLOPE = 3\n").digest
    )


@pytest.mark.parametrize("name", READ_BY_LEARNERS)
def test_every_function_that_a_learner_reads_is_on_the_real_path(checkout, name):
    """With a finished run at hand, which must not be shown in place of the edit's result."""
    options = *TINY, "--max-steps", "2"
    checkout.train(*options)
    with (checkout.root / "ch05" / name).open("a") as file:
        file.write("def never_called(): pass")
    steps = {"01": [], "02": TINY[:2], "04": ["--run", "last"], "05": ["--run", "last"]}
    commands = [[TRAIN, *options], ["ch05/__main__.py", *options]]
    if name[:2] in steps:
        commands = [[f"ch05/{name}", *steps[name[:2]]]]
    commands += [[DECODE[0], "--run", "last", "--tokens", "1"]] * (name[:2] == "05")
    result = checkout.python(
        ROOT / "tests/edit_each.py", f"ch05/{name}", *map(json.dumps, commands)
    )
    assert (result.returncode, result.stdout.split()) == (0, ["never_called"]), result.stderr


def test_an_edit_to_the_text_takes_effect(checkout, tmp_path, sample):
    checkout.edit("loader.py", "encoding))", "encoding)).lower()")
    checkout.edit("loader.py", "0.9 *", "0.8 *")
    checkout.train("--run", tmp_path / "lower")
    corpus = read_run(tmp_path / "lower").corpus  # by the unedited code
    assert corpus.text == sample.text.lower() and len(corpus.train) == int(0.8 * len(corpus.ids))


def test_an_edit_trains_beside_the_old_run_and_is_kept_as_a_patch(checkout, tmp_path):
    checkout.train()
    (old,) = (tmp_path / "runs").glob("sample*")
    (checkout.root / "ch05/my norm.py").write_text("unused = 1")
    (checkout.root / "mine.py").write_text("from torch.nn import RMSNorm as Norm")
    checkout.edit(*SMOOTHING)
    checkout.edit("gpt.py", "nn.LayerNorm", "Norm")
    checkout.edit("gpt.py", "import math", "import math\nfrom mine import Norm")
    out = checkout.train()
    (new,) = set((tmp_path / "runs").glob("sample*")) - {old}
    assert "_edit-" in new.name and "+from mine import Norm" in out and f"Beside {old.name}" in out
    assert "already finished" in checkout.train()
    checkout.train("--run", tmp_path / "plain", CH05_PLAIN="1")
    for ours, plain in zip(losses(new), losses(tmp_path / "plain"), strict=True):
        assert ours == pytest.approx(plain, abs=1e-4)

    assert "other code" in checkout.python(TRAIN, *TINY, "--run", old, "--restart").stderr
    assert "has other layers" in checkout.python(*DECODE, "--run", old).stderr
    assert "You edited" in checkout.python("-m", "ch05", "--check").stderr

    friend = Checkout(tmp_path / "friend")
    assert "edits.txt" in friend.python(*DECODE, "--run", new).stderr
    git = shutil.which("git") or pytest.skip("needs git")
    subprocess.run([git, "apply", new / "edits.txt"], cwd=friend.root, check=True)
    said = friend.python(*DECODE, "--run", new).stdout
    assert read_run(new).samples[30] in said and "other code" not in said


def test_steps_4_and_5_pick_the_run_of_the_present_model(checkout, tmp_path, novel):
    checkout.edit("settings.py", "max_steps=350", "max_steps=2")
    checkout.python(TRAIN, "--quick", "--device", "cpu")
    (old,) = (tmp_path / "runs").glob("time*")
    checkout.edit(*RMS_NORM)
    assert "Train again" in checkout.python(*DECODE, "--quick").stderr
    checkout.python(TRAIN, "--quick", "--device", "cpu")
    (new,) = set((tmp_path / "runs").glob("time*")) - {old}
    assert f"Run: {new} " in checkout.python(*DECODE, "--quick").stdout
    checkout.edit("gpt.py", "nn.RMSNorm", "nn.LayerNorm")
    checkout.edit(*PRINT)
    said = checkout.python("ch05/04_overfitting.py", "--quick").stdout
    assert f"Run: {old} " in said and "in forward" in said and "Does it copy?" in said


BUILT = "    return model\n"
IN_NEW_MODEL = {
    "a hook": "    model.final_norm.register_forward_hook(lambda m, i, o: o * 2)\n",
    "another mask": "    model.blocks[0].attention.mask += torch.full((72, 72), -1e9).tril(-3)\n",
    "LoRA": """    class LoRA(torch.nn.Module):
        def __init__(self, base):
            super().__init__()
            self.base, self.a, self.b = base, torch.nn.Linear(8, 2), torch.nn.Linear(2, 24)
        def forward(self, x):
            return self.base(x) + self.b(self.a(x))
    model.blocks[0].attention.qkv = LoRA(model.blocks[0].attention.qkv)
""",
}


@pytest.mark.parametrize("name", IN_NEW_MODEL)
def test_later_steps_read_the_model_that_new_model_builds(checkout, trained, tmp_path, name):
    checkout.edit("03_train.py", BUILT, IN_NEW_MODEL[name] + BUILT)
    checkout.train("--run", tmp_path / "run")
    said = checkout.python("ch05/04_overfitting.py", "--run", tmp_path / "run").stdout
    perplexity = re.search(r"Perplexity.*?\(best\) +\S+ +([\d,]+)", said, re.DOTALL)[1]
    expected = 2.718281828 ** losses(tmp_path / "run")[-1][3]
    assert float(perplexity.replace(",", "")) == pytest.approx(expected, abs=0.51)
    assert "do not belong" in checkout.python(*DECODE, "--run", trained).stderr


def test_a_release_that_changes_the_model_reads_no_old_weights(checkout, trained, tmp_path):
    format_2 = shutil.copytree(ROOT / "tests/format_2/finished", tmp_path / "format_2")
    # Format 2 has only a loss to go by, which a tiny model's attention hardly changes.
    for old, cut in [
        (trained, " / math.sqrt(keys.shape[-1])"),
        (format_2, " + self.position_embedding(positions)"),
    ]:
        checkout.edit("gpt.py", cut, "")
        assert checkout.python("scripts/release.py").returncode == 0
        assert "do not belong" in checkout.python(*DECODE, "--run", old).stderr
    folder = shutil.copytree(trained, tmp_path / "old")
    assert "other code" in checkout.python(TRAIN, *TINY, "--run", folder).stderr


def test_a_loss_that_depends_on_more_than_the_code_is_trained_again(checkout):
    checkout.edit("gpt.py", "y.flatten())", "y.flatten(), label_smoothing=float(os.getenv('EPS')))")
    checkout.edit("gpt.py", "import math", "import math, os")
    checkout.train(EPS="0.1")
    assert "already finished" not in checkout.train(EPS="0.2")
    assert "already finished" in checkout.train(EPS="0.1")


def test_a_file_that_is_saved_during_the_imports_is_not_taken_for_the_code(checkout):
    late = "import ch05.gpt, runpy, sys; open('ch05/gpt.py', 'a').write('x = 1')"
    late += "; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    assert "gpt.py was saved after" in checkout.python("-c", late, TRAIN, *TINY).stderr


def test_a_script_in_another_copy_is_refused(checkout):
    assert "would do nothing" in checkout.python(TRAIN, *TINY, PYTHONPATH=str(ROOT)).stderr


def test_a_compiled_model_trains_as_the_plain_one(checkout, tmp_path):
    options = "--max-steps", 100, "--run"
    checkout.train(*options, tmp_path / "plain")
    checkout.edit("03_train.py", BUILT, "    return torch.compile(model, backend='aot_eager')\n")
    checkout.train(*options, tmp_path / "compiled")
    for ours, plain in zip(losses(tmp_path / "compiled"), losses(tmp_path / "plain"), strict=True):
        assert ours == pytest.approx(plain, abs=1e-3)
    assert checkout.python(*DECODE, "--run", tmp_path / "compiled").returncode == 0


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
    checkout.edit("03_train.py", "optimizer.step()", "pass")
    after = checkout.python(*command).stdout.partition("Nothing")[2]
    assert before and after and before != after


def test_imports_go_one_way():
    layers = ["errors", "speed", "files", "sampling", "gpt", "loader", "settings", "evaluation"]
    layers += ["text", "models", "storage", "training", "show"]
    imports = {}
    for path in (ROOT / "ch05").rglob("*.py"):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        nodes = ast.walk(ast.parse(path.read_bytes()))
        found = {
            f"{node.module}.{alias.name}"
            if (ROOT / node.module.replace(".", "/") / f"{alias.name}.py").exists()
            else node.module
            for node in nodes
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        imports[name] = {module for module in found if module.startswith("ch05.")}

    def height(module):
        part = [*module.split("."), ""][1]
        return layers.index(part) if part in layers else len(layers)

    for name, used in imports.items():
        assert all(height(module) <= height(name) for module in used), name
        assert not name.startswith("ch05.speed") or all(m.startswith("ch05.speed") for m in used)
    TopologicalSorter(imports).prepare()  # raises on a cycle
