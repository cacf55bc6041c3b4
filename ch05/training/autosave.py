"""Keeping a run safe while it trains: resuming, regular saves, and being told to stop."""

import copy
import math
import random
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any

from ch05.gpt import GPT
from ch05.training.history import Evaluation
from ch05.training.loop_state import rehearsing, restore, state_of, stateful
from ch05.training.run import COMPLETE, DIVERGED, Run, weights_of
from ch05.training.schedule import Schedule, Step

import torch

SAVE_WITHIN_SECONDS = 120  # from one save's start to the next one's end
# Ctrl-C, `kill`, a closed terminal, and Ctrl-Break on Windows.
STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


class Autosave:
    """Puts the loop back where `run` left off, and saves it as it goes on."""

    def __init__(self, run: Run, model: GPT, schedule: Schedule, **also_keep: Any) -> None:
        self.run, self.model, self.schedule, self.also_keep = run, model, schedule, also_keep
        self.interrupted = False
        self.outcome = COMPLETE
        self.next_save = 5.0  # seconds that it may take; a guess until there has been one
        self.best_before_the_end: dict[str, Any] = {}
        self.last_state: dict[str, Any] = {}
        self.usual_handlers: dict[int, Any] = {}
        # What the loop and its caller keep is found among their variables.
        self.loop_variables: dict[str, Any] = {}
        self.caller: Any = None

    def __enter__(self) -> "Autosave":
        return self

    def __exit__(self, error: type | None, *details: object) -> None:
        try:
            if error is None:
                self.run.outcome = self.outcome
                self.save()
                if self.interrupted:
                    raise KeyboardInterrupt("The run had just finished, and is saved.")
        finally:
            self.caller = None  # its variables include the model and the optimizer
            for number, handler in self.usual_handlers.items():
                signal.signal(number, handler)

    def hold_signals(self) -> None:
        """Half a step cannot be resumed, so let it finish. Under `nohup`, SIGHUP stays ignored."""
        for number in (getattr(signal, name) for name in STOP_SIGNALS if hasattr(signal, name)):
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
                handler = signal.signal(number, lambda *_: setattr(self, "interrupted", True))
                self.usual_handlers[number] = handler

    def follow(self, steps: Any) -> Iterator[Step]:
        """Step 0, and then each step that the loop `steps` takes."""
        run, schedule = self.run, self.schedule
        self.steps, self.caller = steps, sys._getframe(1)
        if run.resume:
            self.resume()
        self.hold_signals()
        self.saved_at = self.stepped_at = self.measured_at = time.perf_counter()
        self.began, self.longest_step = self.saved_at - run.seconds, 0.0

        while run.step != run.settings.max_steps and (run.step < 0 or self.advance(run.step + 1)):
            run.step += 1
            step = schedule.step(run.step)
            if run.step == schedule.total and run.step % schedule.interval:
                self.best_before_the_end = {"best_before_the_end": copy.deepcopy(run.best_weights)}
            yield step
            self.save_if_due(step)
            # Taken now, before the loop runs on to its end, so that a longer run can go on.
            self.last_state = self.state() if run.step == schedule.total else {}
        if run.history[-1].step != run.step:  # an edited loop that ended somewhere else
            yield schedule.step(run.step, measure=True)

    def advance(self, number: int) -> bool:
        # Any randomness that a learner adds is then the same in a resumed run.
        seed = (self.run.settings.seed + number * 0x9E3779B97F4A7C15) % 2**64
        random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if self.model.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        if next(self.steps, self) is self:
            return False
        self.loop_variables = dict(self.steps.gi_frame.f_locals)
        return True

    def record(self, step: Step, train_loss: float, val_loss: float) -> bool:
        """Add a row to the history. If a loss is no number, the run has diverged instead."""
        if not math.isfinite(train_loss + val_loss):
            if not self.run.history:
                raise FloatingPointError(f"the untrained model's loss is {train_loss + val_loss}")
            self.outcome = DIVERGED
            return False
        seconds = time.perf_counter() - self.began
        self.run.history.append(Evaluation(step.number, step.epoch, train_loss, val_loss, seconds))
        return True

    def save_if_due(self, step: Step) -> None:
        """For choice when the best weights are the latest, as one copy then serves for both."""
        now = time.perf_counter()
        self.longest_step = wait = max(self.longest_step, now - self.stepped_at)
        if step.measure_on:
            if self.run.best.step == step.number:
                wait = max(wait, now - self.measured_at)
            self.measured_at = now
        due = now + wait + self.next_save - self.saved_at > SAVE_WITHIN_SECONDS
        if (due or self.interrupted) and step.number != self.schedule.total:
            self.save()
            self.saved_at = now
            # Twice, as the best weights may join it. The cap leaves a very slow disk time to train.
            self.next_save = min(2 * (time.perf_counter() - now), SAVE_WITHIN_SECONDS / 3)
            if self.interrupted:
                raise KeyboardInterrupt(f"Saved at step {step.number}. Run it again to go on.")
        self.stepped_at = time.perf_counter()

    def objects(self) -> dict[str, Any]:
        loop = {f"loop.{name}": value for name, value in self.loop_variables.items()}
        return stateful({**self.also_keep, **self.caller.f_locals, **loop}, self.model)

    def state(self) -> dict[str, Any]:
        state = {"objects": {name: state_of(thing) for name, thing in self.objects().items()}}
        if self.run.edits.training:  # an edited loop may carry gradients into the next step
            parameters = self.model.named_parameters()
            state["gradients"] = {name: p.grad for name, p in parameters if p.grad is not None}
        return state

    def save(self) -> None:
        run = self.run
        if run.outcome == DIVERGED:
            run.final_weights, run.resume = run.best_weights, {}
        else:
            run.final_weights = weights_of(self.model)
            can_go_on = run.outcome in (None, COMPLETE)
            run.resume = (self.last_state or self.state()) if can_go_on else {}
        if run.outcome == COMPLETE:
            run.resume |= self.best_before_the_end
        run.seconds = time.perf_counter() - self.began
        run.save()
        run.resume = {}

    def resume(self) -> None:
        run, model = self.run, self.model
        with rehearsing(self.steps.gi_frame.f_globals, with_gradients=bool(run.edits.training)):
            for number in range(1, run.step + 1):
                self.advance(number)
                self.schedule.step(number)
        getattr(model, "_orig_mod", model).load_state_dict(run.final_weights)
        for name, thing in self.objects().items():
            if name in run.resume["objects"]:
                restore(thing, run.resume["objects"][name])
        for name, parameter in model.named_parameters():
            gradient = run.resume.get("gradients", {}).get(name)
            parameter.grad = None if gradient is None else gradient.to(parameter.device)
        run.final_weights, run.resume = {}, {}
