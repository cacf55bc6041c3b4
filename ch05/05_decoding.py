"""How do probabilities become text? Greedy, temperature, top-k and top-p, on the best weights.

    python ch05/05_decoding.py
    python ch05/05_decoding.py --prompt "The Morlocks" --temperature 0.8 --top-p 0.9

The filters themselves are in sampling.py, and the loop is `generate` in gpt.py.
"""

import torch

from ch05.cli import Flags, script
from ch05.errors import require
from ch05.gpt import evaluating
from ch05.report import Report
from ch05.run import Run
from ch05.run_folders import find_run
from ch05.samples import BOOK_DRAWS, NEW_TOKENS, Draw, greedy_text, sample_texts
from ch05.sampling import Decoding, entropy
from ch05.terminal import quoted
from ch05.token_plots import plot_next_token
from ch05.tokenizer import decode, encode

TEMPERATURES = (0.5, 1.0, 1.5)
TOP_K, TOP_P = 10, 0.9


def main(report: Report, run: Run) -> None:
    report.begin("5. From probabilities to text", compare=run.is_book and bool(run.outcome))
    report.reading(run)
    model, prompt = run.model(run.best_weights), run.corpus.prompt
    with evaluating(model):
        logits = model(encode(prompt)[None, -model.cfg.context_length :])[0, -1]  # (V)

    probs, top = logits.softmax(dim=-1).topk(8)
    names = [quoted(decode(token)) for token in top]
    cells = report.numbers("top-8", "", names, probs, 4)
    title = f"The likeliest tokens after {quoted(prompt)}"
    report.table(title, ["Token", "Probability"], zip(names, cells, strict=True))

    report.heading("Greedy: always the top token")
    report.text("greedy", greedy_text(model, prompt))

    three, rows = [2.0, 1.0, 0.1], []
    for temperature in (0.5, 1.0, 2.0):
        probs = torch.softmax(torch.tensor(three) / temperature, dim=-1)
        cells = report.numbers("three-logits", f"T={temperature}, ", three, probs, 4)
        rows.append([temperature, *cells])
    report.table("Temperature, on three logits", ["T", *map(str, three)], rows)

    rows = []
    for temperature in TEMPERATURES:
        probs = torch.softmax(logits / temperature, dim=-1)
        cells = report.numbers("temperature", f"T={temperature}, ", names[:3], probs[top[:3]], 3)
        flatness = report.number("entropy", f"T={temperature}", entropy(probs), 2)
        rows.append([temperature, *cells, flatness])
    report.table("Temperature, on the model", ["T", *names[:3], "Entropy (nats)"], rows)

    report.heading("Samples: temperature alone, then with top-k, then with top-p")
    top_p = [Draw(Decoding(heat, top_p=TOP_P), seed) for heat in (0.5, 1.0) for seed in (1, 2)]
    for name, text in sample_texts(model, prompt, BOOK_DRAWS + top_p).items():
        report.text(name, text)
        report.say()

    plot_next_token(logits, prompt, TEMPERATURES, TOP_K, TOP_P, run.folder / "next_token.png")
    report.say(f"What each filter cuts away: {run.folder / 'next_token.png'}")


def own_sample(
    report: Report,
    run: Run,
    prompt: str | None = None,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int = Draw.seed,
    tokens: int = NEW_TOKENS,
) -> None:
    require(tokens >= 1, "--tokens must be at least 1")
    draw = Draw(Decoding(temperature, top_k, top_p), seed)
    prompt = run.corpus.prompt if prompt is None else prompt
    texts = sample_texts(run.model(run.best_weights), prompt, [draw], tokens)
    report.reading(run)
    report.text(*texts.popitem())


if __name__ == "__main__":
    with script() as report:
        flags = Flags(__doc__).run()
        own = flags.add_argument_group("any of these draws one sample of your own instead")
        own.add_argument("--prompt", help="the text to continue")
        own.add_argument("--temperature", type=float, help="0 is greedy (default: 1)")
        own.add_argument("--top-k", type=int, help="keep the k likeliest tokens")
        own.add_argument("--top-p", type=float, help="keep the fewest tokens that add up to p")
        own.add_argument("--seed", type=int, help=f"seed of the draws (default: {Draw.seed})")
        own.add_argument("--tokens", type=int, help=f"tokens to add (default: {NEW_TOKENS})")
        given = {name: v for name, v in vars(flags.parse_args()).items() if v is not None}
        run = find_run(given.pop("run", None))
        if given:
            own_sample(report, run, **given)
        else:
            main(report, run)
