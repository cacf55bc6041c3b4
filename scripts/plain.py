"""The chapter's method with no speed-ups: what the benchmark and the tests compare against."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ch05.gpt import GPT, batch_loss, evaluating


def train_step(model: GPT, optimizer: torch.optim.Optimizer, x: Tensor, y: Tensor) -> float:
    loss = batch_loss(model, x.to(model.device), y.to(model.device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def mean_loss(model: GPT, batches: Iterable[Sequence[Tensor]]) -> float:
    total, windows = 0.0, 0
    with evaluating(model):
        for x, y in batches:
            total += len(x) * batch_loss(model, x.to(model.device), y.to(model.device)).item()
            windows += len(x)
    return total / windows


def generate(
    model: GPT,
    idx: Tensor,
    new_tokens: int,
    temperature: float = 0.0,
    top_k: int | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    with evaluating(model):
        for _ in range(new_tokens):
            logits = model(idx[:, -model.cfg.context_length :])[:, -1]
            if temperature:
                logits = logits.cpu() / temperature
                if top_k:
                    logits[logits < logits.topk(top_k).values[:, -1:]] = -math.inf
                token = logits.softmax(-1).multinomial(1, generator=generator).to(idx.device)
            else:
                token = logits.argmax(-1, keepdim=True)
            idx = torch.cat([idx, token], dim=1)
    return idx
