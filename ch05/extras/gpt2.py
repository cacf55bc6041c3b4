"""Does a model that has read far more do far better? GPT-2 beside the chapter's model.

    python ch05/extras/gpt2.py

GPT-2's weights (548 MB) are downloaded on first use. training/pretrained.py loads them.
"""

from ch05.errors import require
from ch05.evaluation import cross_entropy, perplexity
from ch05.gpt import GPT, count_parameters
from ch05.sampling import Decoding
from ch05.show.cli import script
from ch05.show.flags import Flags
from ch05.show.report import Report
from ch05.training.folders import find_run
from ch05.training.pretrained import load_gpt2
from ch05.training.run import Run
from ch05.training.samples import Draw, sample_texts
from ch05.training.schedule import validation_windows

DRAWS = [
    Draw(Decoding()),
    Draw(Decoding(0.5)),
    Draw(Decoding(1.0)),
    Draw(Decoding(1.5)),
    Draw(Decoding(1.0, top_k=10)),
    Draw(Decoding(1.5, top_k=10)),
    Draw(Decoding(1.0, top_p=0.9)),
]


def main(report: Report, run: Run, gpt2: GPT) -> None:
    report.reading(run)
    length = run.settings.context_length
    require(length <= gpt2.cfg.context_length, "this run's windows are too long for GPT-2")
    models = {"The chapter's model": run.model_with("best"), "GPT-2": gpt2}
    validation = validation_windows(run.corpus, run.settings)

    rows = []
    for name, model in models.items():
        loss = cross_entropy(model, *validation)
        rows.append(
            (name, f"{count_parameters(model):,}", f"{loss:.3f}", f"{perplexity(loss):.0f}")
        )
    columns = ["Model", "Parameters", "Validation loss", "Perplexity"]
    report.table("On the same held-out text", columns, rows)

    ours, theirs = (sample_texts(model, run.corpus.prompt, DRAWS) for model in models.values())
    samples = [(draw, ours[draw] + "\n", theirs[draw] + "\n") for draw in ours]
    report.table("The same decoding, side by side", ["Decoding", *models], samples)


if __name__ == "__main__":
    with script() as report:
        args = Flags(__doc__).reading().parse_args()
        main(report, find_run(args.run, args.preset), load_gpt2())
