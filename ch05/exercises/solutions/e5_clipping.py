"""Gradient clipping."""

from collections.abc import Iterable

import torch
from torch import Tensor


def clip_gradients(parameters: Iterable[Tensor], max_norm: float) -> None:
    gradients = [p.grad for p in parameters if p.grad is not None]
    length = torch.stack([gradient.norm() for gradient in gradients]).norm()
    if length > max_norm:
        for gradient in gradients:
            gradient.mul_(max_norm / length)
