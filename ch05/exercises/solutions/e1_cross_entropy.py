"""Cross-entropy by hand."""

import torch
from torch import Tensor


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """`logits` is (N, V) and `targets` is (N)."""
    shifted = logits - logits.amax(dim=1, keepdim=True)  # or exp would overflow
    log_totals = shifted.exp().sum(dim=1).log()
    return (log_totals - shifted[torch.arange(len(targets)), targets]).mean()
