"""Does a model that has read far more do far better? GPT-2 beside the chapter's model.

    python ch05/extras/gpt2.py

GPT-2's weights (548 MB) are downloaded on first use. pretrained.py loads them.
"""

from ch05.cli import Flags, script
from ch05.errors import require
from ch05.evaluation import mean_loss, perplexity
from ch05.extras.pretrained import load_gpt2
from ch05.gpt import GPT, count_parameters
from ch05.report import Report
from ch05.run import Run
from ch05.run_folders import find_run
from ch05.samples import Draw, sample_texts
from ch05.sampling import Decoding
from ch05.schedule import Schedule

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
    models = {"The chapter's model": run.model(run.best_weights), "GPT-2": gpt2}
    validation = Schedule(run.corpus, run.settings).val_windows

    rows = []
    for name, model in models.items():
        loss = mean_loss(model, *validation)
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
        args = Flags(__doc__).run().parse_args()
        main(report, find_run(args.run), load_gpt2())
