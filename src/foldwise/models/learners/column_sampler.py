"""Choosing the columns of each of `boost`'s trees."""

import numpy as np

# A gain counts for about a hundred trees, since the first trees' gains would otherwise decide every sample.
_GAIN_DECAY = 0.99


class ColumnSampler:
    """Samples `sample_size` columns without replacement.

    Args:
        feature_gains: Each column's total gain, which the grower updates in place.
        sample_size: The number of columns of a tree.
        focus: The fraction of the probability that is proportional to recent gain. The remainder is uniform.
    """

    def __init__(self, feature_gains: np.ndarray, sample_size: int, focus: float) -> None:
        self._feature_gains, self._sample_size, self._focus = feature_gains, sample_size, focus
        self._previous_gains, self._recent_gains = np.zeros((2, len(feature_gains)))

    def sample_columns(self, rng: np.random.Generator) -> np.ndarray:
        """Return the ascending indices of the next tree's columns, drawn with `rng`."""
        column_count = len(self._feature_gains)
        if not self._focus:
            return np.sort(rng.permutation(column_count)[: self._sample_size])
        self._recent_gains *= _GAIN_DECAY
        self._recent_gains += np.sqrt(self._feature_gains - self._previous_gains)
        self._previous_gains[:] = self._feature_gains
        shares = self._recent_gains / (self._recent_gains.sum() or 1)
        # The smallest exponential keys are a weighted sample without replacement (Efraimidis and Spirakis, 2006).
        keys = rng.standard_exponential(column_count) / ((1 - self._focus) / column_count + self._focus * shares)
        return np.sort(np.argpartition(keys, self._sample_size - 1)[: self._sample_size])
