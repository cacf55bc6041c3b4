"""Perplexity."""

import math


def perplexity(loss: float) -> float:
    """`loss` is a mean cross-entropy."""
    return math.exp(loss) if loss < 700 else math.inf  # a float ends near e to the 709
