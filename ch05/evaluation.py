"""Exact loss and accuracy over windows, with dropout and gradients off."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ch05.gpt import GPT, evaluating
from ch05.head_loss import log_sum_exp, target_logits

# Tokens at once: enough to keep a GPU busy, and on a CPU few enough to stay in the cache.
CPU_TOKENS, GPU_TOKENS = 1024, 2048


def in_batches(model: GPT, x: Tensor, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The head's input (B * T, C) and the correct tokens (B * T), a few windows at a time."""
    size = max(1, (CPU_TOKENS if model.device.type == "cpu" else GPU_TOKENS) // x.shape[1])
    for inputs, targets in zip(x.split(size), y.split(size), strict=True):
        hidden = model.hidden_states(inputs.to(model.device))
        yield hidden.flatten(0, 1), targets.flatten().to(model.device)


def head_losses(hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    if hidden.is_mps:
        return F.cross_entropy(F.linear(hidden, weight), targets, reduction="none")
    return log_sum_exp(hidden, weight) - target_logits(hidden, weight, targets)


def token_losses(model: GPT, x: Tensor, y: Tensor) -> Tensor:
    """The negative log probability of each correct token, shaped like `y`."""
    with evaluating(model):
        weight = model.head.weight
        losses = [head_losses(h, weight, targets) for h, targets in in_batches(model, x, y)]
    return torch.cat(losses).cpu().view_as(y)


def mean_loss(model: GPT, x: Tensor, y: Tensor) -> float:
    return token_losses(model, x, y).mean().item()


def accuracy(model: GPT, x: Tensor, y: Tensor) -> float:
    """How often the top prediction is the actual next token."""
    with evaluating(model):
        batches = in_batches(model, x, y)
        hits = [model.head(hidden).argmax(dim=-1) == targets for hidden, targets in batches]
    return torch.cat(hits).float().mean().item()


def perplexity(loss: float) -> float:
    return torch.tensor(loss, dtype=torch.float64).exp().item()  # math.exp raises on overflow
