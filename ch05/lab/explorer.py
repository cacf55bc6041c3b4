"""The panels on one run, and the switch that changes the weights under all of them."""

from collections.abc import Callable
from functools import partial

from ch05.files.paths import runs_folder
from ch05.files.tokenizer import spell
from ch05.gpt import GPT
from ch05.lab.panels import Attention, NextToken, Surprise
from ch05.models.pretrained import load_gpt2
from ch05.show.terminal import one_line
from ch05.storage.checkpoint import checkpoints
from ch05.storage.probe import chapter
from ch05.storage.run import Run
from ch05.training import load_model

import ipywidgets as widgets


class Explorer:
    def __init__(self, run: Run) -> None:
        others = [folder for folder in sorted(runs_folder().glob("*")) if checkpoints(folder)]
        self.loaders: dict[str, Callable[[], GPT]] = {
            "GPT-2 (downloads 548 MB once)": load_gpt2
        } | {
            f"run {one_line(folder.name)}": partial(load_model, folder)
            for folder in others
            if folder != run.folder
        }
        self.own = {weights: run.model_with(weights) for weights in ("best", "final")}
        self.own["untrained"] = chapter().new_model(run.settings).eval()
        self.other: dict[str, GPT] = {}
        self.weights = widgets.Dropdown(options=[*self.own, *self.loaders], description="Weights")

        corpus = run.corpus
        unused = corpus.train.bincount(minlength=self.model().cfg.vocab_size) == 0
        self.next_token = NextToken(self.model, corpus.prompt, unused)
        self.surprise = Surprise(self.model, spell(corpus.val[:100]))
        self.attention = Attention(self.model, spell(corpus.val[:30]))
        for panel in (self.next_token, self.surprise, self.attention):
            panel.children = [self.weights, *panel.children]
            self.weights.observe(panel.redraw, "value")

    def model(self) -> GPT:
        choice = self.weights.value
        if choice not in self.own and choice not in self.other:
            self.other = {choice: self.loaders[choice]()}  # one at a time: they can be large
        return (self.own | self.other)[choice]
