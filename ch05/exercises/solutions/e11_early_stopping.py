"""Early stopping."""


def should_stop(val_losses: list[float], patience: int) -> bool:
    best = val_losses.index(min(val_losses))
    return len(val_losses) - 1 - best >= patience
