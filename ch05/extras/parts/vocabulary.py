"""A head for the training tokens only, with a few catch-all classes for the 44,000 others.

It is a ninth of the work, and yet a true distribution: a catch-all's probability is shared out
among the tokens that it stands for.
"""

from functools import cache

from ch05.files.tokenizer import bytes_of
from ch05.gpt import GPTConfig

import torch
from torch import Tensor

V = GPTConfig.vocab_size
FORMS = 6
ID_BAND = 4000  # GPT-2 numbers its tokens roughly from common to rare


@cache
def spellings() -> list[str]:
    return [bytes_of(token).decode(errors="replace") for token in range(V)]


def form(text: str) -> int:
    """Lower case, capitalized or something else, each with or without a space in front."""
    word = text.strip()
    case = 2 if not word.isalpha() else int(word[0].isupper())
    return 2 * case + text.startswith(" ")


def numbered(keys: list[str]) -> Tensor:
    numbers: dict[str, int] = {}
    return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys])


class SeenVocabulary:
    def __init__(self, train: Tensor, copies: int = 1) -> None:
        counts = train.bincount(minlength=V)
        self.seen, self.seen_once = counts > 0, counts == 1
        self.forms = torch.tensor([form(text) for text in spellings()])
        self.words = numbered([text.strip().lower() for text in spellings()])
        if copies > 1:  # in each, a word may be another token
            self.seen_once = self.seen & (self.words.bincount(counts)[self.words] <= copies)
        self.class_of = torch.where(self.seen, FORMS + self.seen.cumsum(0) - 1, self.forms)
        self.share = self.unseen_shares()
        # Each catch-all is represented by the last unseen token of its form.
        tokens = torch.arange(V)
        self.token_of = torch.zeros(FORMS + int(self.seen.sum()), dtype=torch.long)
        self.token_of.scatter_reduce_(0, self.class_of, tokens, "amax")

    def __len__(self) -> int:
        return len(self.token_of)

    def unseen_shares(self) -> Tensor:
        """Good and Turing's rule: a kind of token will be new as often as it was seen just once."""
        other_form_seen = self.words.bincount(self.seen.float())[self.words] > self.seen.float()
        kind = (torch.arange(V) // ID_BAND * FORMS + self.forms) * 2 + other_form_seen
        once, never = kind.bincount(self.seen_once.float()), kind.bincount((~self.seen).float())
        rate = (once + 0.5) / (never + 10)
        weight = rate[kind].double()
        return (weight / self.class_of.bincount(weight)[self.class_of]).float()

    def disguise(self, ids: Tensor, generator: torch.Generator) -> Tensor:
        """Swap half of the once-seen tokens for unseen ones, so that the catch-alls get trained."""
        swap = self.seen_once[ids] & (torch.rand(len(ids), generator=generator) < 0.5)
        return torch.where(swap, self.token_of[self.forms[ids]], ids)

    def spread_out(self, class_probs: Tensor) -> Tensor:
        return class_probs[..., self.class_of] * self.share  # (..., V)
