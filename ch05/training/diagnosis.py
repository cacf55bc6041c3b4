"""What is wrong with the code? Facts that take a moment to check, in a learner's words.

Nothing here stops a run: breaking things on purpose is a lesson too.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ch05.evaluation import cross_entropy, mean_batch_loss, next_logits
from ch05.gpt import GPT
from ch05.storage import Run, outputs, uncompiled
from ch05.text import evenly_spaced, plain_windows
from ch05.training.schedule import Schedule

import torch
from torch import Tensor
from torch.optim import Optimizer

WATCHED = 20  # steps
LOOP = "training_steps (03_train.py)"


class GradientWatch:
    """Gradients may add up before an update, but not across one."""

    def __init__(self, parameter: Tensor) -> None:
        self.parameter, self.at_last_pass = parameter, parameter.detach().clone()
        self.is_on, self.was_cleared, self.carried_over = True, True, False
        parameter.register_hook(self.before_adding)
        parameter.register_post_accumulate_grad_hook(self.after_adding)

    def before_adding(self, gradient: Tensor) -> None:
        if self.is_on:
            self.was_cleared = self.parameter.grad is None or not self.parameter.grad.any()

    def after_adding(self, parameter: Tensor) -> None:
        if self.is_on:
            self.carried_over |= not self.was_cleared and not parameter.equal(self.at_last_pass)
            self.at_last_pass = parameter.detach().clone()


class Diagnosis:
    def __init__(self, run: Run, model: GPT, optimizer: Optimizer, schedule: Schedule) -> None:
        self.run, self.model, self.schedule = run, uncompiled(model), schedule
        self.optimized = {p for group in optimizer.param_groups for p in group["params"]}
        windows = plain_windows(run.corpus.train, run.settings.context_length)
        self.x, self.y = evenly_spaced(windows, 512)
        self.losses: list[Tensor] = []
        self.watches: list[GradientWatch] = []
        self.first_step = run.step
        if run.code.edited:
            self.first_sizes, self.first_lead = self.sizes(), self.lead_of_the_inputs()
            small = [p for p in model.parameters() if p in self.optimized and p.ndim == 1]
            self.watches = [GradientWatch(p) for p in small[-1:] if p.requires_grad]

    def stepped(self, loss: Any) -> None:
        if self.run.step < WATCHED and isinstance(loss, Tensor) and not loss.ndim:
            self.losses.append(loss.detach())
        for watch in self.watches:  # the hooks stay, as `Unsaved` would see them go
            watch.is_on = self.run.step < self.first_step + WATCHED

    def sizes(self) -> dict[str, float]:
        return {name: p.detach().square().sum().item() for name, p in self.model.named_parameters()}

    def lead_of_the_inputs(self) -> float:
        return cross_entropy(self.model, self.x, self.y) - cross_entropy(self.model, self.x, self.x)

    def findings(self, has_ended: bool) -> list[str]:
        checks = [self.start_and_rate]
        if self.run.code.edited:
            checks = [self.forward_pass, self.targets, self.gradients, *checks]
            checks += [self.updates] * has_ended
        found: list[str] = []
        for check in [*checks, self.what_was_learned]:
            if check in checks or (has_ended and self.run.code.edited and not found):
                # An edit may have given things other shapes, and the check then says nothing.
                with suppress(RuntimeError, ValueError, TypeError, IndexError, ZeroDivisionError):
                    found += check()
        return found

    def forward_pass(self) -> Iterator[str]:
        model, x, y, half = self.model, self.x[:1], self.y[:1], self.x.shape[1] // 2
        changed = torch.cat([x[0, :half], (x[0, half:] + 1) % model.cfg.vocab_size])
        seen = []
        for ids in (x[0], changed):
            with torch.random.fork_rng(devices=[]):  # the same dropout on a CPU, if it is on
                seen.append(outputs(model, ids, x[0, :half])[:, :half])
        is_random = seen[0].diff(dim=0).abs().max() > 1e-5
        can_tell = model.device.type == "cpu" or not is_random
        if can_tell and (seen[0] - seen[1]).abs().max() > 1e-5:
            yield (
                "A later token changes the logits at earlier positions, so the model can read its "
                "answers. Look at the causal mask in Attention.forward (gpt.py)."
            )
        if is_random or abs(mean_batch_loss(model, x, y) - mean_batch_loss(model, x, y)) > 1e-4:
            yield (
                "Two evaluations of the same weights differ, as if dropout were still on. Look for "
                "model.eval() in evaluating (gpt.py), and training=self.training in any F.dropout."
            )
        logits = next_logits(model, x[0])
        if logits.min() >= 0 and abs(logits.sum() - 1) < 1e-3:
            yield "GPT.forward (gpt.py) returns probabilities. The loss applies softmax itself."

    def targets(self) -> Iterator[str]:
        def are_ahead_by(shift: int) -> bool:
            x, y = self.schedule.batches.latest
            y = y[:, : y.shape[1] - shift]
            return 2 * int((x[:, shift:] == y).sum()) >= int((y >= 0).sum())  # -100 is no target

        if not are_ahead_by(1):
            how = "the inputs themselves" if are_ahead_by(0) else "not the next tokens"
            how = "two tokens ahead" if are_ahead_by(2) else how
            yield f"The targets are {how}. Shift them by one in make_windows (loader.py)."

    def gradients(self) -> Iterator[str]:
        if any(watch.carried_over for watch in self.watches):
            yield f"Gradients carry over between updates. Look for optimizer.zero_grad() in {LOOP}."

    def updates(self) -> Iterator[str]:
        if 0 <= self.first_step > self.run.step - WATCHED:  # resumed too late to tell
            return
        sizes, parameters = self.sizes(), dict(self.model.named_parameters())
        unmoved = {n: p for n, p in parameters.items() if sizes[n] == self.first_sizes.get(n)}
        left_out = [n for n, p in unmoved.items() if p.grad is not None and p not in self.optimized]
        if len(unmoved) == len(parameters):
            yield f"No weight ever moved. Look for loss.backward() and optimizer.step() in {LOOP}."
        elif left_out:
            yield (
                f"{', '.join(left_out[:3])}{' and more' * (len(left_out) > 3)} got gradients but "
                "never moved. Give make_optimizer (03_train.py) every weight that is to learn."
            )

    def start_and_rate(self) -> Iterator[str]:
        first, uniform = self.run.history[0].cross_entropy, math.log(self.model.cfg.vocab_size)
        is_fresh = not self.run.settings.pretrained
        if is_fresh and first > uniform + 1:
            yield (
                f"The untrained model's loss is {first:.1f}, where guessing evenly gives "
                f"{uniform:.1f}. Its first weights are too large: see initialize (gpt.py)."
            )
        measured = [row.train_loss for row in self.run.history]
        by_step = [loss.item() for loss in self.losses if is_fresh and self.first_step < 0]
        spikes = (max(own) > own[0] + max(1, 0.1 * own[0]) for own in (measured, by_step) if own)
        if self.schedule.diverged or any(spikes):
            finding = "The loss shot up above the untrained model's. Try a tenth of this --lr."
            if self.run.code.edited:
                finding += f" If you changed the loss, check its sign in {LOOP}."
            yield finding

    def what_was_learned(self) -> Iterator[str]:
        """Only if nothing else explains it."""
        model, x, y, history = self.model, self.x, self.y, self.run.history
        own = 1 - history[-1].train_loss / history[0].train_loss
        plain = 1 - cross_entropy(model, x, y) / history[0].cross_entropy
        next_one, next_but_one = (cross_entropy(model, x[:, :-1], t) for t in (y[:, :-1], y[:, 1:]))
        if self.lead_of_the_inputs() > max(self.first_lead, 0) + 0.2:
            yield (
                "The model has learned to repeat its input, not to predict the next token. Are the "
                f"inputs used as targets? Look at batch_loss (gpt.py) and {LOOP}."
            )
        elif (own > 0.15 and plain < own / 3) or (abs(plain) > 0.05 and own < abs(plain) / 4):
            yield (
                "batch_loss (gpt.py) and plain cross-entropy do not fall together. F.cross_entropy "
                "must get the logits, with no softmax before it, and the next tokens."
            )
        elif next_but_one + 0.1 < next_one:
            yield (
                "The model has learned to predict two tokens ahead. The loader has shifted the "
                "targets already, so batch_loss (gpt.py) must not."
            )
