"""The text of a run: its tokens, split into training and validation."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from ch05.errors import require
from ch05.files.gutenberg import BOOK_SHA256, TIME_MACHINE, fingerprint
from ch05.files.tokenizer import decode
from ch05.loader import Windows, make_windows, split
from ch05.sampling import entropy
from ch05.settings import Settings

from torch import Tensor

BOOK_PROMPT = "The Time Traveller"
BOOK_CHARACTERS = range(170_000, 190_000)  # of any edition
MEASURED_TOKENS = 46_080  # the validation text of ten novels. It keeps an evaluation short


def evenly_spaced(windows: Windows, tokens: int = MEASURED_TOKENS) -> Windows:
    """About this many tokens' worth of the windows at most."""
    x, y = windows
    stride = math.ceil(x.numel() / tokens)
    return x[::stride], y[::stride]


def entropy_of_counts(ids: Tensor) -> float:
    """The loss of a model that knows only how often each token occurs."""
    return entropy(ids.bincount() / len(ids))


def plain_windows(ids: Tensor, length: int) -> Windows:
    """For judging a model, so with the true next tokens whatever `make_windows` has become."""
    spans = ids.unfold(0, length + 1, length)
    return evenly_spaced((spans[:, :-1], spans[:, 1:]))


@dataclass(frozen=True, eq=False)
class Corpus:
    name: str
    ids: Tensor  # the training tokens, and then the validation tokens
    boundary: int | None = None  # between them, once `split` has drawn it
    caveat: str = ""  # why a loss on this text may mislead
    notes: tuple[str, ...] = ()  # what the reader should know of how it was read

    @property
    def train(self) -> Tensor:
        return self.ids[: self.boundary] if self.boundary else split(self.ids)[0]

    @property
    def val(self) -> Tensor:
        return self.ids[self.boundary :] if self.boundary else split(self.ids)[1]

    def validation_windows(self, context_length: int) -> Windows:
        return evenly_spaced(make_windows(self.val, context_length))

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
    def is_novel(self) -> bool:
        """In any edition, and however an edited `load_book` reads it."""
        return self.name == f"pg{TIME_MACHINE}.txt" or self.is_book

    @property
    def is_other_edition(self) -> bool:
        titled = "the time machine" in self.text[:200].lower()
        return titled and len(self.text) in BOOK_CHARACTERS and not self.is_book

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
        if pairs:
            return " ".join(pairs.most_common(1)[0][0])
        first_words = re.match(r"(?s).{1,12}\S{0,20}(?!\S)", self.text)
        return first_words[0].rstrip() if first_words else self.text[:12]  # a script with no spaces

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
