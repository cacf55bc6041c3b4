"""GELU without its tanh, which takes PyTorch twice as long as a sigmoid on a CPU.

(1 + tanh(u)) / 2 is sigmoid(2u), so the function is the same.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

SLOPE = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715
SMALL = 50_000  # elements, below which four quick passes gain nothing on one slow one


def gelu(x: Tensor) -> Tensor:
    # The passes below work in place, so they leave nothing for a backward pass.
    if torch.is_grad_enabled() or not x.is_cpu or x.numel() < SMALL:
        return F.gelu(x, approximate="tanh")
    factor = torch.addcmul(x.new_full((), SLOPE), x, x, value=SLOPE * CUBIC)
    return factor.mul_(x).sigmoid_().mul_(x)
