"""Can a model learn from its prompt, with no gradient step? GPT-2 and the chapter's model try.

python ch05/extras/in_context.py
"""

import random
from typing import TYPE_CHECKING

from ch05.errors import require
from ch05.evaluation import chosen_logits, token_losses
from ch05.files.tokenizer import encode
from ch05.gpt import GPT, GPTConfig, evaluating
from ch05.models.pretrained import load_gpt2
from ch05.settings import require_seed
from ch05.show.cli import script
from ch05.show.flags import Flags
from ch05.show.plots import COLOURS, MARKERS, draw_level, figure, save
from ch05.show.report import Report
from ch05.storage.folders import find_run
from ch05.storage.run import Run

import torch
from torch import Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SEQUENCE, SHOWINGS = 20, 3
EXAMPLES = [0, 1, 2, 4, 8, 16]
# Each word is one token, and each kind has enough for a prompt without repeats.
ANIMALS = "cat dog horse cow pig sheep goat lion tiger bear wolf fox rabbit mouse deer duck frog"
NUMBERS = (
    "two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "twenty thirty forty"
)
LABELS = [" A", " B"]
TOKENS_PER_EXAMPLE = 4  # " cat", ":", " A", "\n"


def loss_by_showing(model: GPT, trials: int, seed: int) -> list[float]:
    """Random tokens can be predicted only by looking back at their earlier showing."""
    generator = torch.Generator().manual_seed(seed)
    sequences = torch.randint(GPTConfig.vocab_size, (trials, SEQUENCE), generator=generator)
    ids = sequences.repeat(1, SHOWINGS + 1)[:, : SHOWINGS * SEQUENCE + 1]
    losses = token_losses(model, ids[:, :-1], ids[:, 1:]).view(trials, SHOWINGS, SEQUENCE)
    return losses[..., :-1].mean(dim=(0, 2)).tolist()  # nothing says when a showing starts again


def make_task(rng: random.Random) -> Tensor:
    """Lines like " cat: B". A coin decides which kind is A, so only the examples can tell."""
    lines = max(EXAMPLES) + 1
    kinds = [rng.sample(words.split(), lines) for words in (ANIMALS, NUMBERS)]
    labels, order = rng.sample(LABELS, 2), rng.choices([0, 1], k=lines)
    return encode("".join(f" {kinds[kind].pop()}:{labels[kind]}\n" for kind in order))


def few_shot_hits(model: GPT, tasks: Tensor) -> Tensor:
    """Each line is a question, and the lines before it are its examples."""
    labels = encode("".join(LABELS))
    colons = torch.tensor(EXAMPLES) * TOKENS_PER_EXAMPLE + 1
    with evaluating(model):
        scores = torch.cat([chosen_logits(model, batch, labels) for batch in tasks.split(16)])
    answers = labels[scores[:, colons].argmax(dim=-1)]
    return (answers == tasks[:, colons + 1]).float()  # (trials, examples)


def wilson_interval(share: Tensor, trials: int, z: float = 1.96) -> tuple[Tensor, Tensor]:
    """With 95% confidence. Unlike the share's own standard error, it is right at 0% and 100%."""
    centre = (share + z**2 / (2 * trials)) / (1 + z**2 / trials)
    reach = z * (share * (1 - share) / trials + z**2 / (4 * trials**2)).sqrt() / (1 + z**2 / trials)
    return (centre - reach).clamp(min=0).minimum(share), (centre + reach).clamp(max=1).maximum(
        share
    )


def plot(scores: dict[str, tuple[Tensor, Tensor, Tensor]]) -> "Figure":
    with figure() as canvas:
        axes = canvas.subplots()
        for (name, score), colour, marker in zip(scores.items(), COLOURS, MARKERS, strict=False):
            share, low, high = score
            reach = torch.stack([share - low, high - share])
            axes.errorbar(
                EXAMPLES, share, reach, color=colour, marker=marker, capsize=3, label=name
            )
        draw_level(axes, 1 / len(LABELS), "chance")
        axes.set(xlabel="examples in the prompt", ylabel="accuracy, with 95% interval")
        axes.set(xticks=EXAMPLES, title="Animal or number? Labels that only the prompt explains")
        axes.legend()
    return canvas


def main(report: Report, run: Run, gpt2: GPT, trials: int, seed: int) -> None:
    report.reading(run)
    models = {"GPT-2": gpt2, "The chapter's model": run.model_with("best")}
    rng = random.Random(seed)
    tasks = torch.stack([make_task(rng) for _ in range(trials)])
    needed = tasks.shape[1]
    require(run.settings.context_length >= needed, f"this needs a context of {needed} tokens")

    rows = [
        [name, *(f"{loss:.2f}" for loss in loss_by_showing(model, min(trials, 50), seed))]
        for name, model in models.items()
    ]
    title = f"Loss on {SEQUENCE} random tokens, at each showing"
    report.table(title, ["Model", "First", "Second", "Third"], rows)

    hits = {name: few_shot_hits(model, tasks) for name, model in models.items()}
    scores = {name: (h.mean(0), *wilson_interval(h.mean(0), trials)) for name, h in hits.items()}
    rows = [
        [str(count), *(f"{s[i]:.0%} ({lo[i]:.0%} to {hi[i]:.0%})" for s, lo, hi in scores.values())]
        for i, count in enumerate(EXAMPLES)
    ]
    report.table(
        "Few-shot accuracy and its 95% interval (chance is 50%)", ["Examples", *models], rows
    )
    report.say(f"Saved {save(plot(scores), run.folder / 'in_context.png')}")


if __name__ == "__main__":
    with script() as report:
        flags = Flags(__doc__).reading()
        flags.add_argument("--trials", type=int, default=300, help="prompts to average over")
        flags.add_argument("--seed", type=int, default=1, help="seed of the prompts")
        args = flags.parse_args()
        require(args.trials >= 2, "--trials must be at least 2")
        require_seed(args.seed)
        main(report, find_run(args.run, args.preset), load_gpt2(), args.trials, args.seed)
