"""What did the model learn after step 250? Its training windows, and little else.

python ch05/04_overfitting.py
"""

import torch

from ch05.cli import Flags, script
from ch05.corpus import Corpus
from ch05.devices import pick_device
from ch05.evaluation import accuracy, mean_loss, perplexity, token_losses
from ch05.gpt import GPT, generate
from ch05.report import Report
from ch05.run import Run
from ch05.run_folders import find_run
from ch05.samples import greedy_text
from ch05.schedule import Schedule, spread
from ch05.terminal import quoted
from ch05.token_plots import plot_token_losses
from ch05.tokenizer import decode

PASSAGE = 128  # tokens in the picture
RECITED = 22  # as many tokens as the chapter prints


def longest_copy(sample: str, source: str) -> str:
    """The longest stretch of `sample` that appears word for word in `source`."""
    longest = ""
    for start in range(len(sample)):
        for end in range(start + len(longest) + 1, len(sample) + 1):
            if sample[start:end] not in source:
                break
            longest = sample[start:end]
    return longest


def show_the_gap(report: Report, run: Run, best: GPT, final: GPT) -> None:
    """The same measures on text that the model trained on, and on text that it did not."""
    schedule = Schedule(run.corpus, run.settings)
    texts = {"training": spread(schedule.train_windows), "validation": schedule.val_windows}
    measured = {row.step: (row.train_loss, row.val_loss) for row in run.history}
    accuracies, perplexities, passages = [], [], {}
    for name, model, step in (("best", best, run.best.step), ("final", final, run.final_step)):
        label = f"Step {step} ({name})"
        accuracies.append([label])
        perplexities.append([label])
        losses = measured.get(step) or [mean_loss(model, *windows) for windows in texts.values()]
        for (text, (x, y)), loss in zip(texts.items(), losses, strict=True):
            key, digits = f"{name}, {text}", 1 if perplexity(loss) < 100 else 0
            accuracies[-1].append(report.number("accuracy", key, 100 * accuracy(model, x, y), 1))
            perplexities[-1].append(report.number("perplexity", key, perplexity(loss), digits))
            inputs, targets = x[len(x) // 2][None, :PASSAGE], y[len(y) // 2][None, :PASSAGE]
            passages[f"{label}, {text} text"] = targets[0], token_losses(model, inputs, targets)[0]

    columns = ["Weights", "Training text", "Validation text"]
    report.table("How often the top prediction is the next token (%)", columns, accuracies)
    report.table("Perplexity", columns, perplexities)
    plot_token_losses(passages, run.folder / "token_losses.png")
    report.say(f"Each token shaded by its loss: {run.folder / 'token_losses.png'}")


def show_recital(report: Report, corpus: Corpus, model: GPT) -> None:
    """The prompt starts in mid-window, so the model never saw this exact context."""
    start = min(20_000, len(corpus.train) // 2)
    prompt, rest = corpus.ids[start : start + 32], corpus.ids[start + 32 :]
    continuation = generate(model, prompt[None].to(model.device), RECITED)[0, len(prompt) :]
    report.heading("Can the final model recite its training text?")
    report.say(f"[prompt] {quoted(decode(prompt))}")
    report.text("memorisation", decode(continuation), inline=True)
    report.say(f"[the text goes on] {quoted(decode(rest[:RECITED]))}")


def show_copying(report: Report, corpus: Corpus, model: GPT) -> None:
    sample = greedy_text(model, corpus.prompt, 60)
    copied = longest_copy(sample.removeprefix(corpus.prompt), corpus.text)
    length = report.number("copying", "Longest copied stretch", len(copied))
    report.heading("Does it copy?")
    report.say(f"[60 greedy tokens] {quoted(sample)}")
    report.say(f"Longest stretch that is in the text: {quoted(copied)}, characters: {length}")
    report.aside("Rounding differs between machines, and one near-tie can change all that follows.")


def main(report: Report, run: Run, device: torch.device) -> None:
    report.begin("4. Overfitting", compare=run.is_book and bool(run.outcome))
    report.reading(run)
    best, final = run.model(run.best_weights).to(device), run.model(run.final_weights).to(device)
    show_the_gap(report, run, best, final)
    show_recital(report, run.corpus, final)
    show_copying(report, run.corpus, final)


if __name__ == "__main__":
    with script() as report:
        args = Flags(__doc__).run().device().parse_args()
        device = pick_device(args.device)
        main(report, find_run(args.run), device)
