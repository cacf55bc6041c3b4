"""Chapter 4's GPT, with chapter 5's `batch_loss` and `generate`.

Shapes, here and everywhere: B windows in a batch, T tokens in a window, C numbers for each
token (`emb_dim`), H attention heads, V tokens in the vocabulary.

This is the only model, and any edit to it takes effect. The two decorators make it faster, and
`CH05_PLAIN=1` turns them off.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ch05.errors import require
from ch05.sampling import Decoding, apply_temperature, draw, keep_top_k, keep_top_p
from ch05.speed import faster, faster_generation

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class GPTConfig:
    """The defaults are GPT-2 small."""

    vocab_size: int = 50257
    context_length: int = 1024
    emb_dim: int = 768
    n_layers: int = 12
    n_heads: int = 12
    dropout: float = 0.1
    tie_weights: bool = False

    def __post_init__(self) -> None:
        for name in ("vocab_size", "context_length", "emb_dim", "n_layers", "n_heads"):
            require(getattr(self, name) >= 1, f"{name} must be at least 1")
        require(0 <= self.dropout < 1, "dropout must be at least 0 and below 1")
        require(
            self.emb_dim % self.n_heads == 0,
            f"emb_dim ({self.emb_dim}) must be divisible by n_heads ({self.n_heads})",
        )


class Attention(nn.Module):
    mask: Tensor

    def __init__(self, cfg: GPTConfig) -> None:
        super().__init__()
        self.n_heads = cfg.n_heads
        self.qkv = nn.Linear(cfg.emb_dim, 3 * cfg.emb_dim)
        self.out = nn.Linear(cfg.emb_dim, cfg.emb_dim)
        self.dropout = nn.Dropout(cfg.dropout)
        # Softmax turns -inf into zero, so no token can look at a later one.
        mask = torch.full((cfg.context_length, cfg.context_length), -math.inf).triu(1)
        self.register_buffer("mask", mask, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        B, T, _ = x.shape
        parts = self.qkv(x).view(B, T, 3, self.n_heads, -1).unbind(dim=2)
        queries, keys, values = (part.transpose(1, 2) for part in parts)  # each (B, H, T, C / H)
        scores = queries @ keys.mT / math.sqrt(keys.shape[-1])  # (B, H, T, T)
        weights = self.dropout(torch.softmax(scores + self.mask[..., :T, :T], dim=-1))
        return self.out((weights @ values).transpose(1, 2).flatten(2))  # (B, T, C)


class FeedForward(nn.Module):
    def __init__(self, cfg: GPTConfig) -> None:
        super().__init__()
        self.up = nn.Linear(cfg.emb_dim, 4 * cfg.emb_dim)
        self.down = nn.Linear(4 * cfg.emb_dim, cfg.emb_dim)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.gelu(self.up(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, cfg: GPTConfig) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(cfg.emb_dim)
        self.attention = Attention(cfg)
        self.norm2 = nn.LayerNorm(cfg.emb_dim)
        self.feed_forward = FeedForward(cfg)
        self.dropout = nn.Dropout(cfg.dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.dropout(self.attention(self.norm1(x)))
        return x + self.dropout(self.feed_forward(self.norm2(x)))


class GPT(nn.Module):
    def __init__(self, cfg: GPTConfig) -> None:
        super().__init__()
        self.cfg = cfg
        # Each layer uses up random numbers, so the book's weights depend on this order.
        self.token_embedding = nn.Embedding(cfg.vocab_size, cfg.emb_dim)
        self.position_embedding = nn.Embedding(cfg.context_length, cfg.emb_dim)
        self.dropout = nn.Dropout(cfg.dropout)
        self.blocks = nn.Sequential(*(Block(cfg) for _ in range(cfg.n_layers)))
        self.final_norm = nn.LayerNorm(cfg.emb_dim)
        self.head = nn.Linear(cfg.emb_dim, cfg.vocab_size, bias=False)
        self.apply(initialize)
        if cfg.tie_weights:
            self.head.weight = self.token_embedding.weight

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def embed(self, idx: Tensor) -> Tensor:
        positions = torch.arange(idx.shape[1], device=idx.device)
        return self.token_embedding(idx) + self.position_embedding(positions)  # (B, T, C)

    def forward(self, idx: Tensor) -> Tensor:
        T, limit = idx.shape[1], self.cfg.context_length
        require(limit >= T, f"{T} tokens do not fit in the model's context_length of {limit}")
        x = self.blocks(self.dropout(self.embed(idx)))
        return self.head(self.final_norm(x))  # (B, T, V)


def initialize(layer: nn.Module) -> None:
    if isinstance(layer, nn.Linear | nn.Embedding):
        nn.init.normal_(layer.weight, std=0.02)
    if isinstance(layer, nn.Linear) and layer.bias is not None:
        nn.init.zeros_(layer.bias)


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


@faster
def batch_loss(model: GPT, x: Tensor, y: Tensor) -> Tensor:
    """Cross-entropy, averaged over every position of every window."""
    logits = model(x)  # (B, T, V)
    return F.cross_entropy(logits.flatten(0, 1), y.flatten())


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Turn dropout and gradients off, then put the model back in the mode it was in."""
    was_training = model.training
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        model.train(was_training)


@faster_generation
def generate(
    model: GPT,
    idx: Tensor,
    max_new_tokens: int,
    temperature: float = 0.0,
    top_k: int | None = None,
    generator: torch.Generator | None = None,
    top_p: float | None = None,
    until: Callable[[Tensor], bool] | None = None,
) -> Tensor:
    """Extend each row of `idx`, a token at a time. `until` sees each one, and can end the text."""
    require(idx.shape[1] > 0, "the prompt is empty: give at least one token to continue")
    greedy = Decoding(temperature, top_k, top_p).greedy  # and refuses what makes no sense
    ctx = model.cfg.context_length
    with evaluating(model):
        for _ in range(max_new_tokens):
            logits = model(idx[:, -ctx:])[:, -1, :]  # (B, V)
            if greedy:
                nxt = logits.argmax(dim=-1, keepdim=True)
            else:
                logits = apply_temperature(logits, temperature)
                if top_k is not None:
                    logits = keep_top_k(logits, top_k)
                if top_p is not None:
                    logits = keep_top_p(logits, top_p)
                probs = torch.softmax(logits, dim=-1)
                nxt = draw(probs, generator)
            idx = torch.cat([idx, nxt], dim=1)
            if until and until(nxt):
                break
    return idx
