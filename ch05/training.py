"""The training step, which every model in this project learns by."""

import torch
from torch import Tensor

from ch05.gpt import GPT
from ch05.head_loss import fast_batch_loss


def train_step(model: GPT, optimizer: torch.optim.Optimizer, x: Tensor, y: Tensor) -> float:
    x, y = x.to(model.device), y.to(model.device)

    loss = fast_batch_loss(model, x, y)  # how wrong are the predictions?
    loss.backward()  # how would the loss change with each weight?
    optimizer.step()  # nudge every weight the way that lowers it
    optimizer.zero_grad()  # or the next gradients add to these. Done last, it frees memory too

    return loss.item()


def make_optimizer(model: GPT, lr: float, weight_decay: float) -> torch.optim.AdamW:
    # Fused AdamW is the same arithmetic in one pass over memory. MPS keeps the book's default.
    fused = None if model.device.type == "mps" else True
    return torch.optim.AdamW(model.parameters(), lr=lr, weight_decay=weight_decay, fused=fused)
