"""What all figures share, and the loss curves. Line styles and markers never rely on colour."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ch05.corpus import unigram_entropy
from ch05.gpt import GPTConfig
from ch05.history import Evaluation, best_of
from ch05.paths import replacing
from ch05.report import as_number, load_printed
from ch05.run import Run
from ch05.terminal import one_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# From Okabe and Ito's palette for colour blindness.
BLUE, ORANGE, GREY = "#0072B2", "#E69F00", "#666666"
COLOURS = [BLUE, ORANGE, "#000000", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"]
MARKERS = "osD^vP"
STYLE: dict[Any, bool] = {
    "text.parse_math": False,  # a "$" in a reader's book is a dollar sign
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def figure(path: Path, width: float = 8, height: float = 4.5) -> Iterator["Figure"]:
    """A figure that is saved at the end of the block. It needs no display."""
    import matplotlib  # slow to import, and `--help` can do without
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # drawn as a box instead
        canvas = Figure(figsize=(width, height), dpi=120, layout="constrained")
        yield canvas
        with replacing(path) as file:
            canvas.savefig(file, format=path.suffix[1:], bbox_inches="tight")


def draw_level(axes: "Axes", loss: float, label: str) -> None:
    axes.axhline(loss, color=GREY, linewidth=0.8, linestyle=":")
    axes.annotate(
        f"{label} {loss:.2f}",
        (1, loss),
        xycoords=("axes fraction", "data"),
        xytext=(3, 0),
        textcoords="offset points",
        va="center",
        color=GREY,
    )


def plot_losses(run: Run, path: Path) -> None:
    steps, _, train, val, _ = zip(*run.history, strict=True)
    with figure(path) as canvas:
        axes = canvas.subplots()
        axes.plot(steps, train, "--", color=BLUE, label="training")
        axes.plot(steps, val, color=ORANGE, linewidth=2, label="validation")
        best = f"best: {run.best.val_loss:.3f} at step {run.best.step}"
        axes.axvline(run.best.step, color=GREY, linewidth=0.8, linestyle="-.", label=best)
        draw_level(axes, math.log(GPTConfig.vocab_size), "uniform")
        draw_level(axes, unigram_entropy(run.corpus.ids), "unigram")
        if run.is_book:
            printed = load_printed()
            points = printed["untrained"].values | printed["loss"].values
            x, y = [int(name.split()[1]) for name in points], map(as_number, points.values())
            axes.plot(x, list(y), "ko", fillstyle="none", label="printed in the book")
        axes.set(xlabel="step", ylabel="loss (nats per token)", title=one_line(run.folder.name))
        axes.set_ylim(bottom=0)
        canvas.legend(loc="outside lower center", ncols=4)


def plot_overlay(histories: dict[str, list[Evaluation]], path: Path) -> None:
    with figure(path, height=4.5 + 0.2 * len(histories)) as canvas:
        axes = canvas.subplots()
        lines, labels = [], []
        for (name, history), colour, marker in zip(
            histories.items(), cycle(COLOURS), cycle(MARKERS)
        ):
            steps, _, train, val, _ = zip(*history, strict=True)
            style: dict[str, Any] = {
                "color": colour,
                "marker": marker,
                "markevery": max(1, len(steps) // 8),
            }
            axes.plot(steps, train, "--", linewidth=0.8, fillstyle="none", **style)
            lines += axes.plot(steps, val, **style)
            best = best_of(history)
            labels.append(f"{one_line(name)}: best {best.val_loss:.3f} at step {best.step}")
        axes.set(xlabel="step", ylabel="loss", title="Validation (solid) and training (dashed)")
        canvas.legend(lines, labels, loc="outside lower center", fontsize="small")
