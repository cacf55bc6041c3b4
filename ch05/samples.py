"""Text in, text out: continuing a prompt once, or in many ways at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ch05.gpt import GPT, evaluating, generate
from ch05.kv_cache import CachedGPT
from ch05.sampling import Decoding
from ch05.settings import require_seed
from ch05.tokenizer import decode, encode

NEW_TOKENS = 40


@dataclass(frozen=True)
class Draw:
    decoding: Decoding
    seed: int = 1

    def __post_init__(self) -> None:
        require_seed(self.seed)

    def __str__(self) -> str:
        return "greedy" if self.decoding.greedy else f"{self.decoding}, seed {self.seed}"


BOOK_DRAWS = [
    Draw(Decoding(temperature, top_k), seed)
    for temperature, top_k in [(0.5, None), (1.0, None), (1.5, None), (1.0, 10), (1.5, 10)]
    for seed in (1, 2)
]


def greedy_text(model: GPT, prompt: str, new_tokens: int = NEW_TOKENS) -> str:
    return decode(generate(model, encode(prompt)[None].to(model.device), new_tokens)[0])


def generate_together(model: GPT, prompt: Tensor, draws: Sequence[Draw], new_tokens: int) -> Tensor:
    """As `generate` for each draw, but in one batch, which reads the weights once for all."""
    generators = [torch.Generator().manual_seed(draw.seed) for draw in draws]
    idx = prompt.to(model.device).repeat(len(draws), 1)
    with evaluating(model):
        cached = CachedGPT(model)
        for _ in range(new_tokens):
            rows = zip(draws, cached.next_logits(idx), generators, strict=True)
            tokens = [draw.decoding.choose(logits, generator) for draw, logits, generator in rows]
            idx = torch.cat([idx, torch.stack(tokens)], dim=1)
    return idx


def sample_texts(
    model: GPT, prompt: str, draws: Sequence[Draw], new_tokens: int = NEW_TOKENS
) -> dict[str, str]:
    rows = generate_together(model, encode(prompt), draws, new_tokens)
    return {str(draw): decode(row) for draw, row in zip(draws, rows, strict=True)}
