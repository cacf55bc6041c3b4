"""What is each ingredient of the best recipe worth? Leave one out at a time.

    python ch05/extras/ablation.py

It measures on the last tenth of the training text, and never sees the validation text.
"""

from dataclasses import replace

from ch05.extras.parts.experiment import Experiment, experiment_flags, summary
from ch05.extras.parts.recipe import Recipe, best_for
from ch05.loader import make_windows, split
from ch05.show import script
from ch05.text import evenly_spaced


def variants(best: Recipe) -> dict[str, Recipe]:
    return {
        "Nothing": best,
        "The column hint": best.but(hints=replace(best.hints, column=False)),
        "The spelling hint": best.but(hints=replace(best.hints, spelling=False)),
        "ALiBi": best.but(hints=replace(best.hints, alibi=False)),
        "Tied embeddings": best.but(tie_weights=False),
        "Shifted windows": best.but(shift_windows=False),
        "Wrapping the lines afresh": best.but(wrappings=1),
        "Weight averaging": best.but(average=False),
    }


def main(experiment: Experiment) -> None:
    rest, held_out = split(experiment.corpus.train)
    recipes = variants(best := best_for(rest))
    windows = evenly_spaced(make_windows(held_out, best.settings.context_length))
    curves = experiment.curves([(rest, recipe) for recipe in recipes.values()], windows)
    rows = [
        (name, summary([curve[-1][0] for curve in by_seed]))
        for name, by_seed in zip(recipes, curves, strict=True)
    ]
    experiment.report.table("One network", ["Left out", "Loss on the held-out slice"], rows)


if __name__ == "__main__":
    with script() as report:
        main(Experiment.from_flags(report, experiment_flags(__doc__, seeds=3).parse_args()))
