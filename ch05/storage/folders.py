"""Naming a run's folder, and finding a run to read."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Literal

from ch05.errors import UserError
from ch05.files.paths import expanded, runs_folder
from ch05.gpt import GPT
from ch05.settings import PRESETS
from ch05.storage.checkpoint import FINISHED, UNFINISHED, checkpoints, copies, newest
from ch05.storage.code import digest, present_code
from ch05.storage.run import OtherModel, Run
from ch05.text import Corpus

BOOK_RUN = "time-machine"
LAST = ".last"  # holds the folder that step 3 last opened
LONGEST_CHANGES = 60  # characters, as Windows allows a whole path 260


def text_label(corpus: Corpus) -> str:
    """Safe in a file name, and different for two texts that share a name."""
    if corpus.is_book:
        return BOOK_RUN
    words = re.findall(r"[^\W_]+", corpus.name.lower().replace(".txt", ""))
    return "-".join(["-".join(words)[:24] or "text", corpus.fingerprint[:6]])


def candidates(run: Run) -> Iterator[Path]:
    """The text, then whatever differs from the chapter: `time-machine_lr-0.001_edit-3fa2c1`.

    A number follows if that folder holds something else, such as a run that was trained on.
    """
    changes = [
        name.replace("_", "-") + ("" if value is True else f"-{'off' if value is None else value}")
        for name, value in run.settings.changes_from(PRESETS[run.settings.preset]).items()
    ]
    edit = f"edit-{run.code.digest[:6]}" if run.code.edited else ""
    changed = "_".join(changes)
    if len(changed) > LONGEST_CHANGES:
        changed = f"{changed[: LONGEST_CHANGES - 7].rpartition('_')[0]}_{digest(changed)[:6]}"
    name = "_".join(filter(None, [text_label(run.corpus), run.settings.preset, changed, edit]))
    yield runs_folder() / name
    yield from (runs_folder() / f"{name}_{number}" for number in count(2))


def resolve(run: str | Path) -> Path:
    """A folder, the name of one in runs/, or `last`. A new bare name is a folder here."""
    path, named = expanded(run), runs_folder() / run
    if len(path.parts) > 1 or checkpoints(path):
        return path
    if str(run) == "last" and not checkpoints(named):
        with suppress(OSError):
            if checkpoints(last := Path(os.fsdecode((runs_folder() / LAST).read_bytes()))):
                return last
        latest = max(all_runs(runs_folder()), key=lambda run: run.saved_at, default=None)
        return latest.folder if latest else runs_folder() / BOOK_RUN
    return named if checkpoints(named) else path


def read_run(folder: Path, with_weights: bool = True, preset: str = "") -> Run:
    """The finished run in a folder, or else the unfinished one."""
    found = copies(folder, FINISHED) or copies(folder, UNFINISHED)
    if not found:
        others = [other.name for other in sorted(runs_folder().glob("*")) if checkpoints(other)]
        hint = f", or pass --run with one of: {', '.join(others)}" if others else ""
        command = "ch05/03_train.py" + f" --{preset}" * bool(preset)
        raise UserError(f"there are no trained weights in {folder}. Run {command} first{hint}")
    return Run.load(newest(found), with_weights)


def all_runs(parent: Path) -> Iterator[Run]:
    for folder in sorted(parent.glob("*")):
        with suppress(UserError, OSError):
            if checkpoints(folder):
                yield read_run(folder, with_weights=False)


def find_run(name: str | Path | None = None, preset: str = "") -> Run:
    """A run to read. The default has the preset's settings, and the code closest to the present."""
    if name:
        return read_run(resolve(name), preset=preset)
    code, usual = present_code(), runs_folder() / "_".join(filter(None, [BOOK_RUN, preset]))

    def distance(run: Run) -> tuple[float, ...]:
        lines = set(run.code.changed_lines) ^ set(code.changed_lines)
        return run.code.digest != code.digest, not run.corpus.is_novel, len(lines), -run.saved_at

    runs = (run for run in all_runs(runs_folder()) if run.settings == PRESETS[preset])
    closest = sorted((run for run in runs if preset or run.corpus.is_novel), key=distance)
    for run in (read_run(each.folder) for each in closest):
        with suppress(OtherModel):
            if run.code.digest == code.digest or run.model_with():
                return run
    return read_run(closest[0].folder if closest else usual, preset=preset)


def departures(run: Run) -> int:
    return len(run.settings.changes_from(PRESETS[run.settings.preset])) + bool(run.code.edited)


def find_baseline(run: Run) -> Run | None:
    """Of the unedited code's finished runs on this text, the closest that departs less."""
    relatives = [
        other
        for home in {runs_folder().resolve(), run.folder.resolve().parent}
        for other in all_runs(home)
        if other.outcome and not other.code.edited and other.corpus.val.equal(run.corpus.val)
        if other.settings.preset == run.settings.preset and departures(other) < departures(run)
    ]
    return min(relatives, key=lambda r: len(run.settings.changes_from(r.settings)), default=None)


def load_model(run: str | Path | None = None, weights: Literal["best", "final"] = "best") -> GPT:
    """A run's weights as a `GPT` in evaluation mode. `run` is a folder or a run's name."""
    return find_run(run).model_with(weights)
