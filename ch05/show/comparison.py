"""A run's loss beside others: models that only count, the unedited run, and all the rest."""

import time

from ch05.files.paths import runs_folder
from ch05.models.counts import yardsticks
from ch05.show.plots import plot_overlay, save
from ch05.show.report import Report
from ch05.show.terminal import one_line
from ch05.storage import Run
from ch05.storage.folders import all_runs, departures, find_baseline


def advice(run: Run, unigram: float, trigram: float) -> str:
    if run.findings:
        return "No. First see to what is named above."
    if run.corpus.caveat:
        return "That cannot be told on this text."
    if run.lowest.step == run.step:
        longer = "--max-steps" if run.step == run.settings.max_steps else "--epochs"
        return f"It was still falling. To train on, repeat with a larger {longer} and --run last."
    if run.best.cross_entropy > unigram:
        return "No: token frequencies alone do better. Try another --lr, or a longer text."
    if run.best.cross_entropy > trigram:
        return (
            "Yes: on one short text a GPT beats token frequencies but not trigrams, and then "
            "overfits. Try more --text, a higher --weight-decay, or extras/finetune.py."
        )
    return "Yes, and it beats counting trigrams. More --text would take it further."


def show_yardsticks(report: Report, run: Run) -> None:
    uniform, unigram, trigram = yardsticks(run.corpus, run.settings.context_length)
    losses = {
        "Uniform: all tokens are equally likely": uniform,
        "Unigram: how often each token came up in training": unigram,
        "Trigram: what followed the last two tokens in training": trigram,
        "This run's best weights": run.best.cross_entropy,
    }
    rows = [(name, f"{value:.3f}") for name, value in losses.items()]
    report.table("Is my loss normal?", ["Predicting by", "Validation cross-entropy"], rows)
    if abs(run.best.cross_entropy - run.best.val_loss) > 0.001:
        report.say(f"The curves show your own loss, which is {run.best.val_loss:.3f} there.")
    report.findings(run, again=True)
    report.advise(advice(run, unigram, trigram))


def show_beside_baseline(report: Report, run: Run) -> None:
    if not departures(run):
        return
    command = "python ch05/compare.py"
    if (other := find_baseline(run)) is None:
        return report.advise(f"\nTo see whether your change helps, over five seeds: {command}")
    pair, changes = (other, run), run.settings.changes_from(other.settings)
    rows = [(name, getattr(other.settings, name), value) for name, value in changes.items()]
    rows += [("Code", "unedited", "edited")] * bool(run.code.edited)
    rows.append(("Best validation cross-entropy", *(f"{r.best.cross_entropy:.3f}" for r in pair)))  # type: ignore[arg-type]
    rows.append(("At step", other.best.step, run.best.step))
    report.table(f"Beside {one_line(other.folder.name)}", ["", "That run", "This run"], rows)
    gap = run.best.cross_entropy - other.best.cross_entropy
    direction = "higher" if gap > 0 else "lower"
    standing = f"{abs(gap):.3f} {direction}" if round(gap, 3) else "level with it"
    report.advise(
        f"This run is {standing}, but that is one seed, and seeds differ too. "
        f"For a verdict: {command}"
    )
    histories = {f"That run, {other.folder.name}": other.history, "This run": run.history}
    report.picture("Both curves", save(plot_overlay(histories), run.folder / "comparison.png"))


def show_runs(report: Report) -> None:
    rows = []
    for run in sorted(all_runs(runs_folder()), key=lambda run: run.best.cross_entropy):
        size = sum(file.stat().st_size for file in run.folder.iterdir() if file.is_file())
        remarks = {
            "unfinished": not run.outcome,
            "has a fault": run.findings,
            "repeats in validation": run.corpus.caveat,
            "by its own loss": run.version < 3 and "training" in run.code.edited,
            "present edit": run.code.edited and run.code.digest == report.code.digest,
        }
        cells = f"{run.best.cross_entropy:.3f}", run.best.step, f"{size / 1e6:,.0f}"
        date = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.saved_at))
        remark = ", ".join(filter(remarks.get, remarks))
        rows.append((one_line(run.folder.name), *cells, date, remark))
    if not rows:
        return report.say(f"There are no runs in {runs_folder()}. ch05/03_train.py makes one.")
    columns = ["Run", "Loss", "Step", "MB", "Saved", ""]
    report.table(f"The runs in {runs_folder()}, by best validation cross-entropy", columns, rows)
    report.say("Only losses on the same text compare. It is safe to delete a run's folder.")
