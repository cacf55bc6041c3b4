"""When the losses are measured, and on which windows."""

import math
from dataclasses import dataclass
from itertools import islice

from ch05.evaluation import mean_loss
from ch05.gpt import GPT
from ch05.loader import Loader, Windows, make_windows
from ch05.settings import Settings
from ch05.speed.devices import batch_device
from ch05.speed.summary import summarizing_unused_tokens
from ch05.training.corpus import Corpus

import torch
from torch import Tensor

BOOK_STEPS = 570
# Limits that keep an evaluation short, and its share of a run small, however long the text.
MEASURED_TOKENS = 46_080  # the validation text of ten novels
NOVELS_VALIDATION = 4_608  # tokens


def spread(windows: Windows, tokens: int = MEASURED_TOKENS) -> Windows:
    """About this many tokens' worth of windows at most, evenly spaced."""
    x, y = windows
    stride = math.ceil(x.numel() / tokens)
    return x[::stride], y[::stride]


def validation_windows(corpus: Corpus, settings: Settings) -> Windows:
    return spread(make_windows(corpus.val, settings.context_length))


def training_tokens(corpus: Corpus, device: torch.device) -> Tensor:
    return corpus.train.to(batch_device(device))


@dataclass(frozen=True)
class Step:
    number: int  # step 0 only measures
    epoch: int
    measure_on: Windows | None  # training windows, on the steps that measure the losses


class Schedule:
    def __init__(self, corpus: Corpus, settings: Settings, train_loader: Loader) -> None:
        self.corpus, self.settings, self.train_loader = corpus, settings, train_loader
        self.val_windows = validation_windows(corpus, settings)
        self.total = settings.steps(len(train_loader))
        novels = math.ceil(self.val_windows[0].numel() / NOVELS_VALIDATION)
        self.interval = settings.eval_every * novels
        self.sample_steps = like_the_books(self.total, self.interval, 50, 150, 250, 400)

    def step(self, number: int, measure: bool = False) -> Step:
        due = measure or number % self.interval == 0 or number == self.total
        epoch = math.ceil(number / len(self.train_loader))
        return Step(number, epoch, self.windows_to_measure(number) if due else None)

    def windows_to_measure(self, number: int) -> Windows:
        length, tokens = self.settings.context_length, self.settings.curve_tokens
        if number == 0:
            return spread(make_windows(self.corpus.train, length), tokens)
        # The book measures on a pass through this same loader, in mid-epoch. The pass uses up
        # random numbers, and so decides the order of every later epoch.
        batches = math.ceil(tokens / (self.settings.batch_size * length))
        inputs, targets = zip(*islice(self.train_loader, batches), strict=True)
        return torch.cat(inputs), torch.cat(targets)

    def losses(self, model: GPT, train_windows: Windows) -> tuple[float, float]:
        with summarizing_unused_tokens(self.corpus.train, train_windows[0].numel()):
            train_loss = mean_loss(model, *train_windows)
        return train_loss, mean_loss(model, *self.val_windows)


def like_the_books(total: int, interval: int, *book_steps: int) -> set[int]:
    """The measured steps that lie as far into a run as these do into the book's."""
    nearest = (round(step / BOOK_STEPS * total / interval) for step in book_steps)
    return {min(n * interval, total) for n in nearest} | {total}
