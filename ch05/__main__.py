"""Run the chapter's five steps in order, then score the results against the book.

python -m ch05
python -m ch05 --quick
python -m ch05 --check
python -m ch05 --list
"""

from importlib import import_module

from ch05.errors import require
from ch05.settings import Settings
from ch05.show import Flags, pick_device, script, settings_from, show_runs
from ch05.storage import chapter, open_run
from ch05.text import corpus_or_sample, load_corpus


def command() -> None:
    with script() as report:
        flags = Flags(__doc__).training()
        flags.add_argument("--check", action="store_true", help="fail if the book's bar is missed")
        flags.add_argument("--list", action="store_true", help="list the runs and their results")
        args = flags.parse_args()
        if args.list:
            return show_runs(report)
        edited = ", ".join(report.code.edited)
        require(not (args.check and edited), f"--check needs the book's code. You edited {edited}")
        settings, device = settings_from(args), pick_device(args.device)
        # --run and --check are meant for the novel itself.
        load = load_corpus if args.check or args.run else corpus_or_sample
        corpus = load(args.text, args.encoding)
        require(
            not args.check or (corpus.is_book and settings == Settings()),
            "--check needs the book's edition of the novel and the book's settings",
        )

        with open_run(corpus, settings, args.run, args.restart) as run:
            # An import statement cannot name a module that starts with a digit.
            import_module("ch05.01_cross_entropy").main(report, compare=run.is_book)
            import_module("ch05.02_load_data").main(report, corpus, settings)
            chapter().main(report, run, device)
            import_module("ch05.04_overfitting").main(report, run, device)
            import_module("ch05.05_decoding").main(report, run)

        if run.is_book and not edited:
            passed = report.scorecard()
            require(passed or not args.check, "the results miss the bar: see the scorecard")
        else:
            report.heading("No scorecard: the text, settings or code are not the book's.")


if __name__ == "__main__":
    command()
