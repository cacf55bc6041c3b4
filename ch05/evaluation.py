"""Loss and accuracy over windows, with dropout and gradients off."""

from collections.abc import Callable, Iterator

from ch05.gpt import GPT, batch_loss, evaluating
from ch05.speed import faster
from ch05.speed.devices import evaluation_tokens

import torch
import torch.nn.functional as F
from torch import Tensor


def in_batches(model: GPT, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    size = max(1, evaluation_tokens(model.device) // tensors[0].shape[1])
    return zip(*(tensor.to(model.device).split(size) for tensor in tensors), strict=True)


def mean_batch_loss(model: GPT, x: Tensor, y: Tensor) -> float:
    """`batch_loss` over all the windows, so the curves show the loss that is being trained."""
    with evaluating(model):
        sums = [batch_loss(model, *batch) * len(batch[0]) for batch in in_batches(model, x, y)]
    return torch.stack(sums).sum().item() / len(x)


def from_logits(model: GPT, use: Callable[..., Tensor], x: Tensor, *more: Tensor) -> Tensor:
    """What `use` makes of the logits (B, T, V) of the windows `x`, a batch at a time."""
    measure = faster(lambda inputs, *rest: use(model(inputs), *rest))
    with evaluating(model):
        return torch.cat([measure(*batch) for batch in in_batches(model, x, *more)]).cpu()


def token_losses(model: GPT, x: Tensor, y: Tensor) -> Tensor:
    """The negative log probability of each correct token, whatever `batch_loss` has become."""

    def losses(logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")

    return from_logits(model, losses, x, y).view_as(y)


def cross_entropy(model: GPT, x: Tensor, y: Tensor) -> float:
    return token_losses(model, x, y).mean().item()


def top_predictions(model: GPT, x: Tensor) -> Tensor:
    return from_logits(model, lambda logits: logits.argmax(dim=-1), x)


def accuracy(model: GPT, x: Tensor, y: Tensor) -> float:
    """How often the top prediction is the actual next token."""
    return (top_predictions(model, x) == y).float().mean().item()


def last_logits(model: GPT, x: Tensor) -> Tensor:
    return from_logits(model, lambda logits: logits[:, -1, :], x)


def next_logits(model: GPT, ids: Tensor) -> Tensor:
    """The scores (V) for the token that follows a text."""
    return last_logits(model, ids[None, -model.cfg.context_length :])[0]


def perplexity(loss: float) -> float:
    return torch.tensor(loss, dtype=torch.float64).exp().item()  # math.exp raises on overflow
