"""One seed of one side of a comparison: 03_train.py's own run, with nothing saved or printed."""

import math
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ch05.gpt import GPT
from ch05.settings import settings_with
from ch05.show import Report, Stepped
from ch05.speed import faster
from ch05.storage import Code, Run, chapter, digest
from ch05.text import load_corpus
from ch05.text.corpus import MEASURED_TOKENS

import torch
import torch.nn.functional as F
from torch import Tensor

PASSAGE = 4608  # tokens. Evenly spaced passages stand for a long validation text


class Trained(BaseException):
    """Ends step 3 before it draws and writes its results."""


class UnsavedRun(Run):
    def save(self) -> None:
        if self.outcome:
            raise Trained


class SilentReport(Report):
    stepped: Stepped

    def progress(self, total: int, done: int = 0) -> Any:
        return nullcontext(self.stepped)


@faster
def summed_loss(model: GPT, x: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(model(x).flatten(0, 1), y.flatten(), reduction="sum")


@torch.no_grad()
def held_out_loss(model: GPT, val: Tensor, length: int) -> float:
    """On the same tokens whatever the windows' length, and by no code that a learner edits."""
    total, tokens = 0.0, 0
    for passage in val.to(model.device).split(PASSAGE)[:: math.ceil(len(val) / MEASURED_TOKENS)]:
        for x, y in zip(passage[:-1].split(length), passage[1:].split(length), strict=True):
            total += summed_loss(model.eval(), x[None], y[None]).item() if len(y) else 0
            tokens += len(y)
    return total / tokens


@dataclass(frozen=True)
class Trial:
    """Names only, so that the code that runs it supplies its own defaults and reads the text."""

    preset: str
    given: dict[str, Any]
    text: list[str]
    encoding: str | None
    device: str
    code: Code

    def __call__(self, stepped: Stepped) -> dict[str, Any]:
        corpus = load_corpus(self.text, self.encoding)
        run = UnsavedRun(Path(), corpus, settings_with(self.preset, self.given), self.code)
        corpus.require_enough_for(run.settings)
        report = SilentReport(self.code)
        report.stepped, report.console.quiet = stepped, True
        with suppress(Trained):
            chapter().main(report, run, torch.device(self.device))
        model = run.model_with("best").to(self.device)
        return {
            "loss": held_out_loss(model, corpus.val, run.settings.context_length),
            "curve": [(row.step, row.cross_entropy) for row in run.history],
            "tokens": digest(corpus.val.tolist()),
            "findings": run.findings,
        }
