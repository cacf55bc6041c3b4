"""Models that only count. Like the networks, each turns a window (T) into probabilities (T, V)."""

from collections import Counter, defaultdict

import torch
from torch import Tensor

from ch05.extras.vocabulary import V

DISCOUNT = 0.75


class KneserNey:
    """Interpolated Kneser-Ney: take a little from every count, and give it to a shorter context."""

    def __init__(self, train: Tensor, order: int = 3) -> None:
        self.order = order
        self.followers: dict[tuple[int, ...], dict[int, int]] = defaultdict(dict)
        ids = train.tolist()
        grams = Counter(zip(*(ids[i:] for i in range(order)), strict=False))
        for _ in range(order):
            for gram, count in grams.items():
                self.followers[gram[:-1]][gram[-1]] = count
            # A shorter n-gram counts once for each different token that has come before it.
            grams = Counter(gram[1:] for gram in grams)
        self.unigram = torch.full((V,), 1 / V)
        self.interpolate(self.unigram, ())

    def interpolate(self, probs: Tensor, context: tuple[int, ...]) -> None:
        if followers := self.followers.get(context):
            counts = torch.tensor(list(followers.values()))
            probs *= DISCOUNT * len(counts) / counts.sum()
            probs[list(followers)] += (counts - DISCOUNT) / counts.sum()

    def predict(self, window: Tensor) -> Tensor:
        ids, probs = window.tolist(), self.unigram.repeat(len(window), 1)
        for end, row in enumerate(probs, start=1):
            for length in range(1, min(self.order - 1, end) + 1):
                self.interpolate(row, tuple(ids[end - length : end]))
        return probs


def repeats(window: Tensor) -> Tensor:
    """What has come up in this window is likely to come up again, even if it is new to training."""
    T = len(window)
    so_far = torch.ones(T, T).tril()
    return torch.zeros(T, V).index_add_(1, window, so_far / so_far.sum(dim=1, keepdim=True))
