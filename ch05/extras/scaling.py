"""What does more text buy? The published scaling laws, then one that we measure ourselves.

python ch05/extras/scaling.py
python ch05/extras/scaling.py --laws-only --budget 1e21
"""

import math
from statistics import linear_regression, mean

from ch05.errors import require
from ch05.evaluation import cross_entropy
from ch05.experiments.workers import keep, kept
from ch05.extras.parts.experiment import Experiment, experiment_flags, summary
from ch05.extras.parts.laws import compute_optimal, hoffmann_loss, mixed_up_loss, training_flops
from ch05.extras.parts.recipe import BEST
from ch05.models.pretrained import load_gpt2
from ch05.show import Report, script
from ch05.show.plots import GREY, LOSS, VALIDATION, Picture, chart, draw_level, save

import torch
from torch import Tensor

GPT3_FLOPS = 3.14e23
# Parameters, and tokens seen. GPT-2's is a guess: one pass over 40 GB, at 4 bytes a token.
MODELS = {
    "The chapter's run": (28_923_904, 1_167_360),
    "GPT-2 small": (124_439_808, 10e9),
    "GPT-3": (174.6e9, 300e9),
}


def show_laws(report: Report, budget: float) -> None:
    laws = (training_flops, mixed_up_loss, hoffmann_loss)
    rows = [
        [name, *(f"{value:.3g}" for value in (n, d, *(law(n, d) for law in laws)))]
        for name, (n, d) in MODELS.items()
    ]
    columns = ["Model", "N", "D", "6 N D", "A mixed-up law", "Hoffmann's loss"]
    report.table("Compute in FLOPs, and predicted loss", columns, rows)
    report.say("Training N parameters on D tokens takes about 6 N D operations (FLOPs).")
    report.say("GPT-2's D assumes one pass over its 40 GB of text.")
    report.say(
        "The mixed-up law has Hoffmann's exponents with another fit's constants, as is sometimes "
        "printed. Neither holds for one novel."
    )
    n, d = compute_optimal(budget)
    report.heading(f"The best use of {budget:.3g} FLOPs, by Hoffmann's fit")
    report.say(f"{n:.3g} parameters and {d:.3g} tokens, for a loss of {hoffmann_loss(n, d):.2f}")


def fit_power_law(losses: dict[int, float]) -> tuple[float, float]:
    """Loss = scale * tokens^exponent is a straight line between the logarithms."""
    line = linear_regression(list(map(math.log, losses)), list(map(math.log, losses.values())))
    return math.exp(line.intercept), line.slope


def plot(losses: dict[int, float], gpt2_loss: float) -> Picture:
    scale, exponent = fit_power_law(losses)
    title = "What more text buys the same small network"
    canvas, axes = chart(title, "training tokens, D", f"validation {LOSS}")
    sizes, fit = list(losses), f"fit: {scale:.1f} D^{exponent:.3f}"
    axes.semilogx(sizes, [scale * size**exponent for size in sizes], "--", color=GREY, label=fit)
    axes.plot(sizes, list(losses.values()), "o", color=VALIDATION, label="measured")
    draw_level(axes, gpt2_loss, "GPT-2")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()
    axes.legend()
    return canvas


def measure(experiment: Experiment, more_text: Tensor) -> None:
    report, novel, validation = experiment.report, experiment.corpus.train, experiment.validation
    gpt2_file = experiment.result_file("GPT-2", *validation)
    if kept(gpt2_file) is None:
        keep(gpt2_file, cross_entropy(load_gpt2(), *validation))
    gpt2_loss = kept(gpt2_file)
    everything = torch.cat([novel, more_text])  # the novel first, then the other books
    one_batch = BEST.settings.batch_size * BEST.settings.context_length
    wanted = {int(len(novel) * 2.0**power) for power in range(-3, 2)} | {len(everything)}
    sizes = sorted(size for size in wanted if one_batch < size <= len(everything))

    # More text gets more steps, and fewer epochs.
    recipes = [BEST.but(patience=3).scaled((size / len(novel)) ** 0.5) for size in sizes]
    texts = [everything[:size] for size in sizes]
    curves = experiment.curves(list(zip(texts, recipes, strict=True)), validation)
    rows, losses = [], {}
    for size, by_seed in zip(sizes, curves, strict=True):
        best = [min(curve)[0] for curve in by_seed]
        losses[size] = mean(best)
        rows.append((f"{size:,}", summary(best)))
    report.table("Our own measurement", ["Training tokens", "Validation loss"], rows)
    require(len(losses) > 1, "a power law needs more text than this")
    scale, exponent = fit_power_law(losses)
    report.say(f"Fit: loss = {scale:.2f} D^{exponent:.3f}. GPT-2 scores {gpt2_loss:.3f}.")
    report.say(f"Saved {save(plot(losses, gpt2_loss), experiment.folder / 'scaling.png')}")


if __name__ == "__main__":
    with script() as report:
        flags = experiment_flags(__doc__, more_text=True, seeds=1)
        flags.add_argument("--budget", type=float, default=GPT3_FLOPS, help="in FLOPs")
        flags.add_argument("--laws-only", action="store_true", help="train nothing")
        args = flags.parse_args()
        require(1 <= args.budget < math.inf, "--budget must be a number of FLOPs, at least 1")
        show_laws(report, args.budget)
        if not args.laws_only:
            experiment = Experiment.from_flags(report, args)
            measure(experiment, experiment.more_text(args))
