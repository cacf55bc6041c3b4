"""While generating, a linear layer works out only the newest position.

This stands in for a cache of keys and values, which is silently wrong for many edits of
attention. A layer checks that its earlier inputs are unchanged, so it assumes nothing.
"""

from ch05.speed.products import Kernel, kernel, linear

import numpy as np
import torch
from torch import Tensor

ROUNDING = 1e-5  # as a share of a position's largest input. Sums of other lengths round otherwise


class RememberedRows:
    """Inputs and outputs are kept in NumPy, whose small operations cost a third of torch's."""

    newest: Kernel  # for one position of each row, made once the batch's size is known

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight, self.bias = weight, bias
        self.x = self.y = np.empty((0, 0, 0))  # (B, T and room for more, C)
        self.known, self.seen_versions = 0, self.versions()

    def versions(self) -> tuple[int, int]:
        return self.weight._version, 0 if self.bias is None else self.bias._version

    def is_unchanged(self, earlier: np.ndarray) -> bool:
        known = self.x[:, : self.known]
        if earlier.shape != known.shape or self.seen_versions != self.versions():
            return False
        if earlier.tobytes() == known.tobytes():
            return True
        return (abs(earlier - known).max(-1) <= ROUNDING * abs(known).max(-1)).all()

    def __call__(self, x: Tensor) -> Tensor:
        inputs, T = x.numpy(force=True), x.shape[1]
        if self.is_unchanged(inputs[:, :-1]):
            if self.known == self.x.shape[1]:
                self.x, self.y = (np.concatenate([kept, kept], 1) for kept in (self.x, self.y))
            self.x[:, T - 1] = inputs[:, -1]
            self.y[:, T - 1] = self.newest(torch.from_numpy(self.x[:, T - 1])).numpy()
        else:
            self.x, self.y = inputs.copy(), linear(x, self.weight, self.bias).numpy()
            self.newest = kernel(len(inputs), self.weight, self.bias)
            self.seen_versions = self.versions()
        self.known = T
        return torch.from_numpy(self.y[:, :T].copy())  # the caller may write to it
