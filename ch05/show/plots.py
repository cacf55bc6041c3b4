"""What all figures share, and the loss curves. Line styles and markers never rely on colour."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ch05.files.writing import write_output
from ch05.gpt import GPTConfig
from ch05.show.report import as_number, load_printed
from ch05.show.terminal import one_line
from ch05.storage.history import Evaluation, best_of
from ch05.storage.run import Run
from ch05.text.corpus import entropy_of_counts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# From Okabe and Ito's palette for colour blindness. The first two mean nothing else anywhere.
TRAINING, VALIDATION, GREEN, GREY = "#0072B2", "#E69F00", "#009E73", "#666666"
COLOURS = ["#000000", GREEN, "#CC79A7", "#882255", "#999933"]
MARKERS = "osD^vP"
STYLE: dict[Any, bool] = {
    "text.parse_math": False,  # a "$" in a reader's book is a dollar sign
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def styled() -> Iterator[None]:
    import matplotlib  # slow to import, and `--help` can do without

    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # drawn as a box instead
        yield


@contextmanager
def figure(width: float = 8, height: float = 4.5) -> Iterator["Figure"]:
    """A figure that needs no display."""
    from matplotlib.figure import Figure

    with styled():
        yield Figure(figsize=(width, height), dpi=120, layout="constrained")


def render(canvas: "Figure", kind: str = "png") -> bytes:
    file = io.BytesIO()
    with styled():
        canvas.savefig(file, format=kind, bbox_inches="tight")
    return file.getvalue()


def save(canvas: "Figure", path: Path) -> Path:
    return write_output(path, render(canvas))


def short(name: str, length: int = 70) -> str:
    name = one_line(name)
    return name if len(name) <= length else f"{name[: length // 2 - 1]}…{name[-length // 2 :]}"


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


def plot_losses(run: Run) -> "Figure":
    steps, _, train, val, *_ = zip(*run.history, strict=True)
    with figure() as canvas:
        axes = canvas.subplots()
        axes.plot(steps, train, "--", color=TRAINING, label="training")
        axes.plot(steps, val, color=VALIDATION, linewidth=2, label="validation")
        best = f"best: {run.best.val_loss:.3f} at step {run.best.step}"
        axes.axvline(run.best.step, color=GREY, linewidth=0.8, linestyle="-.", label=best)
        draw_level(axes, math.log(GPTConfig.vocab_size), "uniform guess")
        draw_level(axes, entropy_of_counts(run.corpus.ids), "entropy of the\ntoken counts")
        if run.is_book:
            printed = load_printed()
            points = printed["untrained"].values | printed["loss"].values
            x, y = [int(name.split()[1]) for name in points], map(as_number, points.values())
            axes.plot(x, list(y), "ko", fillstyle="none", label="printed in the book")
        title = f"Training and validation loss\n{short(run.folder.name)}"
        axes.set(xlabel="step", ylabel="loss (nats per token)", title=title)
        axes.set_ylim(bottom=0)
        canvas.legend(loc="outside lower center", ncols=4)
    return canvas


def plot_overlay(histories: dict[str, list[Evaluation]]) -> "Figure":
    """By plain cross-entropy, as each run's `batch_loss` may be something else."""
    with figure(11, 4.5 + 0.2 * len(histories)) as canvas:
        whole, zoomed = canvas.subplots(1, 2)
        lines, labels = [], []
        for (name, history), colour, marker in zip(
            histories.items(), cycle(COLOURS), cycle(MARKERS)
        ):
            steps, _, train, _, _, val = zip(*history, strict=True)
            style: dict[str, Any] = {
                "color": colour,
                "marker": marker,
                "markevery": max(1, len(steps) // 8),
            }
            whole.plot(steps, train, "--", linewidth=0.8, fillstyle="none", **style)
            lines += whole.plot(steps, val, **style)
            zoomed.plot(steps, val, **style)
            best = best_of(history)
            labels.append(
                f"{short(name, 110)}: lowest {best.cross_entropy:.3f} at step {best.step}"
            )
        bests = [best_of(history).cross_entropy for history in histories.values()]
        whole.set(title="Validation cross-entropy (solid), training loss (dashed)")
        zoomed.set(title="Validation, near its lowest", ylim=(min(bests) - 0.05, max(bests) + 0.4))
        for axes in (whole, zoomed):
            axes.set(xlabel="step", ylabel="loss (nats per token)")
        canvas.legend(lines, labels, loc="outside lower center", fontsize="small")
    return canvas


def plot_seeds(sides: list[tuple[str, list[list[tuple[int, float]]]]]) -> "Figure":
    with figure(height=4.5 + 0.07 * len(sides)) as canvas:  # the legend grows with them
        axes = canvas.subplots()
        for (name, curves), colour, marker in zip(sides, cycle(COLOURS), cycle(MARKERS)):
            for curve in curves:
                (line,) = axes.plot(*zip(*curve, strict=True), color=colour, linewidth=0.8)
                line.set(marker=marker, markersize=4, markevery=max(1, len(curve) // 8))
            line.set_label(short(name))
        lowest = [min(loss for _, loss in curve) for _, curves in sides for curve in curves]
        axes.set(xlabel="step", ylabel="validation cross-entropy", title="One line for each seed")
        axes.set_ylim(min(lowest) - 0.05, max(lowest) + 0.5)
        canvas.legend(loc="outside lower center", ncols=3)
    return canvas
