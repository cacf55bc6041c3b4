"""GPT-2's tokenizer."""

import codecs
import re
from collections.abc import Callable
from functools import cache

from ch05.files.hub import SHA256, gpt2_file

import numpy as np
import tiktoken
import torch
from tiktoken.load import data_gym_to_mergeable_bpe_ranks
from tiktoken_ext.openai_public import ENDOFTEXT, r50k_pat_str
from torch import Tensor

# A long text goes in pieces, to spare memory. No token spans the end of a word.
PIECE = re.compile(r"(?s).{250000,}?\S(?=[ \n])|.+")


@cache
def get_tokenizer() -> tiktoken.Encoding:
    """The same as `tiktoken.get_encoding("gpt2")`, whose own host many networks block."""
    merges, vocab = str(gpt2_file("merges.txt")), str(gpt2_file("vocab.json"))
    hashes = SHA256["merges.txt"], SHA256["vocab.json"]
    ranks = data_gym_to_mergeable_bpe_ranks(merges, vocab, *hashes)
    return tiktoken.Encoding(
        "gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={ENDOFTEXT: len(ranks)}
    )


def encode(text: str) -> Tensor:
    """Token ids. An "<|endoftext|>" in the text is the one token that GPT-2 has for it."""
    pieces = (piece[0].encode(errors="replace").decode() for piece in PIECE.finditer(text))
    ids = [get_tokenizer().encode_to_numpy(piece, allowed_special="all") for piece in pieces]
    return torch.from_numpy(np.concatenate([np.empty(0, np.int64), *ids]))


def decode(ids: Tensor) -> str:
    """As the book prints text, with U+FFFD for a part of a character."""
    pieces = (get_tokenizer().decode_bytes(piece.tolist()) for piece in ids.flatten().split(2**18))
    return b"".join(pieces).decode(errors="replace")


def bytes_of(token: int) -> bytes:
    """A vocabulary that is padded to a round size has ids that the tokenizer lacks."""
    is_known = token <= get_tokenizer().eot_token
    return get_tokenizer().decode_single_token_bytes(token) if is_known else b"<|pad|>"


def spell(ids: Tensor) -> str:
    """With a part of a character as its bytes, such as \\xe5, so that two such tokens differ."""
    return b"".join(map(bytes_of, ids.flatten().tolist())).decode(errors="backslashreplace")


def speller() -> Callable[[int | None], str]:
    """Spells tokens as they come. A character split over several goes with the last of them.
    `None` ends the text."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="backslashreplace")

    def spell_next(token: int | None) -> str:
        data = b"" if token is None else bytes_of(token)
        return decoder.decode(data, final=token is None)

    return spell_next
