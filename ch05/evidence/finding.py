"""What a claim's measurement comes back with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING

from ch05.show.plots import COLOURS, MARKERS, draw_level, figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HOLDS, PARTLY, WRONG, UNTESTED = "holds", "holds in part", "does not hold", "cannot be tested here"
Line = tuple[Sequence[float], Sequence[float]]


@dataclass
class Finding:
    columns: list[str]
    rows: Sequence[Sequence[object]]
    verdict: str
    summary: str  # the figures that decided the verdict
    rule: str  # and how
    picture: "Figure | None" = None


def grade(value: float, holds: float, partly: float) -> str:
    return HOLDS if value >= holds else PARTLY if value >= partly else WRONG


def chart(
    title: str, x: str, y: str, lines: Mapping[str, Line], levels: Mapping[str, float] | None = None
) -> "Figure":
    with figure() as canvas:
        axes = canvas.subplots()
        for (name, line), colour, marker in zip(lines.items(), cycle(COLOURS), cycle(MARKERS)):
            axes.plot(*line, color=colour, marker=marker, markersize=5, label=name)
        for name, level in (levels or {}).items():
            draw_level(axes, level, name)
        axes.set(title=title, xlabel=x, ylabel=y)
        axes.legend()
    return canvas
