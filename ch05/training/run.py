"""A training run: its text, settings and code, and what has come of them so far."""

import copy
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from ch05.errors import require
from ch05.files.writing import write_if_ours
from ch05.gpt import GPT
from ch05.loader import make_loader
from ch05.settings import Settings
from ch05.speed.loading import WithoutInitializing
from ch05.training.checkpoint import FINISHED, copies, read, write
from ch05.training.corpus import Corpus
from ch05.training.edits import Edits
from ch05.training.history import Evaluation, as_csv, best_of

from torch import Tensor, nn

COMPLETE, PATIENCE, DIVERGED = "complete", "patience", "diverged"
Weights = dict[str, Tensor]


def weights_of(model: nn.Module) -> Weights:
    return getattr(model, "_orig_mod", model).state_dict()  # torch.compile wraps a model


@dataclass
class Run:
    folder: Path
    corpus: Corpus
    settings: Settings
    edits: Edits = field(default_factory=Edits)
    step: int = -1  # the last step done; step 0 measures the untrained model
    seconds: float = 0.0
    history: list[Evaluation] = field(default_factory=list)
    samples: dict[int, str] = field(default_factory=dict)
    best_weights: Weights = field(default_factory=dict)
    final_weights: Weights = field(default_factory=dict)
    resume: dict[str, Any] = field(default_factory=dict)
    outcome: str | None = None  # one of the three above, once finished
    restarted: bool = False
    saved_at: float = 0.0

    @property
    def is_book(self) -> bool:
        return self.corpus.is_book and self.settings == Settings() and not self.edits.of_weights

    @property
    def best(self) -> Evaluation:
        return best_of(self.history)

    @property
    def is_diverging(self) -> bool:
        return self.history[-1].train_loss > self.history[0].train_loss + 0.5

    @property
    def planned_steps(self) -> int:
        s = self.settings
        loader = make_loader(self.corpus.train, s.context_length, s.batch_size, shuffle=True)
        return s.steps(len(loader))

    @property
    def final_step(self) -> int:
        return self.best.step if self.outcome == DIVERGED else self.step

    @property
    def evaluations_since_best(self) -> int:
        return len(self.history) - 1 - self.history.index(self.best)

    def keep_as_best(self, model: GPT) -> None:
        weights = weights_of(model)
        if self.best_weights.keys() != weights.keys():
            self.best_weights = copy.deepcopy(weights)
            return
        for name, kept in self.best_weights.items():  # in place, so memory holds one copy
            kept.copy_(weights[name])

    def model_with(self, weights: str = "best") -> GPT:
        require(weights in ("best", "final"), 'weights must be "best" or "final"')
        with WithoutInitializing():
            model = GPT(self.settings.model_config())
        model.load_state_dict(self.best_weights if weights == "best" else self.final_weights)
        return model.eval()

    def save(self) -> None:
        # Plain values only: `weights_only=True` refuses paths and classes.
        stored = vars(self) | {
            "corpus": {"name": self.corpus.name, "ids": self.corpus.ids.int()},
            "settings": asdict(self.settings),
            "edits": asdict(self.edits),
            "history": [row._asdict() for row in self.history],
        }
        del stored["folder"]
        if self.best.step == self.step:
            stored["best_weights"] = self.final_weights  # so that they are written once
        write(self.folder, stored)
        self.update_history()

    def update_history(self) -> None:
        # history.csv describes the weights that later scripts read: the finished ones, if any.
        if self.outcome or not copies(self.folder, FINISHED):
            with suppress(OSError):  # open in a spreadsheet. The checkpoint has every row
                write_if_ours(self.folder / "history.csv", as_csv(self.history))

    @classmethod
    def load(cls, path: Path, with_weights: bool = True) -> "Run":
        stored = read(path, whole=with_weights)
        if not with_weights:
            stored |= {"best_weights": {}, "final_weights": {}, "resume": {}}
        stored["corpus"] = Corpus(stored["corpus"]["name"], stored["corpus"]["ids"].long())
        # A setting that a learner added and took out again shows among the run's edits.
        known = {setting.name for setting in fields(Settings)} & stored["settings"].keys()
        stored["settings"] = Settings(**{name: stored["settings"][name] for name in known})
        stored["edits"] = Edits(**stored["edits"])
        stored["history"] = [Evaluation(**row) for row in stored["history"]]
        return cls(path.parent, **stored)
