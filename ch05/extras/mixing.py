"""Scoring and mixing predictors: functions from a window (T) to probabilities (T, V)."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Predictor = Callable[[Tensor], Tensor]


def correct_probs(predict: Predictor, x: Tensor, y: Tensor) -> Tensor:
    pairs = zip(x, y, strict=True)
    return torch.cat([predict(window).gather(1, target[:, None])[:, 0] for window, target in pairs])


def loss_of(predict: Predictor, x: Tensor, y: Tensor) -> float:
    return -correct_probs(predict, x, y).log().mean().item()


def mix(predictors: Sequence[Predictor], weights: Sequence[float]) -> Predictor:
    def predict(window: Tensor) -> Tensor:
        probs = predictors[0](window) * weights[0]
        for predictor, weight in zip(predictors[1:], weights[1:], strict=True):
            probs.add_(predictor(window), alpha=weight)
        return probs

    return predict


def fit_weights(predictors: Sequence[Predictor], x: Tensor, y: Tensor) -> list[float]:
    """Expectation-maximization: each weight becomes that predictor's share of the credit."""
    probs = torch.stack([correct_probs(predict, x, y) for predict in predictors], dim=1)
    weights = torch.ones(len(predictors))
    for _ in range(100):
        credit = probs * weights
        weights = (credit / credit.sum(dim=1, keepdim=True)).mean(dim=0)
    return weights.tolist()
