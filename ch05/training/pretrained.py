"""OpenAI's GPT-2 weights in our own `GPT`."""

from pathlib import Path

from ch05.errors import require
from ch05.files.hub import gpt2_file
from ch05.gpt import GPT, GPTConfig
from ch05.speed.loading import WithoutInitializing

from safetensors.torch import load_file
from torch import Tensor

HEAD_WIDTH = 64  # the file does not say how many heads there are
THEIR_NAMES = {
    "token_embedding": "wte",
    "position_embedding": "wpe",
    "blocks": "h",
    "norm1": "ln_1",
    "norm2": "ln_2",
    "final_norm": "ln_f",
    "attention": "attn",
    "qkv": "c_attn",
    "out": "c_proj",
    "feed_forward": "mlp",
    "up": "c_fc",
    "down": "c_proj",
    "head": "wte",
}


def their_name(name: str) -> str:
    return ".".join(THEIR_NAMES.get(part, part) for part in name.split("."))


def turned(name: str, tensor: Tensor) -> Tensor:
    """GPT-2 stores a layer's matrix as (in, out), and nn.Linear as (out, in)."""
    return tensor.T if name.startswith("blocks") and tensor.ndim == 2 else tensor


def from_safetensors(path: Path, dropout: float = GPTConfig.dropout) -> GPT:
    theirs = load_file(path)
    context_length, emb_dim = theirs["wpe.weight"].shape
    cfg = GPTConfig(
        context_length=context_length,
        emb_dim=emb_dim,
        n_layers=sum(name.endswith("ln_1.weight") for name in theirs),
        n_heads=emb_dim // HEAD_WIDTH,
        dropout=dropout,
        tie_weights=True,
    )
    with WithoutInitializing():
        model = GPT(cfg)
    names = {name: their_name(name) for name in model.state_dict()}
    lacking = [name for name, there in names.items() if there not in theirs]
    require(not lacking, f"GPT-2 has no weights for {', '.join(lacking[:3])} of the edited model")
    model.load_state_dict({name: turned(name, theirs[there]) for name, there in names.items()})
    return model.eval()


def load_gpt2(dropout: float = GPTConfig.dropout) -> GPT:
    """Downloads 548 MB on first use."""
    return from_safetensors(gpt2_file("model.safetensors"), dropout)
