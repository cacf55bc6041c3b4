"""What `03_train.py` shows before and after it trains."""

from collections import Counter

from ch05.errors import require
from ch05.gpt import GPT, count_parameters
from ch05.show.comparison import show_beside_parent, show_yardsticks
from ch05.show.plots import plot_losses, save
from ch05.show.report import Report
from ch05.speed.memory import release_freed_memory
from ch05.storage.probe import uncompiled
from ch05.storage.run import DIVERGED, PATIENCE, Run
from ch05.training.schedule import scaled_steps

SHOWN_LINES = 12  # of a patch


def show_size(report: Report, run: Run, model: GPT) -> None:
    parts = Counter[str]()
    for name, parameter in uncompiled(model).named_parameters():
        part = name.split(".")[0].replace("_", " ").capitalize()
        parts["Output head" if part == "Head" else part] += parameter.numel()
    parts["Total"] = count_parameters(model)
    rows = [(name, report.number("size", name, count)) for name, count in parts.items()]
    report.table("Parameters", ["Part", "Count"], rows)
    ends = (parts["Token embedding"] + parts["Output head"]) / parts["Total"]
    batch_tokens = run.settings.batch_size * run.settings.context_length
    for name, value, digits in [
        ("Vocabulary-sized ends, %", 100 * ends, 0),
        ("Blocks, in millions", parts["Blocks"] / 1e6, 2),
        ("Steps", run.planned_steps, 0),
        ("Tokens seen", run.planned_steps * batch_tokens, 0),
    ]:
        report.say(f"{name}: {report.number('size', name, value, digits)}")


def show_start(report: Report, run: Run, model: GPT) -> None:
    report.begin("3. The training loop", compare=run.is_book)
    report.about(run.corpus)
    show_size(report, run, model)
    if run.code.edited:
        report.heading(
            f"You have edited {', '.join(run.code.edited)}, so this is a run of its own."
        )
        lines = run.code.changed_lines
        report.say("\n".join(lines[:SHOWN_LINES] + ["..."] * (len(lines) > SHOWN_LINES)))
    if run.why_again:
        report.heading(f"Starting again from step 0, as {run.why_again}.")
    if run.outcome:
        report.heading(f"{run.folder} has already finished. --restart trains it again.")
    else:
        doing = f"Resuming after step {run.step}" if run.history else "Training"
        report.heading(f"{doing} on {model.device.type}, into {run.folder}")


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
        if row.step in shown or row in (run.best, run.history[-1]):
            group = "loss" if row.step else "untrained"
            train = report.number(group, f"training {row.step}", row.train_loss, 3)
            val = report.number(group, f"validation {row.step}", row.val_loss, 3)
            rows.append((row.step, row.epoch, train, val))
    report.table("Watching it learn", ["Step", "Epoch", "Training loss", "Validation loss"], rows)
    report.aside("As in the book's run, the training loss leaves out the dropped partial batch.")
    report.say(f"Best step: {report.number('early-stopping', 'Best step', run.best.step)}")
    report.say(why_it_ended(run))


def show_results(report: Report, run: Run) -> None:
    release_freed_memory()
    show_losses(report, run)
    report.heading("Greedy samples along the way")
    for step, text in run.samples.items():
        report.text(f"step {step}", text, inline=True)

    report.say(f"\nTraining took {run.seconds:,.1f} s.")
    for name, path in run.write_files().items():
        report.say(f"{name}: {path}")
    report.picture("Loss curves", save(plot_losses(run), run.folder / "loss.png"))
    show_yardsticks(report, run)
    show_beside_parent(report, run)
    require(
        run.outcome != DIVERGED,
        f"the loss became NaN or infinite by step {run.step}. The best weights, from step "
        f"{run.best.step}, are kept in {run.folder}. Try a lower --lr",
    )
