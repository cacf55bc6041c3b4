"""What the extras that train have in common: flags, loss curves and kept results."""

import hashlib
from argparse import Namespace
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice, product
from pathlib import Path
from statistics import mean

from ch05.errors import require
from ch05.experiments.workers import Job, kept, run_all
from ch05.extras.parts.recipe import Curve, Recipe, curve
from ch05.files.paths import runs_folder
from ch05.loader import Windows
from ch05.settings import Settings
from ch05.show import Flags, Report, pick_device, settings_from
from ch05.storage import digest
from ch05.storage.code import bare, present_code, present_sources, release, require_as_imported
from ch05.storage.folders import text_label
from ch05.text import Corpus, load_corpus

import torch
from torch import Tensor

OTHER_NOVELS = ["36", "159", "5230"]
WORTH_A_PROCESS = 300  # steps in all


def experiment_flags(doc: str | None, more_text: bool = False, seeds: int = 0) -> Flags:
    flags = Flags(doc).text().settings("seed").device()
    flags.add_argument("--effort", type=float, default=1, help="multiply the number of steps")
    if more_text:
        meaning = "further training text (default: three more novels by Wells)"
        flags.add("--more-text", nargs="+", default=OTHER_NOVELS, metavar="FILE", help=meaning)
    if seeds:
        meaning = f"seeds to average over (default: {seeds})"
        flags.add("--seeds", type=int, default=seeds, help=meaning)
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
        settings, seeds = settings_from(args), getattr(args, "seeds", 1)
        require(0 < args.effort <= 1000, "--effort must be above 0 and at most 1000")
        require(seeds >= 1, "--seeds must be at least 1")
        device, corpus = pick_device(args.device), load_corpus(args.text, args.encoding)
        corpus.require_enough_for(settings)
        report.about(corpus)
        report.code = present_code("ch05/extras/", "ch05/models/")
        require_as_imported(report.code)
        if edited := report.code.edited:
            report.say(f"You have edited {', '.join(edited)}. No row comes from other code.")
        return cls(report, corpus, device, range(settings.seed, settings.seed + seeds), args.effort)

    def more_text(self, args: Namespace) -> Tensor:
        """Less anything that is in the text itself, and so might be in its held-out part."""
        more = load_corpus(args.more_text, args.encoding, apart_from=self.corpus)
        for note in more.notes:
            self.report.say(note)
        return more.ids

    @cached_property
    def validation(self) -> Windows:
        return self.corpus.validation_windows(Settings.context_length)

    @property
    def folder(self) -> Path:
        return runs_folder() / "extras" / text_label(self.corpus)

    def result_file(self, question: object, *tokens: Tensor) -> Path:
        data = hashlib.sha256(b"|".join(ids.numpy().tobytes() for ids in tokens)).hexdigest()
        sources = [bare(text) for name, text in release()[1].items() if "/extras/" in name]
        name = digest((question, data, self.report.code.digest, sources))
        return self.folder / "results" / f"{name}.json"

    def curves(self, rows: list[tuple[Tensor, Recipe]], windows: Windows) -> list[list[Curve]]:
        """For each row's tokens and recipe, and each seed: the loss on `windows` in training."""
        files, jobs = [], {}
        for (ids, recipe), seed in product(rows, self.seeds):
            own = recipe.scaled(self.effort).but(seed=seed)
            files.append(file := self.result_file(own, ids, *windows))
            if kept(file) is None:
                jobs[file] = Job(file, own.steps, partial(curve, ids, own, windows, self.device))
        is_long = len(jobs) > 1 and sum(job.steps for job in jobs.values()) >= WORTH_A_PROCESS
        sources = present_sources() if is_long and self.device.type == "cpu" else None
        run_all(self.report, [job._replace(sources=sources) for job in jobs.values()])
        found = map(kept, files)
        return [list(islice(found, len(self.seeds))) for _ in rows]


def summary(losses: list[float]) -> str:
    """The mean over the seeds, and their range."""
    text = f"{mean(losses):.3f}"
    return f"{text} ({min(losses):.3f} to {max(losses):.3f})" if len(losses) > 1 else text
