"""Tables, text and progress bars. Whatever comes from a reader's book is shown, never obeyed."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from ch05.show import markup
from ch05.show.markup import printable

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.table import Table

Stepped = Callable[[], object]
PART_OF_A_CHARACTER = re.compile(r"(?:\\x[89a-f][0-9a-f])+|\ufffd")


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def quoted(text: str) -> str:
    return f'"{one_line(text)}"'


class Terminal:
    def __init__(self) -> None:
        self.console = Console(markup=False, emoji=False, highlight=False)
        self.page: list[str] = []  # the same, as HTML
        self.has_explained = False

    def show(self, shown: str | Table, html: str, style: str | None = None) -> None:
        wraps = isinstance(shown, Table) or self.console.is_terminal
        self.console.print(shown, style=style, soft_wrap=not wraps)

    def add(self, shown: str | Table, html: str, style: str | None = None) -> None:
        self.show(shown, html, style)
        self.keep(html)

    def remember(self, sample: str) -> None:
        """One that has been written out token by token."""
        self.keep(markup.passage([markup.text(sample)]))

    def keep(self, html: str) -> None:
        self.page.append(html)
        if not self.has_explained and (part := PART_OF_A_CHARACTER.search(html)):
            self.has_explained = True
            self.say(f"({part[0]} stands for part of a character: one such as “ takes two tokens.)")

    def say(self, text: str = "", style: str | None = None) -> None:
        self.add(printable(text), markup.paragraph(text), style)

    def quote(self, text: str) -> None:
        """A sample, or lines of code."""
        self.add(printable(text), markup.passage([markup.text(text)]))

    def note(self, text: str) -> None:
        """Of use only here and now, as a path is. It stays whole, and out of the run's report."""
        self.write(f"{text}\n")

    def write(self, text: str) -> None:
        """With no line break after it."""
        self.console.print(printable(text), end="", soft_wrap=True)

    def heading(self, text: str) -> None:
        self.add(printable(f"\n{text}"), markup.heading(text), "bold")

    def table(self, title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self.heading(title)
        cells = [[printable(str(cell)) for cell in row] for row in rows]
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for column in columns:
            table.add_column(printable(column), overflow="fold")
        for row in cells:
            table.add_row(*row)
        self.add(table, markup.table(columns, [list(map(markup.text, row)) for row in cells]))

    def counting(self, steps: Iterator[int], total: int, done: int = 0) -> Iterator[int]:
        with self.progress(total, max(done, 0)) as stepped:
            for step in steps:
                if step:
                    stepped()
                yield step

    @contextmanager
    def progress(self, total: int, done: int = 0) -> Iterator[Stepped]:
        """A bar with the time left. Yields a function to call after each step."""
        columns = BarColumn(), MofNCompleteColumn(), "steps, time left", TimeRemainingColumn()
        with Progress(
            *columns,
            console=self.console,
            transient=True,
            disable=not self.console.is_terminal,
            refresh_per_second=2,
            speed_estimate_period=180,  # long enough to take in several evaluations
        ) as bar:
            yield partial(bar.advance, bar.add_task("", total=total, completed=done))
