"""What a claim's measurement comes back with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ch05.show.plots import Picture, chart, draw_level, looks

HOLDS, PARTLY, WRONG, UNTESTED = "holds", "holds in part", "does not hold", "cannot be tested here"
Line = tuple[Sequence[float], Sequence[float]]


@dataclass
class Finding:
    columns: list[str]
    rows: Sequence[Sequence[object]]
    verdict: str
    summary: str  # the figures that decided the verdict
    rule: str  # and how
    picture: "Picture | None" = None


def grade(value: float, holds: float, partly: float) -> str:
    return HOLDS if value >= holds else PARTLY if value >= partly else WRONG


def plot(
    title: str, x: str, y: str, lines: Mapping[str, Line], levels: Mapping[str, float] | None = None
) -> Picture:
    canvas, axes = chart(title, x, y)
    for (name, line), look in zip(lines.items(), looks(), strict=False):
        axes.plot(*line, markersize=5, label=name, **look)
    for name, level in (levels or {}).items():
        draw_level(axes, level, name)
    axes.legend()
    return canvas
