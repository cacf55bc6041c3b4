"""What each exercise must do, tried on inputs that tell the usual mistakes apart."""

import copy
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ch05.gpt import GPT, GPTConfig, batch_loss

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class Mistake(Exception):
    pass


def expect(condition: object, why_not: str) -> None:
    if not condition:
        raise Mistake(why_not)


def expect_gradient(loss: Any) -> None:
    expect(getattr(loss, "requires_grad", False), "No gradient can flow. Keep your loss a tensor.")


def is_close(got: Any, wanted: Any) -> bool:
    got, wanted = torch.as_tensor(got).double(), torch.as_tensor(wanted).double()
    return got.shape == wanted.shape and torch.allclose(got, wanted, rtol=1e-4, atol=1e-5)


def brief(value: Any) -> str:
    numbers = torch.as_tensor(value).flatten().tolist()
    return ", ".join(f"{number:.4g}" for number in numbers[:6]) + (", ..." * (len(numbers) > 6))


def compare(case: str, got: Any, wanted: Any, slips: Mapping[str, Any] | None = None) -> None:
    """`slips` are the results of known mistakes, each under the hint that it earns."""
    expect(got is not None, f"{case}, you returned nothing.")
    shapes = [tuple(torch.as_tensor(value).shape) for value in (got, wanted)]
    expect(shapes[0] == shapes[1], f"{case}, your result has shape {shapes[0]}, not {shapes[1]}.")
    hint = next((f" {hint}" for hint, slip in (slips or {}).items() if is_close(got, slip)), "")
    expect(is_close(got, wanted), f"{case}, you get {brief(got)} and not {brief(wanted)}.{hint}")


class Without(TorchFunctionMode):
    def __init__(self, *names: str) -> None:
        super().__init__()
        self.names = names

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        expect(func.__name__ not in self.names, f"Do it by hand, without {func.__name__}.")
        return func(*args, **(kwargs or {}))


def cross_entropy(answer: Any) -> None:
    logits, targets = torch.randn(5, 7), torch.randint(7, (5,))
    shifted = logits + 1000 * torch.arange(5)[:, None]  # which softmax ignores
    with Without("softmax", "log_softmax", "logsumexp", "cross_entropy"):
        got = [answer.cross_entropy(z, targets) for z in (logits, shifted, logits * 1000)]
    wanted = F.cross_entropy(logits, targets)
    slips = {
        "That is the sum: take the mean.": wanted * 5,
        "The minus sign is missing.": -wanted,
        "Use the natural logarithm.": wanted / math.log(2),
    }
    compare("On five rows of logits", got[0], wanted, slips)
    expect(math.isfinite(got[1]), "Large logits overflow. Subtract each row's own largest first.")
    compare("On large logits", got[1], F.cross_entropy(shifted, targets))
    expect(
        math.isfinite(got[2]),
        "A tiny probability rounds to 0, whose log is -inf. Use log(exp(a) / b) = a - log(b).",
    )
    compare("On logits far apart", got[2], F.cross_entropy(logits * 1000, targets))
    expect_gradient(answer.cross_entropy(logits.requires_grad_(), targets))


def top_p(answer: Any) -> None:
    logits = torch.tensor([[0.15, 0.5, 0.05, 0.3]]).log()
    slips = {
        "The token that takes the total past p stays too.": [[0, 1, 0, 0]],
        "Put the tokens back in their places after sorting.": [[1, 1, 0, 0]],
        "A token is ruled out by a logit of -inf, not of 0.": [[1, 1, 1, 1]],
    }
    kept = answer.keep_top_p(logits.clone(), 0.6)
    expect(kept is not None, "You returned nothing.")
    compare("Of 0.15, 0.5, 0.05, 0.3 at p=0.6 (1 is kept)", kept > -math.inf, [[0, 1, 0, 1]], slips)
    logits = 2 * torch.randn(4, 30)
    for p in (0.01, 0.5, 0.9, 1):
        got = answer.keep_top_p(logits.clone(), p).softmax(dim=-1)
        probs = logits.double().softmax(dim=-1)
        likelier = (probs[:, None, :] * (probs[:, None, :] > probs[:, :, None])).sum(dim=-1)
        wanted = logits.masked_fill(likelier >= p, -math.inf).softmax(dim=-1)
        compare(f"As probabilities, on four rows at p={p}", got, wanted)


def repetition_penalty(answer: Any) -> None:
    logits, idx = torch.tensor([[4.0, -4.0, 1.0]]), torch.tensor([[0, 1, 0]])
    slips = {
        "Dividing a negative logit makes its token more likely.": [[2, -2, 1]],
        "A token that occurs twice is penalized once.": [[1, -8, 1]],
    }
    case = "For logits 4, -4, 1 after the tokens 0, 1, 0 with a penalty of 2"
    compare(case, answer.penalize(logits, idx, 2.0), [[2, -8, 1]], slips)
    got = answer.penalize(torch.full((2, 2), 3.0), torch.tensor([[0], [1]]), 1.5)
    slips = {"Each row has its own tokens.": [[2, 2], [2, 2]]}
    compare("For two rows of logits 3, 3 after the tokens 0 and 1", got, [[2, 3], [3, 2]], slips)


def warm_up(answer: Any) -> None:
    cases: list[tuple[int, tuple[int, int], float, dict[str, float]]] = [
        (0, (10, 110), 0.1, {"The first step would learn nothing: start at 1 / warm_up.": 0}),
        (9, (10, 110), 1, {}),
        (10, (10, 110), 1, {"The cosine starts where the warm-up ends.": 0.97975}),
        (35, (10, 110), 0.85355, {"That is a straight line, not a cosine.": 0.75}),
        (110, (10, 110), 0, {}),
        (160, (10, 110), 0, {"Past the end it must not rise again.": 0.5}),
        (1, (4, 10), 0.5, {}),
        (6, (4, 10), 0.75, {}),
    ]
    for step, shape, wanted, slips in cases:
        case = "At step {} with a warm-up of {} and a total of {}".format(step, *shape)
        compare(case, answer.lr_share(step, *shape), wanted, slips)


def clipping(answer: Any) -> None:
    def clipped(max_norm: float) -> Tensor:
        first, second, idle = (nn.Parameter(torch.ones(2)) for _ in range(3))
        first.grad, second.grad = torch.tensor([1.0, 2.0]), torch.tensor([2.0, -4.0])
        answer.clip_gradients(iter([first, idle, second]), max_norm)
        return torch.cat([first.grad, second.grad])

    whole, each = torch.tensor([1.0, 2, 2, -4]), torch.tensor([5.0, 5, 20, 20]).sqrt()
    slips = {
        "Take all the gradients as one vector, so that its direction stays.": whole / each,
        "The length is the root of the sum of all squares, not a sum of lengths.": whole / 45**0.5,
        "Add up the squares of all the elements, to one number.": whole / each[[0, 2, 0, 2]],
        "Take the square root of the sum of squares.": whole / 25,
        "Do not clamp each element, which turns the vector.": whole.sign(),
        "Nothing changed. Work in place, and `parameters` can be read only once.": whole,
    }
    compare("For the gradients (1, 2) and (2, -4), clipped to 1", clipped(1), whole / 5, slips)
    compare("Clipped to 10", clipped(10), whole, {"A short gradient stays as it is.": whole * 2})
    slips = {"Its length must become max_norm.": whole / 5}
    compare("Clipped to 2", clipped(2), whole / 2.5, slips)


def label_smoothing(answer: Any) -> None:
    logits, targets = torch.randn(6, 5, requires_grad=True), torch.randint(5, (6,))
    for smoothing in (0.2, 0.0, 0.7):
        with Without("cross_entropy"):
            got = answer.smoothed_loss(logits, targets, smoothing)
        wanted = F.cross_entropy(logits, targets, label_smoothing=smoothing)
        among_wrong = F.cross_entropy(logits, targets, label_smoothing=smoothing * 5 / 4)
        slips = {"The correct token gets a share too.": among_wrong, "Take the mean.": wanted * 6}
        compare(f"With smoothing {smoothing}", got, wanted, slips)
        expect_gradient(got)


def rms_norm(answer: Any) -> None:
    layer, x = answer.RMSNorm(8), torch.randn(2, 3, 8) + 2
    slips = {
        "That is LayerNorm: do not subtract the mean.": F.layer_norm(x, [8]),
        "Take the mean of the squares, not their sum.": F.normalize(x, dim=-1),
    }
    compare("On a batch", layer(x), F.rms_norm(x, [8], eps=1e-5), slips)
    compare("On tiny values, where eps counts", layer(x / 999), F.rms_norm(x / 999, [8], eps=1e-5))
    shapes = [tuple(parameter.shape) for parameter in layer.parameters()]
    expect(shapes == [(8,)], "It should learn one thing: an nn.Parameter of emb_dim weights.")
    weight = nn.init.normal_(next(layer.parameters()))
    compare("With other weights", layer(x), F.rms_norm(x, [8], weight, eps=1e-5))


def rotary(answer: Any) -> None:
    for shape in ((2, 3, 5, 8), (1, 2, 9, 4)):
        x, (T, D) = torch.randn(shape), shape[2:]
        turns = (1j * torch.arange(T)[:, None] * 10000 ** (-torch.arange(0, D, 2) / D)).exp()
        points = torch.complex(x[..., 0::2], x[..., 1::2])
        halves = torch.complex(*x.chunk(2, dim=-1)) * turns
        slips = {
            "Pair neighbours, not the two halves.": torch.cat([halves.real, halves.imag], dim=-1),
            "You turn clockwise.": torch.view_as_real(points / turns).flatten(-2),
        }
        got, wanted = answer.rotate(x.clone()), torch.view_as_real(points * turns).flatten(-2)
        expect(getattr(got, "shape", None) == x.shape, "The result must be shaped like x.")
        compare("At position 0, which does not turn", got[..., 0, :], x[..., 0, :])
        later = {hint: slip[..., 1:, :] for hint, slip in slips.items()}
        compare("From position 1 on", got[..., 1:, :], wanted[..., 1:, :], later)


def perplexity(answer: Any) -> None:
    slips = {"The loss is a natural logarithm.": 2 ** math.log(4), "The sign is wrong.": 0.25}
    got = answer.perplexity(math.log(4))
    compare("For a fair choice among four, with a loss of ln 4", got, 4, slips)
    compare("For a loss of 10.82", answer.perplexity(10.82), math.exp(10.82))
    try:
        compare("For a loss of 1,000", answer.perplexity(1000.0), math.inf)
    except OverflowError:
        raise Mistake("math.exp raises an error for a loss of 1,000. Return math.inf.") from None


def training_step(answer: Any) -> None:
    start, (x, y) = GPT(GPTConfig(11, 4, 8, 1, 1, dropout=0)), torch.randint(11, (2, 3, 4))

    def after_two(step: Callable[..., Any]) -> tuple[Tensor, Any]:
        model = copy.deepcopy(start)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        losses = [step(model, optimizer, x, y) for _ in range(2)]
        return model.head.weight.detach(), losses[1]

    def ours(model: GPT, optimizer: Any, x: Tensor, y: Tensor, clears: bool = True) -> Tensor:
        if clears:
            optimizer.zero_grad()
        (loss := batch_loss(model, x, y)).backward()
        optimizer.step()
        return loss

    never_cleared, _ = after_two(partial(ours, clears=False))
    slips = {
        "No weight moved: zero_grad, backward and step go in that order.": start.head.weight,
        "The first step's gradients are still there in the second.": never_cleared,
    }
    (weights, loss), (wanted, wanted_loss) = after_two(answer.training_step), after_two(ours)
    compare("For the head's weights after two steps", weights, wanted, slips)
    compare("For the second step's loss", loss, wanted_loss)
    expect(isinstance(loss, Tensor), "Return the loss as a tensor.")


def early_stopping(answer: Any) -> None:
    for losses, patience, wanted, hint in [
        ([6.0], 2, False, "There have not been two evaluations since the best."),
        ([6.0, 5.0, 4.0], 2, False, "It is still improving."),
        ([6.0, 5.0, 5.5], 2, False, "Only one evaluation has failed."),
        ([6.0, 5.0, 5.5, 5.6], 2, True, "Two have failed."),
        ([6.0, 5.0, 5.6, 5.5], 2, True, "Compare with the lowest loss, not with the one before."),
        ([6.0, 5.0, 5.0, 5.0], 2, True, "An equal loss is no improvement."),
        ([5.0, 5.5, 4.0, 4.5], 2, False, "A new lowest loss starts the count again."),
        ([4.0, 5.0, 5.5, 5.2, 5.1], 3, True, "More than three have failed."),
    ]:
        got, case = answer.should_stop(losses, patience), f"{losses} with a patience of {patience}"
        expect(got == wanted, f"For {case}, you return {got}. {hint}")


def temperature(answer: Any) -> None:
    logits = torch.tensor([[2.0, 1.0, 0.1], [-1.0, 0.0, 3.0]])
    for heat in (0.5, 2.0):
        got = answer.apply_temperature(logits.clone(), heat)
        expect(got is not None, "You returned nothing.")
        slips = {
            "Divide, do not multiply.": (logits * heat).softmax(-1),
            "Return logits: softmax comes later.": (logits / heat).softmax(-1).softmax(-1),
            "Softmax ignores a number that is added to all.": logits.softmax(-1),
        }
        compare(f"After softmax at {heat}", got.softmax(-1), (logits / heat).softmax(-1), slips)


def top_k(answer: Any) -> None:
    logits = torch.tensor([[1.0, 4.0, -2.0, 3.0], [9.0, 6.0, 8.0, 7.0]])
    kept = answer.keep_top_k(logits.clone(), 2)
    expect(kept is not None, "You returned nothing.")
    slips = {
        "The k-th highest stays too.": [[0, 1, 0, 0], [1, 0, 0, 0]],
        "A token is ruled out by a logit of -inf.": [[1] * 4] * 2,
        "Each row is on its own.": [[0, 0, 0, 0], [1, 0, 1, 0]],
        "Keep the tokens in their places.": [[1, 1, 0, 0]] * 2,
    }
    compare("For k=2 (1 is kept)", kept > -math.inf, [[0, 1, 0, 1], [1, 0, 1, 0]], slips)
    compare("For the logits that are kept", kept[kept > -math.inf], [4, 3, 9, 8])
    try:
        compare("For k=9", answer.keep_top_k(logits.clone(), 9), logits)
    except (RuntimeError, IndexError):
        raise Mistake("It fails when k is more than V.") from None


# The chapter's own come first.
CHECKS = {1: cross_entropy, 9: perplexity, 10: training_step, 11: early_stopping, 12: temperature}
CHECKS |= {13: top_k, 2: top_p, 3: repetition_penalty, 4: warm_up, 5: clipping}
CHECKS |= {6: label_smoothing, 7: rms_norm, 8: rotary}
EXERCISES = {f"e{number}_{check.__name__}": check for number, check in CHECKS.items()}
