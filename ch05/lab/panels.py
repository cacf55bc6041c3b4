"""The explorer's panels. Each holds its controls, and redraws itself when one of them moves."""

import math
import traceback
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ch05.errors import UserError
from ch05.evaluation import next_logits, perplexity
from ch05.files.tokenizer import encode, get_tokenizer, spell, speller
from ch05.gpt import GPT
from ch05.lab import markup
from ch05.lab.markup import BLUE, ORANGE, bar, paragraph
from ch05.lab.probes import attention_weights, surprises
from ch05.sampling import Decoding, draw, entropy
from ch05.show.terminal import quoted
from ch05.show.token_plots import DARKEST_LOSS

import ipywidgets as widgets
import torch
import torch.nn.functional as F
from torch import Tensor

SHOWN_TOKENS = 12
PAGE = 256  # tokens of a pasted text that are scored at a time


def text_box(value: str, description: str, rows: int) -> Any:
    return widgets.Textarea(value, description=description, rows=rows, layout={"width": "95%"})


class Panel(widgets.VBox):
    def __init__(self, name: str, controls: list[Any], layout: list[Any]) -> None:
        self.output, self.drawing = widgets.HTML(), False
        super().__init__([*layout, self.output])
        self.add_class(f"panel-{name}")
        for control in controls:
            control.observe(self.redraw, "value")
        self.redraw()

    def redraw(self, *change: object) -> None:
        if self.drawing:  # a panel may move its own controls
            return
        self.drawing = True
        try:
            self.output.value = self.describe()
        except UserError as error:
            self.output.value = paragraph(str(error))
        except Exception:  # a notebook would hide it in its log, and leave the old figures up
            self.output.value = markup.passage([markup.text(traceback.format_exc())])
        finally:
            self.drawing = False

    def describe(self) -> str:
        raise NotImplementedError


class CrossEntropy(Panel):
    def __init__(self) -> None:
        self.example = example = import_module("ch05.01_cross_entropy")
        self.sliders = [
            [
                widgets.FloatSlider(
                    logit,
                    min=-5,
                    max=5,
                    step=0.1,
                    description=word,
                    readout_format=".1f",
                    layout={"width": "260px"},
                    style={"description_width": "40px"},
                )
                for word, logit in zip(example.WORDS, row, strict=True)
            ]
            for row in example.LOGITS
        ]
        columns = [
            widgets.VBox([widgets.HTML(paragraph(f'Logits after "{context}"')), *row])
            for context, row in zip(example.CONTEXTS, self.sliders, strict=True)
        ]
        controls = [slider for row in self.sliders for slider in row]
        super().__init__("cross-entropy", controls, [widgets.HBox(columns)])

    def describe(self) -> str:
        example = self.example
        logits = torch.tensor([[slider.value for slider in row] for row in self.sliders])
        losses = F.cross_entropy(logits, torch.tensor(example.TARGETS), reduction="none")
        rows = []
        for context, probs, target, loss in zip(
            example.CONTEXTS, logits.softmax(dim=-1).tolist(), example.TARGETS, losses, strict=True
        ):
            cells = [f"{bar(p, BLUE, 70)}{p:.4f}" for p in probs]
            cells[target] = f"{bar(probs[target], ORANGE, 70)}<b>{probs[target]:.4f} ✓</b>"
            rows.append([context, *cells, f"{loss:.4f}"])
        loss = losses.mean().item()
        summary = paragraph(f"Loss {loss:.4f}, perplexity {perplexity(loss):.2f}")
        return markup.table(["After", *example.WORDS, "Loss"], rows) + summary


class NextToken(Panel):
    def __init__(self, model: Callable[[], GPT], prompt: str, unused: Tensor) -> None:
        self.model, self.unused = model, unused
        self.ids, self.earlier = encode(prompt), list[Tensor]()
        self.generator = torch.Generator().manual_seed(1)
        self.prompt = text_box(prompt, "Prompt", 3)
        self.temperature = widgets.FloatSlider(
            1, min=0, max=3, step=0.05, description="Temperature"
        )
        self.top_k = widgets.IntSlider(0, min=0, max=100, description="Top-k (0: off)")
        self.top_p = widgets.FloatSlider(1, min=0.01, max=1, step=0.01, description="Top-p")
        self.draw_one, self.undo = (
            widgets.Button(description=name) for name in ("Draw one", "Undo")
        )
        self.buttons = [widgets.Button(layout={"height": "24px"}) for _ in range(SHOWN_TOKENS)]
        self.bars = [widgets.HTML(layout={"height": "24px"}) for _ in range(SHOWN_TOKENS)]
        self.draw_one.on_click(lambda _: self.append(draw(self.probs, self.generator)))
        self.undo.on_click(lambda _: self.go_to(self.earlier.pop() if self.earlier else self.ids))
        for rank, button in enumerate(self.buttons):
            button.add_class("token-button").on_click(
                lambda _, n=rank: self.append(self.top[n, None])
            )
        sliders = [self.temperature, self.top_k, self.top_p]
        for slider in sliders:
            slider.style.description_width = "initial"  # or it cuts the label short
        rows = [widgets.HBox(pair) for pair in zip(self.buttons, self.bars, strict=True)]
        layout = [
            self.prompt,
            widgets.HBox(sliders),
            widgets.HBox([self.draw_one, self.undo]),
            *rows,
        ]
        super().__init__("next-token", [self.prompt, *sliders], layout)

    def append(self, token: Tensor) -> None:
        self.earlier.append(self.ids)
        self.go_to(torch.cat([self.ids, token]))

    def go_to(self, ids: Tensor) -> None:
        self.ids = ids
        self.prompt.value = spell(ids)

    def describe(self) -> str:
        if self.prompt.value != spell(self.ids):  # typed. A clicked token stays that very token
            self.ids, self.earlier = encode(self.prompt.value), []
        model, start = self.model(), torch.tensor([get_tokenizer().eot_token])
        logits = next_logits(model, self.ids if len(self.ids) else start)
        how = Decoding(self.temperature.value, self.top_k.value or None, self.top_p.value)
        self.probs, self.top = how.probabilities(logits), logits.topk(SHOWN_TOKENS).indices
        for token, button, shown in zip(self.top, self.buttons, self.bars, strict=True):
            p = self.probs[token].item()
            button.description = quoted(spell(token))
            shown.value = f"{bar(p, width=400)}{p:.4f}" if p else "<s>cut</s>"
        note = "" if len(self.ids) else " An empty prompt is the start of a document."
        if len(self.ids) > model.cfg.context_length:
            note = f" The model sees only the last {model.cfg.context_length} tokens."
        return paragraph(
            f"Tokens that survive: {(self.probs > 0).sum():,}. "
            f"Entropy: {entropy(self.probs):.2f} nats. "
            f"Share of tokens unused in training: {self.probs[self.unused].sum():.1%}.{note}"
        )


class Surprise(Panel):
    def __init__(self, model: Callable[[], GPT], passage: str) -> None:
        self.model, self.text = model, text_box(passage, "Text", 4)
        self.page = widgets.BoundedIntText(1, min=1, max=1, description="Page")
        super().__init__("surprise", [self.text, self.page], [self.text, self.page])

    def describe(self) -> str:
        everything = encode(self.text.value)
        if len(everything) < 2:
            return paragraph("Type or paste at least two tokens.")
        self.page.max = math.ceil((len(everything) - 1) / PAGE)
        ids = everything[(self.page.value - 1) * PAGE :][: PAGE + 1]
        losses, guesses, probs = surprises(self.model(), ids)
        first, *spellings = map(speller(), ids.tolist())
        tokens = [markup.token(first, 0, "Given, not predicted", ORANGE)]
        for spelling, loss, top, shares in zip(
            spellings, losses.tolist(), guesses, probs.tolist(), strict=True
        ):
            expected = ", ".join(
                f"{quoted(spell(t))} {p:.0%}" for t, p in zip(top, shares, strict=True)
            )
            hover = f"Loss {loss:.2f}. It expected {expected}"
            tokens.append(markup.token(spelling, loss / DARKEST_LOSS, hover, ORANGE))
        return markup.passage(tokens) + paragraph(
            f"Mean loss {losses.mean():.3f} on page {self.page.value} of {self.page.max}. "
            "Stronger colour is more surprising. Hover over a token for the model's guesses."
        )


class Attention(Panel):
    def __init__(self, model: Callable[[], GPT], passage: str) -> None:
        self.model, self.text = model, text_box(passage, "Text", 2)
        self.layer, self.head = (
            widgets.IntSlider(1, min=1, max=1, description=name) for name in ("Layer", "Head")
        )
        count = max(1, len(encode(passage)))
        self.token = widgets.IntSlider(count, min=1, max=count, description="Token")
        sliders = [self.layer, self.head, self.token]
        super().__init__("attention", [self.text, *sliders], [self.text, widgets.HBox(sliders)])

    def describe(self) -> str:
        model, everything = self.model(), encode(self.text.value)
        ids = everything[: min(PAGE, model.cfg.context_length)]
        if not len(ids):
            return paragraph("Type or paste a text.")
        layers = attention_weights(model, ids)
        self.layer.max, self.token.max = len(layers), len(ids)
        self.head.max = len(layers[self.layer.value - 1])
        chosen = self.token.value - 1
        self.weights = weights = layers[self.layer.value - 1][self.head.value - 1, chosen]
        depths = (weights / weights.max().clamp(min=1e-9)).tolist()
        tokens = (
            markup.token(spelling, depths[n], f"{weights[n]:.1%}", BLUE, marked=n == chosen)
            for n, spelling in enumerate(map(speller(), ids.tolist()))
        )
        top = weights.topk(min(3, chosen + 1)).indices
        most = ", ".join(f"{quoted(spell(ids[n]))} {weights[n]:.0%}" for n in top)
        note = f" Only the first {len(ids)} tokens fit." * (len(ids) < len(everything))
        summary = f"{quoted(spell(ids[chosen]))} (outlined) looks most at {most}.{note}"
        return markup.passage(tokens) + paragraph(summary)
