"""What the extras that train have in common: flags, loss curves and kept results."""

import json
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from torch import Tensor

from ch05.cli import Flags
from ch05.corpus import Corpus, load_corpus
from ch05.devices import pick_device
from ch05.errors import require
from ch05.extras.recipe import Recipe, train
from ch05.gutenberg import fingerprint
from ch05.paths import replacing, runs_folder
from ch05.report import Report
from ch05.run_folders import text_label
from ch05.schedule import Schedule, Windows
from ch05.settings import Settings

OTHER_NOVELS = ["36", "159", "5230"]
EVALUATIONS = 20
Curve = list[tuple[float, int]]  # (loss, step), so `min` is early stopping


def experiment_flags(doc: str | None, more_text: bool = False, seeds: int = 0) -> Flags:
    flags = Flags(doc).text().settings("seed").device()
    flags.add_argument("--effort", type=float, default=1, help="multiply the number of steps")
    if more_text:
        meaning = "further training text (default: three more novels by Wells)"
        flags.add_argument(
            "--more-text", nargs="+", default=OTHER_NOVELS, metavar="FILE", help=meaning
        )
    if seeds:
        meaning = f"seeds to average over (default: {seeds})"
        flags.add_argument("--seeds", type=int, default=seeds, help=meaning)
    return flags


@dataclass
class Experiment:
    report: Report
    corpus: Corpus
    device: torch.device
    seeds: range
    effort: float

    @classmethod
    def from_flags(cls, report: Report, args: Namespace) -> "Experiment":
        settings, seeds = Settings(seed=args.seed), getattr(args, "seeds", 1)
        require(0 < args.effort <= 1000, "--effort must be above 0 and at most 1000")
        require(seeds >= 1, "--seeds must be at least 1")
        device, corpus = pick_device(args.device), load_corpus(args.text)
        corpus.require_enough_for(settings)
        report.about(corpus)
        return cls(report, corpus, device, range(args.seed, args.seed + seeds), args.effort)

    @cached_property
    def validation(self) -> Windows:
        return Schedule(self.corpus, Settings()).val_windows

    @property
    def folder(self) -> Path:
        return runs_folder() / "extras" / text_label(self.corpus)

    def kept(self, question: str, compute: Callable[[], Any]) -> Any:
        """Each result has a file of its own, so an interrupted script goes on where it stopped."""
        path = self.folder / "results" / f"{fingerprint(question)[:16]}.json"
        if not path.exists():
            result = {"version": 1, "question": question, "answer": compute()}
            with replacing(path) as file:
                file.write(json.dumps(result).encode())
        return json.loads(path.read_bytes())["answer"]

    def curve(self, ids: Tensor, recipe: Recipe, windows: Windows) -> Curve:
        losses, interval = [], max(1, recipe.steps // EVALUATIONS)
        with self.report.progress(recipe.steps) as show_progress:
            for step, model in train(ids, recipe, self.device):
                if (recipe.steps - step) % interval == 0:
                    losses.append((model.loss(*windows), step))
                show_progress(step)
        return losses

    def curves(self, ids: Tensor, recipe: Recipe, windows: Windows) -> list[Curve]:
        """For each seed, the loss on `windows` in the course of training on `ids`."""
        tokens = fingerprint(str([ids.tolist(), windows[1].tolist()]))
        recipes = [recipe.scaled(self.effort).but(seed=seed) for seed in self.seeds]
        return [
            self.kept(f"{seeded} on {tokens}", partial(self.curve, ids, seeded, windows))
            for seeded in recipes
        ]


def summary(losses: list[float]) -> str:
    """The mean over the seeds, and their range."""
    text = f"{mean(losses):.3f}"
    return f"{text} ({min(losses):.3f} to {max(losses):.3f})" if len(losses) > 1 else text
