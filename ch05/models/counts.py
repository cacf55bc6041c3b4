"""Models that only count: the yardsticks for any network's loss."""

import math

from ch05.gpt import GPTConfig
from ch05.text import Corpus, plain_windows

import torch
from torch import Tensor

V = GPTConfig.vocab_size
DISCOUNT = 0.75
COUNTED_TOKENS = 2_000_000  # the last ones before the validation text


def look_up(keys: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
    """`keys` is sorted. A key that is not there has the value 0."""
    places = torch.searchsorted(keys, wanted.contiguous()).clamp(max=len(keys) - 1)
    return values[places] * (keys[places] == wanted)


class KneserNey:
    """Interpolated Kneser-Ney: take a little from every count, and give it to a shorter context.

    An n-gram is one number, with its tokens as digits in base V. Order 1 is token frequencies.
    """

    def __init__(self, train: Tensor, order: int = 3) -> None:
        self.tables: list[tuple[Tensor, ...]] = []  # for contexts of 0, 1, ... tokens
        grams = (train.unfold(0, order, 1) * V ** torch.arange(order).flip(0)).sum(dim=1)
        for length in reversed(range(order)):
            grams, counts = grams.unique(return_counts=True)
            contexts, which, kinds = (grams // V).unique_consecutive(
                return_inverse=True, return_counts=True
            )
            totals = which.bincount(counts.double())
            own = (counts - DISCOUNT) / totals[which]
            kept = 1 - DISCOUNT * kinds / totals
            self.tables.insert(0, (grams, own.float(), contexts, kept.float()))
            # A shorter n-gram counts once for each different token that has come before it.
            grams = grams % V**length

    def contexts(self, x: Tensor) -> list[Tensor]:
        """At each position, the last 0, 1, ... tokens. Negative where the window has too few."""
        found = [torch.zeros_like(x)]
        for back in range(len(self.tables) - 1):
            earlier = x.roll(back, dims=-1)
            earlier[..., :back] = -1
            found.append(found[-1] + earlier * V**back)
        return found

    def probabilities(self, x: Tensor, y: Tensor) -> Tensor:
        """Of each correct token in `y`."""
        probs = torch.full(y.shape, 1 / V)
        for table, context in zip(self.tables, self.contexts(x), strict=True):
            grams, own, contexts, kept = table
            passed_down = 1 - look_up(contexts, kept, context)
            probs = probs * passed_down + look_up(grams, own, context * V + y)
        return probs

    def next_token(self, window: Tensor) -> Tensor:
        x = window[-len(self.tables) :].expand(V, -1)
        return self.probabilities(x, torch.arange(V)[:, None].expand_as(x))[:, -1]

    def loss(self, x: Tensor, y: Tensor) -> float:
        return -self.probabilities(x, y).log().mean().item()


def yardsticks(corpus: Corpus, context_length: int) -> tuple[float, float, float]:
    """The validation losses of guessing evenly, of unigram counts and of trigram counts."""
    windows, counted = plain_windows(corpus.val, context_length), corpus.train[-COUNTED_TOKENS:]
    unigram, trigram = (KneserNey(counted, min(n, len(counted))).loss(*windows) for n in (1, 3))
    return math.log(V), unigram, trigram
