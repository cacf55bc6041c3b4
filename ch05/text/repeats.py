"""Finding text that repeats an earlier text, so that what is held out is never trained on.

Texts are compared by their words, so other line breaks, quotation marks or encodings hide nothing.
"""

import re
from collections.abc import Sequence
from itertools import islice

import numpy as np

WORD = re.compile(r"[^\W_]+")
PHRASE = 12  # words in a row that two texts do not share by chance
PASSAGE = 50  # words: a shorter repeat is a quotation
SAME_TEXT = 0.95  # share of the words. The rest is what editions differ by


def phrase_hashes(text: str) -> np.ndarray:
    words = np.fromiter((hash(word.lower()) for word in WORD.findall(text)), np.int64)
    hashes = np.zeros(max(0, len(words) - PHRASE + 1), np.int64)
    for offset in range(PHRASE):
        hashes = hashes * 1_000_003 + words[offset : offset + len(hashes)]
    return hashes


def cut(text: str, seen: np.ndarray) -> str:
    """`seen` says of each phrase whether an earlier text has it."""
    if not seen.any():
        return text
    repeated = np.convolve(seen, np.ones(PHRASE, np.int8)) > 0  # for each word
    if repeated.mean() >= SAME_TEXT:
        return ""
    edges = np.diff(repeated, prepend=False, append=False).nonzero()[0].reshape(-1, 2).tolist()
    words, passed, start, kept = WORD.finditer(text), 0, 0, []
    for first, end in edges:
        if end - first >= PASSAGE:
            kept.append(text[start : next(islice(words, first - passed, None)).start()])
            start, passed = next(islice(words, end - first - 2, None)).end(), end
    return "".join([*kept, text[start:]]).strip()


def without_repeats(texts: Sequence[str]) -> list[str]:
    """Each text, less the passages that an earlier one has. A whole repeat becomes ""."""
    if len(texts) < 2:
        return list(texts)
    hashes = [phrase_hashes(text) for text in texts]
    _, first, which = np.unique(np.concatenate(hashes), return_index=True, return_inverse=True)
    first_places, start, kept, earlier = first[which], 0, [], set()
    for text, own in zip(texts, hashes, strict=True):
        seen = first_places[start : start + len(own)] < start
        kept.append("" if text in earlier else cut(text, seen))
        earlier.add(text)
        start += len(own)
    return kept
