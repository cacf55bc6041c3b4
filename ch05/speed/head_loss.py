"""A wide layer and its cross-entropy together, a tile of the logits at a time.

The plain loss fills four (N, V) tensors in a step, 412 MB each in the chapter's run, and mostly
waits for memory. A tile fits in the processor's cache. N is a number of positions and S a slice
of the vocabulary.

Softmax is the same whatever is subtracted from a position's logits. We subtract the correct
token's logit rather than the largest, which would cost a pass to find. The loss is then the log
of the exponentials' total.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ch05.speed.products import packed, product, transposed

import torch
import torch.nn.functional as F
from torch import Tensor

POSITIONS = 512  # in a tile
LOG2_E = math.log2(math.e)  # PyTorch's exp2 is several times as fast as its exp
LARGEST_TOTAL = 2.0**80  # a loss of 55, far beyond any model that has not diverged


class Overflow(ArithmeticError):
    pass


def tile_tokens(hidden: Tensor) -> int:
    """More for a narrow model or few positions, so that a tile is worth a kernel's start-up."""
    return min(max(2**27 // hidden[:POSITIONS].numel(), 1024), 4096)


def target_logits(hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    return (hidden * weight[targets]).sum(dim=-1)


def exponentials(hidden: Tensor, slices: Sequence[Tensor], shift: Tensor) -> Iterator[Tensor]:
    """exp(logits - shift), in tiles (S, N). This way round, the shift is the product's bias."""
    scaled, bias = packed(hidden * LOG2_E, len(slices[0])), shift * -LOG2_E
    return (product(rows, scaled, bias).exp2_() for rows in slices)


def log_totals(hidden: Tensor, weight: Tensor, shift: Tensor) -> Tensor:
    """log(sum(exp(logits - shift))) at each position. If `shift` is the target's, the loss."""
    if not hidden.is_cpu:  # a GPU wants one large piece of work
        return F.linear(hidden, weight).logsumexp(dim=1) - shift
    slices, totals = weight.split(tile_tokens(hidden)), []
    for h, s in zip(hidden.split(POSITIONS), shift.split(POSITIONS), strict=True):
        totals.append(torch.stack([tile.sum(0) for tile in exponentials(h, slices, s)]).sum(0))
    return checked(torch.cat(totals)).log()


def checked(totals: Tensor) -> Tensor:
    if not ((totals > 1 / LARGEST_TOTAL) & (totals < LARGEST_TOTAL)).all():
        raise Overflow
    return totals


def top_tokens(hidden: Tensor, weight: Tensor) -> Tensor:
    """The logits' argmax. `amax` is far quicker, so it finds the slice to look in."""
    slices = weight.split(tile_tokens(hidden))
    winners = torch.stack([product(hidden, rows).amax(dim=1) for rows in slices]).argmax(dim=0)
    tokens = winners * len(slices[0])
    for number in winners.unique().tolist():
        won = winners == number
        tokens[won] += F.linear(hidden[won], slices[number]).argmax(dim=1)
    return tokens


def loss_and_gradients(hidden: Tensor, weight: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
    """A logit's gradient is its probability, minus 1 for the correct token, over N."""
    N, S = len(hidden), tile_tokens(hidden)
    weight_grad = torch.zeros_like(weight).index_add_(0, targets, hidden, alpha=-1 / N)
    slices, slice_grads = weight.split(S), weight_grad.split(S)
    in_columns = [transposed(rows) for rows in slices]
    losses, hidden_grads = [], []
    for h, correct in zip(hidden.split(POSITIONS), targets.split(POSITIONS), strict=True):
        tiles, totals, pull = [], h.new_zeros(len(h)), h.new_zeros(h.shape[::-1])
        shift = target_logits(h, weight, correct)
        for tile, columns in zip(exponentials(h, slices, shift), in_columns, strict=True):
            tiles.append(tile)
            totals += tile.sum(dim=0)
            pull += product(columns, tile.T)
        losses.append(checked(totals).log())
        # Probabilities are tiles / totals. Dividing the thin factors saves a pass over the tiles.
        hidden_grads.append(((pull / totals).T - weight[correct]) / N)
        scaled = packed(h.T / (N * totals), S)
        for tile, grad in zip(tiles, slice_grads, strict=True):
            grad += product(tile, scaled)
    return torch.cat(losses).mean(), torch.cat(hidden_grads), weight_grad


class HeadLoss(torch.autograd.Function):
    """Forms the gradients along with the loss, while the tiles are at hand."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        loss, *ctx.gradients = loss_and_gradients(hidden, weight, targets)
        return loss

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (scale,) = upstream
        gradients, ctx.gradients = ctx.gradients, None  # handed over, not copied
        if scale is None:  # the gradient has gone through the logits instead
            return None, None, None
        return *(grad if scale == 1 else grad.mul_(scale) for grad in gradients), None
