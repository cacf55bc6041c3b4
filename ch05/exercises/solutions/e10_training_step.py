"""The training step."""

from ch05.gpt import GPT, batch_loss

import torch
from torch import Tensor


def training_step(model: GPT, optimizer: torch.optim.Optimizer, x: Tensor, y: Tensor) -> Tensor:
    loss = batch_loss(model, x, y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss
