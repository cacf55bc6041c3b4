"""Scoring and mixing models that give probabilities, whether by counting or by a network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ch05.extras.parts.vocabulary import V
from ch05.gpt import GPTConfig

import torch
from torch import Tensor


class Predictor(Protocol):
    def probabilities(self, x: Tensor, y: Tensor) -> Tensor:
        """Of each correct token (B, T)."""

    def next_token(self, window: Tensor) -> Tensor:
        """The probability of every token (V) after a window."""


class Repeats:
    """What has come up in this window is likely to come up again, even if it is new to training."""

    def probabilities(self, x: Tensor, y: Tensor) -> Tensor:
        return (y[:, :, None] == x[:, None, :]).tril().sum(dim=-1) / torch.arange(1, x.shape[1] + 1)

    def next_token(self, window: Tensor) -> Tensor:
        return window.bincount(minlength=V) / len(window)


@dataclass
class Mixture:
    parts: Sequence[Predictor]
    weights: Tensor

    def probabilities(self, x: Tensor, y: Tensor) -> Tensor:
        return side_by_side(self.parts, x, y) @ self.weights

    def next_token(self, window: Tensor) -> Tensor:
        return self.weights @ torch.stack([part.next_token(window) for part in self.parts])


def side_by_side(predictors: Sequence[Predictor], x: Tensor, y: Tensor) -> Tensor:
    return torch.stack([predictor.probabilities(x, y) for predictor in predictors], dim=-1)


def loss_of(predictor: Predictor, x: Tensor, y: Tensor) -> float:
    return -predictor.probabilities(x, y).log().mean().item()


def fit_weights(predictors: Sequence[Predictor], x: Tensor, y: Tensor) -> Tensor:
    """Expectation-maximization: each weight becomes that predictor's share of the credit."""
    probs, weights = side_by_side(predictors, x, y).flatten(0, 1), torch.ones(len(predictors))
    for _ in range(100):
        credit = probs * weights
        weights = (credit / credit.sum(dim=1, keepdim=True)).mean(dim=0)
    return weights


class AsModel(torch.nn.Module):
    """So that `generate` can draw from a predictor, one text at a time."""

    def __init__(self, predictor: Predictor, cfg: GPTConfig) -> None:
        super().__init__()
        self.next_token, self.cfg, self.device = predictor.next_token, cfg, torch.device("cpu")

    def forward(self, idx: Tensor) -> Tensor:
        return self.next_token(idx[0]).log().expand(*idx.shape, V)
