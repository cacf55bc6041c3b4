"""A repetition penalty.

Make every token that a row of `idx` already holds less likely in that row: divide its logit by
`penalty` if it is positive, and multiply it if it is negative. Once, however often it occurs.

Then, in `generate` (gpt.py), add `logits = penalize(logits, idx, 1.3)` and run
python ch05/claims.py loops --quick
"""

import torch
from torch import Tensor


def penalize(logits: Tensor, idx: Tensor, penalty: float) -> Tensor:
    """`logits` is (B, V) and `idx` is (B, T)."""
    raise NotImplementedError  # yours to write
