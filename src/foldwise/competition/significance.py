"""A paired t interval for the difference between two runs, from their scores on the same blocks of rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_NORMAL_CRITICAL_VALUE = 1.959964
_T_SERIES_COEFFICIENTS = (2.37227, 2.82250, 2.55585, 1.58953)
_MIN_BLOCKS = 4


@dataclass(frozen=True)
class ScoreDifference:
    """The difference `value` between two scores, and the half-width `margin` of its 95% confidence interval."""

    value: float
    margin: float

    @classmethod
    def from_block_scores(
        cls, value: float, left_scores: Sequence[float | None], right_scores: Sequence[float | None]
    ) -> "ScoreDifference":
        """Return `value` with a margin from the blocks that have a score in both `left_scores` and `right_scores`."""
        pairs = zip(left_scores, right_scores, strict=True)
        differences = [left - right for left, right in pairs if left is not None and right is not None]
        block_count = len(differences)
        if block_count < _MIN_BLOCKS:
            return cls(value, math.inf)
        mean = sum(differences) / block_count
        variance = sum((difference - mean) ** 2 for difference in differences) / (block_count - 1)
        return cls(value, compute_t_critical_value(block_count - 1) * math.sqrt(variance / block_count))

    @property
    def is_clear(self) -> bool:
        """Whether the confidence interval excludes zero."""
        return abs(self.value) > self.margin


def compute_t_critical_value(degrees_of_freedom: int) -> float:
    """Return Student's 97.5% quantile by its series (Abramowitz and Stegun, 26.7.5), since scipy is slow to import."""
    terms = (coefficient / degrees_of_freedom**power for power, coefficient in enumerate(_T_SERIES_COEFFICIENTS, 1))
    return _NORMAL_CRITICAL_VALUE + sum(terms)
