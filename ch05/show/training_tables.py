"""What `03_train.py` shows before and after it trains."""

from collections import Counter

from ch05.errors import require
from ch05.gpt import GPT, count_parameters
from ch05.show.comparison import show_beside_baseline, show_yardsticks
from ch05.show.flags import as_flags
from ch05.show.plots import plot_losses, save
from ch05.show.report import Report
from ch05.speed.memory import release_freed_memory
from ch05.storage import uncompiled
from ch05.storage.run import DIVERGED, PATIENCE, Run
from ch05.training.schedule import scaled_steps


def show_size(report: Report, run: Run, model: GPT) -> None:
    parts = Counter[str]()
    for name, parameter in uncompiled(model).named_parameters():
        part = name.split(".")[0].replace("_", " ").capitalize()
        parts["Output head" if part == "Head" else part] += parameter.numel()
    parts["Total"] = count_parameters(model)
    rows = [(name, report.number("size", name, count)) for name, count in parts.items()]
    report.table("Parameters", ["Part", "Count"], rows)
    ends = (parts["Token embedding"] + parts["Output head"]) / parts["Total"]
    share = report.number("size", "Embedding and head, %", 100 * ends, int(ends > 0.99))
    blocks = report.number("size", "Blocks, in millions", parts["Blocks"] / 1e6, 2)
    report.say(
        f"Of every 100 parameters, {share} are in the embedding and the head, which have a row for "
        f"each token. The blocks hold {blocks} million."
    )
    tokens = run.planned_steps * run.settings.batch_size * run.settings.context_length
    steps = report.number("size", "Steps", run.planned_steps)
    seen = report.number("size", "Tokens seen", tokens)
    report.say(f"The run is {steps} steps long, and reads {seen} tokens.")


def show_start(report: Report, run: Run, model: GPT) -> None:
    report.begin("3. The training loop", compare=run.is_book)
    report.about(run.corpus)
    if changed := as_flags(run.settings):
        report.advise(f"Settings that are not the book's: {changed}")
    show_size(report, run, model)
    report.edits()
    if run.why_again:
        report.note(f"\nStarting again from step 0, as {run.why_again}.")
    if run.outcome:
        restart = report.spelled("--restart")
        report.note(f"\n{run.folder} has already finished. {restart} trains it again.")
    else:
        doing = f"Resuming after step {run.step}" if run.history else "Training"
        report.note(f"\n{doing} on {model.device.type}, into {run.folder}")


def why_it_ended(run: Run) -> str:
    settings = run.settings
    if run.outcome == PATIENCE:
        return f"Stopped early: no improvement in {settings.patience} evaluations."
    if run.outcome == DIVERGED:
        return f"Stopped at step {run.step}: it diverged."
    if run.step == settings.max_steps:
        return f"Ended by --max-steps {settings.max_steps}."
    if run.step != run.planned_steps:
        return f"The loop ended at step {run.step}."
    before = f", before --max-steps {settings.max_steps}" if settings.max_steps else ""
    return f"Ended by --epochs {settings.epochs} at step {run.step}{before}."


def show_losses(report: Report, run: Run) -> None:
    interval = run.history[1].step if len(run.history) > 1 else 1
    shown = scaled_steps(run.step, interval, 0, 50, 100, 150, 250, 300, 400, 500)
    rows = []
    for row in run.history:
        if row.step in shown or row in (run.best, run.lowest, run.history[-1]):
            group = "loss" if row.step else "untrained"
            train = report.number(group, f"training {row.step}", row.train_loss, 3)
            val = report.number(group, f"validation {row.step}", row.val_loss, 3)
            rows.append((row.step, row.epoch, train, val))
    report.table("Watching it learn", ["Step", "Epoch", "Training loss", "Validation loss"], rows)
    report.aside("As in the book's run, the training loss leaves out the dropped partial batch.")
    lowest, last = run.lowest, run.history[-1]
    best_step = report.number("early-stopping", "Best step", run.best.step)
    kept = f"The weights of step {best_step} are kept as the best"
    if lowest.val_loss < run.best.val_loss:
        kept += f", though the validation loss was lowest at step {lowest.step}"
    fall, rise = lowest.train_loss - last.train_loss, last.val_loss - lowest.val_loss
    if fall > 0 and rise > 0:
        report.say(
            f"{kept}: after it the training loss fell by {fall:.3f}, but the validation loss rose "
            f"by {rise:.3f}. That is overfitting."
        )
    else:
        report.say(f"{kept}. It shows no sign of overfitting.")
    report.advise(f"{why_it_ended(run)} Training took {run.seconds:,.1f} s.")


def show_results(report: Report, run: Run) -> None:
    release_freed_memory()
    show_losses(report, run)
    report.picture("Loss curves", save(plot_losses(run), run.folder / "loss.png"))
    for name, path in run.write_files().items():
        report.note(f"{name}: {path}")
    if run.samples:
        report.heading("What it wrote along the way, always taking the likeliest token")
    for step, text in run.samples.items():
        report.text(f"step {step}", text, inline=True)
    show_yardsticks(report, run)
    show_beside_baseline(report, run)
    report.end(run, "step-3")
    require(
        run.outcome != DIVERGED,
        f"the loss became NaN or infinite by step {run.step}. The best weights, from step "
        f"{run.best.step}, are kept in {run.folder}. Try a lower --lr",
    )
