"""Did my idea work? Several seeds a side, and a verdict only if the difference beats their noise.

    python ch05/compare.py                          # my edit against the unedited code
    python ch05/compare.py --weight-decay 0.1 1     # settings; the first value is the baseline
    python ch05/compare.py --lr 0.001 0.005 0.02 --text my_book.txt

Each run is that of 03_train.py --quick, scored by plain cross-entropy on the validation text.
"""

from statistics import mean
from typing import Any

from ch05.errors import require
from ch05.experiments.sides import measure, sides_for
from ch05.experiments.trial import Trial
from ch05.experiments.verdict import difference
from ch05.files.paths import runs_folder
from ch05.show import Flags, Report, given_settings, pick_device, plot_seeds, save, script
from ch05.storage.code import digest, require_as_imported

SEEDS = 5


def main(report: Report, values: dict[str, Any], trial: Trial, seeds: int, restart: bool) -> None:
    require(2 <= seeds <= 1000, "--seeds must be from 2 to 1,000")
    sides = sides_for(report.code, values)
    report.edits()
    results = measure(report, sides, trial, seeds, restart)

    rows, remarks, curves = [], [], []
    baseline = [seed["loss"] for seed in results[0]]
    for side, own in zip(sides, results, strict=True):
        curves.append((side.name, [seed["curve"] for seed in own]))
        losses = [seed["loss"] for seed in own]
        change = difference(losses, baseline)
        cells = [str(change), change.verdict]
        if own is results[0]:
            cells = ["", "(baseline)"]
        elif own[0]["tokens"] != results[0][0]["tokens"]:
            cells = ["", "cannot tell"]
            remarks.append(f"{side.name}: its validation tokens differ, so no loss compares.")
        rows.append([side.name, f"{mean(losses):.3f}", *cells])
        remarks += [f"{side.name}: {finding}" for finding in own[0]["findings"]]

    title = f"Validation cross-entropy at the best step, over {seeds} seeds (lower is better)"
    report.table(title, ["", "Mean", "Difference (95% interval)", "Verdict"], rows)
    report.say(
        f"The seed alone moves the baseline from {min(baseline):.3f} to {max(baseline):.3f}. "
        "A verdict needs an interval that leaves out zero; more seeds make it narrower."
    )
    for remark in remarks:
        report.say(remark)
    picture = runs_folder() / "compare" / f"{digest(curves)[:6]}.png"
    report.picture("Every seed's curve", save(plot_seeds(curves), picture))


if __name__ == "__main__":
    with script() as report:
        flags = Flags(__doc__, preset="quick").text().settings(several=True).device()
        flags.add_argument("--seeds", type=int, default=SEEDS, help=f"a side (default: {SEEDS})")
        flags.add_argument("--full", action="store_true", help="use the book's settings")
        flags.add_argument("--restart", action="store_true", help="train finished seeds again")
        args = flags.parse_args()
        require_as_imported(report.code)
        preset, device = "" if args.full else "quick", pick_device(args.device).type
        trial = Trial(preset, {}, args.text, args.encoding, device, report.code)
        main(report, given_settings(args), trial, args.seeds, args.restart)
