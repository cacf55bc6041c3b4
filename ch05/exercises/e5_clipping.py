"""Gradient clipping.

Take all the parameters' gradients as one long vector. If it is longer than `max_norm`, scale the
gradients in place so that it is exactly that long. Some parameters may have no gradient.

Then, in `training_steps` (03_train.py), add `clip_gradients(model.parameters(), 0.5)` between
`backward` and `step`, and run python ch05/compare.py
"""

from collections.abc import Iterable

import torch
from torch import Tensor


def clip_gradients(parameters: Iterable[Tensor], max_norm: float) -> None:
    raise NotImplementedError  # yours to write
