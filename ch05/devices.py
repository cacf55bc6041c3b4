"""Choosing where the model runs."""

import torch

from ch05.errors import require

DEVICES = ("mps", "cuda", "cpu")  # in order of preference


def pick_device(name: str | None = None) -> torch.device:
    present = [device for device in DEVICES if getattr(torch, device).is_available()]
    require(
        name in (None, *present), f"--device {name} is not available. Use {' or '.join(present)}"
    )
    return torch.device(name or present[0])
