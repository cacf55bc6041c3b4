import re
from dataclasses import replace

from ch05.evidence import decoding, learning, overfitting
from ch05.evidence.finding import HOLDS, UNTESTED, WRONG
from ch05.storage.folders import find_run

import pytest
import torch
from helpers import refusal, run_script


def test_all_the_claims_end_in_a_table(overfitted):
    code, out = run_script("ch05/claims.py", "--run", overfitted)
    verdicts = dict(re.findall(r"(?s)== (\S+)\. The chapter.*?Verdict: it ([a-z ]+):", out))
    assert code == 0 and len(verdicts) == 9 and out.count("Control") >= 8
    assert {verdicts[name] for name in ("gradient", "zero-grad", "confidence", "loops")} == {HOLDS}
    assert "The chapter's claims, on this run" in out
    assert len(list(overfitted.glob("claim_*.png"))) == 7


def test_an_unknown_claim(trained):
    assert "loops" in refusal("ch05/claims.py", "loop", "--run", trained)


def test_a_wrong_gradient_would_be_noticed(trained, monkeypatch):
    real = learning.batch_loss.__wrapped__

    def off_by_a_percent(*arguments):
        loss = real(*arguments)
        return 1.01 * loss - 0.01 * loss.detach()

    monkeypatch.setattr(learning, "batch_loss", off_by_a_percent)
    assert learning.gradient(find_run(trained)).verdict == WRONG


def test_a_run_that_has_not_overfitted_proves_nothing_about_it(trained):
    run = find_run(trained)
    assert overfitting.confidence(run).verdict == overfitting.memory(run).verdict == UNTESTED


def test_an_overfitted_run_that_kept_its_final_weights_is_not_said_to_be_sound(overfitted):
    run = find_run(overfitted)
    run.keep_as_best(run.model_with("final"), run.step)  # as if early stopping were broken
    finding = overfitting.confidence(run)
    assert finding.verdict == UNTESTED and "not overfitted" not in finding.summary


def with_weights(run, best, final_weights):
    other = replace(run, final_weights=final_weights)
    other.keep_as_best(best, run.best_step)
    return other


def test_verdicts_follow_the_weights(overfitted):
    run = find_run(overfitted)
    swapped = with_weights(run, run.model_with("final"), run.best_weights)
    assert overfitting.confidence(swapped).verdict == WRONG
    blank = run.model_with()
    torch.nn.init.zeros_(blank.head.weight)
    uniform = with_weights(run, blank, run.final_weights)
    unused = 1 - len(run.corpus.train.unique()) / 50257
    assert decoding.tail(uniform).rows[1][1] == f"{unused:.1%}"
    assert decoding.seeds(uniform).rows[0][1:] == ("100.0%", 40)


def test_repetition():
    texts = torch.stack([torch.arange(13), torch.arange(13) % 2])
    assert decoding.repetition(texts) == pytest.approx((0 + 8 / 10) / 2)
