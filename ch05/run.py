"""A training run and its checkpoint file. ch05/README.md documents the format."""

import copy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ch05.corpus import Corpus
from ch05.errors import UserError, require
from ch05.gpt import GPT
from ch05.history import Evaluation, best_of, write_history
from ch05.paths import replacing
from ch05.settings import Settings

FORMAT, VERSION = "ch05", 1
# Two files, so that training again leaves the finished run whole until there is a new one.
FINISHED, UNFINISHED = "finished.pt", "unfinished.pt"
DIVERGED = "diverged"


@dataclass
class Run:
    folder: Path
    corpus: Corpus
    settings: Settings
    step: int = -1  # the last step done; step 0 measures the untrained model
    seconds: float = 0.0
    history: list[Evaluation] = field(default_factory=list)
    samples: dict[int, str] = field(default_factory=dict)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    final_weights: dict[str, Tensor] = field(default_factory=dict)
    resume: dict[str, Any] = field(default_factory=dict)
    outcome: str | None = None  # "complete", "patience" or "diverged", once finished

    @property
    def is_book(self) -> bool:
        return self.corpus.is_book and self.settings == Settings()

    @property
    def best(self) -> Evaluation:
        return best_of(self.history)

    @property
    def final_step(self) -> int:
        return self.best.step if self.outcome == DIVERGED else self.step

    @property
    def evaluations_since_best(self) -> int:
        return len(self.history) - 1 - self.history.index(self.best)

    def keep_as_best(self, model: GPT) -> None:
        self.best_weights = {}  # free the old copy first
        self.best_weights = copy.deepcopy(model.state_dict())

    def model(self, weights: dict[str, Tensor]) -> GPT:
        model = GPT(self.settings.model_config())
        model.load_state_dict(weights)
        return model.eval()

    def save(self) -> None:
        # Plain values only: `weights_only=True` refuses paths and classes.
        contents = vars(self) | {
            "format": FORMAT,
            "version": VERSION,
            "corpus": {"name": self.corpus.name, "ids": self.corpus.ids.int()},
            "settings": asdict(self.settings),
            "history": [row._asdict() for row in self.history],
        }
        stored = {key: value for key, value in contents.items() if key != "folder"}
        path = self.folder / (FINISHED if self.outcome else UNFINISHED)
        try:
            with replacing(path) as file:
                torch.save(stored, file)
        except (OSError, RuntimeError) as error:  # torch reports a failed write as either
            raise UserError(
                f"could not write {path}. Is the disk full? Earlier checkpoints are intact: "
                "make room and repeat the command"
            ) from error
        if self.outcome:
            (self.folder / UNFINISHED).unlink(missing_ok=True)
        self.save_history()

    def save_history(self) -> None:
        # history.csv describes the weights that later scripts read: the finished ones, if any.
        if self.outcome or not (self.folder / FINISHED).exists():
            write_history(self.folder / "history.csv", self.history)

    @classmethod
    def load(cls, path: Path) -> "Run":
        unreadable = f"{path} is damaged, or is not a ch05 checkpoint. Use another --run folder"
        with path.open("rb") as file:
            try:
                stored = torch.load(file, map_location="cpu", weights_only=True)
            except Exception as error:  # a damaged file can fail anywhere in the unpickler
                raise UserError(unreadable) from error
        require(isinstance(stored, dict) and stored.pop("format", None) == FORMAT, unreadable)
        require(stored.pop("version", None) == VERSION, f"{path} needs a newer release of ch05")
        stored["corpus"] = Corpus(stored["corpus"]["name"], stored["corpus"]["ids"].long())
        stored["settings"] = Settings(**stored["settings"])
        stored["history"] = [Evaluation(**row) for row in stored["history"]]
        return cls(path.parent, **stored)
