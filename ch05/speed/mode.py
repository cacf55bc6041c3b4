"""The decorators. While a decorated function runs, its calls to PyTorch come here."""

import os
import re
from collections.abc import Callable
from functools import wraps
from types import TracebackType
from typing import Any, ParamSpec, TypeVar
from weakref import WeakValueDictionary

from ch05.speed.devices import is_plain
from ch05.speed.lazy_logits import Layer, Logits, Product, name_of, say_slower, worked_out
from ch05.speed.memory import keep_freed_memory
from ch05.speed.products import linear
from ch05.speed.remembered_rows import RememberedRows

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.graph import disable_saved_tensors_hooks
from torch.overrides import TorchFunctionMode

P = ParamSpec("P")
R = TypeVar("R")
# `mul_`, `__setitem__`, `__imod__` and their like, and the two ways to an alias.
WRITES = re.compile(r".*[^_]_|__(set|i).*|data|detach")
WIDE = 4096  # outputs: a vocabulary, if they are also many times the inputs


def is_wide(outputs: int, inputs: int = 0) -> bool:
    return outputs >= WIDE and outputs > 8 * inputs


def is_ordinary(tensor: object) -> bool:
    return type(tensor) in (Tensor, nn.Parameter) and tensor.dtype == torch.float32  # type: ignore[attr-defined]


def tensors_are_recomputed() -> bool:
    """Activation checkpointing hooks into what is saved for the backward pass."""
    try:
        with disable_saved_tensors_hooks("a probe"):
            return False
    except RuntimeError:
        return True


class Faster(TorchFunctionMode):
    def __init__(self, generating: bool) -> None:
        super().__init__()
        self.generating = generating
        self.remembered: dict[tuple[int, int], RememberedRows] = {}
        self.written: set[int] = set()  # parameters, which may then change unseen
        self.put_off: WeakValueDictionary[int, Logits] = WeakValueDictionary()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_compiling():
            return func(*args, **(kwargs or {}))
        if func is F.linear and not kwargs:
            return self.linear(*args)
        if func is Tensor.matmul and args[1].ndim == 2 and is_wide(*args[1].shape[::-1]):
            return self.linear(args[0], args[1].T)  # a head written as `x @ weight.T`
        if func is F.dropout and not kwargs["training"]:
            return args[0]
        if func is F.cross_entropy and not isinstance(args[0], Logits):
            if args[0].is_cpu and is_wide(args[0].shape[-1]):
                say_slower("this form of the head or the loss")
        elif args and type(args[0]) is nn.Parameter and WRITES.fullmatch(name_of(func)):
            self.before_writing(args[0])
        return func(*args, **kwargs) if kwargs else func(*args)

    def before_writing(self, parameter: Tensor) -> None:
        self.written.add(id(parameter))
        for product in (logits.product for logits in self.put_off.values()):
            if parameter is product.weight or parameter is product.bias:
                product.work_out("changing the head's weights")

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if (
            not (is_ordinary(x) and is_ordinary(weight) and (bias is None or is_ordinary(bias)))
            or (x.ndim, weight.ndim) != (3, 2)
            or (x.shape[2], x.device) != (weight.shape[1], weight.device)
            or (bias is not None and bias.shape != weight.shape[:1])
            or not x.numel()
            or torch.is_autocast_enabled(x.device.type)
            or torch._C._are_functorch_transforms_active()
            or (torch.is_grad_enabled() and tensors_are_recomputed())
        ):
            return F.linear(x, weight, bias)  # which also explains a wrong shape
        if is_wide(*weight.shape):
            logits = Layer.apply(Product(x, weight, bias), x, weight, bias)
            self.put_off[id(logits)] = logits
            return logits
        key = id(weight), id(bias)
        is_fixed = type(weight) is nn.Parameter and self.written.isdisjoint(key)
        if self.generating and is_fixed and x.is_cpu and not torch.is_grad_enabled():
            if key not in self.remembered:
                self.remembered[key] = RememberedRows(weight, bias)
            return self.remembered[key](x)
        return linear(x, weight, bias)


def end_at_the_callers_line(trace: TracebackType | None) -> None:
    """The calls that only pass a wrong shape on would hide the line that made it."""
    last = trace
    while trace:
        code = trace.tb_frame.f_code
        is_below = code.co_filename.startswith((torch.__path__[0] + os.sep, __file__))
        last = last if is_below or code.co_name == "__torch_function__" else trace
        trace = trace.tb_next
    if last:
        last.tb_next = None


def speed_up(function: Callable[P, R], generating: bool) -> Callable[P, R]:
    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        tensors = (value for value in (*args, *kwargs.values()) if isinstance(value, Tensor))
        device = next(tensors, torch.empty(0)).device
        # A GPU has the bandwidth for whole logits, and loses more by waiting for our checks.
        gains = device.type == "cpu" or not (generating or torch.is_grad_enabled())
        if torch.compiler.is_compiling() or is_plain(device) or not gains:
            return function(*args, **kwargs)
        keep_freed_memory()
        try:
            with Faster(generating) as mode:
                result = function(*args, **kwargs)
        except Exception as error:
            end_at_the_callers_line(error.__traceback__)
            raise
        for logits in list(mode.put_off.values()):  # they must not see later weights
            logits.product.work_out("keeping the logits")
        return worked_out(result)

    return wrapper


def faster(function: Callable[P, R]) -> Callable[P, R]:
    """For a function that scores windows."""
    return speed_up(function, generating=False)


def faster_generation(function: Callable[P, R]) -> Callable[P, R]:
    """For a function that runs a model on a text again and again as the text grows."""
    return speed_up(function, generating=True)
