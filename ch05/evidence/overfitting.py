"""Claims about what the final weights have become."""

from ch05.evaluation import accuracy, token_losses, top_predictions
from ch05.evidence.finding import UNTESTED, Finding, Line, grade, plot
from ch05.loader import make_windows
from ch05.storage import Run
from ch05.text import evenly_spaced

TOKENS = 6144  # for each figure
SHIFTS = [0, 1, 2, 4, 8, 16, 32, 48, 64]


def confidence(run: Run) -> Finding:
    """Overfitting makes it confidently wrong"""
    x, y = evenly_spaced(run.validation_windows, TOKENS)
    rows, gaps = [], []
    lines: dict[str, Line] = {}
    for weights, label in (("best", "Control: best"), ("final", "Final")):
        top = top_predictions(model := run.model_with(weights), x)
        sure, right = (-token_losses(model, x, top)).exp(), (top == y).float()
        wrong_though_sure = ((sure > 0.5) & (right == 0)).float().mean()
        rows.append((label, *(f"{v:.1%}" for v in (sure.mean(), right.mean(), wrong_though_sure))))
        gaps.append(100 * (sure - right).mean().item())
        tenths = (sure * 10).long().clamp(max=9)
        bins = [tenths == tenth for tenth in range(10) if (tenths == tenth).sum() >= 10]
        lines[f"{weights} weights"] = (
            [sure[within].mean().item() for within in bins],
            [right[within].mean().item() for within in bins],
        )
    lines["as sure as it is right"] = [0, 1], [0, 1]
    summary = f"confidence exceeds accuracy by {gaps[1]:.1f} points, up from {gaps[0]:.1f}"
    overfitted = run.history[-1].val_loss > run.best.val_loss + 0.05
    return Finding(
        ["Weights, on validation", "Confidence", "Accuracy", "Over 50% sure, and wrong"],
        rows,
        grade(gaps[1] - gaps[0], 3, 1) if overfitted else UNTESTED,
        summary if overfitted else "the final weights are not clearly worse than the kept ones",
        "Confidence is the probability that it gives its top guess. The claim holds if its lead "
        "over accuracy grows by 3 percentage points after the best step.",
        plot(
            "Is the model right as often as it is sure? On validation text",
            "probability that it gives its top token",
            "share of those tokens that are right",
            lines,
        ),
    )


def memory(run: Run) -> Finding:
    """Its memory holds only at the windows it trained on"""
    model, length, train = run.model_with("final"), run.settings.context_length, run.corpus.train
    tokens = TOKENS if run.settings.preset != "gpt2" else TOKENS // 3
    shifts = [shift for shift in SHIFTS if len(train) - shift > length]
    scores = [
        accuracy(model, *evenly_spaced(make_windows(train[s:], length), tokens)) for s in shifts
    ]
    unseen = accuracy(model, *evenly_spaced(run.validation_windows, TOKENS))
    lead = scores[0] - unseen
    kept = (min(scores) - unseen) / max(lead, 1e-9)
    return Finding(
        ["Windows shifted by", "Accuracy of the final weights"],
        [(shift, f"{score:.1%}") for shift, score in zip(shifts, scores, strict=True)]
        + [("Control: validation", f"{unseen:.1%}")],
        grade(1 - kept, 0.75, 0.25) if lead > 0.05 else UNTESTED,
        f"{scores[0]:.0%} in place, {min(scores):.0%} at the worst shift, {unseen:.0%} unseen",
        "It guesses better on training windows than on unseen text. The claim holds if shifting "
        "the windows takes away three quarters of that lead, and in part if a quarter.",
        plot(
            "What the final model remembers when the windows move",
            f"tokens by which the {length}-token windows are shifted",
            "share of next tokens guessed right",
            {"training text": (shifts, scores)},
            {"validation": unseen},
        ),
    )
