"""Temperature.

Return logits whose softmax is sharper for a temperature below 1, and flatter for one above.

Then, in sampling.py, put `from ch05.exercises.e12_temperature import apply_temperature` in place of
its `apply_temperature`, and run python ch05/05_decoding.py --quick
"""

import torch
from torch import Tensor


def apply_temperature(logits: Tensor, temperature: float) -> Tensor:
    """`logits` is (B, V)."""
    raise NotImplementedError  # yours to write
