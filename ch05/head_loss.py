"""Speed: the head and the cross-entropy together, a tile of the logits at a time.

The plain `batch_loss` fills four (B * T, V) tensors in a step, 412 MB each in the chapter's run,
and mostly waits for memory. A tile fits in the processor's cache. The loss and the gradients are
the same, up to rounding. Here N is a number of positions and S a slice of the vocabulary.
"""

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ch05.gpt import GPT, batch_loss

# A tile's positions and tokens. A GPU wants few large pieces of work.
CPU_TILE, CUDA_TILE = (1024, 768), (2048, 65536)


def tile_shape(hidden: Tensor) -> tuple[int, int]:
    return CPU_TILE if hidden.is_cpu else CUDA_TILE


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T`. On a CPU, PyTorch's kernel for a 1x1 convolution can do it faster."""
    if not x.is_cpu:
        return x @ weight.T
    image = x[None, None].permute(0, 3, 1, 2)  # one row of N pixels
    return F.conv2d(image, weight[:, :, None, None])[0, :, 0].T


def exponentiate(logits: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
    """Put exp(logits - top) in `out`. Return each row's top logit and log-sum-exp, both (N, 1)."""
    top = logits.amax(dim=1, keepdim=True)  # subtracted so that exp cannot overflow
    return top, top + torch.exp(logits.sub_(top), out=out).sum(dim=1, keepdim=True).log()


def log_sum_exp(hidden: Tensor, weight: Tensor) -> Tensor:
    """The log of softmax's denominator at each position."""
    tiles = (linear(hidden, rows) for rows in weight.split(tile_shape(hidden)[1]))
    return torch.cat([exponentiate(tile, tile)[1] for tile in tiles], dim=1).logsumexp(dim=1)


@lru_cache(maxsize=1)
def scratch(positions: int, widths: tuple[int, ...], device: torch.device) -> list[Tensor]:
    """Room for a row of tiles, kept between steps: fresh memory is slow to touch."""
    return [torch.empty(positions, width, device=device) for width in widths]


def target_logits(hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    """A position's loss is its log-sum-exp minus this."""
    return (hidden * weight[targets]).sum(dim=-1)


class HeadLoss(torch.autograd.Function):
    """Forms the gradients along with the loss, while the tiles are at hand."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
        # A logit's gradient is its probability, minus 1 for the correct token. First the -1.
        loss = -target_logits(hidden, weight, targets).sum()
        hidden_grad = -weight[targets]
        weight_grad = torch.zeros_like(weight).index_add_(0, targets, -hidden)

        positions, tokens = tile_shape(hidden)
        slices, slice_grads = weight.split(tokens), weight_grad.split(tokens)
        room = scratch(min(positions, len(hidden)), tuple(map(len, slices)), hidden.device)
        for h, h_grad in zip(hidden.split(positions), hidden_grad.split(positions), strict=True):
            tiles = [tile[: len(h)] for tile in room]
            sums = [exponentiate(linear(h, rows), tiles[i]) for i, rows in enumerate(slices)]
            log_totals = torch.cat([part for _, part in sums], dim=1).logsumexp(1, keepdim=True)
            loss += log_totals.sum()
            for i, (top, _) in enumerate(sums):
                probs = tiles[i].mul_((top - log_totals).exp())
                h_grad += linear(probs, slices[i].T)
                slice_grads[i].addmm_(probs.T, h)
        ctx.gradients = hidden_grad, weight_grad
        return loss / len(hidden)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        hidden_grad, weight_grad = ctx.gradients
        del ctx.gradients  # handed over rather than copied, so there is no second backward
        scale = upstream[0] / len(hidden_grad)
        return hidden_grad.mul_(scale), weight_grad.mul_(scale), None


def fast_batch_loss(model: GPT, x: Tensor, y: Tensor) -> Tensor:
    if x.is_mps:  # there we run only what the book ran
        return batch_loss(model, x, y)
    return HeadLoss.apply(model.hidden_states(x).flatten(0, 1), model.head.weight, y.flatten())
