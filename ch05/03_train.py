"""Can the model learn one novel? The training loop, with early stopping.

    python ch05/03_train.py
    python ch05/03_train.py --patience 5

Ctrl-C saves the run. The same command resumes it, or shows its results if it has finished.
"""

import math

import torch

from ch05.autosave import Autosave
from ch05.book_dropout import use_book_dropout
from ch05.cli import Flags, script, settings_from
from ch05.corpus import load_corpus
from ch05.devices import pick_device
from ch05.evaluation import mean_loss
from ch05.gpt import GPT
from ch05.history import Evaluation
from ch05.quick_loss import quick_loss
from ch05.report import Report
from ch05.run import DIVERGED, Run
from ch05.run_folders import open_run
from ch05.samples import greedy_text
from ch05.schedule import Schedule
from ch05.training import make_optimizer, train_step
from ch05.training_tables import show_evaluation, show_results, show_size


def train(report: Report, run: Run, model: GPT, schedule: Schedule) -> None:
    settings = run.settings
    optimizer = make_optimizer(model, settings.lr, settings.weight_decay)
    use_book_dropout(model, settings.batch_size, settings.seed, steps_done=max(run.step, 0))
    sample_steps = schedule.like_the_books(50, 150, 250, 400)

    with (
        Autosave(run, model, optimizer) as autosave,
        report.progress(schedule.total, max(run.step, 0)) as show_progress,
    ):
        for step in schedule.steps(after=run.step):
            run.step = step.number
            # train_step, in training.py, is the chapter's four lines.
            if step.batch and not math.isfinite(train_step(model, optimizer, *step.batch)):
                return autosave.finish(DIVERGED)

            if step.measure_on:
                train_loss = quick_loss(model, *step.measure_on, run.corpus.train)
                val_loss = mean_loss(model, *schedule.val_windows)
                if not math.isfinite(train_loss + val_loss):
                    return autosave.finish(DIVERGED)
                row = Evaluation(step.number, step.epoch, train_loss, val_loss, autosave.seconds)
                run.history.append(row)
                show_evaluation(report, row)

                # Early stopping: keep the weights that do best on text they never trained on.
                if run.evaluations_since_best == 0:
                    run.keep_as_best(model)
                out_of_patience = run.evaluations_since_best == settings.patience
                if step.number in sample_steps or out_of_patience:
                    run.samples[step.number] = greedy_text(model, run.corpus.prompt, 30)
                if out_of_patience:
                    return autosave.finish("patience")

            show_progress(step.number)
            autosave.step_done()
        autosave.finish("complete")


def main(report: Report, run: Run, device: torch.device) -> None:
    report.begin("3. The training loop", compare=run.is_book)
    report.about(run.corpus)
    schedule = Schedule(run.corpus, run.settings)
    torch.manual_seed(run.settings.seed)
    model = GPT(run.settings.model_config())  # made on the CPU, so a seed means the same anywhere
    show_size(report, model, schedule)
    if run.outcome:
        report.heading(f"{run.folder} has already finished. --restart trains it again.")
    else:
        doing = f"Resuming after step {run.step}" if run.history else "Training"
        report.heading(f"{doing} on {device}, into {run.folder}")
        train(report, run, model.to(device), schedule)
    show_results(report, run, schedule)


if __name__ == "__main__":
    with script() as report:
        args = Flags(__doc__).training().parse_args()
        settings, device = settings_from(args), pick_device(args.device)
        with open_run(load_corpus(args.text), settings, args.run, args.restart) as run:
            main(report, run, device)
            report.say(f'Next: python ch05/04_overfitting.py --run "{run.folder}"')
