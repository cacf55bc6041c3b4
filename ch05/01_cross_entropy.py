"""How wrong is a prediction? Cross-entropy, perplexity and gradient descent on four words.

python ch05/01_cross_entropy.py
"""

import math

from ch05.gpt import GPTConfig
from ch05.show import Flags, Report, script

import torch
import torch.nn.functional as F
from torch import Tensor

WORDS = ["the", "cat", "sat", "down"]
CONTEXTS = ["the", "the cat", "the cat sat"]
LOGITS = [[0.5, 2.0, 0.1, -1.0], [0.2, -0.5, 1.5, 0.3], [1.0, 0.0, 0.3, 0.8]]
TARGETS = [1, 2, 3]  # cat, sat, down
LEARNING_RATE, STEPS = 1.0, 5


def main(report: Report, compare: bool = True) -> None:
    report.begin("1. How wrong is a prediction?", compare)
    logits, targets = torch.tensor(LOGITS), torch.tensor(TARGETS)
    rows = [[context, *scores] for context, scores in zip(CONTEXTS, LOGITS, strict=True)]
    report.table("Logits", ["After", *WORDS], rows)
    favourites = ", ".join(WORDS[word] for word in logits.argmax(dim=1))
    report.say(f"A logit is a word's score for coming next. The highest are: {favourites}.")

    # Softmax: exponentiate every score and divide by the row's total.
    probs = logits.exp() / logits.exp().sum(dim=1, keepdim=True)
    rows = [
        [context, *report.numbers("softmax", f"{context}: ", WORDS, row, 4)]
        for context, row in zip(CONTEXTS, probs, strict=True)
    ]
    report.table("Probabilities", ["After", *WORDS], rows)
    right = (probs.argmax(dim=1) == targets).sum()
    report.say(f"Each row adds up to 1, and the correct word leads in {right} of {len(targets)}.")

    # The loss: the negative log probability of the correct word, averaged over the positions.
    correct = probs[range(len(targets)), targets]
    losses = -correct.log()
    loss = losses.mean().item()

    def shown(name: str, value: float, digits: int = 4) -> str:
        return report.number("four-words", name, value, digits)

    positions = zip(WORDS[1:], correct.tolist(), losses.tolist(), strict=True)
    rows = [[word, f"{p:.4f}", shown(word, value)] for word, p, value in positions]
    rows.append(["Average, by hand", "", shown("Average, by hand", loss)])
    by_pytorch = F.cross_entropy(logits, targets).item()
    rows.append(["F.cross_entropy", "", shown("F.cross_entropy", by_pytorch)])
    report.table("Cross-entropy", ["Correct word", "Its probability", "Loss"], rows)
    worst = WORDS[TARGETS[losses.argmax()]]
    report.say(
        f'The loss is -ln of the probability, so the least expected word, "{worst}", costs most.'
    )

    # The logarithm turns the sentence's probability, a product, into a sum.
    sentence = correct.prod().item()
    factors = " x ".join(f"{p:.4f}" for p in correct)
    report.heading("The whole sentence")
    report.say(f"P(cat sat down | the) = {factors} = {sentence:.4f}")
    report.say(f"-ln {sentence:.4f} / 3 = {-math.log(sentence) / 3:.4f}, the same loss")

    # Perplexity: as unsure as a fair choice among this many words.
    rows = [["This model", f"{loss:.4f}", shown("Perplexity", math.exp(loss), 2)]]
    for size, digits in ((len(WORDS), 4), (GPTConfig.vocab_size, 2)):
        uniform = math.log(size)
        uniform_loss = shown(f"uniform loss, {size}", uniform, digits)
        perplexity = shown(f"uniform perplexity, {size}", math.exp(uniform), 0)
        rows.append([f"Uniform over {size:,}", uniform_loss, perplexity])
    report.table("Perplexity", ["Model", "Loss", "Perplexity"], rows)
    report.say(f"This model is as unsure as a fair choice among {math.exp(loss):.2f} words.")

    descend(report, logits, targets)


def descend(report: Report, logits: Tensor, targets: Tensor) -> None:
    """Gradient descent, with the logits standing in for a model's weights."""
    losses = []
    for step in range(STEPS + 1):
        losses.append(F.cross_entropy(logits, targets).item())
        # How the loss changes with each logit: its probability, minus 1 for the correct word.
        gradient = (logits.softmax(dim=1) - F.one_hot(targets, len(WORDS))) / len(targets)
        if step == 0:
            cells = ([f"{change:+.4f}" for change in row] for row in gradient)
            rows = [[context, *row] for context, row in zip(CONTEXTS, cells, strict=True)]
            title = f"The gradient: (probability - target) / {len(targets)}"
            report.table(title, ["After", *WORDS], rows)
            report.say(
                "The target is 1 for the correct word, else 0. So only its logit should rise."
            )
        logits = logits - LEARNING_RATE * gradient

    rows = [[str(step), f"{loss:.4f}"] for step, loss in enumerate(losses)]
    report.table("Gradient descent: subtract the gradient, and repeat", ["Step", "Loss"], rows)
    report.say(
        f"The loss goes from {losses[0]:.4f} to {losses[-1]:.4f}. Step 3 does this to a GPT."
    )


if __name__ == "__main__":
    with script() as report:
        Flags(__doc__).parse_args()
        main(report)
