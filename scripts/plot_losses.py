"""How do my runs compare? Their loss curves in one figure.

python scripts/plot_losses.py time-machine time-machine_lr-0.001 --output losses.svg
"""

from pathlib import Path

from ch05.errors import require
from ch05.files.paths import runs_folder
from ch05.files.writing import replacing
from ch05.show import Flags, script
from ch05.show.plots import plot_overlay, render, save
from ch05.storage.checkpoint import checkpoints
from ch05.storage.folders import read_run, resolve
from ch05.storage.history import Evaluation, read_history


def history_of(run: Path) -> list[Evaluation]:
    """From the checkpoint if there is one, as a CSV may have been saved again since."""
    if checkpoints(folder := resolve(run)):
        return read_run(folder, with_weights=False).history
    return read_history(run if run.is_file() else folder / "history.csv")


if __name__ == "__main__":
    with script() as report:
        flags = Flags(__doc__)
        flags.add_argument(
            "runs", nargs="+", type=Path, metavar="RUN", help="a name, folder or CSV"
        )
        flags.add_argument(
            "-o",
            "--output",
            type=Path,
            help="a .png, .svg or .pdf file (default: runs/losses.png)",
        )
        args = flags.parse_args()
        require(
            not args.output or args.output.suffix.lower() in (".png", ".svg", ".pdf"),
            f"--output must end in .png, .svg or .pdf, and {args.output} does not",
        )
        histories = {str(run): history_of(run) for run in args.runs}
        canvas = plot_overlay(histories)
        if args.output:
            with replacing(args.output) as file:
                file.write(render(canvas, args.output.suffix[1:]))
        report.note(f"Saved {args.output or save(canvas, runs_folder() / 'losses.png')}")
