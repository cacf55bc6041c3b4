"""Can other programs use my model? A run as a folder that `transformers` loads as GPT-2.

python ch05/extras/export.py my-model --run last
"""

import json
import sys
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from types import ModuleType

from ch05.errors import UserError, require
from ch05.files.hub import gpt2_file
from ch05.files.tokenizer import get_tokenizer
from ch05.files.writing import replacing
from ch05.gpt import GPT
from ch05.models.pretrained import in_other_layout, their_name
from ch05.show import Flags, script
from ch05.storage import find_run
from ch05.storage.code import release
from ch05.storage.probe import agree, outputs

import torch
from safetensors.torch import save

FILES = ("config.json", "model.safetensors", "tokenizer_config.json", "vocab.json", "merges.txt")


def require_room(folder: Path) -> None:
    require(not folder.is_file(), f"{folder} is a file. An export needs a folder")
    config = folder / FILES[0]
    is_ours = config.exists() and config.read_bytes().startswith(b'{\n  "model_type": "gpt2"')
    for path in (folder / name for name in FILES):
        require(is_ours or not path.exists(), f"{path} is not ours to replace. Use another folder")


def require_unedited(model: GPT) -> None:
    """`transformers` has the model as we released it, so that one must give the same logits."""
    released = sys.modules["released_gpt"] = ModuleType("released_gpt")
    exec(release()[1]["ch05/gpt.py"], vars(released))
    cfg = {field.name: getattr(model.cfg, field.name) for field in fields(released.GPTConfig)}
    plain, ids = released.GPT(released.GPTConfig(**cfg)), torch.arange(64)
    with suppress(RuntimeError):  # other layers
        plain.load_state_dict(model.state_dict())
        if agree(outputs(plain, ids), outputs(model, ids)):
            return
    raise UserError("transformers has no model with your edits, so it cannot be exported")


def export(model: GPT, folder: Path) -> None:
    require_room(folder)
    require_unedited(model)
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
            in_other_layout(name, tensor.detach()).cpu().contiguous()
        )
        for name, tensor in model.named_parameters()  # a tied head is not listed
    }
    contents = [json.dumps(config, indent=2).encode(), save(weights, {"format": "pt"})]
    contents += [json.dumps({"model_max_length": cfg.context_length}).encode()]
    contents += [gpt2_file(name).read_bytes() for name in FILES[3:]]
    for name, data in zip(FILES, contents, strict=True):
        with replacing(folder / name) as file:
            file.write(data)


if __name__ == "__main__":
    with script() as report:
        flags = Flags(__doc__).reading().weights().add("folder", type=Path, help="where to put it")
        args = flags.parse_args()
        report.reading(run := find_run(args.run, args.preset))
        export(run.model_with(args.weights), args.folder)
        report.note(f"Exported to {args.folder}")
