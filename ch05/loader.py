"""Chapter 2's data pipeline: a book, its tokens, and batches of sliding windows."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ch05.errors import require
from ch05.files.gutenberg import book_path
from ch05.files.text import read_text, strip_gutenberg
from ch05.files.tokenizer import get_tokenizer

import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

__all__ = ["get_tokenizer", "load_book", "make_loader", "make_windows", "split"]

SEED = 123
Windows = tuple[Tensor, Tensor]  # inputs and targets, each (B, T)
Batches = Iterable[Sequence[Tensor]]


def load_book(path: str | Path, encoding: str | None = None) -> str:
    """A file's text without Gutenberg's header and footer. `data/pg35.txt` fetches itself."""
    path = Path(path)
    number = re.fullmatch(r"data/pg([0-9]+)\.txt", path.as_posix())
    if number and not path.exists():
        path = book_path(int(number[1]))
    return strip_gutenberg(read_text(path, encoding))


def split(ids: Tensor) -> tuple[Tensor, Tensor]:
    """The first 90% to learn from, and the last 10% to hold out."""
    boundary = int(0.9 * len(ids))
    return ids[:boundary], ids[boundary:]


def make_windows(ids: Sequence[int] | Tensor, context_length: int) -> Windows:
    """Windows that do not overlap, and their targets: the same tokens shifted by one."""
    require(len(ids) > context_length, f"{len(ids)} tokens do not fill a window and its target")
    spans = torch.as_tensor(ids, dtype=torch.long).unfold(0, context_length + 1, context_length)
    return spans[:, :-1], spans[:, 1:]


def make_loader(
    ids: Sequence[int] | Tensor,
    context_length: int,
    batch_size: int,
    shuffle: bool = False,
    seed: int = SEED,
) -> DataLoader:
    """Training (shuffled) drops the last partial batch; validation keeps every window."""
    return DataLoader(
        TensorDataset(*make_windows(ids, context_length)),
        batch_size=batch_size,
        shuffle=shuffle,
        drop_last=shuffle,
        generator=torch.Generator().manual_seed(seed),
    )
