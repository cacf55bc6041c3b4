"""The same text with its lines broken elsewhere, so that it never looks the same twice.

A word at a line's start is another token than after a space, so this also shows more tokens.
"""

import random
import re
import textwrap
from itertools import pairwise

from ch05.files.tokenizer import decode, encode

from torch import Tensor

MOST_TOKENS = 1_000_000  # in all the copies, which is about what a network reads
SLACK = 4  # columns by which a line can fall short, and still count as full


def line_width(text: str) -> int | None:
    """If most lines end only because they are full, as in prose that was wrapped."""
    breaks = [(a, b) for a, b in pairwise(text.split("\n")) if a.strip() and b.strip()]
    lengths = sorted(len(line) for line, _ in breaks)
    if 200 * len(breaks) < len(text):
        return None
    width = lengths[int(0.98 * len(lengths))]
    full = sum(len(line) + len(after.split()[0]) + SLACK >= width for line, after in breaks)
    return width if full > 0.8 * len(breaks) else None


def rewrapped(paragraph: str, width: int, rng: random.Random) -> str:
    if re.search(r"(?m)^\s", paragraph):  # blank, or set out by hand
        return paragraph
    indent = " " * rng.randrange(max(1, width - 10))
    options = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(paragraph, width, initial_indent=indent, **options).lstrip()  # type: ignore[arg-type]


def wrappings(ids: Tensor, copies: int, seed: int) -> list[Tensor]:
    """The text itself first, and alone if it has no hard line breaks."""
    text, rng = decode(ids), random.Random(seed)
    copies = min(copies, MOST_TOKENS // len(ids))
    if not (width := line_width(text)):
        return [ids]
    parts = re.split(r"(\n\n+)", text)
    texts = ("".join(rewrapped(part, width, rng) for part in parts) for _ in range(copies - 1))
    return [ids, *map(encode, texts)]
