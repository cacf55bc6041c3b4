"""Which defenses against overfitting work? Each row makes one change to the row above.

    python ch05/extras/defenses.py
    python ch05/extras/defenses.py --seeds 3

To fit in minutes, every network here scores only the tokens it has seen (vocabulary.py).
"""

from collections.abc import Sequence
from statistics import mean

from ch05.evaluation import perplexity
from ch05.extras.parts.experiment import Experiment, experiment_flags, summary
from ch05.extras.parts.recipe import Recipe
from ch05.files.paths import runs_folder
from ch05.models.counts import KneserNey
from ch05.show import script
from ch05.show.plots import BESIDE, VALIDATION, Picture, chart, save
from ch05.storage.folders import all_runs

import torch
from torch import Tensor

# The better defended a model, the longer it improves.
CHAPTER = Recipe()
SMALLER = CHAPTER.but(emb_dim=128, n_layers=2, steps=450, patience=3)
TIED = SMALLER.but(tie_weights=True, steps=650)
REGULARIZED = TIED.but(dropout=0.15, weight_decay=1.0, steps=750)
MORE_DATA = REGULARIZED.but(steps=1100)


def plot(rows: dict[str, list[float]]) -> Picture:
    title = "What helps against overfitting? Each + adds to the row above"
    canvas, axes = chart(title, "validation loss (nats per token; lower is better)")
    for place, losses in enumerate(rows.values()):
        axes.plot([min(losses), max(losses)], [place, place], "|-", color=VALIDATION)
        axes.plot(mean(losses), place, "o", color=VALIDATION)
        axes.annotate(f"{mean(losses):.3f}", (max(losses), place), (8, 0), **BESIDE)
    axes.set(yticks=range(len(rows)), yticklabels=list(rows), xmargin=0.12)
    axes.invert_yaxis()
    axes.grid(axis="y", linestyle=":")
    return canvas


def main(experiment: Experiment, more_text: Tensor) -> None:
    report, train, validation = experiment.report, experiment.corpus.train, experiment.validation
    rows, table = {}, []

    def add(name: str, results: Sequence[tuple[float, int]]) -> None:
        losses = rows[name] = [loss for loss, _ in results]
        step = round(mean(step for _, step in results)) or ""
        table.append((name, step, summary(losses), f"{perplexity(mean(losses)):.0f}"))

    wanted = experiment.corpus.fingerprint, CHAPTER.settings, report.code.digest
    for run in all_runs(runs_folder()):
        if run.outcome and (run.corpus.fingerprint, run.settings, run.code.digest) == wanted:
            add("03_train.py's best, for reference", [(run.best.val_loss, run.best.step)])
            break
    changes = {
        "+ early stopping": (train, CHAPTER),
        "+ a smaller model": (train, SMALLER),
        "+ tied embeddings": (train, TIED),
        "+ stronger regularization": (train, REGULARIZED),
        "+ more data": (torch.cat([train, more_text]), MORE_DATA),
    }
    if not len(more_text):
        report.say(f"{changes.popitem()[0]}: left out, as --more-text has nothing new")
    curves = experiment.curves(list(changes.values()), validation)
    add("The chapter's GPT on seen tokens, last step", [curve[-1] for curve in curves[0]])
    for name, by_seed in zip(changes, curves, strict=True):
        add(name, [min(curve) for curve in by_seed])
    for name, order in (("bigram", 2), ("trigram", 3)):
        add(f"No network: {name} counts", [(KneserNey(train, order).loss(*validation), 0)])

    report.table("Defenses", ["Model", "Step", "Validation loss", "Perplexity"], table)
    report.say(f"Saved {save(plot(rows), experiment.folder / 'defenses.png')}")


if __name__ == "__main__":
    with script() as report:
        args = experiment_flags(__doc__, more_text=True, seeds=1).parse_args()
        experiment = Experiment.from_flags(report, args)
        main(experiment, experiment.more_text(args))
