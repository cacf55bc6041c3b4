"""Which defenses against overfitting work? Each row makes one change to the row above.

    python ch05/extras/defenses.py
    python ch05/extras/defenses.py --seeds 3

To fit in minutes, every network here scores only the tokens it has seen (vocabulary.py).
"""

from collections.abc import Sequence
from pathlib import Path
from statistics import mean

import torch
from torch import Tensor

from ch05.cli import script
from ch05.corpus import load_corpus
from ch05.evaluation import perplexity
from ch05.extras.counts import KneserNey
from ch05.extras.experiment import Experiment, experiment_flags, summary
from ch05.extras.mixing import loss_of
from ch05.extras.recipe import Recipe
from ch05.plots import BLUE, figure
from ch05.run import FINISHED
from ch05.run_folders import default_folder, find_run

# The better defended a model, the longer it improves. The steps add up to 20 minutes at most.
CHAPTER = Recipe()
SMALLER = CHAPTER.but(emb_dim=128, n_layers=2, steps=450)
TIED = SMALLER.but(tie_weights=True, steps=650)
REGULARIZED = TIED.but(dropout=0.2, weight_decay=2.0, steps=1000)
MORE_DATA = REGULARIZED.but(steps=1400)


def plot(rows: dict[str, list[float]], path: Path) -> None:
    with figure(path) as canvas:
        axes = canvas.subplots()
        for place, losses in enumerate(rows.values()):
            axes.plot([min(losses), max(losses)], [place, place], "|-", color=BLUE)
            axes.plot(mean(losses), place, "o", color=BLUE)
            label = f"{mean(losses):.3f}"
            axes.annotate(
                label, (max(losses), place), (8, 0), textcoords="offset points", va="center"
            )
        axes.set(yticks=range(len(rows)), yticklabels=list(rows), xlabel="validation loss")
        axes.margins(x=0.12)
        axes.invert_yaxis()
        axes.grid(axis="y", linestyle=":")


def main(experiment: Experiment, more_text: Tensor) -> None:
    report, train, validation = experiment.report, experiment.corpus.train, experiment.validation
    rows, table = {}, []

    def add(name: str, results: Sequence[tuple[float, int]]) -> None:
        losses = rows[name] = [loss for loss, _ in results]
        step = round(mean(step for _, step in results)) or ""
        table.append((name, step, summary(losses), f"{perplexity(mean(losses)):.0f}"))
        report.say(f"{name}: {summary(losses)}")

    chapters_run = default_folder(experiment.corpus, CHAPTER.settings)
    if (chapters_run / FINISHED).exists():
        best = find_run(chapters_run).best
        add("03_train.py's best, for reference", [(best.val_loss, best.step)])
    curves = experiment.curves(train, CHAPTER, validation)
    add("Seen tokens only, last step", [curve[-1] for curve in curves])
    add("+ early stopping", [min(curve) for curve in curves])
    for name, ids, recipe in [
        ("+ a smaller model", train, SMALLER),
        ("+ tied embeddings", train, TIED),
        ("+ stronger regularization", train, REGULARIZED),
        ("+ more data", torch.cat([train, more_text]), MORE_DATA),
    ]:
        add(name, [min(curve) for curve in experiment.curves(ids, recipe, validation)])
    for name, order in (("bigram", 2), ("trigram", 3)):
        add(f"Counts alone: {name}", [(loss_of(KneserNey(train, order).predict, *validation), 0)])

    report.table("Defenses", ["Model", "Step", "Validation loss", "Perplexity"], table)
    plot(rows, experiment.folder / "defenses.png")
    report.say(f"Saved {experiment.folder / 'defenses.png'}")


if __name__ == "__main__":
    with script() as report:
        args = experiment_flags(__doc__, more_text=True, seeds=1).parse_args()
        main(Experiment.from_flags(report, args), load_corpus(args.more_text).ids)
