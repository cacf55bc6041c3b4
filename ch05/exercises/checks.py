"""What each exercise must do, tried on inputs that tell the usual mistakes apart."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from ch05.sampling import keep_top_p

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class Mistake(Exception):
    pass


def expect(condition: object, why_not: str) -> None:
    if not condition:
        raise Mistake(why_not)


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
    with Without("softmax", "log_softmax", "logsumexp", "cross_entropy"):
        got = [answer.cross_entropy(logits * scale, targets) for scale in (1, 1000)]
    wanted = F.cross_entropy(logits, targets)
    slips = {
        "That is the sum: take the mean.": wanted * 5,
        "The minus sign is missing.": -wanted,
        "Use the natural logarithm.": wanted / math.log(2),
    }
    compare("On five rows of logits", got[0], wanted, slips)
    expect(math.isfinite(got[1]), "Large logits overflow. Subtract each row's largest first.")
    compare("On large logits", got[1], F.cross_entropy(logits * 1000, targets))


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
        compare(f"As probabilities, on four rows at p={p}", got, keep_top_p(logits, p).softmax(-1))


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
        first, second, idle = (nn.Parameter(torch.ones(1)) for _ in range(3))
        first.grad, second.grad = torch.tensor([3.0]), torch.tensor([-4.0])
        answer.clip_gradients(iter([first, idle, second]), max_norm)
        return torch.cat([first.grad, second.grad])

    slips = {
        "Take all the gradients as one vector, so that its direction stays.": [1, -1],
        "Nothing changed. Work in place, and `parameters` can be read only once.": [3, -4],
    }
    compare("For the gradients 3 and -4, clipped to 1", clipped(1), [0.6, -0.8], slips)
    compare("Clipped to 10", clipped(10), [3, -4], {"A short gradient stays as it is.": [6, -8]})


def label_smoothing(answer: Any) -> None:
    logits, targets = torch.randn(6, 5, requires_grad=True), torch.randint(5, (6,))
    for smoothing in (0.2, 0.0, 0.7):
        with Without("cross_entropy"):
            got = answer.smoothed_loss(logits, targets, smoothing)
        wanted = F.cross_entropy(logits, targets, label_smoothing=smoothing)
        among_wrong = F.cross_entropy(logits, targets, label_smoothing=smoothing * 5 / 4)
        slips = {"The correct token gets a share too.": among_wrong, "Take the mean.": wanted * 6}
        compare(f"With smoothing {smoothing}", got, wanted, slips)
        expect(getattr(got, "requires_grad", False), "No gradient can flow through your loss.")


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


CHECKS = [
    *(cross_entropy, top_p, repetition_penalty, warm_up),
    *(clipping, label_smoothing, rms_norm, rotary),
]
EXERCISES = {f"e{number}_{check.__name__}": check for number, check in enumerate(CHECKS, start=1)}
