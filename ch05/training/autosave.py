"""Keeping a run safe while it trains: resuming, regular saves, and being told to stop."""

import math
import signal
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ch05.errors import UserError, require
from ch05.files.paths import ROOT
from ch05.gpt import GPT
from ch05.storage import uncompiled
from ch05.storage.code import CALLED, DECIDING, epochs_are_alike
from ch05.storage.history import Evaluation
from ch05.storage.run import COMPLETE, DIVERGED, PATIENCE, STOPPED, Run
from ch05.text import greedy_text
from ch05.training.diagnosis import Diagnosis
from ch05.training.dropout import BookDropout
from ch05.training.schedule import Schedule
from ch05.training.state import Unsaved, expanded, restore, state_of

import torch
from torch.optim import Optimizer

SAVE_WITHIN_SECONDS = 120  # from one save's start to the next one's end
# Ctrl-C, `kill`, a closed terminal, and Ctrl-Break on Windows.
STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


class Autosave:
    """Puts things back as `run` left them, and saves them as it goes on.

    An edited loop starts again instead, unless `keep` names all else that it carries from step
    to step: `keep={"scheduler": scheduler}`, or `keep={}` if there is nothing.
    """

    def __init__(
        self,
        run: Run,
        model: GPT,
        optimizer: Optimizer,
        schedule: Schedule,
        dropout: BookDropout,
        keep: dict[str, Any] | None = None,
    ) -> None:
        self.run, self.model, self.schedule, self.keep = run, model, schedule, keep
        self.optimizer = optimizer
        self.objects = {"optimizer": optimizer, "dropout": dropout} | (keep or {})
        for thing in (keep or {}).values():
            state_of(thing)  # refuses now what it could not save later
        self.batches_by_step: list[int] = []
        self.before_the_end: dict[str, Any] = {}
        self.usual_handlers = ExitStack()
        self.interrupted = self.loop_ended = False
        self.next_save = 5.0  # seconds that it may take; a guess until there has been one
        # Of steps that measure and of those that do not. The shorter of two ignores a pause.
        self.durations = {due: deque[float](maxlen=2) for due in (False, True)}

    def __enter__(self) -> "Autosave":
        if self.run.resume:
            self.resume()
        self.diagnosis = Diagnosis(self.run, self.model, self.optimizer, self.schedule)
        self.unsaved_at_first = self.unsaved()
        # Half a step cannot be resumed, so let it finish. Under `nohup`, SIGHUP stays ignored.
        for number in (getattr(signal, name) for name in STOP_SIGNALS if hasattr(signal, name)):
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
                usual = signal.signal(number, self.interrupt)
                self.usual_handlers.callback(signal.signal, number, usual)
        self.saved_at = self.stepped_at = self.measured_at = time.perf_counter()
        self.began = self.saved_at - self.run.seconds
        return self

    def interrupt(self, number: int, *details: object) -> None:
        if self.interrupted and number == signal.SIGINT:
            raise KeyboardInterrupt("The step had not finished, so it is not saved.")
        self.interrupted = True

    def __exit__(self, error: type | None, *details: object) -> None:
        with self.usual_handlers:
            if error is None:
                self.finish()
                if self.interrupted:
                    raise KeyboardInterrupt("The run had just finished, and is saved.")

    def follow(self, steps: Iterator[Any]) -> Iterator[int]:
        """Step 0, and then the number of each step that the loop `steps` takes."""
        run, schedule = self.run, self.schedule
        while run.step != run.settings.max_steps and (run.step < 0 or self.advance(steps)):
            run.step += 1
            if run.step == schedule.total and run.step % schedule.interval:
                names = "best_step", "best_weights", "probe"
                self.before_the_end = {name: getattr(run, name) for name in names}
            yield run.step
            self.save_if_due()
        self.loop_ended = True

    def advance(self, steps: Iterator[Any]) -> bool:
        seed, taken = self.schedule.seed_for(self.run.step + 1), self.schedule.batches.taken
        if self.model.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        if (loss := next(steps, self)) is self:
            return False
        self.diagnosis.stepped(loss)
        self.batches_by_step.append(self.schedule.batches.taken - taken)
        return True

    def record(self, step: int, train_loss: float, val_loss: float) -> None:
        batches, seconds = self.schedule.batches, time.perf_counter() - self.began
        epoch = math.ceil((batches.taken or step) / len(batches))
        row = Evaluation(step, epoch, train_loss, val_loss, seconds, self.schedule.cross_entropy)
        self.run.history.append(row)
        if len(self.run.history) == 2:  # early, as a whole run is a long wait
            self.run.findings = self.diagnosis.findings(has_ended=False)

    def finish(self) -> None:
        run, schedule = self.run, self.schedule
        if not schedule.diverged and run.step not in (row.step for row in run.history[-1:]):
            train_loss, val_loss = schedule.losses(self.model, run.step)  # it ended in between
            if not schedule.diverged:
                self.record(run.step, train_loss, val_loss)
                if val_loss < run.best_loss:
                    run.keep_as_best(self.model, run.step)
        require(
            run.history,
            "the untrained model's loss is not a number. Look in gpt.py for a mask that hides "
            "every token, a log of zero or a division by zero",
        )
        run.findings = list(dict.fromkeys(run.findings + self.diagnosis.findings(has_ended=True)))
        if schedule.diverged:
            run.outcome = DIVERGED
        elif self.loop_ended:
            run.outcome = COMPLETE
        else:
            is_patience = run.evaluations_since_best == run.settings.patience
            run.outcome = PATIENCE if is_patience else STOPPED
        if not schedule.diverged and run.step not in run.samples:
            run.samples[run.step] = greedy_text(self.model, run.corpus.prompt, 30)
        self.save()

    def save_if_due(self) -> None:
        """For choice when the best weights are the latest, as one copy then serves for both."""
        run, is_due, now = self.run, self.schedule.is_due, time.perf_counter()
        self.durations[is_due(run.step)].append(now - self.stepped_at)
        wait = min(self.durations[is_due(run.step + 1)], default=0)
        if is_due(run.step):
            if run.best_step == run.step:
                wait = max(wait, now - self.measured_at)
            self.measured_at = now
        due = now + wait + self.next_save - self.saved_at > SAVE_WITHIN_SECONDS
        if (due or self.interrupted) and run.step != self.schedule.total:
            why_not = self.save() if run.history and run.step >= run.saves_from else run.why_again
            self.saved_at = now
            # Twice, as the best weights may join it. The cap leaves a very slow disk time to train.
            self.next_save = min(2 * (time.perf_counter() - now), SAVE_WITHIN_SECONDS / 3)
            if self.interrupted:
                then = f"It would start again, as {why_not}" if why_not else "Run it again to go on"
                raise KeyboardInterrupt(f"Saved at step {max(run.step, run.saves_from)}. {then}.")
        self.stepped_at = time.perf_counter()

    def unsaved(self) -> object:
        files = {ROOT / name for name in self.run.code.edited}
        if not files or self.run.code.in_kernel:
            return None
        names = tuple(file.name for file in files)
        edited = {
            name: module
            for name, module in sys.modules.copy().items()
            if (file := getattr(module, "__dict__", {}).get("__file__"))
            if file.endswith(names) and Path(file).resolve() in files
        }
        saved = [*self.objects.values(), *self.model.state_dict(keep_vars=True).values()]
        return Unsaved(saved + self.diagnosis.watches, edited).of(self.model, edited)

    def why_not_resumable(self) -> str:
        code, batches = self.run.code, self.schedule.batches
        loop = [name for name in code.edited if name.startswith(DECIDING) and name not in CALLED]
        if code.in_kernel:
            return "a cell has changed the code"
        if loop and self.run.outcome:
            return f"{loop[0]} is edited, and may depend on the run's length"
        if loop and self.keep is None:
            return f"{loop[0]} is edited, and Autosave has no keep={{...}} to name the loop's state"
        if loop and not epochs_are_alike():
            return "the loop counts its epochs, or does something at the start of each"
        if self.run.step and batches.epochs != max(1, math.ceil(batches.taken / len(batches))):
            return "the loop does not take its batches epoch by epoch from schedule.batches"
        if self.unsaved() != self.unsaved_at_first:
            return "your edit keeps something that changes in training and is not in state_dict()"
        return ""

    def save(self) -> str:
        """Returns why the run could not go on from here, if it could not."""
        run, model = self.run, self.model
        if not run.best_weights:  # early stopping has been taken out
            run.keep_as_best(model, run.step)
        run.final_weights = uncompiled(model).state_dict()
        if run.outcome == DIVERGED:
            run.final_weights = run.best_weights
        why_not = self.why_not_resumable() if run.outcome in (None, COMPLETE) else "it has ended"
        try:
            run.resume = {"why_not": why_not} if why_not else self.state()
        except UserError as error:  # the weights are saved all the same
            run.resume = {"why_not": (why_not := str(error))}
        run.seconds = time.perf_counter() - self.began
        run.save()
        run.resume = {}
        return why_not

    def state(self) -> dict[str, Any]:
        # A loop of one's own may carry gradients into the next step.
        gradients = [] if self.keep is None else [p.grad for p in self.model.parameters()]
        return {
            "objects": {name: state_of(thing) for name, thing in self.objects.items()},
            "gradients": state_of(gradients),
            "batches": self.batches_by_step,
            "before_the_end": self.before_the_end,
        }

    def resume(self) -> None:
        run, device = self.run, self.model.device
        self.batches_by_step = run.resume["batches"]
        self.schedule.skip(self.batches_by_step, {row.step for row in run.history})
        uncompiled(self.model).load_state_dict(run.final_weights)
        for name, thing in self.objects.items():
            restore(thing, run.resume["objects"][name], device)
        gradients = expanded(run.resume.get("gradients", []), device)
        for parameter, gradient in zip(self.model.parameters(), gradients, strict=False):
            parameter.grad = gradient
        run.final_weights, run.resume = {}, {}
