"""HTML for the report and the notebook. Text keeps the theme's colour, so both themes work."""

import base64
import html
import re
from collections.abc import Iterable, Sequence

# Control characters, marks that reverse the direction of text, and undecodable file names.
UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
NO_MATH = 'class="tex2jax_ignore mathjax_ignore"'


def printable(text: str) -> str:
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def text(value: object) -> str:
    """Never a tag, and never a formula."""
    return html.escape(printable(str(value))).replace("$", "<span>$</span>")


def heading(value: str) -> str:
    return f'<div {NO_MATH} style="font-weight:bold;margin:1em 0 4px">{text(value)}</div>'


def paragraph(value: str) -> str:
    style = "line-height:1.5;margin:4px 0;white-space:pre-wrap;overflow-wrap:anywhere"
    return f'<div {NO_MATH} style="{style}">{text(value)}</div>'


def passage(parts: Iterable[str]) -> str:
    """The parts are HTML already."""
    style = "white-space:pre-wrap;font-family:monospace;line-height:1.6;overflow-wrap:anywhere"
    return f'<div {NO_MATH} style="{style};margin:4px 0">{"".join(parts)}</div>'


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML already."""
    style = 'style="text-align:left;padding:2px 14px 2px 0;white-space:pre-wrap;line-height:1.4"'
    head = "".join(f"<th {style}>{text(column)}</th>" for column in columns)
    body = "".join(f"<tr>{''.join(f'<td {style}>{c}</td>' for c in row)}</tr>" for row in rows)
    style = 'style="margin:0 0 6px;table-layout:auto"'
    return f"<table {NO_MATH} {style}><tr>{head}</tr>{body}</table>"


def picture(png: bytes, caption: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img style="max-width:100%" alt="{html.escape(caption)}" src="{source}">'
