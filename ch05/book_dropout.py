"""Replay: the dropout masks of the author's Mac, on any device.

On MPS, PyTorch takes dropout's random bits from Philox, which scrambles a counter with the
seed. That is plain integer arithmetic, so a CPU or a CUDA card can drop the very same elements.
"""

from collections.abc import Iterator
from itertools import accumulate, count

import torch
from torch import Tensor, nn

from ch05.gpt import GPT

LOW_32 = 0xFFFFFFFF
ROUNDS = 9  # standard Philox has ten; MPS runs nine
CPU_COUNTERS = 131072  # few enough to stay in the cache


def philox(counters: Tensor, seed: int) -> Tensor:
    """Four words for each counter, random in their low 32 bits."""
    key0, key1 = seed >> 32, seed & LOW_32
    c0, c1 = torch.zeros_like(counters), torch.zeros_like(counters)
    c2, c3 = counters >> 32, counters & LOW_32
    for _ in range(ROUNDS):
        a, b = c0.mul_(0xD2511F53), c2.mul_(0xCD9E8D57)
        c0 = c1.bitwise_xor_(b >> 32).bitwise_xor_(key0).bitwise_and_(LOW_32)
        c2 = c3.bitwise_xor_(a >> 32).bitwise_xor_(key1).bitwise_and_(LOW_32)
        c1, c3 = b, a
        key0, key1 = key0 + 0x9E3779B9, key1 + 0xBB67AE85
    return torch.stack([c0, c1, c2, c3], dim=1)


def keep_masks(
    sizes: list[int], offset: int, p: float, seed: int, device: torch.device
) -> list[Tensor]:
    """Which elements survive dropout calls of these sizes, `offset` elements into the stream."""
    # A call on N elements reads N / 4 counters, yet moves the stream on by N.
    starts = accumulate(sizes[:-1], initial=offset)
    lengths = [(size + 3) // 4 for size in sizes]
    spans = zip(starts, lengths, strict=True)
    counters = torch.cat([torch.arange(start, start + n, device=device) for start, n in spans])
    pieces = counters.split(CPU_COUNTERS) if counters.is_cpu else (counters,)
    uniform = ((philox(piece, seed) & 0x7FFFFFFF).float() * 4.6566127342e-10 for piece in pieces)
    keep = torch.cat([numbers < 1 - p for numbers in uniform]).split(lengths)
    return [mask.flatten()[:size] for mask, size in zip(keep, sizes, strict=True)]


class BookDropout(nn.Module):
    def __init__(self, masks: Iterator[Tensor], p: float) -> None:
        super().__init__()
        self.masks, self.scale = masks, 1 / (1 - p)

    def forward(self, x: Tensor) -> Tensor:
        return (x * next(self.masks).view_as(x)).mul_(self.scale) if self.training else x


def use_book_dropout(model: GPT, batch_size: int, seed: int, steps_done: int = 0) -> None:
    """Swap every `nn.Dropout` for the book's. Training batches must then be of full size."""
    cfg, device = model.cfg, model.device
    if device.type == "mps" or cfg.dropout == 0:
        return
    tokens = batch_size * cfg.context_length
    hidden, attention = tokens * cfg.emb_dim, tokens * cfg.n_heads * cfg.context_length
    sizes = [hidden] + [attention, hidden, hidden] * cfg.n_layers  # one step's calls, in order
    masks = (
        mask
        for step in count(steps_done)
        for mask in keep_masks(sizes, step * sum(sizes), cfg.dropout, seed, device)
    )
    for module in list(model.modules()):
        if isinstance(getattr(module, "dropout", None), nn.Dropout):
            module.dropout = BookDropout(masks, cfg.dropout)
