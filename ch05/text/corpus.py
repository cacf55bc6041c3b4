"""The text of a run: its tokens, split into training and validation."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from ch05.errors import DownloadError, require
from ch05.files.gutenberg import BOOK_SHA256, TIME_MACHINE, book_path, fingerprint
from ch05.files.paths import SAMPLE
from ch05.files.text import MAX_BYTES, TOO_LARGE, detect_encoding, read_bytes
from ch05.files.tokenizer import decode, encode
from ch05.loader import Windows, load_book, make_windows, split
from ch05.sampling import entropy
from ch05.settings import Settings
from ch05.text.repeats import without_repeats

import torch
from torch import Tensor

BOOK_PROMPT = "The Time Traveller"
BOOK_CHARACTERS = range(170_000, 190_000)  # of any edition
TEXT_SUFFIXES = {".txt", ".text", ".md"}
MEASURED_TOKENS = 46_080  # the validation text of ten novels. It keeps an evaluation short


def evenly_spaced(windows: Windows, tokens: int = MEASURED_TOKENS) -> Windows:
    """About this many tokens' worth of the windows at most."""
    x, y = windows
    stride = math.ceil(x.numel() / tokens)
    return x[::stride], y[::stride]


def unigram_entropy(ids: Tensor) -> float:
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
    notes: tuple[str, ...] = ()  # what the reader should know of how it was read

    @property
    def train(self) -> Tensor:
        return self.ids[: self.boundary] if self.boundary else split(self.ids)[0]

    @property
    def val(self) -> Tensor:
        return self.ids[self.boundary :] if self.boundary else split(self.ids)[1]

    def validation_windows(self, context_length: int) -> Windows:
        return evenly_spaced(make_windows(self.val, context_length))

    def stored(self) -> dict[str, object]:
        return {"name": self.name, "ids": self.ids.int(), "boundary": self.boundary}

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


def locate(source: str) -> list[Path]:
    path = Path(source).expanduser()
    if not path.is_file() and source.isdecimal():
        return [book_path(int(source))]
    if not path.is_file() and source == "sample":
        return [SAMPLE]
    require(source and path.exists(), f"there is no file {path}")
    if not path.is_dir():
        return [path]
    visible = (file for file in path.iterdir() if not file.name.startswith("."))
    files = [file for file in visible if file.is_file() and file.suffix.lower() in TEXT_SUFFIXES]
    require(files, f"{path} has no .txt or .md files")
    return sorted(files, key=lambda file: (file.name.casefold(), file.name))


def load_corpus(
    sources: Sequence[str] = (str(TIME_MACHINE),),
    encoding: str | None = None,
    apart_from: Corpus | None = None,
) -> Corpus:
    """Files, folders, Gutenberg numbers or "sample", joined in order. No text is used twice."""
    located = [(source, path) for source in sources for path in locate(source)]
    paths = [path for _, path in located]
    names = [path.name for path in paths]
    name = " + ".join(names if len(names) < 6 else [names[0], f"{len(names) - 1} more"])
    require(sum(path.stat().st_size for path in paths) <= MAX_BYTES, f"{name} {TOO_LARGE}")

    books, notes = [], []
    for source, path in located:
        is_readers = path.is_relative_to(Path(source).expanduser())
        read_as = (is_readers and encoding) or detect_encoding(read_bytes(path))
        if read_as.lower() not in ("ascii", "utf-8", "utf-8-sig"):
            notes.append(f"{path.name} was read as {read_as}. If that is wrong, give --encoding.")
        books.append((path.name, load_book(path, read_as)))

    earlier = [apart_from.text] if apart_from else []
    kept = without_repeats(earlier + [book for _, book in books])[len(earlier) :]
    for (file, book), rest in zip(books, kept, strict=True):
        if rest != book:
            how_much = f"{len(book) - len(rest):,} characters of" if rest else "a text in"
            notes.append(f"Left out, as a repeat of an earlier text: {how_much} {file}.")
    train, val = split(encode("\n\n".join(filter(None, kept))))
    return Corpus(name, torch.cat([train, val]), len(train), tuple(dict.fromkeys(notes)))


def corpus_or_sample(sources: Sequence[str], encoding: str | None) -> Corpus:
    """So that a first run has something to learn from, even with no network."""
    try:
        return load_corpus(sources, encoding)
    except DownloadError as error:
        if list(sources) != [str(TIME_MACHINE)]:
            raise
        note = f"The novel is missing: {error}. This is the sample story instead."
        return replace(load_corpus(["sample"]), notes=(note,))
