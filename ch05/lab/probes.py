"""What the panels measure, with no widgets."""

from collections.abc import Callable
from typing import Any

from ch05.errors import require
from ch05.evaluation import last_logits
from ch05.gpt import GPT, evaluating
from ch05.speed import faster, worked_out

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

GUESSES = 3


@faster
def all_logits(model: GPT, idx: Tensor) -> Tensor:
    return worked_out(model(idx))


def surprises(model: GPT, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each token but the first: its loss, the model's guesses and their probabilities."""
    parts, length = [], model.cfg.context_length
    with evaluating(model):
        for x, y in zip(ids[:-1].split(length), ids[1:].split(length), strict=True):
            log_probs = all_logits(model, x[None])[0].log_softmax(dim=-1)
            top = log_probs.topk(GUESSES)
            parts.append(
                (F.nll_loss(log_probs, y, reduction="none"), top.indices, top.values.exp())
            )
    losses, guesses, probs = map(torch.cat, zip(*parts, strict=True))
    return losses, guesses, probs


class WatchingAttention(TorchFunctionMode):
    """Notes the last (1, H, T, T) table that is multiplied into something: the values."""

    def __init__(self, T: int) -> None:
        super().__init__()
        self.T = T
        self.weights: Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention and len(args) >= 3:
            # It keeps its weights to itself, but mixing the rows of an identity gives them away.
            identity = torch.eye(self.T).expand(*args[2].shape[:-1], self.T)
            self.weights = func(*args[:2], identity, *args[3:], **kwargs)
        elif func.__name__ in ("matmul", "bmm", "einsum"):
            for value in args:
                if isinstance(value, Tensor) and value.shape[-2:] == (self.T, self.T):
                    self.weights = value
                    break
        return func(*args, **kwargs)


def attention_weights(model: GPT, ids: Tensor) -> list[Tensor]:
    """For each block (H, T, T), as the model's own `forward` uses them."""
    found, watcher = [], WatchingAttention(len(ids))

    def note(*details: object) -> None:
        require(watcher.weights is not None, "this model's blocks show no attention weights")
        found.append(torch.as_tensor(watcher.weights).reshape(-1, len(ids), len(ids)))
        watcher.weights = None

    hooks = [block.register_forward_hook(note) for block in model.blocks]
    try:
        with evaluating(model), watcher:
            last_logits(model, ids[None])
    finally:
        for hook in hooks:
            hook.remove()
    return found
