"""Does a model that has read far more do far better? GPT-2 beside the chapter's model.

    python ch05/extras/gpt2.py

GPT-2's weights (548 MB) are downloaded on first use. models/pretrained.py loads them.
"""

from ch05.errors import require
from ch05.evaluation import cross_entropy, perplexity
from ch05.gpt import GPT, count_parameters
from ch05.models.pretrained import load_gpt2
from ch05.sampling import Decoding
from ch05.show import Flags, Report, script
from ch05.storage import Run, find_run
from ch05.text import Sampler

SAMPLERS = [
    Sampler(Decoding()),
    Sampler(Decoding(0.5)),
    Sampler(Decoding(1.0)),
    Sampler(Decoding(1.5)),
    Sampler(Decoding(1.0, top_k=10)),
    Sampler(Decoding(1.5, top_k=10)),
    Sampler(Decoding(1.0, top_p=0.9)),
]


def main(report: Report, run: Run, gpt2: GPT) -> None:
    report.reading(run)
    length = run.settings.context_length
    require(length <= gpt2.cfg.context_length, "this run's windows are too long for GPT-2")
    models = {"The chapter's model": run.model_with("best"), "GPT-2": gpt2}

    rows = []
    for name, model in models.items():
        size, loss = count_parameters(model), cross_entropy(model, *run.validation_windows)
        rows.append((name, f"{size:,}", f"{loss:.3f}", f"{perplexity(loss):.0f}"))
    columns = ["Model", "Parameters", "Validation loss", "Perplexity"]
    report.table("On the same held-out text", columns, rows)

    samples = [
        (sampler, *(sampler.text(model, run.corpus.prompt) + "\n" for model in models.values()))
        for sampler in SAMPLERS
    ]
    report.table("The same decoding, side by side", ["Decoding", *models], samples)


if __name__ == "__main__":
    with script() as report:
        args = Flags(__doc__).reading().parse_args()
        main(report, find_run(args.run, args.preset), load_gpt2())
