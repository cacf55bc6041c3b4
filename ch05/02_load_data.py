"""What does the model learn from? The novel as tokens, windows and batches.

python ch05/02_load_data.py
python ch05/02_load_data.py --text my_book.txt
"""

import re

from ch05.files.tokenizer import spell
from ch05.loader import make_loader, make_windows
from ch05.settings import Settings
from ch05.show import Flags, Report, quoted, script, settings_from
from ch05.text import Corpus, entropy_of_counts, load_corpus


def main(report: Report, corpus: Corpus, settings: Settings) -> None:
    corpus.require_enough_for(settings)
    report.begin("2. The book", compare=corpus.is_book and settings == Settings())
    report.about(corpus)

    # The first 90% of the tokens are for training. The model never trains on the rest.
    length = settings.context_length
    train_loader = make_loader(
        corpus.train, length, settings.batch_size, shuffle=True, seed=settings.seed
    )
    counts = {
        "Characters": len(corpus.text),
        "Words": sum(1 for _ in re.finditer(r"\S+", corpus.text)),
        "Tokens": len(corpus.ids),
        "Training tokens": len(corpus.train),
        "Validation tokens": len(corpus.val),
        "Training windows": len(make_windows(corpus.train, length)[0]),
        "Training batches": len(train_loader),
        "Validation windows": len(make_windows(corpus.val, length)[0]),
        "Distinct tokens": int(corpus.ids.bincount().count_nonzero()),
        "Distinct training tokens": int(corpus.train.bincount().count_nonzero()),
    }
    rows = [(name, report.number("data", name, count)) for name, count in counts.items()]
    name = "Entropy of the token counts"
    rows.append((name, report.number("data", name, entropy := entropy_of_counts(corpus.ids), 2)))
    report.table("The text", ["", "Count"], rows)
    report.say(
        f"A token is {len(corpus.text) / len(corpus.ids):.1f} characters on average, and a model "
        f"that knew only how often each occurs here would have a loss of {entropy:.2f}, their "
        "entropy."
    )
    report.aside("The chapter's count of distinct tokens is that of the training split.")

    # A window's target is the same text, shifted by one token.
    x, y = next(iter(train_loader))  # each (B, T)
    rows = [(quoted(spell(x[0, : t + 1])), quoted(spell(y[0, t]))) for t in range(min(6, length))]
    report.table("The start of the first batch (\\n is a line break)", ["After", "Predict"], rows)
    report.say(
        f"Every position is a prediction: {len(x)} windows of {length} tokens make {y.numel():,}."
    )


if __name__ == "__main__":
    with script() as report:
        args = Flags(__doc__).text().quick().settings("context_length", "batch_size").parse_args()
        settings = settings_from(args)
        main(report, load_corpus(args.text, args.encoding), settings)
