"""What the steps show, laid out for a notebook's page."""

import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ch05.settings import Settings
from ch05.show import Report, markup
from ch05.show.flags import FLAGS
from ch05.show.plots import plot_losses, render
from ch05.show.terminal import Stepped, one_line
from ch05.storage import Code, Run

import ipywidgets as widgets
from IPython.display import Image, display
from rich.console import Console
from rich.table import Table

DRAWING_SHARE = 0.1  # of the time, at most
KEYWORDS = {*FLAGS, "run", "text", "encoding", "device", "seeds"}
CALLS = {
    "python ch05/compare.py": "chapter.compare()",
    "--restart": "restart=True",
    "--run last": 'run="last"',
    "--device cpu": 'device="cpu"',
    "--weight-decay 0.1 1": "weight_decay=[0.1, 1]",
}


def as_keywords(advice: str) -> str:
    def keyword(flag: re.Match[str]) -> str:
        name = flag[1].replace("-", "_")
        value = flag[2] or "True" * isinstance(getattr(Settings, name, None), bool)
        return f"{name}={value}" if name in KEYWORDS else flag[0]

    for command, call in CALLS.items():
        advice = advice.replace(command, call)
    return re.sub(r"(?<!\S)--([a-z-]+)(?: ([0-9](?:[0-9.e-]*[0-9])?))?", keyword, advice)


def both(plain: str, html: str) -> dict[str, str]:
    return {"text/plain": plain, "text/html": html}


class NotebookReport(Report):
    """Shows pictures where a script names their files, and the curves as they grow."""

    def __init__(self, code: Code | None = None) -> None:
        super().__init__(code)
        plainly: dict[str, Any] = dict.fromkeys(["markup", "emoji", "highlight"], False)
        self.console = Console(force_jupyter=False, force_terminal=False, width=100, **plainly)
        self.live: list[Any] = []  # the curves and the latest figures, each updated in place
        self.next_drawing = 0.0

    def show(self, shown: str | Table, html: str, style: str | None = None) -> None:
        with self.console.capture() as plain:
            super().show(shown, html)
        if plain.get().strip():
            display(both(plain.get(), html), raw=True)

    def note(self, text: str) -> None:
        self.show(markup.printable(text), markup.paragraph(text.strip()))

    def spelled(self, text: str) -> str:
        return as_keywords(text)

    @contextmanager
    def progress(self, total: int, done: int = 0) -> Iterator[Stepped]:
        with closing(widgets.IntProgress(done, max=max(total, 1))) as bar:
            display(bar)
            yield lambda: setattr(bar, "value", bar.value + 1)

    def evaluation(self, run: Run) -> None:
        self.findings(run)
        began = time.perf_counter()
        if not run.step or (began < self.next_drawing and run.step != run.planned_steps):
            return
        samples = [f"step {step}: {one_line(text)}" for step, text in run.samples.items()]
        lines = "\n".join([self.describe_evaluation(run), *samples[-1:]])
        self.live = self.live or [display(both("", ""), raw=True, display_id=True) for _ in (0, 1)]
        self.live[0].update(Image(render(plot_losses(run))))
        self.live[1].update(both(lines, markup.passage([markup.text(lines)])), raw=True)
        self.next_drawing = began + (time.perf_counter() - began) / DRAWING_SHARE

    def picture(self, caption: str, path: Path) -> None:
        self.page.append(markup.picture(path.read_bytes(), caption))
        is_live = self.live and path.stem.startswith("loss")
        (self.live[0].update if is_live else display)(Image(path.read_bytes()))
