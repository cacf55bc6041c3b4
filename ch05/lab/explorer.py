"""The panels on one run, and the switch that changes the weights under all of them."""

from pathlib import Path

from ch05.errors import UserError
from ch05.files.paths import runs_folder
from ch05.files.tokenizer import encode, spell
from ch05.gpt import GPT
from ch05.lab.panels import Attention, NextToken, Surprise, wrapping
from ch05.models.pretrained import load_gpt2
from ch05.show.markup import paragraph
from ch05.show.terminal import one_line
from ch05.storage import Run, chapter
from ch05.storage.checkpoint import checkpoints
from ch05.storage.folders import read_run

import ipywidgets as widgets
from torch import Tensor

OWN, GPT2 = ("best", "final", "untrained"), "GPT-2 (downloads 548 MB once)"


class Explorer:
    def __init__(self) -> None:
        self.weights, self.name = widgets.Dropdown(description="Weights"), widgets.HTML()
        self.loaded: GPT | str = "There is no run yet."  # or why there is no model
        self.own: dict[str, GPT] = {}
        self.others: dict[str, Path] = {}
        self.text = ""  # the fingerprint of the one that the boxes were filled from
        self.next_token, self.surprise = NextToken(self.model), Surprise(self.model)
        self.attention = Attention(self.model)
        self.panels = self.next_token, self.surprise, self.attention
        for panel in self.panels:
            panel.children = [wrapping(self.weights, self.name), *panel.children]
        self.weights.observe(self.load, "value")

    def model(self) -> GPT:
        if isinstance(self.loaded, str):
            raise UserError(self.loaded)
        return self.loaded

    def show(self, loaded: GPT | str) -> None:
        self.loaded = loaded
        for panel in self.panels:
            panel.redraw()

    def follow(self, run: Run) -> None:
        self.weights.options, self.run, self.own = [], run, {}
        if self.text != run.corpus.fingerprint:
            self.text, val = run.corpus.fingerprint, run.corpus.val
            self.next_token.go_to(encode(run.corpus.prompt))
            self.surprise.text.value = spell(val[:100])
            self.attention.text.value = spell(val[:30])
        folders = (folder for folder in sorted(runs_folder().glob("*")) if checkpoints(folder))
        self.others = {f"run {one_line(f.name)}": f for f in folders if f != run.folder}
        self.weights.options = [*OWN, GPT2, *self.others]
        self.weights.value = "best"

    def load(self, *change: object) -> None:
        self.show("Loading the weights…")
        choice = self.weights.value
        self.name.value = paragraph(f"of {one_line(self.run.folder.name)}" * (choice in OWN))
        if not choice:
            return
        try:
            model, trained_on = self.chosen(choice)
        except Exception as error:  # a notebook would hide it in its log
            return self.show(f"These weights cannot be used: {error}")
        self.next_token.unused = None
        if trained_on is not None:
            self.next_token.unused = trained_on.bincount(minlength=model.cfg.vocab_size) == 0
        self.show(model)

    def chosen(self, choice: str) -> tuple[GPT, Tensor | None]:
        """The model, and all that it was trained on, if that is known."""
        if choice == GPT2:
            return load_gpt2(), None
        run = self.run if choice in OWN else read_run(self.others[choice])
        if choice in OWN and choice not in self.own:  # only these are kept: others can be large
            is_new = choice == "untrained"
            self.own[choice] = (
                chapter().new_model(run.settings) if is_new else run.model_with(choice)
            )
        model = self.own[choice] if choice in OWN else run.model_with()
        return model.eval(), None if run.settings.pretrained else run.corpus.train
