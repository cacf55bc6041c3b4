"""Keeping a run safe while it trains: resuming, regular saves, and Ctrl-C."""

import signal
import time

import torch

from ch05.gpt import GPT
from ch05.run import DIVERGED, Run

SAVE_EVERY_SECONDS = 40  # with an evaluation on top, still under a minute


class Autosave:
    """Puts the model and optimizer back where `run` left off, and saves them as they train."""

    def __init__(self, run: Run, model: GPT, optimizer: torch.optim.Optimizer) -> None:
        self.run, self.model, self.optimizer = run, model, optimizer
        self.interrupted = False
        if run.resume:
            model.load_state_dict(run.final_weights)
            # Only the running averages: the rest of AdamW's state depends on the device.
            optimizer.load_state_dict(optimizer.state_dict() | {"state": run.resume["optimizer"]})
            if model.device.type == "mps" and "mps_random_state" in run.resume:
                torch.mps.set_rng_state(run.resume["mps_random_state"])
            run.final_weights, run.resume = {}, {}

    def __enter__(self) -> "Autosave":
        self.saved_at = time.perf_counter()
        self.began = self.saved_at - self.run.seconds
        self.usual_handler = signal.signal(signal.SIGINT, self.on_ctrl_c)
        return self

    def __exit__(self, *exception: object) -> None:
        signal.signal(signal.SIGINT, self.usual_handler)

    def on_ctrl_c(self, *details: object) -> None:
        self.interrupted = True  # half a step cannot be resumed, so let this one finish

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.began

    def step_done(self) -> None:
        if self.interrupted or time.perf_counter() - self.saved_at > SAVE_EVERY_SECONDS:
            self.run.resume = {"optimizer": self.optimizer.state_dict()["state"]}
            if self.model.device.type == "mps":
                self.run.resume["mps_random_state"] = torch.mps.get_rng_state()
            self.save()
        if self.interrupted:
            raise KeyboardInterrupt(f"Saved at step {self.run.step}. Repeat the command to go on.")

    def finish(self, outcome: str) -> None:
        self.run.outcome, self.run.resume = outcome, {}
        self.save()

    def save(self) -> None:
        run = self.run
        run.final_weights = run.best_weights if run.outcome == DIVERGED else self.model.state_dict()
        run.seconds, self.saved_at = self.seconds, time.perf_counter()
        run.save()
