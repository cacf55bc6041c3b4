"""Can a model learn from its prompt, with no gradient step? GPT-2 and the chapter's model try.

python ch05/extras/in_context.py
"""

import random

from ch05.errors import require
from ch05.evaluation import from_logits, token_losses
from ch05.files.tokenizer import encode
from ch05.gpt import GPT, GPTConfig
from ch05.models.pretrained import load_gpt2
from ch05.settings import require_seed
from ch05.show import Flags, Report, script
from ch05.show.plots import Picture, chart, draw_level, looks, save
from ch05.storage import Run, find_run

import torch
from torch import Tensor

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
    scores = from_logits(model, lambda logits: logits[..., labels], tasks)
    answers = labels[scores[:, colons].argmax(dim=-1)]
    return (answers == tasks[:, colons + 1]).float()  # (trials, examples)


def with_interval(hits: Tensor) -> tuple[float, float, float]:
    """The share, and Wilson's 95% interval. Unlike a standard error, it is right at 0% and 100%."""
    from scipy.stats import binomtest  # slow to import

    test = binomtest(int(hits.sum()), len(hits))
    return test.statistic, *test.proportion_ci(method="wilson")


def plot(scores: dict[str, list[tuple[float, float, float]]]) -> Picture:
    title = "Animal or number? Labels that only the prompt explains"
    canvas, axes = chart(title, "examples in the prompt", "accuracy, with 95% interval")
    for (name, score), look in zip(scores.items(), looks(), strict=False):
        share, low, high = torch.tensor(score).T
        axes.errorbar(EXAMPLES, share, [share - low, high - share], capsize=3, label=name, **look)
    draw_level(axes, 1 / len(LABELS), "chance")
    axes.set_xticks(EXAMPLES)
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

    scores = {n: list(map(with_interval, few_shot_hits(m, tasks).T)) for n, m in models.items()}
    cells = (["{:.0%} ({:.0%} to {:.0%})".format(*one) for one in own] for own in scores.values())
    title = "Few-shot accuracy and its 95% interval (chance is 50%)"
    report.table(title, ["Examples", *models], zip(EXAMPLES, *cells, strict=True))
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
