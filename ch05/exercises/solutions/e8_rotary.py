"""Rotary positions."""

import torch
from torch import Tensor


def rotate(x: Tensor) -> Tensor:
    """`x` is (B, H, T, D)."""
    T, D = x.shape[-2:]
    speeds = 10000 ** (-torch.arange(0, D, 2, device=x.device) / D)
    angles = torch.arange(T, device=x.device)[:, None] * speeds  # (T, D / 2)
    a, b, cos, sin = x[..., 0::2], x[..., 1::2], angles.cos(), angles.sin()
    return torch.stack([a * cos - b * sin, a * sin + b * cos], dim=-1).flatten(-2)
