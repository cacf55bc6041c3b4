"""Can the model learn one novel? The training loop, with early stopping.

    python ch05/03_train.py
    python ch05/03_train.py --quick --weight-decay 1

Ctrl-C saves the run. The same command resumes it, or shows its results if it has finished.
After an edit here or in gpt.py, it trains a new run and sets it beside the unedited one.
"""

import math
from collections.abc import Iterator

from ch05.gpt import GPT, batch_loss
from ch05.loader import Batches, make_loader
from ch05.models.pretrained import copy_gpt2_into
from ch05.settings import Settings
from ch05.show import Flags, Report, pick_device, script, settings_from, show_results, show_start
from ch05.speed.devices import batch_device, fused
from ch05.storage import Run, open_run
from ch05.text import greedy_text, load_corpus
from ch05.training import Autosave, BookDropout, Schedule, zero_unused_rows

import torch
from torch import Tensor
from torch.optim import Optimizer


def new_model(settings: Settings) -> GPT:
    torch.manual_seed(settings.seed)
    model = GPT(settings.model_config())  # made on the CPU, so a seed means the same anywhere
    if settings.pretrained:  # for extras/finetune.py
        copy_gpt2_into(model)
    return model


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
    settings, ids = run.settings, run.corpus.train.to(batch_device(model.device))
    train_loader = make_loader(
        ids, settings.context_length, settings.batch_size, shuffle=True, seed=settings.seed
    )
    if settings.zero_unused:  # for --quick
        zero_unused_rows(model, ids)
    optimizer = make_optimizer(model, settings)
    schedule = Schedule(run, train_loader)
    dropout = BookDropout(model, settings.seed)  # the masks that the author's Mac drew

    with Autosave(run, model, optimizer, schedule, dropout) as autosave:
        steps = training_steps(model, optimizer, schedule.batches, schedule.epochs_left)
        for step in report.counting(autosave.follow(steps), schedule.total, run.step):
            if schedule.is_due(step):  # every ten steps
                train_loss, val_loss = schedule.losses(model, step)
                if not math.isfinite(train_loss + val_loss):
                    break  # it has diverged
                autosave.record(step, train_loss, val_loss)

                # Early stopping: copy the weights that do best on text they never trained on.
                if val_loss < run.best_loss:
                    run.keep_as_best(model, step)

                if step in schedule.sample_steps:
                    run.samples[step] = greedy_text(model, run.corpus.prompt, 30)
                report.evaluation(run)
                if run.evaluations_since_best == settings.patience:
                    break  # it has stopped improving


def main(report: Report, run: Run, device: torch.device) -> None:
    model = new_model(run.settings).to(device)
    show_start(report, run, model)
    if not run.outcome:
        train(report, run, model)
    show_results(report, run)


def command() -> None:
    with script() as report:
        args = Flags(__doc__).training().parse_args()
        settings, device = settings_from(args), pick_device(args.device)
        corpus = load_corpus(args.text, args.encoding)
        with open_run(corpus, settings, args.run, args.restart) as run:
            main(report, run, device)
            report.note("Next: python ch05/04_overfitting.py --run last")


if __name__ == "__main__":
    command()
