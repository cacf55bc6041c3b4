"""Claims about the text that the best weights write."""

from itertools import groupby
from statistics import mean

from ch05.evidence.finding import Finding, grade, plot
from ch05.files.tokenizer import encode
from ch05.gpt import evaluating
from ch05.sampling import Decoding
from ch05.storage import Run
from ch05.text import NEW_TOKENS, Sampler

import torch
from torch import Tensor

TEXTS, OPENING, LENGTH = 8, 4, 96
PHRASE = 4  # tokens
TEMPERATURES = [0, 0.25, 0.5, 0.75, 1.0, 1.5]


def passages(ids: Tensor, length: int) -> Tensor:
    """From places spread over the text."""
    spans = ids.unfold(0, min(length, len(ids)), 1)
    return spans[torch.linspace(0, len(spans) - 1, TEXTS).long()]


def repetition(texts: Tensor) -> float:
    """The share of a text's phrases that it has already used."""
    phrases = texts.unfold(1, min(PHRASE, texts.shape[1]), 1)
    return mean(1 - len(own.unique(dim=0)) / len(own) for own in phrases)


def loops(run: Run) -> Finding:
    """Greedy decoding loops"""
    model, prompts = run.model_with("best"), passages(run.corpus.ids, OPENING)
    shares = [repetition(Sampler(Decoding(t)).extend(model, prompts, LENGTH)) for t in TEMPERATURES]
    own = repetition(passages(run.corpus.ids, OPENING + LENGTH))
    return Finding(
        ["Temperature", f"Phrases of {PHRASE} tokens that are repeats"],
        [(t or "0, greedy", f"{share:.1%}") for t, share in zip(TEMPERATURES, shares, strict=True)]
        + [("Control: the text itself", f"{own:.1%}")],
        grade(shares[0] - own, 0.2, 0.05),
        f"{shares[0]:.0%} of greedy phrases are repeats, and {own:.0%} of the text's",
        "The claim holds if greedy text has 20 percentage points more repeats than the text.",
        plot(
            f"Repetition in {TEXTS} texts of {OPENING + LENGTH} tokens",
            "temperature (0 is greedy)",
            f"share of {PHRASE}-token phrases that are repeats",
            {"the model's texts": (TEMPERATURES, shares)},
            {"the text itself": own},
        ),
    )


def tail(run: Run) -> Finding:
    """Sampling lands in the unused tokens every few tokens"""
    model = run.model_with("best")
    unused = run.corpus.train.bincount(minlength=model.cfg.vocab_size) == 0
    tokens = min(64, model.cfg.context_length)
    prompts = torch.cat([passages(run.corpus.train, 1)] * 2)
    heats, masses, shares = (0.5, 1.0, 1.5), {}, {}
    for how in (Decoding(t, k) for k in (None, 10) for t in heats):
        texts = Sampler(how).extend(model, prompts, tokens)
        with evaluating(model):
            each = [how.probabilities(model(text[None, :-1])) @ unused.float() for text in texts]
        masses[how] = torch.cat(each).mean().item()
        shares[how] = unused[texts[:, 1:]].float().mean().item()
    new = unused[run.corpus.val].float().mean().item()
    share = masses[Decoding(1.0)]  # what the draws come to in the long run
    how_often = f"one draw in {1 / share:.0f}" if share else "no draw"
    cuts = {"no cut": None, "top-k=10": 10}
    lines = {name: (heats, [shares[Decoding(t, k)] for t in heats]) for name, k in cuts.items()}
    return Finding(
        ["Decoding", f"Probability of the {unused.sum():,} unused tokens", "Share of the draws"],
        [(how, f"{masses[how]:.1%}", f"{shares[how]:.1%}") for how in masses]
        + [("Control: the validation text", "", f"{new:.1%}")],
        grade(share, 1 / 6, 1 / 20),
        f"at temperature 1, {how_often} is an unused token",
        "The claim holds if, at temperature 1, one draw in 6 is a token that training never "
        "saw. It holds in part if one in 20 is.",
        plot(
            "Draws of tokens that the training text never uses",
            "temperature",
            "share of the draws",
            lines,
            {"validation text": new},
        ),
    )


def seeds(run: Run) -> Finding:
    """Samples with one seed share stretches"""
    model, prompts = run.model_with("best"), encode(run.corpus.prompt).repeat(2 * TEXTS, 1)
    mild = Sampler(Decoding(1.0)).extend(model, prompts, NEW_TOKENS)
    rows, shares = [], []
    for name, seed in (("The same seed", 1), ("Control: different seeds", 2)):
        wild = Sampler(Decoding(1.5), seed).extend(model, prompts, NEW_TOKENS)
        same = (mild == wild)[:, prompts.shape[1] :]
        runs = (len(list(run)) for row in same.tolist() for equal, run in groupby(row) if equal)
        shares.append(same.float().mean().item())
        rows.append((name, f"{shares[-1]:.1%}", max(runs, default=0)))
    return Finding(
        [f"{len(prompts)} pairs, T=1 and T=1.5", "Same token in the same place", "Longest stretch"],
        rows,
        grade(shares[0] - shares[1], 0.1, 0.03),
        f"{shares[0]:.0%} of their tokens are shared, against {shares[1]:.0%}",
        "The claim holds if samples with one seed share 10 percentage points more of their tokens.",
    )
