"""Loss and accuracy over windows, with dropout and gradients off."""

from collections.abc import Iterator

from ch05.gpt import GPT, batch_loss, evaluating
from ch05.speed import faster
from ch05.speed.devices import evaluation_tokens

import torch
import torch.nn.functional as F
from torch import Tensor


def in_batches(model: GPT, x: Tensor, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    size = max(1, evaluation_tokens(model.device) // x.shape[1])
    return zip(x.to(model.device).split(size), y.to(model.device).split(size), strict=True)


def mean_batch_loss(model: GPT, x: Tensor, y: Tensor) -> float:
    """`batch_loss` over all the windows, so the curves show the loss that is being trained."""
    with evaluating(model):
        sums = [batch_loss(model, *batch) * len(batch[0]) for batch in in_batches(model, x, y)]
    return torch.stack(sums).sum().item() / len(x)


@faster
def batch_token_losses(model: GPT, x: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(model(x).flatten(0, 1), y.flatten(), reduction="none").view_as(y)


def token_losses(model: GPT, x: Tensor, y: Tensor) -> Tensor:
    """The negative log probability of each correct token, whatever `batch_loss` has become."""
    with evaluating(model):
        losses = [batch_token_losses(model, *batch) for batch in in_batches(model, x, y)]
    return torch.cat(losses).cpu()


def cross_entropy(model: GPT, x: Tensor, y: Tensor) -> float:
    return token_losses(model, x, y).mean().item()


@faster
def top_predictions(model: GPT, x: Tensor) -> Tensor:
    return model(x).argmax(dim=-1)


def accuracy(model: GPT, x: Tensor, y: Tensor) -> float:
    """How often the top prediction is the actual next token."""
    with evaluating(model):
        batches = in_batches(model, x, y)
        hits = [top_predictions(model, inputs) == targets for inputs, targets in batches]
    return torch.cat(hits).float().mean().item()


@faster
def last_logits(model: GPT, idx: Tensor) -> Tensor:
    return model(idx)[:, -1, :]


@faster
def chosen_logits(model: GPT, idx: Tensor, tokens: Tensor) -> Tensor:
    return model(idx)[..., tokens]  # (B, T, these tokens)


def next_logits(model: GPT, ids: Tensor) -> Tensor:
    """The scores (V) for the token that follows a text."""
    with evaluating(model):
        return last_logits(model, ids[None, -model.cfg.context_length :].to(model.device))[0].cpu()


def perplexity(loss: float) -> float:
    return torch.tensor(loss, dtype=torch.float64).exp().item()  # math.exp raises on overflow
