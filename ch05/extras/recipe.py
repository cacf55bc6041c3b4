"""Training a `SmallGPT`: the chapter's step and loader, with a few more dials."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from ch05.extras.network import Hints, SmallGPT
from ch05.extras.vocabulary import SeenVocabulary
from ch05.gpt import Attention
from ch05.loader import make_loader
from ch05.schedule import BOOK_STEPS
from ch05.settings import Settings
from ch05.training import make_optimizer, train_step


@dataclass(frozen=True)
class Recipe:
    """The defaults are the chapter's."""

    settings: Settings = field(default_factory=Settings)
    steps: int = BOOK_STEPS
    average: bool = False  # use a running average of the weights, which smooths out their noise
    attention_dropout: bool = True  # costly on a CPU
    shift_windows: bool = False  # cut the windows at new places in every epoch
    hints: Hints = field(default_factory=Hints)

    def but(self, **changes: Any) -> "Recipe":
        """A copy with some of its own fields, or of its settings, changed."""
        own = {name: changes.pop(name) for name in vars(self) if name in changes}
        return replace(self, settings=replace(self.settings, **changes), **own)

    def scaled(self, effort: float) -> "Recipe":
        return self.but(steps=max(1, round(self.steps * effort)))


# Chosen on the last tenth of the training tokens.
BEST = Recipe(
    Settings(emb_dim=128, n_layers=2, tie_weights=True, batch_size=8, lr=1e-2, weight_decay=1.0),
    steps=550,
    average=True,
    attention_dropout=False,
    shift_windows=True,
    hints=Hints(alibi=True, spelling=True, column=True),
)


def batches(train: Tensor, vocabulary: SeenVocabulary, recipe: Recipe) -> Iterator[list[Tensor]]:
    settings, length = recipe.settings, recipe.settings.context_length
    generator = torch.Generator().manual_seed(settings.seed)
    spare = min(length, len(train) - length * settings.batch_size)
    while True:
        offset, seed = torch.randint(2**31, (2,), generator=generator).tolist()
        ids = vocabulary.disguise(train[offset % spare if recipe.shift_windows else 0 :], generator)
        yield from make_loader(ids, length, settings.batch_size, shuffle=True, seed=seed)


def train(ids: Tensor, recipe: Recipe, device: torch.device) -> Iterator[tuple[int, SmallGPT]]:
    """Yields the step's number and the model after every step."""
    settings, vocabulary = recipe.settings, SeenVocabulary(ids)
    torch.manual_seed(settings.seed)
    model = SmallGPT(settings.model_config(), vocabulary, recipe.hints).to(device)
    optimizer = make_optimizer(model, settings.lr, settings.weight_decay)
    for module in model.modules():
        if isinstance(module, Attention) and not recipe.attention_dropout:
            module.dropout.p = 0
    result = copy.deepcopy(model) if recipe.average else model
    pace = min(1, 6 / recipe.steps)  # the average remembers about a sixth of the run

    for step, (x, y) in enumerate(islice(batches(ids, vocabulary, recipe), recipe.steps), start=1):
        train_step(model, optimizer, x, vocabulary.class_of[y])
        if recipe.average:
            for averaged, latest in zip(result.parameters(), model.parameters(), strict=True):
                averaged.detach().lerp_(latest.detach(), pace)
        yield step, result
