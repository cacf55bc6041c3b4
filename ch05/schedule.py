"""Replay: which windows each step trains on, and when and on what the losses are measured."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat

import torch
from torch import Tensor

from ch05.corpus import Corpus
from ch05.loader import make_loader, make_windows
from ch05.settings import Settings

Windows = tuple[Tensor, Tensor]

BOOK_STEPS = 570
# Limits that keep an evaluation short, and its share of a run small, however long the text.
MEASURED_TOKENS = 46_080  # the novel's training text, or the validation text of ten such novels
VALIDATED_PER_TEN_STEPS = 4_608  # tokens: the novel's validation text


def spread(windows: Windows) -> Windows:
    """At most MEASURED_TOKENS tokens' worth of windows, evenly spaced."""
    x, y = windows
    stride = math.ceil(x.numel() / MEASURED_TOKENS)
    return x[::stride], y[::stride]


@dataclass(frozen=True)
class Step:
    number: int
    epoch: int
    batch: Windows | None  # step 0 only measures
    measure_on: Windows | None  # training windows, on the steps that measure the losses


class Schedule:
    def __init__(self, corpus: Corpus, settings: Settings) -> None:
        self.corpus, self.settings = corpus, settings
        self.train_windows = make_windows(corpus.train, settings.context_length)
        self.val_windows = spread(make_windows(corpus.val, settings.context_length))
        self.steps_per_epoch = len(self.train_windows[0]) // settings.batch_size
        all_epochs = self.steps_per_epoch * settings.epochs
        self.total = min(all_epochs, settings.max_steps or all_epochs)
        self.interval = 10 * math.ceil(self.val_windows[0].numel() / VALIDATED_PER_TEN_STEPS)

    def like_the_books(self, *book_steps: int) -> set[int]:
        """The measured steps that lie as far into this run as these do into the book's."""
        nearest = (round(step / BOOK_STEPS * self.total / self.interval) for step in book_steps)
        return {min(n * self.interval, self.total) for n in nearest} | {self.total}

    def steps(self, after: int = -1) -> Iterator[Step]:
        """A resumed run redraws the earlier batches, so that the later ones come out the same."""
        return islice(self.all_steps(), after + 1, self.total + 1)

    def all_steps(self) -> Iterator[Step]:
        size, length = self.settings.batch_size, self.settings.context_length
        loader = make_loader(self.corpus.train, length, size, shuffle=True, seed=self.settings.seed)
        yield Step(0, 0, None, spread(self.train_windows))
        for number, (x, y) in enumerate(chain.from_iterable(repeat(loader)), start=1):
            measure_on = None
            if number % self.interval == 0 or number == self.total:
                # The book measures on a pass through this same loader, in mid-epoch. The pass
                # uses up random numbers, and so decides the order of every later epoch.
                batches = islice(loader, math.ceil(MEASURED_TOKENS / (size * length)))
                inputs, targets = zip(*batches, strict=True)
                measure_on = torch.cat(inputs), torch.cat(targets)
            yield Step(number, math.ceil(number / self.steps_per_epoch), (x, y), measure_on)
