"""GPT-2's tokenizer."""

from functools import cache

import tiktoken
import torch
from tiktoken.load import data_gym_to_mergeable_bpe_ranks
from tiktoken_ext.openai_public import ENDOFTEXT, r50k_pat_str
from torch import Tensor

from ch05.hub import SHA256, gpt2_file


@cache
def get_tokenizer() -> tiktoken.Encoding:
    """The same as `tiktoken.get_encoding("gpt2")`, whose own host many networks block."""
    merges, vocab = str(gpt2_file("merges.txt")), str(gpt2_file("vocab.json"))
    ranks = data_gym_to_mergeable_bpe_ranks(
        merges, vocab, SHA256["merges.txt"], SHA256["vocab.json"]
    )
    return tiktoken.Encoding(
        "gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={ENDOFTEXT: len(ranks)}
    )


def encode(text: str) -> Tensor:
    """Token ids. An "<|endoftext|>" in the text is text like any other."""
    return torch.tensor(get_tokenizer().encode_ordinary(text), dtype=torch.long)


def decode(ids: Tensor) -> str:
    return get_tokenizer().decode(ids.flatten().tolist())
