"""Text in, text out: continuing a prompt. All of it is `generate`."""

from collections.abc import Callable
from dataclasses import dataclass

from ch05.files.tokenizer import encode, spell
from ch05.gpt import GPT, generate
from ch05.sampling import Decoding
from ch05.settings import require_seed

import torch
from torch import Tensor

NEW_TOKENS = 40


@dataclass(frozen=True)
class Sampler:
    """A way of decoding, and the seed of its draws."""

    decoding: Decoding
    seed: int = 1

    def __post_init__(self) -> None:
        require_seed(self.seed)

    def __str__(self) -> str:
        return "greedy" if self.decoding.greedy else f"{self.decoding}, seed {self.seed}"

    def extend(
        self, model: GPT, idx: Tensor, tokens: int, until: Callable[[Tensor], bool] | None = None
    ) -> Tensor:
        how, generator = self.decoding, torch.Generator().manual_seed(self.seed)
        options = how.temperature, how.top_k, generator, how.top_p, until
        return generate(model, idx.to(model.device), tokens, *options).cpu()

    def text(self, model: GPT, prompt: str, tokens: int = NEW_TOKENS) -> str:
        return spell(self.extend(model, encode(prompt)[None], tokens))


BOOK_SAMPLERS = [
    Sampler(Decoding(temperature, top_k), seed)
    for temperature, top_k in [(0.5, None), (1.0, None), (1.5, None), (1.0, 10), (1.5, 10)]
    for seed in (1, 2)
]


def greedy_text(model: GPT, prompt: str, tokens: int = NEW_TOKENS) -> str:
    return spell(generate(model, encode(prompt)[None].to(model.device), tokens))
