"""Everything that decides a training run's result. The defaults are the chapter's."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from ch05.errors import require
from ch05.gpt import GPTConfig


def setting(default: object, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


def require_seed(seed: int) -> None:
    require(0 <= seed < 2**64, "seed must be at least 0 and below 2**64")


@dataclass(frozen=True)
class Settings:
    seed: int = setting(123, "seed of the weights, the batch order and dropout")
    epochs: int = setting(30, "passes over the training text")
    max_steps: int | None = setting(None, "stop after this many steps")
    patience: int | None = setting(None, "stop after this many evaluations without improvement")
    batch_size: int = setting(16, "windows in a batch")
    lr: float = setting(4e-4, "learning rate")
    weight_decay: float = setting(0.1, "AdamW's pull toward zero")
    dropout: float = setting(0.1, "share of values zeroed while training")
    context_length: int = setting(128, "tokens in a window")
    emb_dim: int = setting(256, "width of the model")
    n_layers: int = setting(4, "transformer blocks")
    n_heads: int = setting(4, "attention heads in a block")
    tie_weights: bool = setting(False, "use the token embedding as the output head too")

    def __post_init__(self) -> None:
        require_seed(self.seed)
        for name in ("epochs", "max_steps", "patience", "batch_size"):
            value = getattr(self, name)
            require(value is None or value >= 1, f"{name} must be at least 1")
        require(0 < self.lr < math.inf, "lr must be a number above 0")
        require(0 <= self.weight_decay < math.inf, "weight_decay must be a number, 0 or above")
        self.model_config()  # checks the rest

    def model_config(self) -> GPTConfig:
        return GPTConfig(
            context_length=self.context_length,
            emb_dim=self.emb_dim,
            n_layers=self.n_layers,
            n_heads=self.n_heads,
            dropout=self.dropout,
            tie_weights=self.tie_weights,
        )

    def changes_from(self, other: "Settings") -> dict[str, Any]:
        return {name: new for name, new in asdict(self).items() if new != getattr(other, name)}
