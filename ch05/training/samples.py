"""Text in, text out: continuing a prompt once, or in many ways. All of it is `generate`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from ch05.files.tokenizer import encode, get_tokenizer, spell
from ch05.gpt import GPT, generate
from ch05.sampling import Decoding
from ch05.settings import require_seed
from ch05.speed.devices import is_plain
from ch05.training.edits import present_edits

import torch
from torch import Tensor

NEW_TOKENS = 40


@dataclass(frozen=True)
class Draw:
    decoding: Decoding
    seed: int = 1

    def __post_init__(self) -> None:
        require_seed(self.seed)

    def __str__(self) -> str:
        return "greedy" if self.decoding.greedy else f"{self.decoding}, seed {self.seed}"

    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)


BOOK_DRAWS = [
    Draw(Decoding(temperature, top_k), seed)
    for temperature, top_k in [(0.5, None), (1.0, None), (1.5, None), (1.0, 10), (1.5, 10)]
    for seed in (1, 2)
]


def greedy_text(model: GPT, prompt: str, new_tokens: int = NEW_TOKENS) -> str:
    return spell(generate(model, encode(prompt)[None].to(model.device), new_tokens)[0])


def sample_ids(
    model: GPT, prompts: Tensor, draws: Sequence[Draw], new_tokens: int = NEW_TOKENS
) -> list[Tensor]:
    """A text for each row of `prompts`. Draws with the same cuts share a batch, which reads the
    weights once for all. Edited code gets one text at a time, as it may expect."""
    edits = present_edits()
    alone = edits.model or edits.sampling or is_plain(model.device)

    def batch_of(draw: Draw) -> object:
        how = draw.decoding
        return object() if alone else (how.greedy, how.top_k, how.top_p)

    rows: list[Tensor] = []
    for _, group in groupby(draws, key=batch_of):
        first, *others = batch = list(group)
        how, idx = first.decoding, prompts[len(rows) : len(rows) + len(batch)].to(model.device)
        temperature = how.temperature
        if others and not how.greedy:
            temperature = torch.tensor([[d.decoding.temperature] for d in batch], device=idx.device)
        generator = [draw.generator() for draw in batch] if others else first.generator()
        rows += generate(model, idx, new_tokens, temperature, how.top_k, generator, how.top_p)
    return [row.cpu() for row in rows]


def sample_texts(
    model: GPT, prompt: str, draws: Sequence[Draw], new_tokens: int = NEW_TOKENS
) -> dict[str, str]:
    rows = sample_ids(model, encode(prompt).repeat(len(draws), 1), draws, new_tokens)
    return {str(draw): spell(row) for draw, row in zip(draws, rows, strict=True)}


def stream(
    model: GPT, prompt: Tensor, draw: Draw, new_tokens: int, show: Callable[[int], None]
) -> None:
    """Show each token as it is drawn, up to the one that ends a document."""

    def ended(token: Tensor) -> bool:
        show(int(token))
        return int(token) == get_tokenizer().eot_token

    how, idx = draw.decoding, prompt[None].to(model.device)
    generate(model, idx, new_tokens, how.temperature, how.top_k, draw.generator(), how.top_p, ended)
