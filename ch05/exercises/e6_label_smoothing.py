"""Label smoothing.

Return the mean cross-entropy against a softer target: the correct token has 1 - `smoothing`, and
`smoothing` is shared evenly among all V tokens, the correct one too. Do without F.cross_entropy.

Then, in `batch_loss` (gpt.py), return `smoothed_loss(logits.flatten(0, 1), y.flatten(), 0.1)` and
run python ch05/compare.py. PyTorch's own `label_smoothing=0.1` gives the same, sooner.
"""

import torch
from torch import Tensor


def smoothed_loss(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """`logits` is (N, V) and `targets` is (N)."""
    raise NotImplementedError  # yours to write
