"""Finding text that repeats other text, so that what is held out is never trained on.

Texts are compared by their words, so other line breaks or quotation marks hide nothing.
"""

import re
from collections.abc import Sequence
from itertools import islice

import numpy as np

UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Japanese and Chinese, where a character counts as a word
WORD = re.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+")
PUNCTUATION = re.compile(r"[^\w\s]*")
PHRASE = 12  # words in a row that two texts do not share by chance
PASSAGE = 50  # words: a shorter repeat is a quotation or a refrain


def phrase_hashes(text: str) -> np.ndarray:
    words = np.fromiter((hash(word[0].lower()) for word in WORD.finditer(text)), np.int64)
    hashes = np.zeros(max(0, len(words) - PHRASE + 1), np.int64)
    for offset in range(PHRASE):
        hashes *= 1_000_003
        hashes += words[offset : offset + len(hashes)]
    return hashes


def cut(text: str, seen: np.ndarray, shortest: int) -> str:
    """`seen` says of each phrase whether it is a repeat. No other word is ever cut."""
    if not seen.any():
        return text
    repeated = np.convolve(seen, np.ones(PHRASE, np.int8)) > 0  # for each word
    if repeated.all():
        return ""
    edges = np.diff(repeated, prepend=False, append=False).nonzero()[0].reshape(-1, 2).tolist()
    words, passed, start, kept = WORD.finditer(text), 0, 0, []
    for first, end in edges:
        if end - first >= shortest:
            kept.append(text[start : next(islice(words, first - passed, None)).start()])
            start, passed = next(islice(words, end - first - 2, None)).end(), end
            start = PUNCTUATION.match(text, start).end()  # type: ignore[union-attr]
    return "".join([*kept, text[start:]]).strip()


def without_repeats(texts: Sequence[str]) -> list[str]:
    """Each text, less the passages that have come before, in it or in an earlier one."""
    hashes = [phrase_hashes(text) for text in texts]
    ends = np.cumsum([len(own) for own in hashes])
    together = np.concatenate(hashes)
    del hashes
    order = together.argsort(kind="stable")
    together.sort()
    seen = np.zeros(len(order), bool)
    seen[order[1:][together[1:] == together[:-1]]] = True
    return [cut(text, own, PASSAGE) for text, own in zip(texts, np.split(seen, ends), strict=False)]


def shared_phrases(text: str, other: str) -> np.ndarray:
    """Of each phrase of `text`, whether `other` has it."""
    own, others = phrase_hashes(text), np.sort(phrase_hashes(other))
    if not len(others):
        return np.zeros(len(own), bool)
    return others.take(others.searchsorted(own), mode="clip") == own


def without_phrases_of(other: str, text: str) -> str:
    return cut(text, shared_phrases(text, other), PHRASE)
