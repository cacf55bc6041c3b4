"""Texts that are drawn with one seed share their random numbers, so those are drawn once.

`torch.multinomial` picks the largest of probability / noise, and making the noise is nearly all
of its time.
"""

import math

import torch
from torch import Tensor

REMEMBERED = 8  # different seeds in a batch


class SharedNoise:
    def __init__(self) -> None:
        # By a generator's state and the shape: the noise, and the state that it leaves.
        self.drawn: dict[tuple[bytes, torch.Size], tuple[Tensor, Tensor]] = {}

    def multinomial(self, probs: Tensor, generator: torch.Generator) -> Tensor:
        lowest, highest = probs.aminmax()
        if not (lowest >= 0 and 0 < highest < math.inf):
            return torch.multinomial(probs, 1, generator=generator)  # which says what is wrong
        key = generator.get_state().numpy().tobytes(), probs.shape
        if key not in self.drawn:
            if len(self.drawn) == REMEMBERED:
                del self.drawn[next(iter(self.drawn))]
            noise = torch.empty_like(probs).exponential_(generator=generator)
            self.drawn[key] = noise, generator.get_state()
        noise, state = self.drawn[key]
        generator.set_state(state)
        return (probs / noise).argmax(dim=-1, keepdim=True)
