"""Everything that decides a training run's result. The defaults are the chapter's."""

import math
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from ch05.errors import require
from ch05.gpt import GPTConfig
from ch05.loader import SEED

MAX_PARAMETERS = 2_000_000_000  # training takes about 20 bytes for each


def setting(default: object, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


def require_seed(seed: int) -> None:
    require(0 <= seed < 2**64, "seed must be at least 0 and below 2**64")


@dataclass(frozen=True)
class Settings:
    seed: int = setting(SEED, "seed of the weights, the batch order and dropout")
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
    zero_unused: bool = setting(False, "start the head at zero for tokens that training never sees")
    eval_every: int = setting(
        10, "steps between evaluations; as in the book, it changes the order of the batches"
    )
    curve_tokens: int = setting(46_080, "training tokens that an evaluation measures, at most")
    pretrained: bool = False  # start from GPT-2's weights
    preset: str = ""  # the entry of PRESETS that these settings started from

    def __post_init__(self) -> None:
        require_seed(self.seed)
        for name in ("epochs", "max_steps", "patience", "batch_size", "eval_every", "curve_tokens"):
            value = getattr(self, name)
            require(value is None or value >= 1, f"{name} must be at least 1")
        require(0 < self.lr < math.inf, "lr must be a number above 0")
        require(0 <= self.weight_decay < math.inf, "weight_decay must be a number, 0 or above")
        cfg = self.model_config()  # checks the rest
        rows = 2 * cfg.vocab_size + cfg.context_length + 12 * cfg.n_layers * cfg.emb_dim
        require(
            rows * cfg.emb_dim <= MAX_PARAMETERS and cfg.n_layers <= 1000,
            "the model is over the limit of 2 billion parameters or 1,000 layers. "
            "Use a smaller --emb-dim, --n-layers or --context-length",
        )

    def model_config(self) -> GPTConfig:
        if self.preset == "gpt2":  # keeps all its positions, whatever the windows' length
            return GPTConfig(dropout=self.dropout, tie_weights=True)
        return GPTConfig(
            context_length=self.context_length,
            emb_dim=self.emb_dim,
            n_layers=self.n_layers,
            n_heads=self.n_heads,
            dropout=self.dropout,
            tie_weights=self.tie_weights,
        )

    def steps(self, steps_per_epoch: int) -> int:
        return min(steps_per_epoch * self.epochs, self.max_steps or steps_per_epoch * self.epochs)

    def changes_from(self, other: "Settings") -> dict[str, Any]:
        return {name: new for name, new in asdict(self).items() if new != getattr(other, name)}


PRESETS = {
    "": Settings(),
    # The chapter's whole story in seconds. Steps end it, so any text takes as long.
    "quick": Settings(
        preset="quick",
        emb_dim=32,
        n_layers=1,
        context_length=64,
        lr=0.005,
        zero_unused=True,
        epochs=1000,
        max_steps=350,
        curve_tokens=4096,
    ),
    # For extras/finetune.py. Chosen on the last tenth of the novel's training tokens.
    "gpt2": Settings(
        preset="gpt2",
        pretrained=True,
        emb_dim=GPTConfig.emb_dim,
        n_layers=GPTConfig.n_layers,
        n_heads=GPTConfig.n_heads,
        tie_weights=True,
        batch_size=8,
        lr=1e-4,
        epochs=1000,
        max_steps=70,
        patience=2,
        curve_tokens=1024,
    ),
}


def settings_with(preset: str, given: dict[str, Any]) -> Settings:
    """A preset, with these of its settings changed."""
    types = {setting.name: setting.type for setting in fields(Settings)}
    for name in given:
        require(name in types, f"there is no setting {name}. Choose from {', '.join(types)}")
    changes: dict[str, Any] = {
        name: float(v) if types[name] is float else v for name, v in given.items()
    }
    if "epochs" in changes:
        changes.setdefault("max_steps", PRESETS[""].max_steps)  # a preset's limit would hide it
    return replace(PRESETS[preset], **changes)
