"""HTML for the panels. Colours are translucent and text keeps the theme's, so both themes work."""

import html
from collections.abc import Iterable, Sequence

from ch05.show.terminal import printable

BLUE, ORANGE = "0,114,178", "230,159,0"  # from Okabe and Ito's palette for colour blindness


def text(value: object) -> str:
    """Never a tag, and never a formula."""
    return html.escape(printable(str(value))).replace("$", "<span>$</span>")


def paragraph(value: str) -> str:
    return f'<div style="line-height:1.5;margin:4px 0">{text(value)}</div>'


def bar(share: float, colour: str = BLUE, width: int = 220) -> str:
    size = f"width:{share * width:.1f}px;min-width:1px;height:12px;margin-right:6px"
    return f'<span style="display:inline-block;{size};background:rgb({colour})"></span>'


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML already."""
    style = 'style="text-align:left;padding:0 14px 0 0;white-space:nowrap"'
    head = "".join(f"<th {style}>{text(column)}</th>" for column in columns)
    body = "".join(f"<tr>{''.join(f'<td {style}>{c}</td>' for c in row)}</tr>" for row in rows)
    return f"<table><tr>{head}</tr>{body}</table>"


def token(spelling: str, depth: float, hover: str, colour: str, marked: bool = False) -> str:
    """Shaded from clear at 0 to dark at 1."""
    style = f"background:rgba({colour},{0.7 * min(max(depth, 0), 1):.2f});margin-right:1px"
    style += ";outline:2px solid" * marked
    shown = text(spelling).replace("\n", "↵\n")
    title = html.escape(printable(hover))
    return f'<span class="token" title="{title}" style="{style}">{shown}</span>'


def passage(tokens: Iterable[str]) -> str:
    style = "white-space:pre-wrap;font-family:monospace;line-height:1.8;overflow-wrap:anywhere"
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(tokens)}</div>'
