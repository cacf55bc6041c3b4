"""The text of a run: its tokens, split into training and validation."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from torch import Tensor

from ch05.errors import require
from ch05.gutenberg import BOOK_SHA256, TIME_MACHINE, book_path, fingerprint
from ch05.loader import load_book
from ch05.paths import SAMPLE
from ch05.sampling import entropy
from ch05.settings import Settings
from ch05.text_files import MAX_BYTES, TOO_LARGE
from ch05.tokenizer import decode, encode

BOOK_PROMPT = "The Time Traveller"


def split(ids: Tensor) -> tuple[Tensor, Tensor]:
    """The first 90% to learn from, and the last 10% to hold out."""
    boundary = int(0.9 * len(ids))
    return ids[:boundary], ids[boundary:]


def unigram_entropy(ids: Tensor) -> float:
    """The loss of a model that knows only how often each token occurs."""
    return entropy(ids.bincount() / len(ids))


@dataclass(frozen=True, eq=False)
class Corpus:
    name: str
    ids: Tensor

    @property
    def train(self) -> Tensor:
        return split(self.ids)[0]

    @property
    def val(self) -> Tensor:
        return split(self.ids)[1]

    @cached_property
    def text(self) -> str:
        return decode(self.ids)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.text)

    @property
    def is_book(self) -> bool:
        return self.fingerprint == BOOK_SHA256

    @property
    def is_other_edition(self) -> bool:
        return not self.is_book and "the time machine" in self.text[:200].lower()

    @cached_property
    def prompt(self) -> str:
        """The book's prompt if the text has it, or else its commonest two capitalized words."""
        if BOOK_PROMPT in self.text:
            return BOOK_PROMPT
        opening = self.ids[: min(len(self.train), 100_000)]
        words = re.split(r" +|(\n)", decode(opening))
        pairs = Counter(
            pair
            for pair in pairwise(filter(None, words))
            if all(word.isalpha() and word.istitle() and len(word) > 1 for word in pair)
        )
        return " ".join(pairs.most_common(1)[0][0]) if pairs else self.text[:12].rstrip()

    def require_enough_for(self, settings: Settings) -> None:
        has = f"{self.name} has {len(self.ids):,} tokens, too few for"
        require(
            len(self.val) > settings.context_length,
            f"{has} one validation window. Use a longer text or a smaller --context-length",
        )
        require(
            len(self.train) > settings.context_length * settings.batch_size,
            f"{has} one training batch. Use a longer text or a smaller --batch-size",
        )


def locate(source: str) -> Path:
    path = Path(source).expanduser()
    if not path.is_file() and source.isdecimal():
        return book_path(int(source))
    if not path.is_file() and source == "sample":
        return SAMPLE
    require(path.exists() and not path.is_dir(), f"there is no file {path}")
    return path


def load_corpus(sources: Sequence[str] = (str(TIME_MACHINE),)) -> Corpus:
    """Each source is a file, a Gutenberg number or "sample". They are joined in order."""
    paths = [locate(source) for source in sources]
    name = " + ".join(path.name for path in paths)
    require(sum(path.stat().st_size for path in paths) <= MAX_BYTES, f"{name} {TOO_LARGE}")
    return Corpus(name, encode("\n\n".join(load_book(path) for path in paths)))
