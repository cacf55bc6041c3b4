"""How do probabilities become text? Greedy, temperature, top-k and top-p, on the best weights.

    python ch05/05_decoding.py
    python ch05/05_decoding.py --prompt "The Morlocks" --temperature 0.8 --top-p 0.9

The filters themselves are in sampling.py, and the loop is `generate` in gpt.py.
"""

from ch05.errors import require
from ch05.evaluation import next_logits, perplexity
from ch05.files.tokenizer import encode, get_tokenizer, spell, speller
from ch05.sampling import Decoding, entropy
from ch05.show import Flags, Report, plot_next_token, quoted, save, script
from ch05.storage import Run, find_run
from ch05.text import BOOK_SAMPLERS, NEW_TOKENS, Sampler, greedy_text

import torch
from torch import Tensor

TEMPERATURES = (0.5, 1.0, 1.5)
TOP_K, TOP_P = 10, 0.9


def show_top_8(report: Report, logits: Tensor, prompt: str) -> list[str]:
    probs, top = logits.softmax(dim=-1).topk(8)
    names = [quoted(report.as_printed(spell(token))) for token in top]
    cells = report.numbers("top-8", "", names, probs, 4)
    title = f"The likeliest tokens after {quoted(prompt[-60:])}"
    report.table(title, ["Token", "Probability"], zip(names, cells, strict=True))
    report.say(
        f"These eight hold {probs.sum():.0%}, and {len(logits) - 8:,} others share the rest."
    )
    return names


def main(report: Report, run: Run, weights: str = "best") -> None:
    is_the_books = run.is_book and bool(run.outcome) and weights == "best"
    report.begin(f"5. From probabilities to text, on the {weights} weights", is_the_books)
    report.reading(run)
    model, prompt = run.model_with(weights), run.corpus.prompt
    logits = next_logits(model, encode(prompt))  # (V)
    names = show_top_8(report, logits, prompt)[:3]

    report.heading("Greedy: always the top token")
    report.text("greedy", greedy_text(model, prompt))

    three, rows, tops = [2.0, 1.0, 0.1], [], []
    for temperature in (0.5, 1.0, 2.0):
        probs = Decoding(temperature).probabilities(torch.tensor(three))
        cells = report.numbers("three-logits", f"T={temperature}, ", three, probs, 4)
        rows.append([temperature, *cells])
        tops.append(probs.max())
    columns = ["Temperature", *(f"Logit {logit}" for logit in three)]
    report.table("Probabilities from three logits", columns, rows)
    report.say(
        f"As the temperature rises, the top share goes from {tops[0]:.0%} to {tops[-1]:.0%}."
    )

    rows, top, entropies = [], logits.topk(3).indices, []
    for temperature in TEMPERATURES:
        probs = Decoding(temperature).probabilities(logits)
        cells = report.numbers("temperature", f"T={temperature}, ", names, probs[top], 3)
        entropies.append(entropy(probs))
        flatness = report.number("entropy", f"T={temperature}", entropies[-1], 2)
        rows.append([temperature, *cells, flatness])
    report.table("The same on the model", ["Temperature", *names, "Entropy"], rows)
    report.say(
        f"Entropy measures the spread: it goes from that of {perplexity(entropies[0]):,.0f} "
        f"equally likely tokens to that of {perplexity(entropies[-1]):,.0f}."
    )

    report.heading("Samples: temperature (T) alone, then with top-k, then with top-p")
    top_p = [Sampler(Decoding(heat, top_p=TOP_P), seed) for heat in (0.5, 1.0) for seed in (1, 2)]
    for sampler in BOOK_SAMPLERS + top_p:
        report.text(str(sampler), sampler.text(model, prompt))
        report.say()

    with_top_k = [Decoding(temperature, top_k=TOP_K) for temperature in TEMPERATURES]
    with_top_p = [Decoding(temperature, top_p=TOP_P) for temperature in TEMPERATURES]
    cuts = plot_next_token(logits, prompt, [with_top_k, with_top_p])
    name = "next_token.png" if weights == "best" else "next_token_final.png"
    report.picture("What each filter cuts away", save(cuts, run.folder / name))
    report.end(run, f"step-5-{weights}")


def own_sample(
    report: Report,
    run: Run,
    weights: str,
    prompt: str | None = None,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int = Sampler.seed,
    tokens: int = NEW_TOKENS,
) -> None:
    prompt = run.corpus.prompt if prompt is None else prompt
    require(prompt, "the prompt is empty: give at least one token to continue")
    require(tokens >= 1, "--tokens must be at least 1")
    sampler, model = Sampler(Decoding(temperature, top_k, top_p), seed), run.model_with(weights)
    report.begin(f"A sample of your own, from the {weights} weights", compare=False)
    report.reading(run)
    if prompt.endswith(" "):
        report.say("Hint: a word's token carries the space before it. Try without the last space.")
    logits = next_logits(model, encode(prompt))
    show_top_8(report, logits, prompt)

    report.write(f"\n[{sampler}] {prompt}")
    spell_next = speller()

    def show(token: Tensor) -> bool:
        report.write(spell_next(int(token)))
        return int(token) == get_tokenizer().eot_token  # the end of a document

    ids = sampler.extend(model, encode(prompt)[None], tokens, until=show)
    report.note(spell_next(None) + "\n")
    report.remember(f"[{sampler}] {spell(ids)}")
    cuts = plot_next_token(logits, prompt, [[sampler.decoding]])
    report.picture("The next token", save(cuts, run.folder / "own_prompt.png"))
    report.end(run, "your-sample")


if __name__ == "__main__":
    with script() as report:
        flags = Flags(__doc__).reading().weights()
        own = flags.add_argument_group("any of these draws one sample of your own instead")
        own.add_argument("--prompt", help="the text to continue")
        own.add_argument("--temperature", type=float, help="0 is greedy (default: 1)")
        own.add_argument("--top-k", type=int, help="keep the k likeliest tokens")
        own.add_argument("--top-p", type=float, help="keep the fewest tokens that add up to p")
        own.add_argument("--seed", type=int, help=f"seed of the draws (default: {Sampler.seed})")
        own.add_argument("--tokens", type=int, help=f"tokens to add (default: {NEW_TOKENS})")
        given = {name: v for name, v in vars(flags.parse_args()).items() if v is not None}
        run, weights = find_run(given.pop("run", None), given.pop("preset")), given.pop("weights")
        (own_sample if given else main)(report, run, weights, **given)
