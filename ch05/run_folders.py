"""Finding a run's folder, and making sure that nothing in it is trained over by mistake."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ch05.corpus import Corpus
from ch05.errors import UserError, require
from ch05.paths import runs_folder
from ch05.run import FINISHED, UNFINISHED, Run
from ch05.settings import Settings

BOOK_RUN = "time-machine"


def text_label(corpus: Corpus) -> str:
    """Safe in a file name, and different for two texts that share a name."""
    if corpus.is_book:
        return BOOK_RUN
    words = re.findall(r"[^\W_]+", corpus.name.lower().replace(".txt", ""))
    return "-".join(["-".join(words)[:24] or "text", corpus.fingerprint[:6]])


def default_folder(corpus: Corpus, settings: Settings) -> Path:
    """The text, then whatever differs from the chapter: `time-machine_lr-0.001`."""
    changes = [
        name.replace("_", "-") + ("" if value is True else f"-{value}")
        for name, value in settings.changes_from(Settings()).items()
    ]
    return runs_folder() / "_".join([text_label(corpus), *changes])


def checkpoints(folder: Path) -> list[Path]:
    return [folder / name for name in (FINISHED, UNFINISHED) if (folder / name).exists()]


def find_run(folder: Path | None) -> Run:
    """A run to read. The default is the chapter's."""
    folder = folder or runs_folder() / BOOK_RUN
    if found := checkpoints(folder):
        return Run.load(found[0])
    others = [str(other) for other in sorted(runs_folder().glob("*")) if checkpoints(other)]
    hint = f", or pass --run with one of: {', '.join(others)}" if others else ""
    raise UserError(f"there are no trained weights in {folder}. Run ch05/03_train.py first{hint}")


def require_same(earlier: Run, corpus: Corpus, settings: Settings) -> None:
    differences = [
        f"{name} {old} (now {getattr(settings, name)})"
        for name, old in earlier.settings.changes_from(settings).items()
    ]
    if not earlier.corpus.ids.equal(corpus.ids):
        differences.append(f"another text, {earlier.corpus.name}")
    require(
        not differences,
        f"{earlier.folder} holds a run with {' and '.join(differences)}. Use another --run folder",
    )


def starting_point(folder: Path, corpus: Corpus, settings: Settings, restart: bool) -> Run:
    if found := checkpoints(folder):
        earlier = Run.load(found[-1])
        require_same(earlier, corpus, settings)
        if not restart:
            return earlier
    else:
        require(
            not (folder / "history.csv").exists(),
            f"{folder} has a history.csv but no checkpoint. Move it, or use another --run folder",
        )
    return Run(folder, corpus, settings)


@contextmanager
def open_run(
    corpus: Corpus, settings: Settings, folder: Path | None = None, restart: bool = False
) -> Iterator[Run]:
    """A run to train: new, interrupted or finished. No other process can write to it meanwhile."""
    corpus.require_enough_for(settings)
    folder = folder or default_folder(corpus, settings)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"another process is training in {folder}") from error
    with lock:
        yield starting_point(folder, corpus, settings, restart)
