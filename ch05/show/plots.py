"""What all figures share, and the loss curves. Line styles and markers never rely on colour."""

import io
import math
import warnings
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from ch05.files.writing import write_output
from ch05.gpt import GPTConfig
from ch05.show.report import as_number, load_printed
from ch05.show.terminal import one_line
from ch05.storage import Run
from ch05.storage.history import Evaluation
from ch05.text import entropy_of_counts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# From Okabe and Ito's palette for colour blindness. The first two mean nothing else anywhere.
TRAINING, VALIDATION, GREEN, GREY = "#0072B2", "#E69F00", "#009E73", "#666666"
COLOURS = ["#000000", GREEN, "#CC79A7", "#882255", "#999933"]
LOSS = "loss (nats per token)"
BESIDE: dict[str, Any] = {"textcoords": "offset points", "va": "center"}  # for a label
Picture: TypeAlias = "Figure"


def figure(width: float, height: float) -> Picture:
    """One that needs no display."""
    from matplotlib.figure import Figure  # slow to import, and `--help` can do without

    return Figure(figsize=(width, height), dpi=120, layout="constrained")


def chart(title: str, x: str, y: str = "", height: float = 4.5) -> tuple[Picture, "Axes"]:
    canvas = figure(8, height)
    return canvas, canvas.add_subplot(title=title, xlabel=x, ylabel=y)


def looks() -> Iterator[dict[str, Any]]:
    return ({"color": c, "marker": m} for c, m in zip(cycle(COLOURS), cycle("osD^vP")))


def render(canvas: Picture, kind: str = "png") -> bytes:
    from matplotlib import legend, text

    for words in canvas.findobj(text.Text):
        words.set(parse_math=False, usetex=False)  # a "$" in a reader's book is a dollar sign
    for key in canvas.findobj(legend.Legend):
        key.set_frame_on(False)
    for axes in canvas.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # drawn as a box instead
        canvas.savefig(file := io.BytesIO(), format=kind, bbox_inches="tight")
    return file.getvalue()


def save(canvas: Picture, path: Path) -> Path:
    return write_output(path, render(canvas))


def short(name: str, length: int = 70) -> str:
    name = one_line(name)
    return name if len(name) <= length else f"{name[: length // 2 - 1]}…{name[-length // 2 :]}"


def draw_level(axes: "Axes", loss: float, label: str) -> None:
    axes.axhline(loss, color=GREY, linewidth=0.8, linestyle=":")
    at_the_edge = axes.get_yaxis_transform()
    axes.annotate(f"{label} {loss:.2f}", (1, loss), (3, 0), at_the_edge, color=GREY, **BESIDE)


def plot_losses(run: Run) -> Picture:
    steps, _, train, val, *_ = zip(*run.history, strict=True)
    canvas, axes = chart(f"Training and validation loss\n{short(run.folder.name)}", "step", LOSS)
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
    axes.set_ylim(bottom=0)
    canvas.legend(loc="outside lower center", ncols=4)
    return canvas


def plot_overlay(histories: dict[str, list[Evaluation]]) -> Picture:
    """By plain cross-entropy, as each run's `batch_loss` may be something else."""
    canvas, lines, labels, bests = figure(11, 4.5 + 0.2 * len(histories)), [], [], []
    whole, zoomed = canvas.subplots(1, 2, subplot_kw={"xlabel": "step", "ylabel": LOSS})
    for (name, history), look in zip(histories.items(), looks(), strict=False):
        steps, _, train, _, _, val = zip(*history, strict=True)
        look["markevery"] = max(1, len(steps) // 8)
        whole.plot(steps, train, "--", linewidth=0.8, fillstyle="none", **look)
        lines += whole.plot(steps, val, **look)
        zoomed.plot(steps, val, **look)
        bests.append(best := min(val))
        labels.append(f"{short(name, 110)}: lowest {best:.3f} at step {steps[val.index(best)]}")
    whole.set(title="Validation cross-entropy (solid), training loss (dashed)")
    zoomed.set(title="Validation, near its lowest", ylim=(min(bests) - 0.05, max(bests) + 0.4))
    canvas.legend(lines, labels, loc="outside lower center", fontsize="small")
    return canvas


def plot_seeds(sides: list[tuple[str, list[list[tuple[int, float]]]]]) -> Picture:
    height = 4.5 + 0.07 * len(sides)  # the legend grows with them
    canvas, axes = chart("One line for each seed", "step", "validation cross-entropy", height)
    for (name, curves), look in zip(sides, looks(), strict=False):
        for curve in curves:
            (line,) = axes.plot(*zip(*curve, strict=True), linewidth=0.8, markersize=4, **look)
            line.set_markevery(max(1, len(curve) // 8))
        line.set_label(short(name))
    lowest = [min(loss for _, loss in curve) for _, curves in sides for curve in curves]
    axes.set_ylim(min(lowest) - 0.05, max(lowest) + 0.5)
    canvas.legend(loc="outside lower center", ncols=3)
    return canvas
