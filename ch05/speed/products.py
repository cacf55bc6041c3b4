"""`F.linear` through the quickest kernel that PyTorch has for its shape.

On x86, `F.linear` calls MKL, which uses half of an AMD core's width and gives a product with
few rows to a single core. PyTorch also ships oneDNN, which does neither. The kernel follows from
the shapes and never from a timing, so that a run repeats bit for bit.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# MKL is there on x86 only. Other processors have a BLAS that suits them.
HAS_ONEDNN = torch.backends.mkl.is_available() and all(
    hasattr(torch.ops.mkldnn, name) for name in ("_linear_pointwise", "_reorder_linear_weight")
)
SMALL = 150_000  # multiplications below which a kernel's start-up outweighs its speed
THIN, SLICES = 2, 16
Kernel = Callable[[Tensor], Tensor]


def kernel(rows: int, weight: Tensor, bias: Tensor | None) -> Kernel:
    """`x @ weight.T + bias` for an `x` of this many rows, with no gradient."""
    if not weight.is_mkldnn:
        if not (HAS_ONEDNN and weight.is_cpu) or rows * weight.numel() < SMALL:
            return lambda x: F.linear(x, weight, bias)
        if rows <= THIN and len(weight) >= SLICES and weight.is_contiguous():
            return thin_kernel(rows, weight, bias)
        if not weight.T.is_contiguous():
            weight = weight.contiguous()  # oneDNN is slow on any third layout
    bias = None if bias is None else bias.contiguous()
    return lambda x: torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return kernel(len(x), weight, bias)(x)


def packed(weight: Tensor, rows: int) -> Tensor:
    """For a `weight` that many products share: in the layout that oneDNN would make for each."""
    if not HAS_ONEDNN:
        return weight
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), rows)


def thin_kernel(rows: int, weight: Tensor, bias: Tensor | None) -> Kernel:
    """This only waits for the weights to arrive from memory. In slices, every core fetches."""
    outputs, inputs = weight.shape
    even = outputs - outputs % SLICES
    bias = weight.new_zeros(outputs) if bias is None else bias
    slices, biases = weight[:even].view(SLICES, -1, inputs), bias[:even].reshape(SLICES, -1, 1)
    rest = weight[even:], bias[even:]

    def multiply(x: Tensor) -> Tensor:
        columns = x.as_strided((SLICES, inputs, rows), (0, *x.stride()[::-1]))
        y = torch.baddbmm(biases, slices, columns).as_strided((rows, even), (1, rows))
        return y.contiguous() if even == outputs else torch.cat([y, F.linear(x, *rest)], dim=1)

    return multiply


def transposed(matrix: Tensor) -> Tensor:
    """In rows of its own. `.T.contiguous()` copies on one core, and a batch of one on all."""
    return matrix[None].mT.contiguous()[0]


def transposed_product(a: Tensor, b: Tensor) -> Tensor:
    """`a.T @ b`. oneDNN copies its left side into rows, so the narrower one goes there."""
    return product(transposed(a), b.T) if a.shape[1] <= b.shape[1] else transposed_product(b, a).T


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias).detach()  # a view could not be written to later

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), (x, weight) = upstream, ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        bias_grad = grad.sum(dim=0) if for_bias else None
        if torch.is_grad_enabled():  # a gradient of this gradient is wanted
            return grad @ weight, grad.T @ x, bias_grad
        x_grad = product(grad, weight.T) if for_x else None
        return x_grad, transposed_product(grad, x) if for_weight else None, bias_grad


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not (HAS_ONEDNN and x.is_cpu):
        return F.linear(x, weight, bias)
    rows = x.reshape(-1, x.shape[-1])
    y = (Linear.apply if torch.is_grad_enabled() else product)(rows, weight, bias)
    return y.view(*x.shape[:-1], len(weight))
