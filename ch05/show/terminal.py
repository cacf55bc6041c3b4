"""Tables, text and progress bars. Whatever comes from a reader's book is shown, never obeyed."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.table import Table

# Control characters, marks that reverse the direction of text, and undecodable file names.
UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def quoted(text: str) -> str:
    return f'"{one_line(text)}"'


class Terminal:
    def __init__(self) -> None:
        self.console = Console(markup=False, emoji=False, highlight=False)

    def say(self, text: str = "", style: str | None = None) -> None:
        self.console.print(printable(text), style=style, soft_wrap=True)

    def write(self, text: str) -> None:
        """With no line break after it."""
        self.console.print(printable(text), end="", soft_wrap=True)

    def heading(self, text: str) -> None:
        self.say(f"\n{text}", style="bold")

    def table(self, title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self.heading(title)
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for column in columns:
            table.add_column(printable(column), overflow="fold")
        for row in rows:
            table.add_row(*(printable(str(cell)) for cell in row))
        self.console.print(table)

    def counting(self, steps: Iterator[int], total: int, done: int = 0) -> Iterator[int]:
        with self.progress(total, max(done, 0)) as show_progress:
            for step in steps:
                show_progress(step)
                yield step

    @contextmanager
    def progress(self, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
        """A bar with the time left. Yields a function to call with the number of steps done."""
        with Progress(
            BarColumn(),
            MofNCompleteColumn(),
            "steps, time left",
            TimeRemainingColumn(),
            console=self.console,
            transient=True,
            disable=not self.console.is_terminal,
            refresh_per_second=2,
            speed_estimate_period=180,  # long enough to take in several evaluations
        ) as bar:
            task = bar.add_task("", total=total, completed=done)
            yield lambda steps: bar.update(task, completed=steps)
