"""For the training-loss curve: the tokens that the text never uses, taken as a group.

Most of the head's work goes into tokens that are never the answer and matter only through
softmax's denominator. Their logits are close to a bell curve, so their share of it follows from
their mean and variance. This is the one speed-up that is not exact. Nothing is trained or
chosen by it.
"""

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
        self.holds, self.centered = True, False

    def fit(self, weight: Tensor, center: Tensor) -> None:
        """Exact for a hidden state at `center`, and a bell curve around it."""
        used = self.train_ids.bincount(minlength=len(weight))[: len(weight)].to(weight.device) > 0
        self.weight, self.center = weight, center
        self.used_rows, unused_rows = weight[used], weight[~used]
        logits = unused_rows @ center
        self.at_center, shares = logits.logsumexp(dim=0), logits.softmax(dim=0)
        self.mean = shares @ unused_rows
        unused_rows.sub_(self.mean).mul_(shares.sqrt()[:, None])
        self.covariance = unused_rows.T @ unused_rows
        self.holds = len(unused_rows) > len(self.used_rows)

    def estimate(self, hidden: Tensor, weight: Tensor, shift: Tensor) -> Tensor | None:
        offset = hidden - self.center
        variance = (product(offset, self.covariance) * offset).sum(dim=-1)
        unused = self.at_center + offset @ self.mean + variance / 2 - shift
        totals = torch.logaddexp(log_totals(hidden, self.used_rows, shift), unused)
        # An error grows with the unused tokens' share and their spread, so look there.
        risk = (unused - totals).exp() * variance.abs() ** 1.5
        worst = risk.topk(min(CHECKED, len(hidden))).indices
        error = totals[worst] - log_totals(hidden[worst], weight, shift[worst])
        return totals if error.mean().abs() < MAX_ERROR else None

    def log_totals(self, hidden: Tensor, weight: Tensor, shift: Tensor) -> Tensor:
        if self.holds and weight is not self.weight:
            self.fit(weight, hidden.mean(dim=0) * self.centered)
        if not self.holds:
            return log_totals(hidden, weight, shift)
        totals = self.estimate(hidden, weight, shift)
        if totals is None:
            # Early in training all hidden states are alike, so a second try centers on them.
            self.holds, self.centered, self.weight = not self.centered, True, None
            return self.log_totals(hidden, weight, shift)
        return totals


SUMMARY: ContextVar[Summary | None] = ContextVar("summary", default=None)


@contextmanager
def summarizing_unused_tokens(train_ids: Tensor, tokens_to_measure: int) -> Iterator[None]:
    token = SUMMARY.set(Summary(train_ids) if tokens_to_measure > WORTHWHILE else None)
    try:
        yield
    finally:
        SUMMARY.reset(token)
