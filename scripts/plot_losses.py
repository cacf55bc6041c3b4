"""How do my runs compare? Their loss curves in one figure.

python scripts/plot_losses.py time-machine time-machine_lr-0.001 --output losses.svg
"""

from pathlib import Path

from ch05.errors import require
from ch05.files.paths import runs_folder
from ch05.files.writing import replacing
from ch05.show.cli import script
from ch05.show.flags import Flags
from ch05.show.plots import plot_overlay, render, save
from ch05.storage.folders import resolve
from ch05.storage.history import read_history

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
        histories = {
            str(run): read_history(run if run.is_file() else resolve(run) / "history.csv")
            for run in args.runs
        }
        canvas = plot_overlay(histories)
        if args.output:
            with replacing(args.output) as file:
                file.write(render(canvas, args.output.suffix[1:]))
        report.say(f"Saved {args.output or save(canvas, runs_folder() / 'losses.png')}")
