"""The chapter's steps, called from a notebook."""

import time
from argparse import Namespace
from dataclasses import fields
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from ch05.errors import UserError, require
from ch05.files.gutenberg import TIME_MACHINE
from ch05.lab.cells import Cells
from ch05.lab.explorer import Explorer
from ch05.settings import Settings
from ch05.show.cli import pick_device
from ch05.show.flags import settings_from
from ch05.show.plots import plot_losses, render
from ch05.show.report import Report
from ch05.show.terminal import one_line
from ch05.storage.code import Code
from ch05.storage.folders import find_run
from ch05.storage.opening import open_run
from ch05.storage.probe import chapter
from ch05.storage.run import Run
from ch05.text.corpus import corpus_or_sample

from IPython import get_ipython
from IPython.display import Image, Pretty, display
from rich.console import Console

DRAWING_SHARE = 0.1  # of the time, at most


class NotebookReport(Report):
    """Shows pictures where a script names their files, and the curves as they grow."""

    def __init__(self, code: Code) -> None:
        super().__init__(code)
        # As plain text, which no browser takes for HTML or for a formula.
        self.console = Console(
            markup=False,
            emoji=False,
            highlight=False,
            force_jupyter=False,
            force_terminal=False,
            width=100,
        )
        self.live: list[Any] = []
        self.next_drawing = 0.0

    def evaluation(self, run: Run) -> None:
        began = time.perf_counter()
        if began < self.next_drawing and run.step != run.planned_steps:
            return
        samples = (f"step {step}: {one_line(text)}" for step, text in run.samples.items())
        line = "\n".join([self.describe_evaluation(run), *samples])
        shown = Image(render(plot_losses(run))), Pretty(line)
        if self.live:
            for place, latest in zip(self.live, shown, strict=True):
                place.update(latest)
        else:
            self.live = [display(latest, display_id=True) for latest in shown]
        self.next_drawing = began + (time.perf_counter() - began) / DRAWING_SHARE

    def picture(self, caption: str, path: Path) -> None:
        super().picture(caption, path)
        if self.live and path.stem.startswith("loss"):
            self.live[0].update(Image(path.read_bytes()))
        else:
            display(Image(path.read_bytes()))


@cache  # once for a kernel
def watched_cells() -> Cells:
    cells = Cells(get_ipython().user_ns)
    get_ipython().events.register("post_run_cell", cells.install)
    return cells


class Chapter:
    """`settings` are those of 03_train.py's flags, such as `lr=0.001`."""

    def __init__(
        self,
        quick: bool | None = None,
        text: str | list[str] = str(TIME_MACHINE),
        encoding: str | None = None,
        device: str | None = None,
        **settings: Any,
    ) -> None:
        self.device = pick_device(device)
        self.preset = "quick" if (self.device.type == "cpu" if quick is None else quick) else ""
        self.given = settings
        self.folder: Path | None = None
        self.cells = watched_cells()
        sources = list(map(str, text)) if isinstance(text, list) else [str(text)]
        self.corpus = corpus_or_sample(sources, encoding)
        print(*self.corpus.notes, sep="\n", end="\n" * bool(self.corpus.notes))
        print(f"The {'quick' if self.preset else 'full'} run, on {self.device}.")

    def settings(self, given: dict[str, Any]) -> Settings:
        known = [field.name for field in fields(Settings)]
        for name in given:
            require(name in known, f"there is no setting {name}. Choose from {', '.join(known)}")
        return settings_from(Namespace(**{"preset": self.preset} | given))

    def report(self) -> Report:
        code, hidden = self.cells.code()
        for place in hidden:
            print(
                f"You have edited {place}, but a cell defines it too, and the cell's is what runs."
            )
        return NotebookReport(code)

    def step(self, name: str, *arguments: object) -> None:
        import_module(f"ch05.{name}").main(self.report(), *arguments)

    @property
    def run(self) -> Run:
        """The one that `train` last trained or showed."""
        require(self.folder, "there is no run yet. Run chapter.train() first")
        return find_run(self.folder)

    def cross_entropy(self) -> None:
        self.step("01_cross_entropy")

    def data(self) -> None:
        self.step("02_load_data", self.corpus, self.settings(self.given))

    def train(self, run: str | None = None, restart: bool = False, **settings: Any) -> None:
        chosen, folder = self.settings(self.given | settings), Path(run) if run else None
        report, self.folder = self.report(), None
        try:
            with open_run(self.corpus, chosen, folder, restart, report.code) as opened:
                self.folder = opened.folder.resolve()
                chapter().main(report, opened, self.device)
        except KeyboardInterrupt as interruption:
            raise UserError(f"Stopped. {interruption}") from None

    def overfitting(self) -> None:
        self.step("04_overfitting", self.run, self.device)

    def decoding(self, weights: str = "best") -> None:
        self.step("05_decoding", self.run, weights)

    def claims(self, *names: str) -> None:
        self.step("claims", self.run, list(names))

    def explorer(self) -> Explorer:
        return Explorer(self.run)
