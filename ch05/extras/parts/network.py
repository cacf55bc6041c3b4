"""The chapter's GPT over the seen vocabulary, with three optional hints for a small text."""

from dataclasses import dataclass, replace

from ch05.evaluation import next_logits, token_losses
from ch05.extras.parts.vocabulary import SeenVocabulary, numbered, spellings
from ch05.gpt import GPT, Attention, GPTConfig, initialize

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

WIDEST_LINE, LONGEST_TOKEN = 80, 12


@dataclass(frozen=True)
class Hints:
    alibi: bool = False  # near tokens matter more than far ones
    spelling: bool = False  # " The" is like "the", and " running" like " walking"
    column: bool = False  # a line breaks when it is full


class Spelling(nn.Module):
    """A token's vector as the sum of those of its word, form, ending and length."""

    def __init__(self, vocabulary: SeenVocabulary, emb_dim: int) -> None:
        super().__init__()
        lengths = torch.tensor([min(len(text), LONGEST_TOKEN) for text in spellings()])
        endings = numbered([text[-2:] for text in spellings()])
        columns, rows = [], 1
        for feature in (vocabulary.words, vocabulary.forms, endings, lengths):
            # Only what two seen tokens share gets a row. Row 0 is for the rest.
            shared = feature.bincount(vocabulary.seen.float()) > 1
            columns.append(((shared.cumsum(0) + rows - 1) * shared)[feature])
            rows += int(shared.sum())
        self.features = nn.Buffer(torch.stack(columns, dim=1))
        self.embedding = nn.Embedding(rows, emb_dim).apply(initialize)

    def forward(self, idx: Tensor) -> Tensor:
        sums = F.embedding_bag(self.features[idx.flatten()], self.embedding.weight, mode="sum")
        return sums.view(*idx.shape, -1)


class SpelledRows(nn.Module):
    def __init__(self, spelling: Spelling, tokens: Tensor) -> None:
        super().__init__()
        self.spelling = spelling
        self.tokens = nn.Buffer(tokens)

    def forward(self, weight: Tensor) -> Tensor:
        return weight + self.spelling(self.tokens)


class Column(nn.Module):
    """A vector for the number of characters since the window's last line break."""

    def __init__(self, emb_dim: int) -> None:
        super().__init__()
        self.widths = nn.Buffer(torch.tensor([len(text) for text in spellings()]))
        self.breaks = nn.Buffer(torch.tensor(["\n" in text for text in spellings()]))
        self.embedding = nn.Embedding(WIDEST_LINE + 2, emb_dim).apply(initialize)

    def forward(self, idx: Tensor) -> Tensor:
        written = self.widths[idx].cumsum(dim=1)
        line_start = (written * self.breaks[idx]).cummax(dim=1).values
        column = (written - line_start).clamp(max=WIDEST_LINE)
        return self.embedding(column.masked_fill(line_start == 0, WIDEST_LINE + 1))  # not yet known


def add_alibi(attention: Attention) -> None:
    """Lower each score in proportion to the distance, at a different rate in each head."""
    slopes = 2 ** (-8 * torch.arange(1, attention.n_heads + 1) / attention.n_heads)
    positions = torch.arange(len(attention.mask))
    attention.mask = attention.mask - slopes[:, None, None] * (positions[:, None] - positions)


class SmallGPT(GPT):
    """Reads tokens, and scores the vocabulary's classes."""

    def __init__(self, cfg: GPTConfig, vocabulary: SeenVocabulary, hints: Hints) -> None:
        super().__init__(replace(cfg, vocab_size=len(vocabulary)))
        self.vocabulary, self.alibi = vocabulary, hints.alibi
        self.class_of = nn.Buffer(vocabulary.class_of)
        self.hints = nn.ModuleList([Column(cfg.emb_dim)] if hints.column else [])
        if hints.spelling:
            self.hints.append(spelling := Spelling(vocabulary, cfg.emb_dim))
            rows = SpelledRows(spelling, vocabulary.token_of)
            register_parametrization(self.head, "weight", rows)
        for module in self.modules():
            if hints.alibi and isinstance(module, Attention):
                add_alibi(module)

    def embed(self, idx: Tensor) -> Tensor:
        classes = self.class_of[idx]
        x = self.token_embedding(classes) if self.alibi else super().embed(classes)
        return sum((hint(idx) for hint in self.hints), start=x)

    def probabilities(self, x: Tensor, y: Tensor) -> Tensor:
        class_losses = token_losses(self, x, self.vocabulary.class_of[y])
        return (-class_losses).exp() * self.vocabulary.share[y]

    def next_token(self, window: Tensor) -> Tensor:
        return self.vocabulary.spread_out(next_logits(self, window).softmax(dim=-1))
