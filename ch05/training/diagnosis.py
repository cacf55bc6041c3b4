"""What is wrong with the code? Facts that take a moment to check, in a learner's words.

Nothing here stops a run: breaking things on purpose is a lesson too.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ch05.evaluation import cross_entropy, mean_batch_loss, next_logits
from ch05.gpt import GPT
from ch05.storage.probe import outputs, uncompiled
from ch05.storage.run import Run
from ch05.text.corpus import evenly_spaced, plain_windows
from ch05.training.schedule import Schedule

import torch
from torch import Tensor
from torch.optim import Optimizer

WATCHED = 20  # steps
LOOP = "training_steps (03_train.py)"


class Diagnosis:
    def __init__(self, run: Run, model: GPT, optimizer: Optimizer, schedule: Schedule) -> None:
        self.run, self.model, self.schedule = run, uncompiled(model), schedule
        self.optimized = [p for group in optimizer.param_groups for p in group["params"]]
        self.x, self.y = evenly_spaced(
            plain_windows(run.corpus.train, run.settings.context_length), 512
        )
        self.first_step, self.first_sizes = run.step, self.sizes()
        self.first_lead = self.lead_of_the_inputs() if run.code.edited else 0.0
        self.losses: list[Tensor] = []
        self.carried_over = False
        self.watched = next(
            (p for p in reversed(self.optimized) if p.requires_grad and p.ndim == 1), None
        )
        self.at_last_pass: Tensor | None = None
        self.hook = self.watched is not None and self.watched.register_hook(self.before_gradient)

    def before_gradient(self, gradient: Tensor) -> None:
        """Gradients may add up before an update, but not across one."""
        assert self.watched is not None
        weights, old = self.watched.detach().clone(), self.watched.grad
        if self.at_last_pass is not None and not weights.equal(self.at_last_pass):
            self.carried_over |= old is not None and bool(old.any())
        self.at_last_pass = weights

    def stepped(self, loss: Any) -> None:
        if self.run.step < WATCHED and isinstance(loss, Tensor) and not loss.ndim:
            self.losses.append(loss.detach())
        if self.hook and self.run.step > self.first_step + WATCHED:
            self.hook.remove()

    def sizes(self) -> dict[str, float]:
        return {name: p.detach().square().sum().item() for name, p in self.model.named_parameters()}

    def lead_of_the_inputs(self) -> float:
        x, y = self.x, self.y
        return cross_entropy(self.model, x, y) - cross_entropy(self.model, x, x)

    def findings(self, has_ended: bool) -> list[str]:
        checks = [self.model_faults, self.target_faults, self.update_faults] * bool(
            self.run.code.edited
        )
        found: list[str] = []
        for check in (*checks, self.loss_faults):
            # An edit may have given things other shapes, and these checks then say nothing.
            with suppress(RuntimeError, ValueError, TypeError, IndexError):
                found += check(has_ended, found)
        return found

    def model_faults(self, has_ended: bool, found: list[str]) -> Iterator[str]:
        x, y, half = self.x[:1], self.y[:1], self.x.shape[1] // 2
        changed = torch.cat([x[0, :half], (x[0, half:] + 1) % self.model.cfg.vocab_size])
        seen = []
        for ids in (x[0], changed):
            with torch.random.fork_rng(devices=[]):  # the same dropout, if it is on
                seen.append(outputs(self.model, ids, x[0, :half])[:, :half])
        is_random = seen[0].diff(dim=0).abs().max() > 1e-5
        if (seen[0] - seen[1]).abs().max() > 1e-5 and (
            self.model.device.type == "cpu" or not is_random
        ):
            yield (
                "A later token changes the logits at earlier positions, so the model can read its "
                "answers. Look at the causal mask in Attention.forward (gpt.py)."
            )
        if (
            is_random
            or abs(mean_batch_loss(self.model, x, y) - mean_batch_loss(self.model, x, y)) > 1e-4
        ):
            yield (
                "Two evaluations of the same weights differ, as if dropout were still on. Look for "
                "model.eval() in evaluating (gpt.py), and training=self.training in any F.dropout."
            )
        logits = next_logits(self.model, x[0])
        if logits.min() >= 0 and abs(logits.sum() - 1) < 1e-3:
            yield "GPT.forward (gpt.py) returns probabilities. The loss applies softmax itself."

    def target_faults(self, has_ended: bool, found: list[str]) -> Iterator[str]:
        def share(shift: int) -> float:
            x, y = self.schedule.batches.latest
            return (
                (x[:, shift:] == y[:, : y.shape[1] - shift])[y[:, : y.shape[1] - shift] >= 0]
                .float()
                .mean()
                .item()
            )

        x, y = self.x, self.y
        if share(1) < 0.5:
            how = "the inputs themselves" if share(0) > 0.5 else "not the next tokens"
            how = "two tokens ahead" if share(2) > 0.5 else how
            yield f"The targets are {how}. Shift them by one in make_windows (loader.py)."
        elif has_ended and self.lead_of_the_inputs() > max(self.first_lead, 0) + 0.2:
            yield (
                "The model has learned to repeat its input, not to predict the next token. Are the "
                f"inputs used as targets? Look at batch_loss (gpt.py) and {LOOP}."
            )
        elif has_ended and (
            cross_entropy(self.model, x[:, :-1], y[:, 1:]) + 0.1
            < cross_entropy(self.model, x[:, :-1], y[:, :-1])
        ):
            yield (
                "The model has learned to predict two tokens ahead. The loader has shifted the "
                "targets already, so batch_loss (gpt.py) must not."
            )

    def update_faults(self, has_ended: bool, found: list[str]) -> Iterator[str]:
        if self.carried_over:
            yield (
                "Gradients carry over from one update to the next, and pile up. Look for "
                f"optimizer.zero_grad() in {LOOP}."
            )
        if not has_ended or 0 <= self.first_step > self.run.step - WATCHED:
            return
        unmoved = [
            name for name, size in self.sizes().items() if size == self.first_sizes.get(name)
        ]
        parameters, optimized = dict(self.model.named_parameters()), set(self.optimized)
        left_out = [
            n for n in unmoved if parameters[n].grad is not None and parameters[n] not in optimized
        ]
        if len(unmoved) == len(parameters):
            yield f"No weight ever moved. Look for loss.backward() and optimizer.step() in {LOOP}."
        elif left_out:
            yield (
                f"{', '.join(left_out[:3])}{' and more' * (len(left_out) > 3)} got gradients but "
                "never moved. make_optimizer (03_train.py) must be given every weight that is to "
                "learn."
            )

    def loss_faults(self, has_ended: bool, found: list[str]) -> Iterator[str]:
        first, last, fresh = (
            self.run.history[0],
            self.run.history[-1],
            not self.run.settings.pretrained,
        )
        uniform = math.log(self.model.cfg.vocab_size)
        if fresh and first.cross_entropy > uniform + 1:
            yield (
                f"The untrained model's loss is {first.cross_entropy:.1f}, where guessing evenly "
                f"gives {uniform:.1f}. Its first weights are too large: see initialize (gpt.py)."
            )
        curves = [
            [row.train_loss for row in self.run.history],
            [x.item() for x in self.losses] * fresh,
        ]
        spikes = (max(curve) > curve[0] + max(1, 0.1 * curve[0]) for curve in curves if curve)
        if self.schedule.diverged or any(spikes):
            yield "The loss shot up above the untrained model's. Try a tenth of this --lr."
        elif has_ended and self.run.code.edited and not found:
            own = 1 - last.train_loss / first.train_loss
            plain = 1 - cross_entropy(self.model, self.x, self.y) / first.cross_entropy
            if (own > 0.15 and plain < own / 3) or (abs(plain) > 0.05 and own < abs(plain) / 4):
                yield (
                    "batch_loss (gpt.py) and plain cross-entropy do not fall together. "
                    "F.cross_entropy must get the logits, with no softmax before it, and the "
                    "next tokens."
                )
