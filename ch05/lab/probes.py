"""What the panels measure, with no widgets."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from ch05.errors import require
from ch05.evaluation import from_logits, last_logits
from ch05.gpt import GPT, count_parameters
from ch05.speed import worked_out

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

GUESSES = 3
PAGE = 256  # tokens at most
PAGE_WORK = 13_000_000_000  # multiplications, which take about a fifth of a second


def page_starts(model: GPT, tokens: int) -> list[int]:
    """And the text's end. Past the first window each token needs a window of its own, so a larger
    model gets shorter pages."""
    length = model.cfg.context_length
    size = min(max(PAGE_WORK // (length * count_parameters(model.blocks)), 4), PAGE)
    starts = [0]
    while starts[-1] < tokens:
        starts.append(min(max(starts[-1] + size, min(starts[-1] + PAGE, length + 1)), tokens))
    return starts


def surprises(model: GPT, ids: Tensor, start: int, end: int) -> tuple[Tensor, Tensor, Tensor]:
    """For these tokens, given all that fits before each: its loss, the guesses, their chances."""
    length, logits = model.cfg.context_length, []
    if start <= length:
        first_window = ids[None, : min(end - 1, length)]
        logits.append(from_logits(model, worked_out, first_window)[0, start - 1 :])
    if end - 1 > length:
        windows = ids[max(start - length, 1) : end - 1].unfold(0, length, 1)
        logits.append(last_logits(model, windows))
    log_probs = torch.cat(logits).log_softmax(dim=-1)
    top = log_probs.topk(GUESSES)
    return F.nll_loss(log_probs, ids[start:end], reduction="none"), top.indices, top.values.exp()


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
            square = (v for v in args if getattr(v, "shape", ())[-2:] == (self.T, self.T))
            self.weights = next(square, self.weights)
        return func(*args, **kwargs)


def attention_weights(model: GPT, ids: Tensor) -> list[Tensor]:
    """For each block (H, T, T), as the model's own `forward` uses them."""
    found, watcher = [], WatchingAttention(len(ids))

    def note(*details: object) -> None:
        require(watcher.weights is not None, "this model's blocks show no attention weights")
        found.append(torch.as_tensor(watcher.weights).reshape(-1, len(ids), len(ids)))
        watcher.weights = None

    with ExitStack() as hooks, watcher:
        for block in model.blocks:
            hooks.enter_context(block.register_forward_hook(note))
        last_logits(model, ids[None])
    return found
