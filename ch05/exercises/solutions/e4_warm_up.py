"""Warm-up and cosine decay."""

import math


def lr_share(step: int, warm_up: int, total: int) -> float:
    if step < warm_up:
        return (step + 1) / warm_up
    progress = min(1, (step - warm_up) / (total - warm_up))
    return (1 + math.cos(math.pi * progress)) / 2
