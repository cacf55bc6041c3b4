"""Pictures of single tokens: what the model expects next, and what surprised it."""

from collections.abc import Iterator
from itertools import chain

from ch05.files.tokenizer import spell, speller
from ch05.sampling import Decoding
from ch05.show.plots import GREEN, Picture, figure, short
from ch05.show.terminal import one_line, quoted

from torch import Tensor

SHOWN_TOKENS = 15
COLUMNS = 58
DARKEST_LOSS = 12


def plot_next_token(logits: Tensor, prompt: str, rows: list[list[Decoding]]) -> Picture:
    """A panel for each way of decoding."""
    top = logits.topk(SHOWN_TOKENS).indices
    names = [quoted(spell(token))[:16] for token in top] + ["all others"]

    def bars(probs: Tensor) -> list[float]:
        return [*probs[top].tolist(), probs.index_fill(0, top, 0).sum().item()]

    canvas = figure(max(7, 2 + 3 * len(rows[0])), 1 + 3.5 * len(rows))
    grid = canvas.subplots(len(rows), len(rows[0]), sharex=True, sharey=True, squeeze=False)
    for axes, how in zip(grid.flat, chain(*rows), strict=True):
        probs, keep = Decoding(how.temperature).probabilities(logits), how.probabilities(logits) > 0
        places, kept, lost = range(len(names)), bars(probs * keep), bars(probs * ~keep)
        axes.barh(places, kept, color=GREEN, label="kept")
        axes.barh(places, lost, left=kept, fc="lightgrey", lw=0, hatch="///", label="cut")
        summary = f"keeps {keep.sum():,} tokens, cuts {sum(lost):.0%}"
        axes.set_title(f"{how}\n{summary}", fontsize=10)
        axes.set(yticks=places, yticklabels=names, ylim=(len(names), -1), xlim=(0, 1))
    if is_cut := any(how.top_k or how.top_p for how in chain(*rows)):
        grid[0, 0].legend(loc="center right")
    canvas.suptitle(f"The next token after {short(quoted(prompt), 60)}")
    canvas.supxlabel("probability" + " before the cut" * is_cut)
    return canvas


def lay_out(ids: Tensor) -> Iterator[tuple[str, int, int]]:
    """Each token's text, line and column. A character split over tokens goes with the last."""
    line = column = 0
    for text in map(speller(), ids.tolist()):
        word = one_line(text)[:COLUMNS] or " "
        if column + len(word) > COLUMNS:
            line, column = line + 1, 0
        yield word, line, column
        column += len(word)


def plot_token_losses(panels: dict[str, tuple[Tensor, Tensor]]) -> Picture:
    """Four panels, each of some tokens and their losses."""
    from matplotlib import cm, colors

    shades = cm.ScalarMappable(colors.Normalize(0, DARKEST_LOSS), "Purples")
    layouts = {title: list(lay_out(ids)) for title, (ids, _) in panels.items()}
    lines = 1 + max(layout[-1][1] for layout in layouts.values())
    canvas = figure(11, 2 + 0.45 * lines)
    grid = canvas.subplots(2, 2, subplot_kw={"xlim": (0, COLUMNS), "ylim": (lines - 0.5, -0.5)})
    for axes, (title, (_, losses)) in zip(grid.flat, panels.items(), strict=True):
        words, rows, columns = zip(*layouts[title], strict=True)
        colours = shades.to_rgba(losses.numpy())
        axes.barh(rows, list(map(len, words)), 0.9, columns, color=colours, edgecolor="white")
        for word, row, column, loss in zip(words, rows, columns, losses, strict=True):
            ink = "white" if loss > DARKEST_LOSS * 0.6 else "black"
            font = {"family": "monospace", "size": 10, "color": ink}
            axes.text(column + len(word) / 2, row, word, font, ha="center", va="center")
        axes.set_title(f"{title}: mean loss {losses.mean():.2f}", fontsize=11)
        axes.set_axis_off()
    label = "loss of each token (darker is more surprising)"
    canvas.colorbar(shades, ax=grid, location="bottom", shrink=0.4, extend="max", label=label)
    canvas.suptitle("How surprised the model is by each token")
    return canvas
