"""A run's loss beside others: models that only count, the run it came from, and all the rest."""

import math

from ch05.files.paths import runs_folder
from ch05.gpt import GPTConfig
from ch05.models.counts import KneserNey
from ch05.settings import PRESETS
from ch05.show.plots import plot_overlay, save
from ch05.show.report import Report
from ch05.show.terminal import one_line
from ch05.storage.folders import all_runs
from ch05.storage.run import DIVERGED, Run

COUNTED_TOKENS = 2_000_000  # the last ones before the validation text


def advice(run: Run, loss: float, unigram: float, trigram: float) -> str:
    if run.outcome == DIVERGED or run.is_diverging:
        return "No: training diverged, and ended worse than it began. Try a tenth of this --lr."
    if run.best.step == run.step:
        longer = "--max-steps" if run.step == run.settings.max_steps else "--epochs"
        return f"It was still falling. To train on, repeat with a larger {longer} and this --run."
    if loss > unigram:
        return "No: token frequencies alone do better. Try another --lr, or a longer text."
    if loss > trigram:
        return (
            "Yes: on one short text a GPT beats token frequencies but not trigrams, and then "
            "overfits. Try more --text, a higher --weight-decay, or extras/finetune.py."
        )
    return "Yes, and it beats counting trigrams. More --text would take it further."


def show_yardsticks(report: Report, run: Run) -> None:
    windows, train = run.validation_windows, run.corpus.train
    counted = train[-COUNTED_TOKENS:]
    unigram, trigram = (KneserNey(counted, min(n, len(counted))).loss(*windows) for n in (1, 3))
    loss = run.best.val_loss
    losses = {
        "Uniform: knows nothing": math.log(GPTConfig.vocab_size),
        "Unigram: counts tokens": unigram,
        "Trigram: counts runs of three": trigram,
        "This run's best weights": loss,
    }
    rows = [(name, f"{value:.3f}") for name, value in losses.items()]
    report.table("Is my loss normal?", ["On the same validation windows", "Cross-entropy"], rows)
    if abs(loss - run.best.val_loss) > 0.001:
        report.say(f"The curves show your batch_loss, which is {run.best.val_loss:.3f} there.")
    report.say(advice(run, loss, unigram, trigram))


def changes(run: Run, other: Run) -> list[tuple[str, object, object]]:
    """What differs: its name, how `other` has it, and how `run` has it."""
    found: list[tuple[str, object, object]] = [
        (name, getattr(other.settings, name), value)
        for name, value in run.settings.changes_from(other.settings).items()
    ]
    if run.code.edited:
        found.append(("code", "unedited", "edited"))
    return found


def departures(run: Run) -> int:
    return len(run.settings.changes_from(PRESETS[run.settings.preset])) + bool(run.code.edited)


def find_parent(run: Run) -> Run | None:
    """Of the unedited code's finished runs on this text, the closest to this one."""
    relatives = [
        other
        for home in {runs_folder().resolve(), run.folder.resolve().parent}
        for other in all_runs(home)
        if other.outcome and not other.code.edited and other.corpus.val.equal(run.corpus.val)
        if other.settings.preset == run.settings.preset and changes(run, other)
    ]
    return min(
        (other for other in relatives if departures(other) <= departures(run)),
        key=lambda other: (len(changes(run, other)), departures(other), -other.saved_at),
        default=None,
    )


def show_beside_parent(report: Report, run: Run) -> None:
    if not departures(run):
        return
    parent = find_parent(run)
    if parent is None:
        report.say("\nTo compare with, train this text with no edits or changed settings too.")
        return
    rows = [
        *changes(run, parent),
        ("Best validation loss", *(f"{each.best.val_loss:.3f}" for each in (parent, run))),
        ("At step", parent.best.step, run.best.step),
    ]
    report.table(f"Beside {one_line(parent.folder.name)}", ["", "That run", "This run"], rows)
    if run.settings.context_length != parent.settings.context_length:
        report.say("Each is measured on windows of its own length.")
    histories = {f"That run, {parent.folder.name}": parent.history, "This run": run.history}
    report.picture("Both curves", save(plot_overlay(histories), run.folder / "comparison.png"))


def show_runs(report: Report) -> None:
    for run in (runs := list(all_runs(runs_folder()))):
        state = run.outcome or "unfinished"
        code = f"edits: {', '.join(run.code.edited)}" if run.code.edited else "no edits"
        present = " (the present code)" * (run.code.digest == report.code.digest)
        report.say(one_line(run.folder.name), style="bold")
        report.say(
            f"  best {run.best.val_loss:.3f} at step {run.best.step}, "
            f"last {run.history[-1].val_loss:.3f} at {run.history[-1].step}, "
            f"{state}, {run.seconds:,.0f} s, {code}{present}"
        )
    if not runs:
        report.say(f"There are no runs in {runs_folder()}. ch05/03_train.py makes one.")
