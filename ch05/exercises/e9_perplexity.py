"""Perplexity.

Return the number of equally likely tokens that would leave a model as unsure as this loss says.
A model that has diverged can have a loss of 1,000: return math.inf then.

Then, in evaluation.py, put `from ch05.exercises.e9_perplexity import perplexity` in place of
its `perplexity`, and run python ch05/04_overfitting.py --quick
"""

import math

import torch


def perplexity(loss: float) -> float:
    """`loss` is a mean cross-entropy."""
    raise NotImplementedError  # yours to write
