"""Can the model learn one novel? The training loop, with early stopping.

    python ch05/03_train.py
    python ch05/03_train.py --quick --weight-decay 1

Ctrl-C saves the run. The same command resumes it, or shows its results if it has finished.
After an edit here or in gpt.py, it trains a new run and sets the two side by side.
"""

from collections.abc import Iterator

from ch05.gpt import GPT, batch_loss
from ch05.loader import Batches, make_loader
from ch05.settings import Settings
from ch05.show.cli import pick_device, script
from ch05.show.flags import Flags, settings_from
from ch05.show.report import Report
from ch05.show.training_tables import show_results, show_start
from ch05.speed.devices import fused
from ch05.training.autosave import Autosave
from ch05.training.corpus import load_corpus
from ch05.training.dropout import BookDropout
from ch05.training.opening import open_run
from ch05.training.run import PATIENCE, Run
from ch05.training.samples import greedy_text
from ch05.training.schedule import Schedule, training_tokens

import torch
from torch import Tensor
from torch.optim import Optimizer


def new_model(settings: Settings) -> GPT:
    torch.manual_seed(settings.seed)
    return GPT(settings.model_config())  # made on the CPU, so a seed means the same anywhere


def make_optimizer(model: GPT, settings: Settings) -> Optimizer:
    lr, decay = settings.lr, settings.weight_decay
    return torch.optim.AdamW(
        model.parameters(), lr=lr, weight_decay=decay, fused=fused(model.device)
    )


def training_steps(
    model: GPT, optimizer: Optimizer, train_loader: Batches, epochs: int
) -> Iterator[Tensor]:
    """The chapter's loop. It pauses after each step, so measuring and saving go around it."""
    for _epoch in range(epochs):
        for x, y in train_loader:
            x, y = x.to(model.device), y.to(model.device)
            loss = batch_loss(model, x, y)  # how wrong are the predictions?
            optimizer.zero_grad()  # or the new gradients add to the last step's
            loss.backward()  # how would the loss change with each weight?
            optimizer.step()  # nudge every weight the way that lowers it
            yield loss.detach()


def train(report: Report, run: Run, model: GPT) -> None:
    settings, ids = run.settings, training_tokens(run.corpus, model.device)
    train_loader = make_loader(
        ids, settings.context_length, settings.batch_size, shuffle=True, seed=settings.seed
    )
    optimizer = make_optimizer(model, settings)
    steps = training_steps(model, optimizer, train_loader, settings.epochs)
    schedule = Schedule(run.corpus, settings, train_loader)
    dropout = BookDropout(model, settings.seed)  # the masks that the author's Mac drew

    with (
        report.progress(schedule.total, max(run.step, 0)) as show_progress,
        Autosave(run, model, schedule, dropout=dropout) as autosave,
    ):
        for step in autosave.follow(steps):
            show_progress(step.number)
            if step.measure_on:  # every ten steps
                train_loss, val_loss = schedule.losses(model, step.measure_on)
                if not autosave.record(step, train_loss, val_loss):
                    break
                report.evaluation(run, model)

                # Early stopping: keep the weights that do best on text they never trained on.
                if run.evaluations_since_best == 0:
                    run.keep_as_best(model)
                out_of_patience = run.evaluations_since_best == settings.patience
                if step.number in schedule.sample_steps or out_of_patience:
                    run.samples[step.number] = greedy_text(model, run.corpus.prompt, 30)
                if out_of_patience:
                    autosave.outcome = PATIENCE
                    break


def main(report: Report, run: Run, device: torch.device) -> None:
    model = new_model(run.settings).to(device)
    show_start(report, run, model)
    if not run.outcome:
        train(report, run, model)
    show_results(report, run)


if __name__ == "__main__":
    with script() as report:
        args = Flags(__doc__).training().parse_args()
        settings, device = settings_from(args), pick_device(args.device)
        corpus = load_corpus(args.text, args.encoding)
        with open_run(corpus, settings, args.run, args.restart) as run:
            main(report, run, device)
            report.say(f'\nNext: python ch05/04_overfitting.py --run "{run.folder}"')
