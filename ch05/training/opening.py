"""Opening a run to train: new, interrupted or finished. Nothing is trained over by mistake."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from ch05.errors import UserError, require
from ch05.files.writing import partial_of, remove
from ch05.settings import Settings
from ch05.training import checkpoint
from ch05.training.checkpoint import FINISHED, UNFINISHED, Damaged, checkpoints, newest
from ch05.training.corpus import Corpus
from ch05.training.edits import differing, present_edits
from ch05.training.folders import candidates, read_run, resolve, text_label
from ch05.training.run import COMPLETE, Run

from filelock import FileLock, Timeout


def differences(earlier: Run, new: Run) -> list[str]:
    found = [
        f"{name} {old} (now {getattr(new.settings, name)})"
        for name, old in earlier.settings.changes_from(new.settings).items()
    ]
    if not earlier.corpus.ids.equal(new.corpus.ids):
        found.append(f"another text, {earlier.corpus.name}")
    if changed := earlier.edits.differences(new.edits):
        found.append(f"other code in {', '.join(changed)}")
    return found


def default_folder(new: Run) -> Path:
    for folder in candidates(text_label(new.corpus), new.settings, new.edits):
        try:
            held = checkpoints(folder)
            if not held or not differences(Run.load(newest(held), with_weights=False), new):
                break
        except Damaged:
            break
    return folder


def trained_on(earlier: Run, new: Run) -> Run:
    """`earlier`, on its way to becoming the longer run `new`."""
    if earlier.outcome == COMPLETE and new.planned_steps > earlier.step:
        require(
            earlier.resume,
            f"{earlier.folder} is in format 1, which kept no optimizer state once finished, so it "
            "cannot train on. Leave out --run to train the longer run from the start",
        )
        earlier.outcome, earlier.restarted = None, False
        # The shorter run measured at its last step, where the longer one does not.
        if "best_before_the_end" in earlier.resume:
            earlier.history.pop()
            earlier.best_weights = earlier.resume.pop("best_before_the_end")
    earlier.settings = new.settings
    return earlier


def set_aside_damaged(folder: Path) -> None:
    for path in checkpoint.bests_apart(folder) + checkpoints(folder):
        try:
            checkpoint.read(path)
        except Damaged:
            names = (path.with_suffix(f".damaged-{number}") for number in count(1))
            path.rename(next(name for name in names if not name.exists()))


def starting_point(new: Run) -> Run:
    folder, restart = new.folder, new.restarted
    if not checkpoints(folder):
        require(
            restart or not (folder / "history.csv").exists(),
            f"{folder} has a history.csv but no checkpoint. Move it, or use another --run folder",
        )
        return new
    if restart:
        set_aside_damaged(folder)
        if not checkpoints(folder):
            return new
    with suppress(Damaged):
        read_run(folder, with_weights=False).update_history()
    earlier = Run.load(newest(checkpoints(folder)))

    as_long = replace(
        earlier.settings, epochs=new.settings.epochs, max_steps=new.settings.max_steps
    )
    longer = new.planned_steps >= earlier.planned_steps
    found = differences(replace(earlier, settings=as_long) if longer else earlier, new)
    require(not found, f"{folder} holds a run with {' and '.join(found)}. Use another --run folder")
    # Repeating an interrupted --restart goes on with it.
    if restart and (earlier.outcome or not earlier.restarted):
        return new
    if differing(earlier.edits.sampling, new.edits.sampling):
        earlier.samples = {}
    earlier.edits, earlier.corpus = new.edits, new.corpus
    return trained_on(earlier, new)


@contextmanager
def open_run(
    corpus: Corpus, settings: Settings, folder: Path | None = None, restart: bool = False
) -> Iterator[Run]:
    """No other process can write to the run meanwhile."""
    corpus.require_enough_for(settings)
    new = Run(Path(), corpus, settings, present_edits(), restarted=restart)
    new.folder = resolve(folder) if folder else default_folder(new)
    new.folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(new.folder / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"another process is training in {new.folder}") from error
    with lock:
        for name in (FINISHED, UNFINISHED, "history.csv"):  # left by a process that was killed
            remove(partial_of(new.folder / name))
        yield starting_point(new)
