"""Training a `SmallGPT`: the chapter's loop and loader, with a few more dials."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, cast

from ch05.extras.parts.mixing import loss_of
from ch05.extras.parts.network import Hints, SmallGPT
from ch05.extras.parts.vocabulary import SeenVocabulary
from ch05.extras.parts.wrapping import line_width, wrappings
from ch05.files.tokenizer import decode
from ch05.gpt import Attention
from ch05.loader import Windows, make_loader
from ch05.settings import Settings
from ch05.show import Stepped
from ch05.storage import chapter
from ch05.training import BookDropout
from ch05.training.schedule import BOOK_STEPS

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

EVALUATIONS = 20
Curve = list[tuple[float, int]]  # (loss, step), so `min` is early stopping


@dataclass(frozen=True)
class Recipe:
    """The defaults are the chapter's."""

    settings: Settings = field(default_factory=Settings)
    steps: int = BOOK_STEPS
    average: bool = False  # use a running average of the weights, which smooths out their noise
    attention_dropout: bool = True  # costly on a CPU
    shift_windows: bool = False  # cut the windows at new places in every epoch
    wrappings: int = 1  # copies of the text, each with its lines broken elsewhere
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


def best_for(ids: Tensor) -> Recipe:
    """Only a text that can be wrapped afresh gains from more steps."""
    is_wrapped = line_width(decode(ids))
    return BEST.but(wrappings=16, steps=900, weight_decay=1.3) if is_wrapped else BEST


class QuickDropout(BookDropout):
    """These runs replay nothing, and NumPy draws far faster than torch on a CPU."""

    def next_words(self, layer: nn.Dropout, size: int, device: torch.device) -> Tensor:
        self.offset += size
        pairs = np.random.SFC64([self.seed, self.offset]).random_raw((size + 1) // 2)
        return torch.from_numpy(pairs.view(np.int32)[:size]).bitwise_and_(0x7FFFFFFF)


class DisguisedBatches:
    """`make_loader` over classes. Each epoch disguises other tokens, and may shift the windows."""

    def __init__(self, ids: Tensor, vocabulary: SeenVocabulary, recipe: Recipe) -> None:
        length, size = self.shape = recipe.settings.context_length, recipe.settings.batch_size
        self.ids, self.vocabulary = ids, vocabulary
        self.generator = torch.Generator().manual_seed(recipe.settings.seed)
        self.shifts = min(length, len(ids) - length * size) if recipe.shift_windows else 1

    def __len__(self) -> int:
        return (len(self.ids) - 1) // math.prod(self.shape)

    def __iter__(self) -> Iterator[list[Tensor]]:
        offset, seed = torch.randint(2**31, (2,), generator=self.generator).tolist()
        ids = self.vocabulary.disguise(self.ids[offset % self.shifts :], self.generator)
        for x, y in make_loader(ids, *self.shape, shuffle=True, seed=seed):
            yield [x, self.vocabulary.class_of[y]]


def train(ids: Tensor, recipe: Recipe, device: torch.device) -> Iterator[tuple[int, SmallGPT]]:
    """Yields the step's number and the model after every step."""
    settings, copies = recipe.settings, wrappings(ids, recipe.wrappings, recipe.settings.seed)
    ids = torch.cat(copies)
    vocabulary = SeenVocabulary(ids, len(copies))
    torch.manual_seed(settings.seed)
    model = SmallGPT(settings.model_config(), vocabulary, recipe.hints).to(device)
    if device.type == "cpu":
        QuickDropout(model, settings.seed)
    optimizer = chapter().make_optimizer(model, settings)
    for module in model.modules():
        if isinstance(module, Attention) and not recipe.attention_dropout:
            module.dropout.p = 0
    decay = max(0, 1 - 6 / recipe.steps)  # the average remembers about a sixth of the run
    average = (
        AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(decay)) if recipe.average else None
    )

    loader = DisguisedBatches(ids, vocabulary, recipe)
    epochs = math.ceil(recipe.steps / max(1, len(loader) - recipe.shift_windows))
    steps = chapter().training_steps(model, optimizer, loader, epochs)
    for step, _ in enumerate(islice(steps, recipe.steps), start=1):
        if average:
            average.update_parameters(model)
        yield step, cast(SmallGPT, average.module) if average else model


def curve(
    ids: Tensor, recipe: Recipe, windows: Windows, device: torch.device, stepped: Stepped
) -> Curve:
    losses = Curve()
    for step, model in train(ids, recipe, device):
        stepped()
        if (recipe.steps - step) % max(1, recipe.steps // EVALUATIONS) == 0:
            losses.append((loss_of(model, *windows), step))
            if len(losses) - 1 - losses.index(min(losses)) == recipe.settings.patience:
                break
    return losses
