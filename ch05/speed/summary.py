"""For the training-loss curve: the tokens that the text never uses, taken as a group.

Most of the head's work goes into tokens that are never the answer and matter only through
softmax's denominator. Their logits are close to a bell curve, so their share of it follows from
their mean and variance. This is the one speed-up that is not exact. Nothing is trained or
chosen by it.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ch05.speed.head_loss import log_totals
from ch05.speed.products import product

import torch
from torch import Tensor

WORTHWHILE = 16_384  # tokens to measure. Fewer are measured exactly
CHECKED = 32  # positions in each batch
MAX_ERROR = 1e-4


class Summary:
    def __init__(self, train_ids: Tensor) -> None:
        self.train_ids = train_ids
        self.weight: Tensor | None = None
        self.holds = True

    def fit(self, weight: Tensor) -> None:
        used = self.train_ids.bincount(minlength=len(weight))[: len(weight)].to(weight.device) > 0
        self.weight, self.used_rows, unused_rows = weight, weight[used], weight[~used]
        self.count, self.mean = len(unused_rows), unused_rows.mean(dim=0)
        unused_rows -= self.mean
        self.covariance = unused_rows.T @ unused_rows / self.count
        self.holds = self.count > len(self.used_rows)

    def log_totals(self, hidden: Tensor, weight: Tensor, shift: Tensor) -> Tensor:
        if self.holds and weight is not self.weight:
            self.fit(weight)
        if self.holds:
            variance = (product(hidden, self.covariance) * hidden).sum(dim=-1)
            unused = math.log(self.count) + hidden @ self.mean + variance / 2 - shift
            totals = torch.logaddexp(log_totals(hidden, self.used_rows, shift), unused)
            # An error grows with the unused tokens' share, so look where that is largest.
            worst = (unused - totals).topk(min(CHECKED, len(hidden))).indices
            error = totals[worst] - log_totals(hidden[worst], weight, shift[worst])
            self.holds = bool(error.mean().abs() < MAX_ERROR)
        return totals if self.holds else log_totals(hidden, weight, shift)


SUMMARY: ContextVar[Summary | None] = ContextVar("summary", default=None)


@contextmanager
def summarizing_unused_tokens(train_ids: Tensor, tokens_to_measure: int) -> Iterator[None]:
    token = SUMMARY.set(Summary(train_ids) if tokens_to_measure > WORTHWHILE else None)
    try:
        yield
    finally:
        SUMMARY.reset(token)
