"""When the losses are measured and on which windows, and how far the batches have come."""

import math
import random
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from ch05.evaluation import cross_entropy, mean_batch_loss
from ch05.gpt import GPT
from ch05.loader import Windows, make_windows
from ch05.speed.summary import summarizing_unused_tokens
from ch05.storage import Run
from ch05.text import evenly_spaced, plain_windows

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

BOOK_STEPS = 570
NOVELS_VALIDATION = 4_608  # tokens. A longer text is measured less often


class CountedBatches:
    """The training loader, which a resumed run takes up in mid-epoch."""

    def __init__(self, loader: DataLoader) -> None:
        self.loader, self.epochs, self.taken = loader, 0, 0
        self.latest: Sequence[Tensor] = ()
        self.rest_of_epoch: Iterator[Sequence[Tensor]] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Sequence[Tensor]]:
        rest, self.rest_of_epoch = self.rest_of_epoch, None
        self.epochs += rest is None
        for batch in rest or self.loader:
            self.taken, self.latest = self.taken + 1, batch
            yield batch

    def skip_one(self) -> None:
        if next(self.rest_of_epoch or iter(()), None) is None:
            self.rest_of_epoch = iter(self.loader)
            self.epochs += 1
            next(self.rest_of_epoch)
        self.taken += 1


class Schedule:
    def __init__(self, run: Run, train_loader: DataLoader) -> None:
        corpus, settings, self.is_edited = run.corpus, run.settings, bool(run.code.edited)
        self.corpus, self.settings, self.train_loader = corpus, settings, train_loader
        self.batches, self.epochs_left = CountedBatches(train_loader), settings.epochs
        self.val_windows = corpus.validation_windows(settings.context_length)
        self.total = settings.steps(len(train_loader))
        novels = math.ceil(self.val_windows[0].numel() / NOVELS_VALIDATION)
        self.interval = settings.eval_every * novels
        self.sample_steps = scaled_steps(self.total, self.interval, 50, 150, 250, 400)
        self.diverged, self.cross_entropy = False, math.nan  # at the latest measurement

    def is_due(self, step: int) -> bool:
        return step % self.interval == 0 or step == self.total

    def windows_to_measure(self, step: int) -> Windows:
        length, tokens = self.settings.context_length, self.settings.curve_tokens
        if step == 0:
            return evenly_spaced(make_windows(self.corpus.train, length), tokens)
        # The book measures on a pass through this same loader, in mid-epoch. The pass uses up
        # random numbers, and so decides the order of every later epoch.
        batches = math.ceil(tokens / (self.settings.batch_size * length))
        inputs, targets = zip(*islice(self.train_loader, batches), strict=True)
        return torch.cat(inputs), torch.cat(targets)

    def losses(self, model: GPT, step: int) -> tuple[float, float]:
        """On the training text and on the validation text."""
        x, y = self.windows_to_measure(step)
        with summarizing_unused_tokens(self.corpus.train, x.numel()):
            train_loss = mean_batch_loss(model, x, y)
        val_loss = mean_batch_loss(model, *self.val_windows)
        self.diverged = not math.isfinite(train_loss + val_loss)
        self.cross_entropy = val_loss
        if self.is_edited:  # `batch_loss` or the windows may then be something else
            windows = plain_windows(self.corpus.val, self.settings.context_length)
            self.cross_entropy = cross_entropy(model, *windows)
        return train_loss, val_loss

    def seed_for(self, step: int) -> int:
        """Any randomness that a learner adds is then the same in a resumed run."""
        seed = (self.settings.seed + step * 0x9E3779B97F4A7C15) % 2**64
        random.seed(seed)
        np.random.seed(seed >> 32)
        torch.default_generator.manual_seed(seed)
        return seed

    def skip(self, batches_by_step: list[int], measured: set[int]) -> None:
        """Draw what the steps so far drew, in their order. No model and no loop is involved."""
        for step, batches in enumerate(batches_by_step, start=1):
            self.seed_for(step)
            for _ in range(batches):
                self.batches.skip_one()
            if step in measured:
                self.windows_to_measure(step)
        self.epochs_left -= max(0, self.batches.epochs - 1)


def scaled_steps(total: int, interval: int, *book_steps: int) -> set[int]:
    """The measured steps that lie as far into a run as these do into the book's."""
    nearest = (round(step / BOOK_STEPS * total / interval) for step in book_steps)
    return {min(n * interval, total) for n in nearest} | {total}
