"""Logits that are worked out only as far as they are used.

A wide layer returns `Logits`, a tensor whose product is put off. Flattening keeps it so, a
cross-entropy or an argmax goes tile by tile, and `[:, -1]` computes one position. Any other
operation gets the real logits, so an edit is right by construction and at worst slower.
"""

import inspect
import math
import sys
from collections.abc import Callable
from types import EllipsisType
from typing import Any

from ch05.speed.head_loss import HeadLoss, Overflow, log_totals, target_logits, top_tokens
from ch05.speed.products import linear
from ch05.speed.summary import SUMMARY

import torch
import torch.nn.functional as F
from torch import Tensor

DESCRIPTIONS = {"shape", "size", "ndim", "dim", "dtype", "device", "numel", "__len__", "is_cpu"}
LAST_POSITION = [(slice(None), -1), (slice(None), -1, slice(None))]
CROSS_ENTROPY = inspect.signature(F.cross_entropy)
said: set[str] = set()


def say_slower(cause: str) -> None:
    if not said:
        message = f"Note: {cause} needs the whole table of logits. That is right, but slower."
        print(message, file=sys.stderr)
    said.add(cause)


def name_of(func: Callable[..., Any]) -> str:
    name = getattr(func, "__name__", "an operation")
    # Reading an attribute, such as `.shape`, arrives as that attribute's `__get__`.
    return func.__self__.__name__ if name == "__get__" else name  # type: ignore[attr-defined]


class Product:
    """A linear layer's output, put off. `Logits` and its flattened form share one, like views."""

    def __init__(self, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self.hidden, self.weight, self.bias = hidden.clone(), weight, bias  # (B, T, C), (V, C)
        self.recording = torch.is_grad_enabled()
        self.table: Tensor | None = None
        self.last: Tensor | None = None

    def work_out(self, cause: str = "") -> Tensor:
        if self.table is None:
            if cause:
                say_slower(cause)
            with torch.set_grad_enabled(self.recording), torch.autocast("cpu", enabled=False):
                self.table = linear(self.hidden, self.weight, self.bias)
            if self.last is not None:  # it may have been written to, and may be again
                self.table[:, -1] = self.last
                self.last.data = self.table[:, -1]
        return self.table

    def last_position(self) -> Tensor:
        self.last = linear(self.hidden[:, -1], self.weight, self.bias)
        return self.last

    def factors(self) -> tuple[Tensor, Tensor]:
        """(N, C) and (V, C). A bias is one more column of weights, on an input that is always 1."""
        hidden = self.hidden.flatten(0, 1)
        if self.bias is None:
            return hidden, self.weight
        return F.pad(hidden, (0, 1), value=1.0), torch.cat([self.weight, self.bias[:, None]], 1)

    def cross_entropy(self, target: Tensor, **options: Any) -> Tensor | None:
        reduction, smoothing = options.pop("reduction"), options.pop("label_smoothing")
        ignored = options.pop("ignore_index")
        hidden, weight = self.factors()
        if (
            any(option is not None for option in options.values())
            or reduction not in (("mean", "sum") if self.recording else ("mean", "sum", "none"))
            or (target.dtype, target.shape) != (torch.long, hidden.shape[:1])
            or not 0 <= smoothing <= 1
        ):
            return None
        kept = target != ignored
        hidden, target = hidden[kept], target[kept]
        if not len(target) or ((target < 0) | (target >= len(weight))).any():
            return None

        if self.recording:
            losses = HeadLoss.apply(hidden, weight, target).expand(len(target))
        else:
            summary, shift = SUMMARY.get(), target_logits(hidden, weight, target)
            losses = (summary.log_totals if summary else log_totals)(hidden, weight, shift)
        if smoothing:  # moves this share of the target to the average token
            lead = target_logits(hidden, weight, target) - hidden @ weight.mean(dim=0)
            losses = losses + smoothing * lead
        if reduction == "none":
            return losses.new_zeros(len(kept)).masked_scatter_(kept, losses)
        # The mean of equal numbers would round, and its gradient would then not be exactly 1.
        mean = losses.double().mean().float()
        return mean if reduction == "mean" else mean * len(target)


class Blank(torch.autograd.Function):
    """The logits' shape and gradient in no memory. An `autograd.Function` is handed this itself."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(hidden, weight)
        return hidden.new_full((), math.nan).expand(*hidden.shape[:-1], len(weight))

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), (hidden, weight) = upstream, ctx.saved_tensors
        flat = grad.flatten(0, -2)
        bias_grad = flat.sum(dim=0) if ctx.needs_input_grad[2] else None
        return grad @ weight, flat.T @ hidden.flatten(0, -2), bias_grad


class Logits(Tensor):
    product: Product
    flat: bool

    @staticmethod
    def of(product: Product, flat: bool = False) -> "Logits":
        hidden = product.hidden.flatten(0, 1) if flat else product.hidden
        logits = Blank.apply(hidden, product.weight, product.bias).as_subclass(Logits)
        logits.product, logits.flat = product, flat
        return logits

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, cause = kwargs or {}, f"`{name_of(func)}`"
        if args and isinstance(args[0], Logits):
            try:
                answer = args[0].shortcut(func, args[1:], kwargs)
            except Overflow:
                answer, cause = None, "a loss this large"
            if answer is not None:
                return answer
        return func(*worked_out(args, cause), **worked_out(kwargs, cause))

    def shortcut(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        product, name = self.product, name_of(func)
        if product.table is not None or product.last is not None:
            return None
        B, T, V = *product.hidden.shape[:2], len(product.weight)
        shape = (B * T, V) if self.flat else (B, T, V)
        if name in DESCRIPTIONS:
            return func(product.hidden.new_empty(()).expand(shape), *args, **kwargs)
        if name == "argmax" and [*args, *kwargs.items()] in ([-1], [("dim", -1)]):
            with torch.no_grad():
                return top_tokens(*product.factors()).view(shape[:-1])
        if product.recording != torch.is_grad_enabled():
            return None
        if func is F.cross_entropy and self.flat:
            call = CROSS_ENTROPY.bind(None, *args, **kwargs)
            call.apply_defaults()
            del call.arguments["input"]
            return product.cross_entropy(**call.arguments)
        if name == "__getitem__" and not product.recording and is_some_tokens(*args):
            chosen = args[0][1]
            bias = None if product.bias is None else product.bias[chosen]
            return F.linear(product.hidden, product.weight[chosen], bias).view(*shape[:-1], -1)
        if self.flat or kwargs or any(isinstance(arg, Tensor) for arg in args):
            return None
        if (name, args) == ("flatten", (0, 1)) or (
            name in ("view", "reshape") and args in [(-1, V), (B * T, V), (B * T, -1)]
        ):
            return Logits.of(product, flat=True)
        if name == "__getitem__" and not product.recording and is_last_position(*args):
            return product.last_position()
        return None


def is_last_position(index: object) -> bool:
    simple = isinstance(index, tuple) and all(isinstance(part, int | slice) for part in index)
    return simple and index in LAST_POSITION


def is_some_tokens(index: object) -> bool:
    """`[..., tokens]`."""
    match index:
        case tuple((EllipsisType(), Tensor(ndim=1, dtype=torch.long))):
            return True
    return False


def worked_out(value: Any, cause: str = "") -> Any:
    """`value`, with real tensors in place of any `Logits` in it."""
    if isinstance(value, Logits):
        table = value.product.work_out(cause)
        with torch.set_grad_enabled(value.product.recording):
            return table.flatten(0, 1) if value.flat else table
    if type(value) in (tuple, list):
        return type(value)(worked_out(item, cause) for item in value)
    if type(value) is dict:
        return {key: worked_out(item, cause) for key, item in value.items()}
    return value
