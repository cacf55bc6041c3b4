"""OpenAI's GPT-2 weights in our own `GPT`."""

from pathlib import Path

from safetensors.torch import load_file

from ch05.gpt import GPT, GPTConfig
from ch05.hub import gpt2_file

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


def from_safetensors(path: Path) -> GPT:
    theirs = load_file(path)
    context_length, emb_dim = theirs["wpe.weight"].shape
    cfg = GPTConfig(
        context_length=context_length,
        emb_dim=emb_dim,
        n_layers=sum(name.endswith("ln_1.weight") for name in theirs),
        n_heads=emb_dim // HEAD_WIDTH,
        tie_weights=True,
    )
    model, ours = GPT(cfg), {}
    for name in model.state_dict():
        tensor = theirs[".".join(THEIR_NAMES.get(part, part) for part in name.split("."))]
        # GPT-2 stores a layer's matrix as (in, out), and nn.Linear as (out, in).
        ours[name] = tensor.T if name.startswith("blocks") and tensor.ndim == 2 else tensor
    model.load_state_dict(ours)
    return model.eval()


def load_gpt2() -> GPT:
    """Downloads 548 MB on first use."""
    return from_safetensors(gpt2_file("model.safetensors"))
