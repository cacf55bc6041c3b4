"""Why `--quick` is quick: tokens that are never the answer start alike, and so stay alike.

speed/equal_rows.py then works them out once.
"""

from ch05.gpt import GPT

import torch
from torch import Tensor


@torch.no_grad()
def zero_unused_rows(model: GPT, train_ids: Tensor) -> None:
    unused = train_ids.bincount(minlength=model.cfg.vocab_size) == 0
    for name, weights in model.named_parameters(remove_duplicate=False):
        if "head" in name.split(".") and len(weights.shape) == 2 and len(weights) == len(unused):
            weights.masked_fill_(unused[:, None].to(weights.device), 0)
