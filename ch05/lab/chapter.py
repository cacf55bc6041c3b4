"""The chapter's steps, called from a notebook."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from ch05 import compare
from ch05.errors import UserError, require
from ch05.experiments.trial import Trial
from ch05.files.paths import ROOT, runs_folder
from ch05.lab.cells import Cells
from ch05.lab.explorer import Explorer
from ch05.lab.report import NotebookReport, as_keywords
from ch05.settings import settings_with
from ch05.show import pick_device
from ch05.storage import Run, chapter, open_run
from ch05.storage.checkpoint import checkpoints
from ch05.storage.folders import find_run, resolve
from ch05.text import NOVEL, corpus_or_sample

from IPython import get_ipython

Texts = str | Path | list[str]


@cache  # once for a kernel, so that cells and panels outlast a `Chapter`
def cells_and_panels() -> tuple[Cells, Explorer]:
    cells = Cells(get_ipython().user_ns)
    get_ipython().events.register("post_run_cell", cells.install)
    return cells, Explorer()


@contextmanager
def in_a_notebooks_words() -> Iterator[None]:
    try:
        yield
    except (UserError, KeyboardInterrupt) as error:
        stopped = "Stopped. " * isinstance(error, KeyboardInterrupt)
        raise UserError(stopped + as_keywords(str(error))) from None


def folder_named(run: str) -> Path:
    """The one that the scripts mean by this name. A new name goes among the runs."""
    known = [folder for folder in (resolve(run), ROOT / run) if checkpoints(folder)]
    return known[0] if known else runs_folder() / run if len(Path(run).parts) == 1 else Path(run)


class Chapter:
    """`settings` are those of 03_train.py's flags, such as `lr=0.001`."""

    @in_a_notebooks_words()
    def __init__(
        self,
        quick: bool | Texts | None = None,
        text: Texts = NOVEL,
        encoding: str | None = None,
        device: str | None = None,
        **settings: Any,
    ) -> None:
        if isinstance(quick, str | Path | list):
            text, quick = quick, None
        self.device = pick_device(device)
        self.preset = "quick" if (self.device.type == "cpu" if quick is None else quick) else ""
        self.cells, self.panels = cells_and_panels()
        self.cells.install()
        self.given, self.settings = settings, settings_with(self.preset, settings)
        self.text = list(map(str, text)) if isinstance(text, list) else [str(text)]
        self.encoding, self.corpus = encoding, corpus_or_sample(self.text, encoding)
        self.folder: Path | None = None
        report = NotebookReport()
        report.about(self.corpus)
        report.say(f"The {'quick' if self.preset else 'full'} run, on {self.device}.")

    def report(self) -> NotebookReport:
        code, hidden = self.cells.code()
        report = NotebookReport(code)
        for place in hidden:
            report.say(f"You have edited {place}, but a cell defines it too, and the cell's runs.")
        return report

    @in_a_notebooks_words()
    def step(self, name: str, *arguments: object) -> None:
        import_module(f"ch05.{name}").main(self.report(), *arguments)

    @property
    def run(self) -> Run:
        """The one that `train` last trained or showed."""
        has_run = self.folder and checkpoints(self.folder)
        require(has_run, "there is no run yet. Run chapter.train() first")
        return find_run(self.folder)

    def cross_entropy(self) -> None:
        self.step("01_cross_entropy")

    def data(self) -> None:
        self.step("02_load_data", self.corpus, self.settings)

    @in_a_notebooks_words()
    def train(self, run: str | None = None, restart: bool = False, **settings: Any) -> None:
        chosen, report = settings_with(self.preset, self.given | settings), self.report()
        folder = folder_named(run) if run else None
        with open_run(self.corpus, chosen, folder, restart, report.code) as opened:
            self.folder = opened.folder.resolve()
            try:
                chapter().main(report, opened, self.device)
            finally:
                if self.panels.weights.options and checkpoints(self.folder):
                    self.explorer()

    def overfitting(self) -> None:
        self.step("04_overfitting", self.run, self.device)

    def decoding(self, weights: str = "best") -> None:
        self.step("05_decoding", self.run, weights)

    def claims(self, *names: str) -> None:
        self.step("claims", self.run, list(names))

    def compare(
        self, seeds: int = compare.SEEDS, full: bool = False, restart: bool = False, **settings: Any
    ) -> None:
        """The cells' code against the unedited, or settings such as `weight_decay=[0.1, 1]`."""
        preset, code = "" if full else "quick", self.cells.code()[0]
        trial = Trial(preset, self.given, self.text, self.encoding, self.device.type, code)
        self.step("compare", settings, trial, seeds, restart)

    def check(self, exercise: int | str = "") -> None:
        """In a process of its own, which reads the answer as it is saved now."""
        command = [sys.executable, "-X", "utf8", "-m", "ch05.exercises.check", str(exercise)]
        said = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")
        print(said.stdout + said.stderr, end="")

    def explorer(self) -> Explorer:
        self.panels.follow(self.run)
        return self.panels
