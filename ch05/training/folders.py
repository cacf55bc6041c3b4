"""Naming a run's folder, and finding the run that belongs to the present code."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Literal

from ch05.errors import UserError, require
from ch05.files.paths import runs_folder
from ch05.gpt import GPT
from ch05.settings import PRESETS, Settings
from ch05.training.checkpoint import FINISHED, UNFINISHED, checkpoints, copies, newest
from ch05.training.corpus import Corpus
from ch05.training.edits import Edits, differing, present_edits
from ch05.training.run import Run

BOOK_RUN = "time-machine"


def text_label(corpus: Corpus) -> str:
    """Safe in a file name, and different for two texts that share a name."""
    if corpus.is_book:
        return BOOK_RUN
    words = re.findall(r"[^\W_]+", corpus.name.lower().replace(".txt", ""))
    return "-".join(["-".join(words)[:24] or "text", corpus.fingerprint[:6]])


def candidates(label: str, settings: Settings, edits: Edits) -> Iterator[Path]:
    """The text, then whatever differs from the chapter: `time-machine_lr-0.001_edit-3fa2c1`.

    A number follows if that folder holds something else, such as a run that was trained on.
    """
    changes = [
        name.replace("_", "-") + ("" if value is True else f"-{'off' if value is None else value}")
        for name, value in settings.changes_from(PRESETS[settings.preset]).items()
    ]
    name = "_".join(filter(None, [label, settings.preset, *changes, edits.tag]))
    yield runs_folder() / name
    yield from (runs_folder() / f"{name}_{number}" for number in count(2))


def resolve(run: str | Path) -> Path:
    """A folder, or the name of one in runs/. A new bare name is a folder here, as in any shell."""
    path, named = Path(run).expanduser(), runs_folder() / run
    return named if len(path.parts) == 1 and checkpoints(named) and not checkpoints(path) else path


def read_run(folder: Path, with_weights: bool = True) -> Run:
    """The finished run in a folder, or else the unfinished one."""
    found = copies(folder, FINISHED) or copies(folder, UNFINISHED)
    if not found:
        others = [other.name for other in sorted(runs_folder().glob("*")) if checkpoints(other)]
        hint = f", or pass --run with one of: {', '.join(others)}" if others else ""
        raise UserError(
            f"there are no trained weights in {folder}. Run ch05/03_train.py first{hint}"
        )
    return Run.load(newest(found), with_weights)


def all_runs(parent: Path) -> Iterator[Run]:
    for folder in sorted(parent.glob("*")):
        with suppress(UserError, OSError):
            if checkpoints(folder):
                yield read_run(folder, with_weights=False)


def default_run(preset: str, edits: Edits) -> Path:
    places = candidates(BOOK_RUN, PRESETS[preset], edits)
    first = folder = next(places)
    while checkpoints(folder):
        if read_run(folder, with_weights=False).settings == PRESETS[preset]:
            return folder
        folder = next(places)
    if preset and not checkpoints(first):  # the tour ran on another text
        runs = (run for run in all_runs(runs_folder()) if run.settings == PRESETS[preset])
        tours = [run for run in runs if not run.edits.differences(edits)]
        first = max(tours, key=lambda run: run.saved_at).folder if tours else first
    require(
        checkpoints(first) or not edits.of_weights,
        f"no run has your edit of {', '.join(edits.of_weights)} yet. "
        f"Run ch05/03_train.py{f' --{preset}' if preset else ''} first",
    )
    return first


def find_run(name: str | Path | None = None, preset: str = "") -> Run:
    """A run to read. The default is the chapter's, as the present code trains it."""
    edits = present_edits()
    run = read_run(resolve(name) if name else default_run(preset, edits))
    if changed := differing(run.edits.model, edits.model):
        twins = [
            f"Use --run {other.folder}"
            for other in all_runs(run.folder.parent)
            if (other.settings, other.corpus.name) == (run.settings, run.corpus.name)
            and not other.edits.differences(edits)
        ]
        raise UserError(
            f"{run.folder} was trained with another {', '.join(changed)}, so its weights do not "
            f"belong to the present model. {twins[0] if twins else 'Train again, or undo the edit'}"
        )
    return run


def load_model(run: str | Path | None = None, weights: Literal["best", "final"] = "best") -> GPT:
    """A run's weights as a `GPT` in evaluation mode. `run` is a folder or a run's name."""
    return find_run(run).model_with(weights)
