"""From what `--text` names to a corpus, in which no validation text is trained on."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ch05.errors import DownloadError, require
from ch05.files.gutenberg import TIME_MACHINE, book_path
from ch05.files.paths import SAMPLE, expanded
from ch05.files.text import MAX_BYTES, TOO_LARGE, detect_encoding, read_bytes
from ch05.files.tokenizer import decode, encode
from ch05.loader import load_book, split
from ch05.text.corpus import Corpus
from ch05.text.repeats import shared_phrases, without_phrases_of, without_repeats

import torch

NOVEL = f"#{TIME_MACHINE}"  # with the sign, so that no folder named 35 stands in for it
TEXT_SUFFIXES = {".txt", ".text", ".md"}
FEWEST_TOKENS = 2277  # that the book's settings can train on


def natural_order(path: Path) -> list[list[str | int]]:
    """So that chapter2 comes before chapter10."""
    parts = (re.split("([0-9]+)", part.casefold()) for part in path.parts)
    return [[int(piece) if n % 2 else piece for n, piece in enumerate(part)] for part in parts]


def files_in(folder: Path) -> tuple[list[Path], int]:
    """The texts, and a count of the other files. `~$` starts Word's lock files."""
    found = []
    for place, inside, names in os.walk(folder):
        inside[:] = [name for name in inside if not name.startswith(".")]
        found += [Path(place, name) for name in names if not name.startswith(".")]
    texts = [file for file in found if file.suffix.lower() in TEXT_SUFFIXES and file.is_file()]
    texts = [file for file in sorted(texts) if not file.name.startswith("~$")]
    require(texts, f"{folder} has no .txt or .md files")
    return sorted(texts, key=natural_order), len(found) - len(texts)


def locate(source: str) -> tuple[list[Path], int]:
    path = expanded(source)
    if source == NOVEL or (source.isdecimal() and not os.path.exists(path)):  # noqa: PTH110
        return [book_path(int(source.lstrip("#")))], 0
    if source == "sample" and not path.exists():
        return [SAMPLE], 0
    require(source and os.path.exists(path), f"there is no file {path}")  # noqa: PTH110
    return files_in(path) if path.is_dir() else ([path], 0)


def load_corpus(
    sources: Sequence[str] = (NOVEL,), encoding: str | None = None, apart_from: Corpus | None = None
) -> Corpus:
    """Files, folders, Gutenberg numbers or "sample", joined in order. No text is used twice."""
    located, notes = [], []
    for source in sources:
        paths, skipped = locate(source)
        located += [(path, path.is_relative_to(expanded(source))) for path in paths]
        if expanded(source).is_dir() and located[-1][1]:
            notes.append(f"Files read in {source}: {len(paths)}. Others skipped: {skipped}.")
    names = [path.name for path, _ in located]
    name = " + ".join(names if len(names) < 6 else [names[0], f"{len(names) - 1} more"])
    require(sum(path.stat().st_size for path, _ in located) <= MAX_BYTES, f"{name} {TOO_LARGE}")

    books = []
    for path, is_readers in located:
        read_as = (encoding if is_readers else None) or detect_encoding(read_bytes(path))
        books.append(load_book(path, read_as))
        if read_as.lower() not in ("ascii", "utf-8", "utf-8-sig"):
            notes.append(f"{path.name} was read as {read_as}. If that is wrong, give --encoding.")

    earlier = [apart_from.text] if apart_from else []
    kept = without_repeats(earlier + books)[len(earlier) :]
    text = "\n\n".join(filter(None, kept))
    if apart_from:
        text = without_phrases_of(decode(apart_from.val), text)
    ids = encode(text)
    if len(ids) < FEWEST_TOKENS and not apart_from and kept != books:  # it is little but repeats
        ids, kept = encode("\n\n".join(filter(None, books))), books
    if cut := sum(map(len, books)) - sum(map(len, kept)):
        files = list({file: 0 for file, a, b in zip(names, books, kept, strict=True) if a != b})
        where = ", ".join(files[:3]) + ", ..." * (len(files) > 3)
        notes.append(f"Left out, as repeats: {cut:,} characters of {where}.")
    del books, kept, text  # a long text needs the room
    return Corpus(name, ids, notes=tuple(notes)) if apart_from else held_out(name, ids, notes)


def held_out(name: str, ids: torch.Tensor, notes: list[str]) -> Corpus:
    """Whatever the validation text says is taken out of the training text, if enough is left."""
    (train, val), caveat = split(ids), ""
    train_text, val_text = decode(train), decode(val)
    rest = without_phrases_of(val_text, train_text)
    if len(rest) < len(train_text) / 2:
        caveat = (
            f"This text repeats itself too much to hold any of it out. Training has "
            f"{shared_phrases(val_text, train_text).mean():.0%} of the validation text's phrases, "
            "so the validation loss is too low."
        )
    elif cut := len(train_text) - len(rest):
        notes.append(f"Left out of training, as repeats of validation text: {cut:,} characters.")
        train = encode(rest)
    return Corpus(name, torch.cat([train, val]), len(train), caveat, tuple(notes))


def corpus_or_sample(sources: Sequence[str], encoding: str | None) -> Corpus:
    """So that a first run has something to learn from, even with no network."""
    try:
        return load_corpus(sources, encoding)
    except DownloadError as error:
        if list(sources) != [NOVEL]:
            raise
        note = f"The novel is missing: {error}. This is the sample story instead."
        return replace(load_corpus([str(SAMPLE)]), notes=(note,))
