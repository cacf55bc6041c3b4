"""Do these weights belong to the present model? Ask it, and compare with what the run stored."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ch05.evaluation import from_logits
from ch05.gpt import GPT

import torch
from torch import Tensor

ROUNDING = 1e-5  # between devices, as a share of the largest logit


def chapter() -> ModuleType:
    """03_train.py, once only. An import statement cannot name a module that starts with a digit."""
    script = sys.modules["__main__"]
    is_running = Path(getattr(script, "__file__", "")).name == "03_train.py"
    return script if is_running else import_module("ch05.03_train")


def uncompiled(model: GPT) -> GPT:
    return getattr(model, "_orig_mod", model)


def outputs(model: GPT, ids: Tensor, tokens: Tensor | None = None) -> Tensor:
    """Some tokens' logits on one window, twice over, as an edit may make them random."""
    window = ids[None, : model.cfg.context_length]
    chosen = (window[0, :32] if tokens is None else tokens).to(model.device)
    twice = [from_logits(model, lambda logits: logits[..., chosen], window) for _ in range(2)]
    return torch.cat(twice)


def agree(stored: Tensor, present: Tensor, rounding: float = ROUNDING) -> bool:
    allowed = rounding * stored.abs().max().clamp(min=1) + 3 * stored.diff(dim=0).abs().max()
    if stored.shape != present.shape:
        return False
    error = stored - present  # softmax ignores its mean, where most of the rounding goes
    return bool((error - error.mean(dim=-1, keepdim=True)).abs().max() <= allowed)
