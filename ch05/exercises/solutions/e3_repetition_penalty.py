"""A repetition penalty."""

import torch
from torch import Tensor


def penalize(logits: Tensor, idx: Tensor, penalty: float) -> Tensor:
    """`logits` is (B, V) and `idx` is (B, T)."""
    used = logits.gather(1, idx)
    return logits.scatter(1, idx, torch.where(used > 0, used / penalty, used * penalty))
