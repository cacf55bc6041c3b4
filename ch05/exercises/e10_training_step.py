"""The training step.

Take one step of the optimizer down the gradient of `batch_loss(model, x, y)`, and return that loss.

Then, in `training_steps` (03_train.py), put `loss = training_step(model, optimizer, x, y)` in place
of the four lines, and run python ch05/03_train.py --quick
"""

from ch05.gpt import GPT, batch_loss

import torch
from torch import Tensor


def training_step(model: GPT, optimizer: torch.optim.Optimizer, x: Tensor, y: Tensor) -> Tensor:
    raise NotImplementedError  # yours to write
