"""Temperature."""

from torch import Tensor


def apply_temperature(logits: Tensor, temperature: float) -> Tensor:
    """`logits` is (B, V)."""
    return logits / temperature
