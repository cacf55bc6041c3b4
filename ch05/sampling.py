"""From logits to one token: greedy, temperature, top-k and top-p."""

import math
from dataclasses import dataclass

from ch05.errors import require

import torch
from torch import Tensor

# Outside this range, dividing float32 logits by the temperature can overflow.
GREEDY_BELOW, MAX_TEMPERATURE = 1e-6, 1e6


def apply_temperature(logits: Tensor, temperature: float) -> Tensor:
    """Below 1 stretches the differences between scores; above 1 squeezes them."""
    return logits / temperature


def keep_top_k(logits: Tensor, k: int) -> Tensor:
    """Rule out everything below the k-th highest score."""
    cutoff = logits.topk(min(k, logits.shape[-1])).values[..., -1:]
    return logits.masked_fill(logits < cutoff, -math.inf)


def keep_top_p(logits: Tensor, p: float) -> Tensor:
    """Keep the smallest set of tokens whose probabilities add up to at least p."""
    if p == 1:
        return logits
    probs, order = logits.softmax(dim=-1).sort(descending=True, stable=True)
    mass_before = probs.cumsum(dim=-1) - probs
    surplus = mass_before >= p * (1 - 1e-6)  # in float32, 0.5 + 0.3 can fall short of 0.8
    surplus[..., 0] = False
    return logits.masked_fill(surplus.scatter(-1, order, surplus), -math.inf)


def draw(probs: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """One token for each row, at random. A seed means the same everywhere only on the CPU."""
    on_generators_device = probs.to(generator.device if generator else "cpu")
    return torch.multinomial(on_generators_device, 1, generator=generator).to(probs.device)


def entropy(probs: Tensor) -> float:
    """In nats: the loss of predicting with `probs` when tokens really follow `probs`."""
    return torch.special.entr(probs).sum().item()


@dataclass(frozen=True)
class Decoding:
    """One way of choosing the next token. Temperature 0 is greedy."""

    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None

    def __post_init__(self) -> None:
        require(
            0 <= self.temperature <= MAX_TEMPERATURE,
            f"temperature must be between 0 and {MAX_TEMPERATURE:,.0f}",
        )
        require(self.top_k is None or self.top_k >= 1, "top_k must be at least 1")
        require(self.top_p is None or 0 < self.top_p <= 1, "top_p must be above 0 and at most 1")

    @property
    def greedy(self) -> bool:
        return self.temperature < GREEDY_BELOW

    def probabilities(self, logits: Tensor) -> Tensor:
        """What `generate` draws from, for the tables and panels that show it."""
        if self.greedy:
            return torch.zeros_like(logits).scatter(-1, logits.argmax(-1, keepdim=True), 1.0)
        shape, logits = logits.shape, apply_temperature(torch.atleast_2d(logits), self.temperature)
        if self.top_k is not None:
            logits = keep_top_k(logits, self.top_k)
        if self.top_p is not None:
            logits = keep_top_p(logits, self.top_p)
        return logits.softmax(dim=-1).view(shape)

    def __str__(self) -> str:
        if self.greedy:
            return "greedy"
        parts = {"T": self.temperature, "top-k": self.top_k, "top-p": self.top_p}
        return ", ".join(f"{name}={value}" for name, value in parts.items() if value is not None)
