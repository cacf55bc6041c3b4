"""What did the model learn after its best step? Its training windows, and little else.

python ch05/04_overfitting.py
python ch05/04_overfitting.py --quick
"""

from itertools import product, takewhile

from ch05.evaluation import accuracy, perplexity, token_losses
from ch05.files.tokenizer import spell
from ch05.gpt import GPT, generate
from ch05.loader import make_windows
from ch05.show import Flags, Report, pick_device, plot_token_losses, quoted, save, script
from ch05.storage import Run, find_run
from ch05.text import Corpus, evenly_spaced, greedy_text

import torch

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


def what_changed(measure: str, figures: dict[tuple[str, str], float]) -> str:
    train, val = (
        figures["final", text] - figures["best", text] for text in ("training", "validation")
    )
    if train == val == 0:
        return "The weights kept as the best are the final ones, so there is no change to see."
    said = (
        f"After the best step, {measure} changed by {train:+,.1f} on the training text and by "
        f"{val:+,.1f} on unseen text"
    )
    if measure == "accuracy" and val > 0:
        return f"{said}: unlike in the chapter, its top guess still improved there."
    is_worse = val < 0 if measure == "accuracy" else val > 0
    return said + (": what it went on to learn does harm there." if is_worse else ".")


def show_the_gap(report: Report, run: Run, best: GPT, final: GPT) -> None:
    """The same measures on text that the model trained on, and on text that it did not."""
    trained_on = evenly_spaced(make_windows(run.corpus.train, run.settings.context_length))
    texts = {"training": trained_on, "validation": run.validation_windows}
    hits, unsure, passages = {}, {}, {}
    weights = {"best": (best, run.best.step), "final": (final, run.final_step)}
    for (name, (model, step)), (text, (x, y)) in product(weights.items(), texts.items()):
        losses, middle = token_losses(model, x, y), len(y) // 2
        hits[name, text] = 100 * accuracy(model, x, y)
        unsure[name, text] = perplexity(losses.mean().item())
        passage = y[middle, :PASSAGE], losses[middle, :PASSAGE]
        passages[f"Step {step} ({name}), {text} text"] = passage

    for group, title, figures in (
        ("accuracy", "How often the top prediction is the next token (%)", hits),
        ("perplexity", "Perplexity: as unsure as a choice among this many tokens", unsure),
    ):
        cells = {k: report.number(group, ", ".join(k), v, int(v < 100)) for k, v in figures.items()}
        rows = [
            [f"Step {step} ({name})", *(cells[name, text] for text in texts)]
            for name, (_, step) in weights.items()
        ]
        report.table(title, ["Weights", "Training text", "Validation text"], rows)
        report.say(what_changed(group, figures))
    picture = save(plot_token_losses(passages), run.folder / "token_losses.png")
    report.picture("Each token shaded by its loss", picture)


def show_recital(report: Report, corpus: Corpus, model: GPT) -> None:
    """The prompt starts in mid-window, so the model never saw this exact context."""
    start = min(20_000, len(corpus.train) // 2)
    prompt, rest = corpus.ids[start : start + 32], corpus.ids[start + 32 :]
    continuation = generate(model, prompt[None].to(model.device), RECITED)[0, len(prompt) :]
    report.heading("Can the final model recite its training text?")
    report.quote(f"[prompt] {quoted(spell(prompt))}")
    report.text("memorisation", spell(continuation), inline=True)
    report.quote(f"[the text goes on] {quoted(spell(rest[:RECITED]))}")
    pairs = zip(continuation.tolist(), rest.tolist(), strict=False)
    right = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    report.say(f"It recites {right} of the next {RECITED} tokens before it strays.")


def show_copying(report: Report, corpus: Corpus, model: GPT) -> None:
    sample = greedy_text(model, corpus.prompt, 60)
    copied = longest_copy(sample.removeprefix(corpus.prompt), corpus.text)
    length = report.number("copying", "Longest copied stretch", len(copied))
    report.heading("Does it copy?")
    report.quote(f"[60 greedy tokens] {quoted(sample)}")
    report.say(f"Its longest stretch from the text is {quoted(copied)}, of length {length}.")
    report.aside("Rounding differs between machines, and one near-tie can change all that follows.")


def main(report: Report, run: Run, device: torch.device) -> None:
    report.begin("4. Overfitting", compare=run.is_book and bool(run.outcome))
    report.reading(run)
    best, final = run.model_with("best").to(device), run.model_with("final").to(device)
    show_the_gap(report, run, best, final)
    show_recital(report, run.corpus, final)
    show_copying(report, run.corpus, final)
    report.end(run, "step-4")


if __name__ == "__main__":
    with script() as report:
        args = Flags(__doc__).reading().device().parse_args()
        device = pick_device(args.device)
        main(report, find_run(args.run, args.preset), device)
