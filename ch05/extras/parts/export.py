"""A `GPT` as a folder that Hugging Face's `transformers` loads as GPT-2."""

import json
from pathlib import Path

from ch05.errors import require
from ch05.files.hub import gpt2_file
from ch05.files.tokenizer import get_tokenizer
from ch05.files.writing import is_ours, write_if_ours
from ch05.gpt import GPT
from ch05.training.edits import present_edits
from ch05.training.pretrained import their_name, turned

from safetensors.torch import save

FILES = ("config.json", "model.safetensors", "vocab.json", "merges.txt")


def require_room(folder: Path) -> None:
    edited = ", ".join(present_edits().model)
    require(not edited, f"transformers has no model with your edit of {edited}. Leave out --export")
    require(not folder.is_file(), f"{folder} is a file. --export needs a folder")
    for path in (folder / name for name in FILES):
        require(is_ours(path), f"{path} is not ours to replace. Use another --export folder")


def export(model: GPT, folder: Path) -> None:
    require_room(folder)
    cfg, end = model.cfg, get_tokenizer().eot_token
    config = {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "vocab_size": cfg.vocab_size,
        "n_positions": cfg.context_length,
        "n_embd": cfg.emb_dim,
        "n_layer": cfg.n_layers,
        "n_head": cfg.n_heads,
        "activation_function": "gelu_new",
        "tie_word_embeddings": cfg.tie_weights,
        "bos_token_id": end,
        "eos_token_id": end,
    } | dict.fromkeys(["embd_pdrop", "attn_pdrop", "resid_pdrop"], cfg.dropout)
    weights = {
        "lm_head.weight" if name == "head.weight" else f"transformer.{their_name(name)}": (
            turned(name, tensor.detach()).cpu().contiguous()
        )
        for name, tensor in model.named_parameters()  # a tied head is not listed
    }
    contents = [json.dumps(config, indent=2).encode(), save(weights, {"format": "pt"})]
    contents += [gpt2_file(name).read_bytes() for name in FILES[2:]]
    for name, data in zip(FILES, contents, strict=True):
        write_if_ours(folder / name, data)
