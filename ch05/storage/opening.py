"""Opening a run to train: new, interrupted or finished. Nothing is trained over by mistake."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ch05.errors import UserError, require
from ch05.files.paths import runs_folder
from ch05.files.writing import partial_of, remove, replacing
from ch05.settings import Settings
from ch05.storage.checkpoint import FINISHED, UNFINISHED, checkpoints, newest, set_aside_damaged
from ch05.storage.code import Code, present_code, require_as_imported
from ch05.storage.folders import LAST, candidates, resolve
from ch05.storage.probe import chapter
from ch05.storage.run import COMPLETE, Run
from ch05.text import Corpus

from filelock import FileLock, Timeout

OUR_FILES = "history.csv edits.txt report.html loss.png comparison.png token_losses.png"
OUR_FILES += " next_token*.png own_prompt.png claim_*.png in_context.png"


def obstacle(new: Run, is_named: bool) -> str:
    """Why `new` cannot have its folder, if it cannot. One that `--run` names may train on."""
    if not (held := checkpoints(new.folder)):
        taken = [path.name for name in OUR_FILES.split() for path in new.folder.glob(name)]
        is_free = not taken or any(new.folder.glob("*.damaged-*"))
        return "" if is_free else f"has a {taken[0]} but no checkpoint"
    earlier = Run.load(newest(held), with_weights=False)
    before = earlier.settings
    if is_named and new.planned_steps >= earlier.planned_steps:
        before = replace(before, epochs=new.settings.epochs, max_steps=new.settings.max_steps)
    found = [
        f"{name} {old!r} where you ask for {getattr(new.settings, name)!r}"
        for name, old in before.changes_from(new.settings).items()
    ]
    if not (earlier.corpus.ids.equal(new.corpus.ids) and earlier.corpus.val.equal(new.corpus.val)):
        found.append(f"another text, {earlier.corpus.name}")
    if (earlier.code.digest, earlier.code.in_kernel) != (new.code.digest, new.code.in_kernel):
        found.append("other code")
    elif new.code.in_kernel:
        found += ["other cells"] * (not is_named)
    elif not found and not (new.restarted and is_named):
        would_be_used = earlier.outcome or not new.code.edited  # else `starting_point` decides
        if would_be_used and not Run.load(newest(held)).is_repeated():
            found.append("a loss that the present code does not repeat")
    return f"holds a run with {' and '.join(found)}" if found else ""


def starting_point(new: Run) -> Run:
    if not (held := checkpoints(new.folder)) or new.code.in_kernel:
        return new
    earlier = Run.load(newest(held))
    # Repeating an interrupted --restart goes on with it.
    if new.restarted and (earlier.outcome or not earlier.restarted):
        return new
    if earlier.outcome:
        if earlier.outcome != COMPLETE or new.planned_steps <= earlier.planned_steps:
            return replace(earlier, settings=new.settings, corpus=new.corpus)
        earlier.restarted = False
    elif new.code.edited and "objects" in earlier.resume and not earlier.is_repeated():
        earlier.resume = {"why_not": "the present code does not repeat its loss"}
    if "objects" not in earlier.resume:
        saves_from = 0 if earlier.outcome else earlier.step
        return replace(new, why_again=earlier.resume["why_not"], saves_from=saves_from)
    # A shorter run measured at its last step, where the longer one does not.
    if best_before := earlier.resume.pop("before_the_end", {}):
        earlier.history.pop()
    return replace(earlier, outcome=None, settings=new.settings, corpus=new.corpus, **best_before)


@contextmanager
def open_run(
    corpus: Corpus,
    settings: Settings,
    folder: Path | None = None,
    restart: bool = False,
    code: Code | None = None,
) -> Iterator[Run]:
    """No other process can write to the run meanwhile."""
    corpus.require_enough_for(settings)
    new = Run(Path(), corpus, settings, code or present_code(), restarted=restart)
    chapter()  # imported before the check
    if not new.code.in_kernel:
        require_as_imported(new.code)
    for place in [resolve(folder)] if folder else candidates(new):
        new.folder = place
        if restart:
            set_aside_damaged(new.folder)
        if not (reason := obstacle(new, is_named=bool(folder))):
            break
    require(not reason, f"{new.folder} {reason}. Use another --run folder")
    with ExitStack() as holding:
        try:
            new.folder.mkdir(parents=True, exist_ok=True)
            holding.enter_context(FileLock(new.folder / ".lock").acquire(blocking=False))
        except Timeout as error:
            raise UserError(f"another process is training in {new.folder}") from error
        except OSError as error:  # a finished run can be shown all the same
            if not (run := starting_point(new)).outcome:
                raise UserError(f"cannot write to {new.folder}: {error.strerror}") from error
        else:
            for name in (FINISHED, UNFINISHED, "history.csv"):  # left by a process that was killed
                remove(partial_of(new.folder / name))
            run = starting_point(new)
        with suppress(UserError), replacing(runs_folder() / LAST) as file:
            file.write(bytes(run.folder.resolve()))
        yield run
