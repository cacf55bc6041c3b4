"""How do my runs compare? Their loss curves in one figure.

python scripts/plot_losses.py runs/time-machine runs/time-machine_lr-0.001 --output losses.svg
"""

from pathlib import Path

from ch05.cli import Flags, script
from ch05.errors import require
from ch05.history import read_history
from ch05.paths import runs_folder
from ch05.plots import plot_overlay

if __name__ == "__main__":
    with script() as report:
        flags = Flags(__doc__)
        flags.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a folder or its CSV")
        flags.add_argument(
            "-o",
            "--output",
            type=Path,
            default=runs_folder() / "losses.png",
            help="a .png, .svg or .pdf file (default: runs/losses.png)",
        )
        args = flags.parse_args()
        require(
            args.output.suffix.lower() in (".png", ".svg", ".pdf"),
            f"--output must end in .png, .svg or .pdf, and {args.output} does not",
        )
        histories = {
            str(run): read_history(run if run.is_file() else run / "history.csv")
            for run in args.runs
        }
        plot_overlay(histories, args.output)
        report.say(f"Saved {args.output}")
