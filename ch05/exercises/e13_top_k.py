"""Top-k sampling.

Keep the k highest logits of each row in their places, and set every other to -inf. If k is more
than V, keep them all.

Then, in sampling.py, put `from ch05.exercises.e13_top_k import keep_top_k` in place of its
`keep_top_k`, and run python ch05/05_decoding.py --quick
"""

import torch
from torch import Tensor


def keep_top_k(logits: Tensor, k: int) -> Tensor:
    """`logits` is (B, V)."""
    raise NotImplementedError  # yours to write
