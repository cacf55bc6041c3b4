"""Is a difference between two sides larger than the differences between their seeds?"""

import warnings
from statistics import mean
from typing import NamedTuple

BETTER, WORSE, CANNOT_TELL = "better", "worse", "cannot tell"
ROUNDING = 1e-4  # for when the seeds hardly differ, as in runs that learn nothing


class Difference(NamedTuple):
    mean: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        return BETTER if self.high < -ROUNDING else WORSE if self.low > ROUNDING else CANNOT_TELL

    def __str__(self) -> str:
        return f"{self.mean:+.3f} ({self.low:+.3f} to {self.high:+.3f})"


def difference(losses: list[float], baseline: list[float]) -> Difference:
    """With Welch's 95% interval. Pairing the seeds would give a verdict on mere rounding."""
    from scipy.stats import ttest_ind  # slow to import

    with warnings.catch_warnings(action="ignore"):  # that a side's seeds are all alike
        interval = ttest_ind(losses, baseline, equal_var=False).confidence_interval(0.95)
    return Difference(mean(losses) - mean(baseline), interval.low, interval.high)
