"""Bars and shaded tokens. Colours are translucent, so both themes work."""

import html
from collections.abc import Sequence

from ch05.files.tokenizer import speller
from ch05.show import markup

from torch import Tensor

GREEN, PURPLE = "0,158,115", "140,100,200"
# Keeps JupyterLab from taking a key that is pressed in a panel for a command. A widget runs no
# <script>, but it does run an image's handler.
KEEP_KEYS = """<img hidden src="data:," onerror="document.addEventListener('focusin', event =>
 event.target.matches('.ch05-panel :not(textarea, input)') &&
 event.target.setAttribute('data-lm-suppress-shortcuts', 'true'))">"""
# A click reaches Python through the panel's Token box.
CHOOSE = (
    "const box = this.closest('.ch05-panel').querySelector('.choose-token input');"
    "box.value = {}; box.dispatchEvent(new Event('change', {{bubbles: true}}))"
)


def bar(share: float, width: int = 300, pale: bool = False) -> str:
    size = f"width:{share * width:.1f}px;min-width:1px;height:12px;margin-right:6px"
    colour = f"rgba({GREEN},{0.3 if pale else 1})"
    return f'<span style="display:inline-block;{size};background:{colour}"></span>'


def shaded(
    ids: Tensor, start: int, depths: Sequence[float], remarks: list[str], chosen: int, colour: str
) -> str:
    """The tokens from `start` on, from clear at a depth of 0 to dark at 1."""
    lead = min(start, 3)  # a character can begin on the page before
    spellings = list(map(speller(), ids[start - lead : start + len(depths)].tolist()))[lead:]
    tokens = []
    for n, (spelling, depth, remark) in enumerate(zip(spellings, depths, remarks, strict=True)):
        style = f"background:rgba({colour},{0.8 * min(max(depth, 0), 1):.2f});cursor:pointer"
        style += ";margin-right:1px" + ";outline:2px solid" * (n == chosen)
        shown = markup.text(spelling or "◌").replace("\n", "↵\n")
        more = f'title="{html.escape(markup.printable(remark))}" onclick="{CHOOSE.format(n + 1)}"'
        tokens.append(f'<span class="token" style="{style}" {more}>{shown}</span>')
    legend = markup.paragraph("◌ is a token that holds only the first part of a character.")
    return markup.passage(tokens) + legend * ("" in spellings)
