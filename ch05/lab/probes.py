"""What the panels measure, with no widgets."""

from collections.abc import Callable
from typing import Any

from ch05.errors import require
from ch05.evaluation import last_logits
from ch05.gpt import GPT, count_parameters, evaluating
from ch05.speed import faster, worked_out

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

GUESSES = 3
PAGE = 256  # tokens at most
PAGE_WORK = 13_000_000_000  # multiplications, which take about a fifth of a second


@faster
def all_logits(model: GPT, idx: Tensor) -> Tensor:
    return worked_out(model(idx))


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
    with evaluating(model):
        if start <= length:
            logits.append(all_logits(model, ids[None, : min(end - 1, length)])[0, start - 1 :])
        if end - 1 > length:
            windows = ids[max(start - length, 1) : end - 1].unfold(0, length, 1)
            logits += [last_logits(model, batch) for batch in windows.split(max(1, 4096 // length))]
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
