"""Our results beside the book's, and the scorecard of how they compare."""

import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ch05.show import markup
from ch05.show.page import update_page
from ch05.show.terminal import Terminal, one_line
from ch05.storage import Run
from ch05.storage.code import Code, present_code
from ch05.text import Corpus

from torch import Tensor

SAME, CLOSE, DIFFERENT = range(3)
SHOWN_LINES = 12  # of a patch


@dataclass(frozen=True)
class Group:
    title: str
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
        self.marks: dict[tuple[str, str], tuple[int, str]] = {}
        self.signs = ("=", "~", "!=") if self.console.options.ascii_only else ("✓", "≈", "≠")
        self.said: set[str] = set()

    def begin(self, title: str, compare: bool) -> None:
        self.comparing, self.page = compare and not self.code.edited, []
        self.heading(f"== {title} ==")
        if self.comparing:
            legend = "{} as in the book   {} close   {} different (the book's value follows)"
            self.say(legend.format(*self.signs), style="dim")

    def end(self, run: Run, section: str) -> None:
        self.note(f"\nAll this, in one file: {update_page(run, section, self.page)}")

    def spelled(self, text: str) -> str:
        """For text that names flags or commands, which a notebook spells otherwise."""
        return text

    def advise(self, text: str) -> None:
        self.say(self.spelled(text))

    def about(self, corpus: Corpus) -> None:
        self.say(f"Text: {one_line(corpus.name)}")
        for note in corpus.notes:
            self.say(one_line(note))
        if corpus.is_other_edition and not self.code.edited:
            self.say("This is not the book's edition of the novel, so the numbers will differ.")

    def edits(self) -> None:
        if self.code.edited:
            self.heading(one_line(f"You have edited {', '.join(self.code.edited)}:"))
            lines = self.code.changed_lines
            self.quote("\n".join(lines[:SHOWN_LINES] + ["..."] * (len(lines) > SHOWN_LINES)))

    def reading(self, run: Run) -> None:
        state = "" if run.outcome else f", unfinished at step {run.step}"
        self.note(one_line(f"Run: {run.folder} (best step {run.best.step}{state})"))
        if run.code.digest != self.code.digest:
            edits = f"edits in {', '.join(run.code.edited)}" if run.code.edited else "no edits"
            self.say(one_line(f"It was trained by other code than the present, with {edits}."))
        self.findings(run)

    def findings(self, run: Run, again: bool = False) -> None:
        for finding in filter(None, [*run.findings, run.corpus.caveat]):
            if again or finding not in self.said:
                self.said.add(finding)
                self.advise(f"Warning: {finding}")

    def describe_evaluation(self, run: Run) -> str:
        row = run.history[-1]
        return (
            f"step {row.step:4}  epoch {row.epoch:2}  training {row.train_loss:6.3f}  "
            f"validation {row.val_loss:6.3f}  {row.seconds:5.0f} s"
        )

    def evaluation(self, run: Run) -> None:
        self.note(self.describe_evaluation(run))
        self.findings(run)

    def picture(self, caption: str, path: Path) -> None:
        self.note(f"{caption}: {path}")
        self.page.append(markup.picture(path.read_bytes(), caption))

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
        return f"{ours} {self.signs[mark]}" + f" {theirs}" * (mark != SAME)

    def numbers(
        self, group: str, prefix: str, names: Sequence[object], values: Tensor, digits: int
    ) -> list[str]:
        pairs = zip(names, values.tolist(), strict=True)
        return [self.number(group, f"{prefix}{name}", value, digits) for name, value in pairs]

    def text(self, name: str, ours: str, inline: bool = False) -> None:
        theirs = self.book_value("text", name)
        show = one_line if inline else str
        if theirs is None:
            return self.quote(f"[{name}] {show(ours)}")
        ours = self.as_printed(ours)
        mark = SAME if same_text(ours, theirs) else DIFFERENT
        self.marks["text", name] = mark, ours
        self.quote(f"[{name} {self.signs[mark]}] {show(ours)}")
        if mark == DIFFERENT:
            self.quote(f"[the book has] {show(theirs)}")

    def scorecard(self) -> bool:
        """Show how every printed value compared, and return whether the check has passed."""
        rows, misses, passed = [], [], True
        tallies = {"numbers": Counter[int](), "texts": Counter[int]()}
        for title, group in self.printed.items():
            marks = Counter[int]()
            for name, theirs in group.values.items():
                mark, ours = self.marks.get((title, name), (DIFFERENT, "nothing"))
                marks[mark] += 1
                if mark == DIFFERENT:
                    both = "see above" if title == "text" else f"ours {ours}, the book's {theirs}"
                    misses.append(f"{group.title}: {name} ({both})")
            tallies["texts" if title == "text" else "numbers"] += marks
            met = marks[DIFFERENT] <= group.may_differ
            passed &= met or not group.required
            bar = "not required" if not group.required else "passed" if met else "FAILED"
            counts = marks[SAME], marks[CLOSE], marks[DIFFERENT]
            rows.append((group.title, *counts, group.tolerance or "", bar))
        self.table("Scorecard", ["In the chapter", *self.signs, "Tolerance", "Check"], rows)
        for kind, marks in tallies.items():
            self.say(f"{marks[SAME] + marks[CLOSE]} of {marks.total()} {kind} match.")
        if misses:
            self.heading("Not as in the book")
        for miss in misses:
            self.say(miss)
        return passed
