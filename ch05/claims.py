"""Is the chapter right? Each of its claims, measured with a control.

    python ch05/claims.py --quick
    python ch05/claims.py memory

The measurements are in evidence/. Each verdict is computed from the figures above it.
"""

from ch05.errors import require
from ch05.evidence import decoding, learning, overfitting
from ch05.show import Flags, Report, save, script
from ch05.storage import Run, find_run

CLAIMS = {
    "gradient": learning.gradient,
    "zero-grad": learning.zero_grad,
    "adamw": learning.adamw,
    "frequencies": learning.frequencies,
    "confidence": overfitting.confidence,
    "memory": overfitting.memory,
    "loops": decoding.loops,
    "tail": decoding.tail,
    "seeds": decoding.seeds,
}


def main(report: Report, run: Run, names: list[str]) -> None:
    for name in names:
        require(name in CLAIMS, f"there is no claim {name}. Choose from {', '.join(CLAIMS)}")
    report.reading(run)
    verdicts = []
    for name in names or CLAIMS:
        claim = CLAIMS[name].__doc__
        report.heading(f"== {name}. The chapter says: {claim} ==")
        finding = CLAIMS[name](run)
        report.table("Measured", finding.columns, finding.rows)
        report.say(finding.rule, style="dim")
        report.say(f"Verdict: it {finding.verdict}: {finding.summary}.", style="bold")
        if finding.picture:
            report.picture("Picture", save(finding.picture, run.folder / f"claim_{name}.png"))
        verdicts.append((claim, finding.verdict, finding.summary))
    if len(verdicts) > 1:
        report.table("The chapter's claims, on this run", ["Claim", "Verdict", "Why"], verdicts)


if __name__ == "__main__":
    with script() as report:
        flags = Flags(__doc__).reading()
        flags.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(CLAIMS)}")
        args = flags.parse_args()
        main(report, find_run(args.run, args.preset), args.names)
