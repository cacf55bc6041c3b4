"""Top-p sampling."""

import math

from torch import Tensor


def keep_top_p(logits: Tensor, p: float) -> Tensor:
    """`logits` is (B, V)."""
    probs = logits.softmax(dim=-1)
    ranked = probs.sort(dim=-1, descending=True).values
    last_needed = (ranked.cumsum(dim=-1) < p).sum(dim=-1, keepdim=True)
    least = ranked.gather(-1, last_needed.clamp(max=logits.shape[-1] - 1))
    return logits.masked_fill(probs < least, -math.inf)
