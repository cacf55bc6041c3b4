"""Label smoothing."""

from torch import Tensor


def smoothed_loss(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """`logits` is (N, V) and `targets` is (N)."""
    log_probs = logits.log_softmax(dim=1)
    correct = log_probs.gather(1, targets[:, None])
    return -(1 - smoothing) * correct.mean() - smoothing * log_probs.mean()
