import json
import re

from ch05.experiments.verdict import difference
from ch05.storage.folders import read_run

import pytest
from helpers import TINY, TRAIN, refusal, run_script

COMPARE = "ch05/compare.py", *TINY, "--max-steps", 20, "--seeds", 2


def row(name, out):
    return re.search(rf"\n{name} +(\d+\.\d+) +(.*?) *\n", out).groups()


def test_welchs_interval_by_hand():
    # Both variances are 1, so the standard error is sqrt(2/3), with 4 degrees of freedom.
    found = difference([4, 5, 6], [1, 2, 3])
    assert found == pytest.approx((3, 3 - 2.776 * 0.8165, 3 + 2.776 * 0.8165), abs=1e-3)
    assert (found.verdict, difference([1, 2, 3], [4, 5, 6]).verdict) == ("worse", "better")


@pytest.mark.parametrize("baseline", [[5.61, 5.63, 5.66], [5.0, 5.0, 5.0]])
def test_rounding_gets_no_verdict(baseline):
    assert difference([loss + 1e-5 for loss in baseline], baseline).verdict == "cannot tell"


def test_settings_are_compared_and_finished_seeds_are_reused(tmp_path):
    out = run_script(*COMPARE, "--lr", 0.001, 0.01).out
    assert "train: 4 of 4" in out and row("lr 0.01", out)[1].endswith("better")
    files = list((tmp_path / "runs").rglob("*.*"))
    assert sorted(file.suffix for file in files) == [".json"] * 4 + [".png"]
    next(file for file in files if file.suffix == ".json").write_text("{")
    again = run_script(*COMPARE, "--lr", 0.01, 0.001).out
    assert "train: 1 of 4" in again and row("lr 0.001", again)[1].endswith("worse")

    run_script(TRAIN, "--quick", *TINY, "--max-steps", 20, "--run", tmp_path / "one")
    curve = [row.val_loss for row in read_run(tmp_path / "one").history]
    kept = [json.loads(f.read_bytes())["answer"]["curve"] for f in files if f.suffix == ".json"]
    assert any([loss for _, loss in own] == pytest.approx(curve, abs=1e-4) for own in kept)


def test_an_edit_is_compared_with_the_unedited_code_by_plain_cross_entropy(checkout):
    checkout.edit("gpt.py", "y.flatten())", "y.flatten()) * 2")  # AdamW hardly notices
    out = checkout.python(*COMPARE).stdout
    (before, _), (after, verdict) = row("unedited", out), row("your edit", out)
    assert float(after) == pytest.approx(float(before), abs=0.02) and "cannot tell" in verdict

    checkout.edit(
        "03_train.py",
        "    show_start(",
        "    torch.optim.AdamW.step = lambda _: 0\n    show_start(",
    )
    out = checkout.python(*COMPARE).stdout
    assert "train: 2 of 4" in out and row("your edit", out)[1].endswith("worse")
    assert "your edit: No weight ever moved" in out

    checkout.edit("loader.py", "0.9 *", "0.95 *")
    assert "validation tokens differ" in checkout.python(*COMPARE).stdout
    checkout.edit("gpt.py", "B, T, _ = x.shape", "B, T = x.shape")
    said = checkout.python(*COMPARE).stderr
    assert "B, T = x.shape" in said and str(checkout.root / "ch05" / "gpt.py") in said


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "nothing to compare"),
        (["--seeds", 1], "--seeds"),
        (["--lr", 1, -1, "--text", "sample"], "lr must"),
    ],
)
def test_refusals(options, cause):
    assert cause in refusal("ch05/compare.py", *options)
