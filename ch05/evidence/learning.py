"""Claims about the training step. Those that train use the `--quick` model, on the run's text."""

import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from ch05.evaluation import cross_entropy
from ch05.evidence.finding import HOLDS, PARTLY, WRONG, Finding, grade, plot
from ch05.gpt import GPT, batch_loss, evaluating
from ch05.loader import Windows, make_loader, make_windows
from ch05.settings import PRESETS, Settings
from ch05.show.plots import LOSS
from ch05.storage import Run, chapter
from ch05.text import entropy_of_counts, evenly_spaced
from ch05.training import zero_unused_rows

import torch
from torch import Tensor
from torch.optim import Optimizer

MakeOptimizer = Callable[[GPT, Settings], Optimizer]
STEPS = range(0, 81, 10)
EARLY_STEPS = [0, *range(10, 61, 5), 80, 120, 160, 200]
NUDGE = 1e-5
RATES = {"AdamW": (0.003, 0.01, 0.03), "Gradient descent": (0.3, 1.0, 3.0)}


def small_settings(run: Run, **changes: float) -> Settings:
    quick = PRESETS["quick"]
    length = min(quick.context_length, run.settings.context_length)
    size = min(quick.batch_size, (len(run.corpus.train) - 1) // length)
    return replace(quick, context_length=length, batch_size=size, **changes)  # type: ignore[arg-type]


def some_training_text(run: Run, tokens: int) -> Windows:
    return evenly_spaced(make_windows(run.corpus.train, small_settings(run).context_length), tokens)


def models_at(
    steps: range | list[int], run: Run, make_optimizer: MakeOptimizer, **changes: float
) -> Iterator[GPT]:
    """The model after each of these steps of the chapter's loop, unless it diverges first."""
    settings = small_settings(run, **changes)
    model = chapter().new_model(settings)
    zero_unused_rows(model, run.corpus.train)
    loader = make_loader(run.corpus.train, settings.context_length, settings.batch_size, True)
    losses = chapter().training_steps(model, make_optimizer(model, settings), loader, steps[-1])
    yield model
    for step, loss in enumerate(islice(losses, steps[-1]), start=1):
        if not loss < 2 * math.log(model.cfg.vocab_size):
            return
        if step in steps:
            yield model


def curve(run: Run, make_optimizer: MakeOptimizer, **changes: float) -> list[float]:
    windows = some_training_text(run, 2048)
    losses = [cross_entropy(m, *windows) for m in models_at(STEPS, run, make_optimizer, **changes)]
    return losses + [math.inf] * (len(STEPS) - len(losses))


def shown(loss: float) -> str:
    return f"{loss:.3f}" if math.isfinite(loss) else "diverged"


def gradient(run: Run) -> Finding:
    """A gradient is the loss's change when one weight is nudged"""
    model = run.model_with("best").double()  # in float32, rounding would swamp so small a nudge
    x, y = (side[:1, :32] for side in some_training_text(run, 64))
    loss_of = inspect.unwrap(batch_loss)
    loss_of(model, x, y).backward()

    def measured(name: str, weights: torch.nn.Parameter, index: int) -> tuple[str, float, float]:
        values, losses = weights.detach().view(-1), []
        original = values[index].item()
        with torch.no_grad():
            for nudged in (original + NUDGE, original - NUDGE):
                values[index] = nudged
                losses.append(loss_of(model, x, y).item())
        values[index] = original
        return name, grads[weights].flatten()[index].item(), (losses[0] - losses[1]) / (2 * NUDGE)

    grads = {p: p.grad for p in model.parameters() if p.grad is not None}
    named = [(name, p) for name, p in model.named_parameters() if p in grads]
    chosen = [*named[: -1 : max(1, len(named) // 4)], named[-1]]
    found = [measured(name, p, int(grads[p].abs().argmax())) for name, p in chosen]
    name, weights = chosen[0]
    smallest = int(grads[weights].abs().argmin())
    found.append(measured(f"Control: the smallest in {name}", weights, smallest))
    error = max(abs(grad - nudge) / max(abs(grad), abs(nudge), 1e-4) for _, grad, nudge in found)
    return Finding(
        ["The largest gradient in", "By backward()", "By nudging the weight"],
        [(name, f"{grad:.8f}", f"{nudge:.8f}") for name, grad, nudge in found],
        HOLDS if error < 1e-4 else WRONG,
        f"they agree to {-math.log10(max(error, 1e-16)):.0f} digits",
        "The claim holds if the two ways agree to one part in 10,000.",
    )


def zero_grad(run: Run) -> Finding:
    """Gradients add up unless they are cleared"""
    model, batch = run.model_with("best"), some_training_text(run, 128)

    def backward() -> Tensor:
        batch_loss(model, *batch).backward()
        return torch.stack([p.grad.norm() for p in model.parameters() if p.grad is not None]).norm()

    once, twice = backward(), backward()
    model.zero_grad()
    added, cleared = (twice / once).item(), (backward() / once).item()

    def never_clearing(model: GPT, settings: Settings) -> Optimizer:
        optimizer = chapter().make_optimizer(model, settings)
        optimizer.zero_grad = lambda *_, **__: None
        return optimizer

    curves = {"with": curve(run, chapter().make_optimizer), "without": curve(run, never_clearing)}
    lines = {f"{name} zero_grad": (STEPS, losses) for name, losses in curves.items()}
    ends = {name: shown(losses[-1]) for name, losses in curves.items()}
    return Finding(
        ["", "Without zero_grad", "Control: with it"],
        [
            ("Gradient after a second pass, over the first", f"{added:.4f}", f"{cleared:.4f}"),
            (f"Training loss after {STEPS[-1]} steps", ends["without"], ends["with"]),
        ],
        HOLDS if max(abs(added - 2), abs(cleared - 1)) < 1e-3 else WRONG,
        f"two passes give {added:.2f} times the gradient",
        "The claim holds if a second backward pass doubles the gradient, unless it is cleared.",
        plot("Training with and without clearing the gradients", "step", f"training {LOSS}", lines),
    )


def adamw(run: Run) -> Finding:
    """AdamW beats plain gradient descent"""
    optimizers: dict[str, MakeOptimizer] = {
        "AdamW": lambda m, s: torch.optim.AdamW(m.parameters(), s.lr, weight_decay=s.weight_decay),
        "Gradient descent": lambda m, s: torch.optim.SGD(m.parameters(), s.lr),
    }
    rows, best = [], {}
    for name, make in optimizers.items():
        curves = {lr: curve(run, make, lr=lr) for lr in RATES[name]}
        rows += [(name, lr, shown(losses[-1])) for lr, losses in curves.items()]
        lr, losses = min(curves.items(), key=lambda entry: entry[1][-1])
        best[f"{name}, at its best rate of {lr}"] = STEPS, losses
    adam, plain = (losses[-1] for _, losses in best.values())
    return Finding(
        ["Optimizer", "Learning rate", f"Training loss after {STEPS[-1]} steps"],
        rows,
        grade(plain - adam, 0.1, 0),
        f"{shown(adam)} against {shown(plain)}, each at its best rate",
        "The claim holds if AdamW's loss is lower by 0.1.",
        plot("Two optimizers from the same start", "step", f"training {LOSS}", best),
    )


def frequencies(run: Run) -> Finding:
    """The model first learns token frequencies"""
    train, steps = run.corpus.train, EARLY_STEPS
    x, distances, losses = some_training_text(run, 512)[0], [], []
    for model in models_at(steps, run, chapter().make_optimizer, lr=0.004):
        counts = train.bincount(minlength=model.cfg.vocab_size) / len(train)
        with evaluating(model):
            misplaced = model(x).softmax(dim=-1).sub_(counts).abs_().sum(dim=-1) / 2
        distances.append(misplaced.mean().item())
        losses.append(cross_entropy(model, *some_training_text(run, 2048)))
    closest = distances.index(min(distances))
    moments = {"Control: untrained": 0, "Closest to the counts": closest, "Control: later": -1}
    steps = steps[: len(distances)]
    near, moves_on = distances[closest] < 0.2, distances[-1] > distances[closest] + 0.1
    return Finding(
        ["", "Step", "Distance from the counts", "Training loss"],
        [(name, steps[i], f"{distances[i]:.2f}", f"{losses[i]:.2f}") for name, i in moments.items()]
        + [("The counts themselves", "", "0", f"{entropy_of_counts(run.corpus.ids):.2f}")],
        HOLDS if near and moves_on else PARTLY if distances[closest] < 0.4 else WRONG,
        f"at step {steps[closest]}, it is {distances[closest]:.2f} from the frequencies",
        "Distance runs from 0, for predicting exactly the text's token frequencies, to 1. "
        "The claim holds if it falls below 0.2 and then rises by 0.1.",
        plot(
            "How far are the early predictions from the text's token frequencies?",
            "step",
            "distance from the frequencies (0 is equal, 1 is disjoint)",
            {"a small model's predictions": (steps, distances)},
        ),
    )
