"""A training run: its text, settings and code, and what has come of them so far."""

import copy
import math
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from ch05.errors import UserError, require
from ch05.evaluation import cross_entropy, mean_batch_loss
from ch05.files.writing import write_output
from ch05.gpt import GPT
from ch05.loader import Windows, make_loader
from ch05.settings import Settings
from ch05.storage.checkpoint import FINISHED, copies, read, write
from ch05.storage.code import Code, present_code
from ch05.storage.history import Evaluation, write_history
from ch05.storage.probe import ROUNDING, agree, chapter, outputs, uncompiled
from ch05.text import Corpus

import torch
from torch import Tensor

COMPLETE, PATIENCE, DIVERGED, STOPPED = "complete", "patience", "diverged", "stopped"
Weights = dict[str, Tensor]


class OtherModel(UserError):
    pass


@dataclass(repr=False, eq=False)
class Run:
    folder: Path
    corpus: Corpus
    settings: Settings
    code: Code = field(default_factory=present_code)
    step: int = -1  # the last step done; step 0 measures the untrained model
    seconds: float = 0.0
    history: list[Evaluation] = field(default_factory=list)
    samples: dict[int, str] = field(default_factory=dict)
    findings: list[str] = field(default_factory=list)  # what seems wrong with the code
    best_step: int = -1
    best_weights: Weights = field(default_factory=dict)
    probe: Tensor | None = None  # what the best weights put out. Formats 1 and 2 have none
    device: str = "cpu"  # on which they did
    final_weights: Weights = field(default_factory=dict)
    resume: dict[str, Any] = field(default_factory=dict)
    outcome: str | None = None  # one of the four above, once finished
    restarted: bool = False
    saved_at: float = 0.0
    version: int = 3  # of the checkpoint that it came from
    why_again: str = ""  # if it could not go on from the checkpoint in its folder
    saves_from: int = 0  # that checkpoint stays until this step

    @property
    def is_book(self) -> bool:
        return self.corpus.is_book and self.settings == Settings() and not self.code.edited

    @property
    def best(self) -> Evaluation:
        return next((row for row in self.history if row.step == self.best_step), self.history[-1])

    @property
    def lowest(self) -> Evaluation:
        """The same as `best`, unless early stopping is edited."""
        return min(self.history, key=lambda row: row.val_loss)

    @property
    def best_loss(self) -> float:
        return self.best.val_loss if self.best_weights else math.inf

    @property
    def evaluations_since_best(self) -> int:
        return sum(row.step > self.best_step for row in self.history)

    @property
    def planned_steps(self) -> int:
        s = self.settings
        loader = make_loader(self.corpus.train, s.context_length, s.batch_size, shuffle=True)
        return s.steps(len(loader))

    @property
    def validation_windows(self) -> Windows:
        return self.corpus.validation_windows(self.settings.context_length)

    @property
    def final_step(self) -> int:
        return self.best.step if self.outcome == DIVERGED else self.step

    def keep_as_best(self, model: GPT, step: int) -> None:
        self.best_weights = {}  # first, so that memory holds one copy
        self.best_weights = copy.deepcopy(uncompiled(model).state_dict())
        self.best_step, self.device = step, model.device.type
        self.probe = outputs(model, self.corpus.val)

    def model_with(self, weights: str = "best") -> GPT:
        """Built by the `new_model` that trains, and checked by what it puts out."""
        require(weights in ("best", "final"), 'weights must be "best" or "final"')
        with torch.random.fork_rng(devices=[]):
            model = uncompiled(chapter().new_model(replace(self.settings, pretrained=False))).eval()
        try:
            model.load_state_dict(self.best_weights)
        except RuntimeError as error:
            raise self.refusal("has other layers") from error
        if not self.is_output_of(model):
            raise self.refusal("gives other logits with them")
        if weights == "final":
            model.load_state_dict(self.final_weights)
        return model

    def is_output_of(self, model: GPT) -> bool:
        if self.probe is not None:
            is_coarse = self.code.edited and self.device != "cpu"  # an edit may have asked for TF32
            rounding = 0.01 if is_coarse else ROUNDING
            return agree(self.probe, outputs(model, self.corpus.val), rounding)
        if self.has_loss_of(model, cross_entropy) or self.has_loss_of(model):
            return True
        # The run's own loss may have been edited, and then its history cannot check the model.
        is_unknown = self.version == 1 or self.code.edited == ("training",)
        if is_unknown and not present_code().edited:
            print(f"Note: the present model does not repeat {self.folder}'s loss.", file=sys.stderr)
            return True
        return False

    def is_repeated(self) -> bool:
        """Whether the present model and `batch_loss` give what was stored."""
        with suppress(OtherModel):
            return self.has_loss_of(self.model_with())
        return False

    def has_loss_of(self, model: GPT, measure: Any = mean_batch_loss) -> bool:
        loss = measure(model, *self.validation_windows)
        return math.isclose(loss, self.best.val_loss, rel_tol=2e-5, abs_tol=2e-5)

    def refusal(self, reason: str) -> OtherModel:
        advice = "Train again, or undo your edits"
        advice += " and apply its edits.txt" * bool(self.code.patch)
        if self.code.edited and self.code == present_code():
            advice = "Change the model in new_model or gpt.py, and keep its state in buffers"
        problem = f"the weights in {self.folder} do not belong to the present model"
        return OtherModel(f"{problem}, which {reason}. {advice}")

    def save(self) -> None:
        # Plain values only: `weights_only=True` refuses paths and classes.
        corpus = {name: getattr(self.corpus, name) for name in ("name", "boundary", "caveat")}
        stored = vars(self) | {
            "corpus": corpus | {"ids": self.corpus.ids.int()},
            "settings": asdict(self.settings),
            "code": asdict(self.code),
            "history": [row._asdict() for row in self.history],
        }
        del stored["folder"], stored["why_again"], stored["saves_from"]
        if self.best_step == self.step and not self.code.edited:
            stored["best_weights"] = self.final_weights  # so that they are written once
        write(self.folder, stored)
        # These files describe the weights that later scripts read: the finished ones, if any.
        if self.outcome or not copies(self.folder, FINISHED):
            self.write_files()

    def write_files(self) -> dict[str, Path]:
        files = {"Losses": write_history(self.folder, self.history)}
        if self.code.patch:
            files["Your edits"] = write_output(self.folder / "edits.txt", self.code.patch.encode())
        return files

    @classmethod
    def load(cls, path: Path, with_weights: bool = True) -> "Run":
        stored = read(path, whole=with_weights)
        if not with_weights:
            stored |= {"best_weights": {}, "final_weights": {}, "resume": {}, "probe": None}
        stored["corpus"] = Corpus(**stored["corpus"] | {"ids": stored["corpus"]["ids"].long()})
        # A learner may have added a setting and taken it out again.
        known = {setting.name for setting in fields(Settings)} & stored["settings"].keys()
        stored["settings"] = Settings(**{name: stored["settings"][name] for name in known})
        stored["code"] = Code(**stored["code"])
        stored["history"] = [Evaluation(**row) for row in stored["history"]]
        return cls(path.parent, **stored)
