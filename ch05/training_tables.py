"""What `03_train.py` shows before, while and after it trains."""

from ch05.errors import require
from ch05.gpt import GPT, count_parameters
from ch05.history import Evaluation
from ch05.plots import plot_losses
from ch05.report import Report
from ch05.run import DIVERGED, Run
from ch05.schedule import Schedule


def show_size(report: Report, model: GPT, schedule: Schedule) -> None:
    parts = {
        "Token embedding": count_parameters(model.token_embedding),
        "Position embedding": count_parameters(model.position_embedding),
        "Blocks": count_parameters(model.blocks),
        "Final norm": count_parameters(model.final_norm),
        "Output head": 0 if model.cfg.tie_weights else count_parameters(model.head),
        "Total": count_parameters(model),
    }
    rows = [(name, report.number("size", name, count)) for name, count in parts.items()]
    report.table("Parameters", ["Part", "Count"], rows)
    ends = (parts["Token embedding"] + parts["Output head"]) / parts["Total"]
    batch_tokens = schedule.settings.batch_size * schedule.settings.context_length
    for name, value, digits in [
        ("Vocabulary-sized ends, %", 100 * ends, 0),
        ("Blocks, in millions", parts["Blocks"] / 1e6, 2),
        ("Steps", schedule.total, 0),
        ("Tokens seen", schedule.total * batch_tokens, 0),
    ]:
        report.say(f"{name}: {report.number('size', name, value, digits)}")


def show_evaluation(report: Report, row: Evaluation) -> None:
    report.say(
        f"step {row.step:4}  epoch {row.epoch:2}  training {row.train_loss:6.3f}  "
        f"validation {row.val_loss:6.3f}  {row.seconds:5.0f} s"
    )


def show_results(report: Report, run: Run, schedule: Schedule) -> None:
    shown = schedule.like_the_books(0, 50, 100, 150, 250, 300, 400, 500)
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
    if run.outcome == "patience":
        report.say(f"Stopped early: no improvement in {run.settings.patience} evaluations.")

    report.heading("Greedy samples along the way")
    for step, text in run.samples.items():
        report.text(f"step {step}", text, inline=True)

    run.save_history()
    plot_losses(run, run.folder / "loss.png")
    report.say(f"\nTraining took {run.seconds:,.1f} s. Loss curves: {run.folder / 'loss.png'}")
    require(
        run.outcome != DIVERGED,
        f"the loss became NaN or infinite at step {run.step}. The best weights, from step "
        f"{run.best.step}, are kept in {run.folder}. Try a lower --lr",
    )
