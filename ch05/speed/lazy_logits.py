"""Logits that are worked out only as far as they are used.

A wide layer returns `Logits`, a tensor whose product is put off. A cross-entropy or an argmax
goes tile by tile, and `[:, -1]` computes one position. It holds no numbers that could be read by
mistake: any other operation, from Python or from inside PyTorch, gets the real logits. So an edit
is right by construction and at worst slower.
"""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import EllipsisType
from typing import Any

from ch05.speed.equal_rows import with_equal_rows_merged
from ch05.speed.head_loss import HeadLoss, Overflow, log_totals, target_logits, top_tokens
from ch05.speed.products import linear
from ch05.speed.summary import SUMMARY

import torch
import torch.nn.functional as F
from torch import Tensor

NEED_NO_NUMBERS = {"shape", "size", "ndim", "dim", "dtype", "device", "numel", "__len__", "is_cpu"}
NEED_NO_NUMBERS |= {"flatten", "view", "reshape"}
ABOUT_GRADIENTS = {"grad", "backward", "retain_grad", "register_hook", "grad_fn"}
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
    """A linear layer's output, put off. `Logits` and its views share one."""

    def __init__(self, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self.hidden, self.weight, self.bias = hidden.clone(), weight, bias  # (B, T, C), (V, C)
        self.shape = (*hidden.shape[:2], len(weight))
        self.recording = torch.is_grad_enabled()
        self.table: Tensor | None = None
        self.last: Tensor | None = None

    def work_out(self, cause: str = "") -> Tensor:
        if self.table is None:
            if cause:
                say_slower(cause)
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                self.table = linear(self.hidden, self.weight, self.bias).contiguous().data
            if self.last is not None:  # it may have been written to, and may be again
                self.table[:, -1] = self.last
                self.last.data = self.table[:, -1]
        return self.table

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

        merged = with_equal_rows_merged(hidden, weight, target) if hidden.is_cpu else ()
        h, rows, correct = merged or (hidden, weight, target)
        if self.recording:
            losses = HeadLoss.apply(h, rows, correct).expand(len(target))
        else:
            summary = SUMMARY.get() if rows is weight else None
            totals = summary.log_totals if summary else log_totals
            losses = totals(h, rows, target_logits(h, rows, correct))
        if smoothing:  # moves this share of the target to the average token
            lead = target_logits(hidden, weight, target) - hidden @ weight.mean(dim=0)
            losses = losses + smoothing * lead
        if reduction == "none":
            return losses.new_zeros(len(kept)).masked_scatter_(kept, losses)
        # The mean of equal numbers would round, and its gradient would then not be exactly 1.
        mean = losses.double().mean().float()
        return mean if reduction == "mean" else mean * len(target)


class Layer(torch.autograd.Function):
    """Gives the logits their place in the backward pass."""

    @staticmethod
    def forward(ctx: Any, product: Product, *factors: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*factors[:2])
        return Logits(product, product.shape)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        if (grad := upstream[0]) is None:
            return None, None, None, None
        (hidden, weight), flat = ctx.saved_tensors, grad.flatten(0, 1)
        bias_grad = flat.sum(dim=0) if ctx.needs_input_grad[3] else None
        return None, grad @ weight, flat.T @ hidden.flatten(0, 1), bias_grad


class Bypass(torch.autograd.Function):
    """The loss's gradient goes around the logits, once, and only if nobody has looked at them."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, logits: "Logits", plain: Callable[..., Tensor]) -> Tensor:
        ctx.product, ctx.plain, ctx.used = logits.product, plain, False
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        again = torch.is_grad_enabled()  # a gradient of this gradient is wanted
        if ctx.product.table is None and not (ctx.used or again):
            ctx.used = True
            return upstream[0], None, None
        with torch.enable_grad():
            logits = F.linear(*ctx.product.factors())
            (grad,) = torch.autograd.grad(ctx.plain(logits), logits, upstream, create_graph=again)
        return None, grad, None


class Logits(Tensor):
    product: Product
    numbers: Tensor | None

    def __new__(cls, product: Product, shape: tuple[int, ...]) -> "Logits":
        logits = Tensor._make_wrapper_subclass(cls, shape, device=product.hidden.device)
        logits.product, logits.numbers = product, None
        return logits

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Below autograd, where TorchScript and `vmap` arrive too."""

        def table(logits: Logits) -> Tensor:
            return logits.product.work_out("this use of the logits").view(logits.shape)

        with torch._C.DisableTorchFunctionSubclass():
            if func is torch.ops.aten.view.default and args[0].product.table is None:
                shape = torch.empty(args[0].shape, device="meta").view(args[1]).shape
                if shape[-1:] == args[0].shape[-1:]:
                    return Logits(args[0].product, shape)
            return func(*replaced(args, table), **replaced(kwargs or {}, table))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of(func)
        first, cause = args[0] if args else None, f"`{name}`"
        with torch._C.DisableTorchFunctionSubclass():
            if isinstance(first, Logits) and first.product.table is first.product.last is None:
                if name in NEED_NO_NUMBERS:
                    return func(*args, **kwargs)
                try:
                    if (answer := first.shortcut(func, args[1:], kwargs)) is not None:
                        return answer
                except Overflow:
                    cause = "a loss this large"

            def real(logits: Logits) -> Tensor:
                numbers = worked_out(logits, cause)
                return logits if name in ABOUT_GRADIENTS and logits.requires_grad else numbers

            return func(*replaced(args, real), **replaced(kwargs, real))

    def shortcut(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        product, name = self.product, name_of(func)
        if name == "argmax" and [*args, *kwargs.items()] in ([-1], [("dim", -1)]):
            with torch.no_grad():
                return top_tokens(*product.factors()).view(self.shape[:-1])
        if product.recording != torch.is_grad_enabled():
            return None
        if func is F.cross_entropy and self.ndim == 2:
            call = CROSS_ENTROPY.bind(None, *args, **kwargs)
            call.apply_defaults()
            del call.arguments["input"]
            if (loss := product.cross_entropy(**call.arguments)) is None or not self.requires_grad:
                return loss
            return Bypass.apply(loss, self, partial(F.cross_entropy, **call.arguments))
        if name != "__getitem__" or product.recording or self.shape != product.shape:
            return None
        match args[0]:
            case tuple((EllipsisType(), Tensor(ndim=1, dtype=torch.long) as chosen)):
                bias = None if product.bias is None else product.bias[chosen]
                return F.linear(product.hidden, product.weight[chosen], bias)
            case tuple((slice(), int()) | (slice(), int(), slice())) if args[0] in LAST_POSITION:
                product.last = linear(product.hidden[:, -1], product.weight, product.bias)
                return product.last
        return None


def replaced(value: Any, replace: Callable[[Logits], Tensor]) -> Any:
    if type(value) in (tuple, list):
        return type(value)(replaced(item, replace) for item in value)
    if type(value) is dict:
        return {key: replaced(item, replace) for key, item in value.items()}
    return replace(value) if isinstance(value, Logits) else value


def worked_out(value: Any, cause: str = "") -> Any:
    """`value`, with an ordinary tensor in place of any `Logits` in it."""

    def numbers(logits: Logits) -> Tensor:
        if logits.numbers is None:
            logits.product.work_out(cause)
            with torch.set_grad_enabled(logits.product.recording):
                logits.numbers = logits.view(logits.shape)
        return logits.numbers

    with torch._C.DisableTorchFunctionSubclass():
        return replaced(value, numbers)
