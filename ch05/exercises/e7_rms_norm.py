"""RMSNorm.

Divide each token's vector by sqrt(the mean of its squares + eps), then multiply it by a learned
`weight` that starts as ones. Unlike LayerNorm, it subtracts no mean and adds no bias.

Then, in gpt.py, put `RMSNorm` for each `nn.LayerNorm` and run python ch05/compare.py
"""

import torch
from torch import Tensor, nn


class RMSNorm(nn.Module):
    def __init__(self, emb_dim: int, eps: float = 1e-5) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError  # yours to write
