"""Equal rows of the head give equal logits, so they are worked out once. This is exact.

If the rows of the tokens that are never the answer start equal, they all get the same gradient,
and so stay equal for the whole run. On the novel that is 44,533 of the 50,257 rows.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

SAMPLE = 64  # rows that are looked at first, so that a head with no equal rows costs nothing


class Merge(torch.autograd.Function):
    """The rows of their own, and last the one that stands for the rest."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, own: Tensor, common: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.own, ctx.rows = own, len(weight)
        return torch.cat([weight[own], common[None]])

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        if (grad := upstream[0]) is None:
            return None, None, None
        share = grad[-1] / (ctx.rows - len(ctx.own))
        return share.repeat(ctx.rows, 1).index_copy_(0, ctx.own, grad[:-1]), None, None


def with_equal_rows_merged(hidden: Tensor, weight: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    """Factors with the same cross-entropy and gradients, and fewer rows if many are equal."""
    with torch.no_grad():
        sample = weight[:: max(1, len(weight) // SAMPLE)]
        common = sample[sample[:, 0].mode().indices]
        if 4 * (sample == common).all(dim=1).sum() < len(sample):
            return hidden, weight, target
        is_own = (weight - common).abs_().sum(dim=1) != 0
        is_own[target] = True
    own = is_own.nonzero()[:, 0]
    if len(own) == len(weight):
        return hidden, weight, target
    # n equal logits weigh as much as one that is ln n higher: a bias, as one more column.
    rows = F.pad(Merge.apply(weight, own, common), (0, 1))
    rows[-1, -1] = math.log(len(weight) - len(own))
    return F.pad(hidden, (0, 1), value=1.0), rows, is_own.cumsum(0)[target] - 1
