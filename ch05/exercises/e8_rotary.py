"""Rotary positions.

Take the D numbers of each query or key as D / 2 points in a plane: (x[0], x[1]), (x[2], x[3]) and
so on. At position t, turn point i anticlockwise by the angle t * 10000 ** (-2 * i / D). The product
of a query and a key then depends only on how far apart they are.

Then, in gpt.py, add `queries, keys = rotate(queries), rotate(keys)` to `Attention.forward`, leave
the position embedding out of `embed`, and run python ch05/compare.py
"""

import torch
from torch import Tensor


def rotate(x: Tensor) -> Tensor:
    """`x` is (B, H, T, D)."""
    raise NotImplementedError  # yours to write
