"""Which device to use, and what is done differently on each. The whole policy is here."""

import os
import warnings

import torch

DEVICES = ("mps", "cuda", "cpu")  # in order of preference
PRIVATE_PARTS = [
    (torch._C, "_are_functorch_transforms_active"),
    (torch._C, "DisableTorchFunctionSubclass"),
    (torch.Tensor, "_make_wrapper_subclass"),
    (torch.Tensor, "_version"),
]


def present_devices() -> list[str]:
    return [name for name in DEVICES if getattr(torch, name).is_available()]


def why_unusable(name: str) -> str:
    """A card that is too old for this build of torch counts as available, and then fails."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=name).add(1).item()
    except RuntimeError as error:
        return str(error).strip().splitlines()[0]
    return ""


def is_plain(device: torch.device) -> bool:
    """No speed-ups: on request, if torch lacks what they use, and on a Mac's GPU, where we run
    only what the book ran."""
    has_parts = all(hasattr(owner, name) for owner, name in PRIVATE_PARTS)
    return device.type == "mps" or os.environ.get("CH05_PLAIN") == "1" or not has_parts


def has_the_books_dropout(device: torch.device) -> bool:
    return device.type == "mps"


def fused(device: torch.device) -> bool | None:
    """For AdamW: the same arithmetic in one pass over memory. None is PyTorch's default."""
    return None if is_plain(device) else True


def evaluation_tokens(device: torch.device) -> int:
    """The chapter's batch, and on CUDA more: there, small launches would be most of the time."""
    return 4096 if device.type == "cuda" else 2048


def batch_device(device: torch.device) -> torch.device:
    """Where to keep the tokens. Copying a batch to a CUDA card waits for all its queued work."""
    return device if device.type == "cuda" and not is_plain(device) else torch.device("cpu")


def draws_ahead(device: torch.device) -> bool:
    """A step's dropout masks in one go: each draw is a hundred launches on a CUDA card."""
    return device.type == "cuda"
