"""Speed: `model(idx)[:, -1]` without the work that generating throws away.

A token's keys and values never change once computed, so they are kept, and only the newest
token goes through the blocks. Only the last position goes through the head.
"""

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from ch05.errors import require

if TYPE_CHECKING:
    from ch05.gpt import GPT, Block

HEAD_SLICES = 16


class CachedGPT:
    """Serves one text per row. Each call must add one token to the previous call's `idx`."""

    def __init__(self, model: "GPT") -> None:
        self.model = model
        self.cache: dict[Block, tuple[Tensor, Tensor]] = {}

    def next_logits(self, idx: Tensor) -> Tensor:
        require(idx.shape[1] > 0, "the prompt is empty: give at least one token to continue")
        model = self.model
        window = idx[:, -model.cfg.context_length :]
        if idx.is_mps:
            return model(window)[:, -1]
        if idx.shape[1] > window.shape[1]:
            self.cache.clear()  # the window slid, so every token has a new position
        x = model.embed(window)
        if self.cache:
            x = x[:, -1:]
        for block in model.blocks:
            x = self.through_block(block, x)  # type: ignore[arg-type]
        return apply_head(model.head.weight, model.final_norm(x[:, -1]))  # (B, V)

    def through_block(self, block: "Block", x: Tensor) -> Tensor:
        queries, keys, values = block.attention.queries_keys_values(block.norm1(x))
        past = self.cache.get(block)
        if past:
            keys, values = torch.cat([past[0], keys], dim=2), torch.cat([past[1], values], dim=2)
        self.cache[block] = keys, values
        mixed = F.scaled_dot_product_attention(queries, keys, values, is_causal=not past)
        x = x + block.attention.out(mixed.transpose(1, 2).flatten(2))
        return x + block.feed_forward(block.norm2(x))


def apply_head(weight: Tensor, hidden: Tensor) -> Tensor:
    """`hidden @ weight.T`. A CPU may give so thin a product one core; slices get them all."""
    even = len(weight) - len(weight) % HEAD_SLICES
    slices = weight[:even].view(HEAD_SLICES, even // HEAD_SLICES, weight.shape[1])
    logits = torch.bmm(slices, hidden.T.expand(HEAD_SLICES, -1, -1)).flatten(0, 1)  # (V, B)
    return torch.cat([logits.T, hidden @ weight[even:].T], dim=1)
