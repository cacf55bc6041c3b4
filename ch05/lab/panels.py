"""The explorer's panels. Each holds its controls, and redraws itself when one of them moves."""

import re
import traceback
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ch05.errors import UserError
from ch05.evaluation import next_logits, perplexity
from ch05.files.tokenizer import encode, get_tokenizer, spell
from ch05.gpt import GPT
from ch05.lab.marks import GREEN, KEEP_KEYS, PURPLE, bar, shaded
from ch05.lab.probes import PAGE, attention_weights, page_starts, surprises
from ch05.sampling import Decoding, draw, entropy
from ch05.show.markup import paragraph, table
from ch05.show.terminal import PART_OF_A_CHARACTER, quoted
from ch05.show.token_plots import DARKEST_LOSS

import ipywidgets as widgets
import torch
import torch.nn.functional as F
from torch import Tensor

SHOWN_TOKENS = 12
Slider = widgets.FloatSlider


def text_box(description: str, rows: int) -> Any:
    return widgets.Textarea(description=description, rows=rows, layout={"width": "95%"})


def number_box(description: str) -> Any:
    box = widgets.BoundedIntText(min=1, max=1, description=description, layout={"width": "170px"})
    return box.add_class(f"choose-{description.lower()}")


def logit_slider(word: str, logit: float) -> Any:
    looks = {"layout": {"width": "260px"}, "style": {"description_width": "40px"}}
    return Slider(logit, min=-5, max=5, description=word, readout_format=".1f", **looks)


def wrapping(*controls: Any) -> Any:
    return widgets.HBox(controls, layout={"flex_flow": "row wrap"})


class Panel(widgets.VBox):
    def __init__(self, name: str, controls: list[Any], layout: list[Any]) -> None:
        self.output, self.drawing = widgets.HTML(), False
        super().__init__([*layout, self.output, widgets.HTML(KEEP_KEYS, layout={"height": "0"})])
        self.add_class(f"panel-{name}").add_class("ch05-panel")
        for control in controls:
            control.observe(self.redraw, "value")

    def redraw(self, *change: object) -> None:
        if self.drawing:  # a panel may move its own controls
            return
        self.drawing = True
        try:
            self.output.value = self.describe()
        except UserError as error:
            self.show_only(str(error))
        except Exception:  # a notebook would hide it in its log, and leave the old figures up
            self.show_only(traceback.format_exc())
        finally:
            self.drawing = False

    def show_only(self, message: str) -> None:
        self.output.value = paragraph(message)

    def describe(self) -> str:
        raise NotImplementedError


class CrossEntropy(Panel):
    def __init__(self) -> None:
        self.example = example = import_module("ch05.01_cross_entropy")
        self.sliders = [list(map(logit_slider, example.WORDS, row)) for row in example.LOGITS]
        columns = [
            widgets.VBox([widgets.HTML(paragraph(f'Logits after "{context}"')), *row])
            for context, row in zip(example.CONTEXTS, self.sliders, strict=True)
        ]
        controls = [slider for row in self.sliders for slider in row]
        super().__init__("cross-entropy", controls, [wrapping(*columns)])
        self.redraw()

    def describe(self) -> str:
        example = self.example
        logits = torch.tensor([[slider.value for slider in row] for row in self.sliders])
        losses = F.cross_entropy(logits, torch.tensor(example.TARGETS), reduction="none")
        rows = []
        for context, probs, target, loss in zip(
            example.CONTEXTS, logits.softmax(dim=-1).tolist(), example.TARGETS, losses, strict=True
        ):
            cells = [f"{bar(p, 50, pale=True)}{p:.4f}" for p in probs]
            cells[target] = f"{bar(probs[target], 50)}<b>{probs[target]:.4f}</b>"
            rows.append([context, *cells, f"{loss:.4f}"])
        loss = losses.mean().item()
        summary = "The correct words are in bold. "
        summary += f"Loss {loss:.4f}, perplexity {perplexity(loss):.2f}."
        return table(["After", *example.WORDS, "Loss"], rows) + paragraph(summary)


class NextToken(Panel):
    def __init__(self, model: Callable[[], GPT]) -> None:
        self.model, self.ids, self.earlier = model, encode(""), list[Tensor]()
        self.unused: Tensor | None = None  # tokens that this model was not trained on, if known
        self.parts: dict[str, Tensor] = {}  # of characters, which cannot be typed
        self.generator = torch.Generator().manual_seed(1)
        self.prompt = text_box("Prompt", 3)
        self.temperature = Slider(1, min=0, max=3, step=0.05, description="Temperature")
        self.top_k = widgets.IntSlider(0, min=0, max=100, description="Top-k (0: off)")
        self.top_p = Slider(1, min=0.01, max=1, step=0.01, description="Top-p")
        self.draw_one, self.undo = (widgets.Button(description=n) for n in ("Draw one", "Undo"))
        self.buttons = [widgets.Button(layout={"height": "24px"}) for _ in range(SHOWN_TOKENS)]
        self.bars = [widgets.HTML(layout={"height": "24px"}) for _ in range(SHOWN_TOKENS)]
        self.draw_one.on_click(lambda _: self.append(draw(self.probs, self.generator)))
        self.undo.on_click(lambda _: self.go_to(self.earlier.pop() if self.earlier else self.ids))
        for rank, button in enumerate(self.buttons):
            button.add_class("token-button")
            button.on_click(lambda _, rank=rank: self.append(self.top[rank, None]))
        sliders = [self.temperature, self.top_k, self.top_p]
        for slider in sliders:
            slider.style.description_width = "initial"  # or it cuts the label short
        rows = [widgets.HBox(pair) for pair in zip(self.buttons, self.bars, strict=True)]
        layout = [self.prompt, wrapping(*sliders), wrapping(self.draw_one, self.undo), *rows]
        super().__init__("next-token", [self.prompt, *sliders], layout)

    def append(self, token: Tensor) -> None:
        if self.draw_one.disabled:  # a click that was on its way
            return
        if not encode(spell(token)).equal(token) and "\\x" in spell(token):
            self.parts[spell(token)] = token
        self.earlier.append(self.ids)
        self.go_to(torch.cat([self.ids, token]))

    def go_to(self, ids: Tensor) -> None:
        self.ids = ids
        self.prompt.value = spell(ids)

    def typed(self) -> Tensor:
        parts = "|".join(map(re.escape, sorted(self.parts, key=len, reverse=True)))
        pieces = re.split(f"({parts})", self.prompt.value) if parts else [self.prompt.value]
        return torch.cat([self.parts.get(piece, encode(piece)) for piece in pieces])

    def show_only(self, message: str) -> None:
        super().show_only(message)
        self.draw_one.disabled = True
        for button, shown in zip(self.buttons, self.bars, strict=True):
            button.description = shown.value = ""

    def describe(self) -> str:
        if self.prompt.value != spell(self.ids):
            self.earlier += [self.ids] * bool(len(self.ids))
            self.ids = self.typed()
        model, start = self.model(), torch.tensor([get_tokenizer().eot_token])
        logits = next_logits(model, self.ids if len(self.ids) else start)
        how = Decoding(self.temperature.value, self.top_k.value or None, self.top_p.value)
        self.probs, self.top = how.probabilities(logits), logits.topk(SHOWN_TOKENS).indices
        uncut = Decoding(1.0 if how.greedy else how.temperature).probabilities(logits)
        self.draw_one.disabled = False
        for token, button, shown in zip(self.top, self.buttons, self.bars, strict=True):
            p, was = self.probs[token].item(), uncut[token].item()
            button.description = quoted(spell(token))
            shown.value = f"{bar(p)}{p:.4f}" if p else f"{bar(was, pale=True)}cut, from {was:.4f}"
        said = f"Tokens that survive: {(self.probs > 0).sum():,}. "
        said += f"Entropy: {entropy(self.probs):.2f} nats, where 0 is certain."
        if self.unused is not None:
            said += f" Chance of a token unused in training: {self.probs[self.unused].sum():.1%}."
        if part := PART_OF_A_CHARACTER.search(" ".join(b.description for b in self.buttons)):
            said += f" {part[0]} is part of a character."
        if len(self.ids) > model.cfg.context_length:
            said += f" The model sees only the last {model.cfg.context_length} tokens."
        said += " An empty prompt is the start of a document." * (not len(self.ids))
        return paragraph(said)


class Surprise(Panel):
    def __init__(self, model: Callable[[], GPT]) -> None:
        self.model, self.text = model, text_box("Text", 4)
        self.page, self.token = number_box("Page"), number_box("Token")
        self.scored: tuple[Any, ...] = ()  # the page last scored, as choosing a token changes none
        controls = [self.text, self.page, self.token]
        super().__init__("surprise", controls, [self.text, wrapping(self.page, self.token)])

    def describe(self) -> str:
        model, ids = self.model(), encode(self.text.value)
        if len(ids) < 2:
            return paragraph("Type or paste at least two tokens.")
        starts = page_starts(model, len(ids))
        self.page.max = len(starts) - 1
        start, end = starts[self.page.value - 1 : self.page.value + 1]
        if self.scored[:3] != (model, self.text.value, start):
            self.scored = model, self.text.value, start, *surprises(model, ids, start or 1, end)
        losses, guesses, probs = self.scored[3:]
        remarks = ["Given, not predicted."] * (start == 0)
        for loss, top, shares in zip(losses.tolist(), guesses, probs.tolist(), strict=True):
            expected = (f"{quoted(spell(t))} {p:.0%}" for t, p in zip(top, shares, strict=True))
            remarks.append(f"Loss {loss:.2f}. The model expected {', '.join(expected)}.")
        self.token.max, depths = end - start, [0] * (start == 0) + (losses / DARKEST_LOSS).tolist()
        chosen = self.token.value - 1
        return shaded(ids, start, depths, remarks, chosen, PURPLE) + paragraph(
            f"{quoted(spell(ids[start + chosen]))} (outlined): {remarks[chosen]}\n"
            f"Mean loss {losses.mean():.3f} on page {self.page.value} of {self.page.max}. "
            "Stronger colour is more surprising. Click a token, or step through them with Token."
        )


class Attention(Panel):
    def __init__(self, model: Callable[[], GPT]) -> None:
        self.model, self.text = model, text_box("Text", 2)
        numbers = [number_box(name) for name in ("Layer", "Head", "Token")]
        self.layer, self.head, self.token = numbers
        super().__init__("attention", [self.text, *numbers], [self.text, wrapping(*numbers)])

    def describe(self) -> str:
        model, everything = self.model(), encode(self.text.value)
        ids = everything[: min(PAGE, model.cfg.context_length)]
        if not len(ids):
            return paragraph("Type or paste a text.")
        layers, at_the_end = attention_weights(model, ids), self.token.value == self.token.max
        self.layer.max, self.token.max = len(layers), len(ids)
        self.head.max = len(layers[self.layer.value - 1])
        self.token.value = len(ids) if at_the_end else self.token.value
        chosen = self.token.value - 1
        self.weights = weights = layers[self.layer.value - 1][self.head.value - 1, chosen]
        depths = (weights / weights.max().clamp(min=1e-9)).tolist()
        top = weights.topk(min(3, chosen + 1)).indices
        most = ", ".join(f"{quoted(spell(ids[n]))} {weights[n]:.0%}" for n in top)
        note = f" Only the first {len(ids)} tokens fit." * (len(ids) < len(everything))
        said = f"{quoted(spell(ids[chosen]))} (outlined) looks most at {most}.{note}"
        remarks = [f"{weight:.1%}" for weight in weights.tolist()]
        return shaded(ids, 0, depths, remarks, chosen, GREEN) + paragraph(f"{said} Click another.")
