"""Our results beside the book's, and the scorecard of how they compare."""

import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ch05.show.terminal import Terminal, one_line
from ch05.storage.code import Code, present_code
from ch05.storage.run import Run
from ch05.text.corpus import Corpus

from torch import Tensor

SAME, CLOSE, DIFFERENT = "=", "~", "!="
LEGEND = "Ours on the left, the book's on the right: = same, ~ within tolerance, != different."


@dataclass(frozen=True)
class Group:
    values: dict[str, str]
    tolerance: float = 0.0
    may_differ: int = 0
    required: bool = True


def load_printed() -> dict[str, Group]:
    groups = tomllib.loads(Path(__file__).with_name("book.toml").read_text(encoding="utf-8"))
    return {name: Group(**group) for name, group in groups.items()}


def as_number(printed: str) -> float:
    return float(printed.replace(",", ""))


def same_text(ours: str, printed: str) -> bool:
    """Word for word, as the print closes up blank lines."""
    if printed.endswith("\n"):  # a sample of nothing but newlines has no words to compare
        return ours == printed
    return ours.split() == printed.split()


class Report(Terminal):
    def __init__(self, code: Code | None = None) -> None:
        super().__init__()
        self.code = code or present_code()
        self.printed = load_printed()
        self.comparing = False
        self.marks: dict[tuple[str, str], tuple[str, str]] = {}

    def begin(self, title: str, compare: bool) -> None:
        self.comparing = compare and not self.code.edited
        self.heading(f"== {title} ==")
        if self.comparing:
            self.say(LEGEND, style="dim")

    def about(self, corpus: Corpus) -> None:
        self.say(f"Text: {one_line(corpus.name)}")
        for note in corpus.notes:
            self.say(one_line(note))
        if corpus.is_other_edition:
            self.say("This is not the book's edition of the novel, so the numbers will differ.")

    def reading(self, run: Run) -> None:
        state = "" if run.outcome else f", unfinished at step {run.step}"
        self.say(f"Run: {run.folder} (best step {run.best.step}{state})")
        if run.code.digest != self.code.digest:
            edits = f"edits in {', '.join(run.code.edited)}" if run.code.edited else "no edits"
            self.say(one_line(f"It was trained by other code than the present, with {edits}."))

    def describe_evaluation(self, run: Run) -> str:
        row = run.history[-1]
        return (
            f"step {row.step:4}  epoch {row.epoch:2}  training {row.train_loss:6.3f}  "
            f"validation {row.val_loss:6.3f}  {row.seconds:5.0f} s"
            + ("  diverging: worse than untrained" if run.is_diverging else "")
        )

    def evaluation(self, run: Run) -> None:
        self.say(self.describe_evaluation(run))

    def picture(self, caption: str, path: Path) -> None:
        self.say(f"{caption}: {path}")

    def as_printed(self, text: str) -> str:
        """Beside the book, a part of a character is the U+FFFD that the page shows."""

        def replaced(match: re.Match[str]) -> str:
            return bytes.fromhex(match[0].replace("\\x", "")).decode(errors="replace")

        return re.sub(r"(\\x[89a-f][0-9a-f])+", replaced, text) if self.comparing else text

    def aside(self, text: str) -> None:
        """A remark about the printed page, which is of use only beside it."""
        if self.comparing:
            self.say(text, style="dim")

    def book_value(self, group: str, name: str) -> str | None:
        return self.printed[group].values.get(name) if self.comparing else None

    def number(self, group: str, name: str, value: float, digits: int = 0) -> str:
        ours = f"{value:,.{digits}f}" if abs(value) < 1e15 else f"{value:.3g}"
        theirs = self.book_value(group, name)
        if theirs is None:
            return ours
        close = abs(value - as_number(theirs)) <= self.printed[group].tolerance
        mark = SAME if ours == theirs else CLOSE if close else DIFFERENT
        self.marks[group, name] = mark, ours
        return f"{ours} {mark} {theirs}"

    def numbers(
        self, group: str, prefix: str, names: Sequence[object], values: Tensor, digits: int
    ) -> list[str]:
        pairs = zip(names, values.tolist(), strict=True)
        return [self.number(group, f"{prefix}{name}", value, digits) for name, value in pairs]

    def text(self, name: str, ours: str, inline: bool = False) -> None:
        theirs = self.book_value("text", name)
        show = one_line if inline else str
        if theirs is None:
            self.say(f"[{name}] {show(ours)}")
            return
        ours = self.as_printed(ours)
        mark = SAME if same_text(ours, theirs) else DIFFERENT
        self.marks["text", name] = mark, ours
        self.say(f"[{name}] [{mark} book] {show(ours)}")
        if mark == DIFFERENT:
            self.say(f"[the book has] {show(theirs)}", style="dim")

    def scorecard(self) -> bool:
        """Show how every printed value compared, and return whether the bar is met."""
        rows, misses, passed = [], [], True
        matched, compared = Counter[str](), Counter[str]()
        for title, group in self.printed.items():
            marks = []
            for name, theirs in group.values.items():
                mark, ours = self.marks.get((title, name), (DIFFERENT, "nothing"))
                marks.append(mark)
                if mark == DIFFERENT:
                    both = "see above" if title == "text" else f"ours {ours}, the book's {theirs}"
                    misses.append(f"Differs: {title}, {name} ({both})")
            counts = [marks.count(mark) for mark in (SAME, CLOSE, DIFFERENT)]
            kind = "texts" if title == "text" else "numbers"
            compared[kind] += len(marks)
            matched[kind] += len(marks) - marks.count(DIFFERENT)
            met = marks.count(DIFFERENT) <= group.may_differ
            passed &= met or not group.required
            bar = "none" if not group.required else "met" if met else "MISSED"
            rows.append((title, group.tolerance or "", *counts, bar))
        self.table("Scorecard", ["", "Tolerance", "Same", "Within", "Different", "Bar"], rows)
        for kind in ("numbers", "texts"):
            self.say(f"{matched[kind]} of {compared[kind]} {kind} match.")
        for miss in misses:
            self.say(miss)
        return passed
