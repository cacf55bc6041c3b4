"""The chapter's steps, called from a notebook."""

import time
from argparse import Namespace
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

from ch05.errors import DownloadError, UserError, require
from ch05.files.gutenberg import TIME_MACHINE
from ch05.gpt import GPT
from ch05.lab.cells import Cells
from ch05.lab.explorer import Explorer
from ch05.settings import Settings
from ch05.show.cli import pick_device
from ch05.show.flags import settings_from
from ch05.show.plots import plot_losses, render
from ch05.show.report import Report
from ch05.show.terminal import printable
from ch05.training.checkpoint import checkpoints
from ch05.training.corpus import load_corpus
from ch05.training.edits import present_edits
from ch05.training.folders import find_run
from ch05.training.opening import default_folder, open_run
from ch05.training.run import Run
from ch05.training.samples import greedy_text

from IPython import get_ipython
from IPython.display import Image, Pretty, display
from rich.console import Console

DRAWING_SHARE = 0.1  # of the time, at most


class NotebookReport(Report):
    """Shows pictures where a script names their files, and the curves as they grow."""

    def __init__(self) -> None:
        super().__init__()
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

    def evaluation(self, run: Run, model: GPT) -> None:
        began = time.perf_counter()
        if began < self.next_drawing and run.step != run.planned_steps:
            return
        sample = printable(greedy_text(model, run.corpus.prompt, 30))
        line = f"{self.describe_evaluation(run)}\n\n{sample}"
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
        self.given, self.latest = settings, settings
        self.folder: Path | None = None
        self.watch_cells()
        try:
            self.corpus = load_corpus(
                list(map(str, text)) if isinstance(text, list) else [str(text)], encoding
            )
        except DownloadError as error:
            if text != str(TIME_MACHINE):
                raise
            print(f"The novel is missing: {error}\nUsing the sample story instead.")
            self.corpus = load_corpus(["sample"])
        print(f"The {'quick' if self.preset else 'full'} run, on {self.device}.")

    def watch_cells(self) -> None:
        shell = get_ipython()
        self.cells = Cells(shell.user_ns)
        for callback in list(shell.events.callbacks["post_run_cell"]):
            if isinstance(getattr(callback, "__self__", None), Cells):
                shell.events.unregister("post_run_cell", callback)
        shell.events.register("post_run_cell", self.cells.install)

    def settings(self, given: dict[str, Any]) -> Settings:
        known = [field.name for field in fields(Settings)]
        for name in given:
            require(name in known, f"there is no setting {name}. Choose from {', '.join(known)}")
        return settings_from(Namespace(**{"preset": self.preset} | given))

    def step(self, name: str, *arguments: object) -> None:
        self.cells.require_files_unchanged()
        self.cells.install()
        import_module(f"ch05.{name}").main(NotebookReport(), *arguments)

    @property
    def run(self) -> Run:
        """The run of the latest settings, as the cells now define the code."""
        self.cells.install()
        wanted = Run(Path(), self.corpus, self.settings(self.latest), present_edits())
        folder = self.folder or default_folder(wanted)
        require(
            checkpoints(folder), "the code that the cells now define has no run yet. Train it first"
        )
        return find_run(folder)

    def cross_entropy(self) -> None:
        self.step("01_cross_entropy")

    def data(self) -> None:
        self.step("02_load_data", self.corpus, self.settings(self.given))

    def train(self, run: str | None = None, restart: bool = False, **settings: Any) -> None:
        self.cells.require_files_unchanged()
        self.cells.install()
        chosen, folder = self.settings(self.given | settings), Path(run) if run else None
        try:
            with open_run(self.corpus, chosen, folder, restart) as opened:
                self.latest, self.folder = self.given | settings, folder
                self.step("03_train", opened, self.device)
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
