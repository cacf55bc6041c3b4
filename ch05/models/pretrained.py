"""OpenAI's GPT-2 weights in our own `GPT`."""

from ch05.errors import require
from ch05.files.hub import gpt2_file
from ch05.gpt import GPT, GPTConfig

from safetensors.torch import load_file
from torch import Tensor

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


def in_other_layout(name: str, tensor: Tensor) -> Tensor:
    """GPT-2 stores a layer's matrix as (in, out), and nn.Linear as (out, in)."""
    return tensor.T if name.startswith("blocks") and tensor.ndim == 2 else tensor


def copy_gpt2_into(model: GPT) -> None:
    """Downloads 548 MB on first use."""
    theirs = load_file(gpt2_file("model.safetensors"))
    names = {name: their_name(name) for name in model.state_dict()}
    lacking = [name for name, there in names.items() if there not in theirs]
    require(not lacking, f"GPT-2 has no weights for {', '.join(lacking[:3])} of the edited model")
    model.load_state_dict({n: in_other_layout(n, theirs[there]) for n, there in names.items()})


def load_gpt2() -> GPT:
    model = GPT(GPTConfig(tie_weights=True))
    copy_gpt2_into(model)
    return model.eval()
