"""The dropout masks of the author's Mac, on any device.

On MPS, PyTorch takes dropout's random bits from Philox, which scrambles a counter with the
seed. That is plain integer arithmetic, so a CPU or a CUDA card can drop the very same elements.
Every `nn.Dropout` in the model draws from one stream, at its own `p`.
"""

from bisect import bisect_left
from collections import deque
from functools import cache, partial
from itertools import accumulate

from ch05.speed.devices import draws_ahead, has_the_books_dropout
from ch05.speed.mode import tensors_are_recomputed

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

LOW_32 = 0xFFFFFFFF
ROUNDS = 9  # standard Philox has ten; MPS runs nine
CPU_COUNTERS = 131072  # few enough to stay in the cache


def philox(high: Tensor, low: Tensor, seed: int) -> tuple[Tensor, ...]:
    """Four random words for each counter, in the low 32 bits. `high` may be one number for all."""
    key0, key1 = seed >> 32, seed & LOW_32
    c0, c1, c2, c3 = torch.tensor(0), torch.tensor(0), high.clone(), low
    for _ in range(ROUNDS):
        a, b = c0.mul_(0xD2511F53), c2.mul_(0xCD9E8D57)
        c0 = ((b >> 32) ^ c1).bitwise_xor_(key0).bitwise_and_(LOW_32)
        c2 = ((a >> 32) ^ c3).bitwise_xor_(key1).bitwise_and_(LOW_32)
        c1, c3 = b, a
        key0, key1 = key0 + 0x9E3779B9, key1 + 0xBB67AE85
    return c0, c1, c2, c3


def random_words(sizes: list[int], offset: int, seed: int, device: torch.device) -> list[Tensor]:
    """A word of 31 bits for each element of calls of these sizes, `offset` into the stream."""
    # A call on N elements reads N / 4 counters, yet moves the stream on by N.
    starts = accumulate(sizes[:-1], initial=offset)
    lengths = [(size + 3) // 4 for size in sizes]
    spans = zip(starts, lengths, strict=True)
    counters = torch.cat([torch.arange(start, start + n, device=device) for start, n in spans])
    # The counters' high half rarely changes. As one number, it spares a sixth of the arithmetic.
    same_high = offset >> 32 == (offset + sum(sizes)) >> 32
    words = counters.new_empty(len(counters), 4, dtype=torch.int32)
    step = CPU_COUNTERS if counters.is_cpu else len(counters)
    for piece, own in zip(counters.split(step), words.split(step), strict=True):
        high = torch.tensor(offset >> 32) if same_high else piece >> 32
        for column, word in enumerate(philox(high, piece, seed)):
            own[:, column] = word
        own &= 0x7FFFFFFF
    calls = words.split(lengths)
    return [call.flatten()[:size] for call, size in zip(calls, sizes, strict=True)]


@cache
def first_dropped_word(p: float) -> int:
    """MPS scales a word to [0, 1] in float32, and keeps the element if that is below 1 - p."""
    scale, keep = np.float32(4.6566127342e-10), np.float32(1 - p)
    return bisect_left(range(2**31 - 1), True, key=lambda w: bool(np.float32(w) * scale >= keep))


def needs_pytorchs_own() -> bool:
    """Activation checkpointing runs a layer a second time, and needs the same masks then.
    `torch.func` has rules of its own for randomness."""
    backward_pass = getattr(torch._C, "_current_graph_task_id", lambda: -1)
    transformed = getattr(torch._C, "_are_functorch_transforms_active", lambda: False)
    return tensors_are_recomputed() or transformed() or backward_pass() != -1


class BookDropout:
    def __init__(self, model: nn.Module, seed: int) -> None:
        self.seed, self.offset, self.resumed = seed, 0, False
        self.first_layer: nn.Dropout | None = None
        self.sizes: list[int] = []
        self.drawn: deque[Tensor] = deque()
        for layer in model.modules():
            if type(layer) is nn.Dropout:
                layer.forward = partial(self.drop, layer)  # type: ignore[method-assign]

    def drop(self, layer: nn.Dropout, x: Tensor) -> Tensor:
        if not layer.training or not 0 < layer.p < 1 or not x.numel():
            return F.dropout(x, layer.p, layer.training, layer.inplace)
        if torch.compiler.is_compiling():  # the stream is counted in Python, outside any graph
            return torch.compiler.disable(self.drop)(layer, x)
        if not torch.is_grad_enabled() or needs_pytorchs_own():
            return F.dropout(x, layer.p, True, layer.inplace)
        if has_the_books_dropout(x.device) and not self.resumed:  # its own stream starts at 0
            self.offset += x.numel()
            return F.dropout(x, layer.p, True, layer.inplace)
        words = self.next_words(layer, x.numel(), x.device if x.is_cuda else torch.device("cpu"))
        mask = words.lt_(first_dropped_word(layer.p)).to(x.dtype).mul_(1 / (1 - layer.p))
        return (x.mul_ if layer.inplace else x.mul)(mask.view(x.shape).to(x.device))

    def next_words(self, layer: nn.Dropout, size: int, device: torch.device) -> Tensor:
        self.first_layer = self.first_layer or layer
        expected = [size]
        if layer is self.first_layer:  # a new step, whose calls are likely those of the last
            if draws_ahead(device) and self.sizes[:1] == expected:
                expected = self.sizes
            self.sizes = []
        if not self.drawn or len(self.drawn[0]) != size:
            self.drawn = deque(random_words(expected, self.offset, self.seed, device))
        self.sizes.append(size)
        self.offset += size
        return self.drawn.popleft()

    def state_dict(self) -> dict[str, int]:
        return {"offset": self.offset}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.offset, self.resumed = state["offset"], True
        self.drawn.clear()
