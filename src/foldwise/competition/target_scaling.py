"""Standardizing a regression target whose offset or unit would defeat float32 labels and absolute tolerances."""

from dataclasses import dataclass

import numpy as np

from foldwise.competition.losses import average_rows
from foldwise.storage.columns import sample_evenly, to_numpy_index

_SAMPLE_ROW_COUNT = 10_000
# float32 has 24 bits, so at this ratio of offset to spread it resolves the spread into about 10,000 steps.
_MAX_OFFSET_RATIO = 1_000
# Beyond this, sums of squares approach the end of the float32 range.
_MAX_STD = 1e12
_MIN_CORRELATION = 0.05


@dataclass(frozen=True)
class TargetScaler:
    """The map `(y - offset) / scale`. The default is the identity."""

    offset: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, y: np.ndarray, can_shift: bool, can_scale: bool, min_std: float) -> "TargetScaler":
        """Return the scaler for the 1-D targets `y`. It is the identity unless they would lose precision.

        Args:
            y: The training targets.
            can_shift: Whether a large offset may be subtracted.
            can_scale: Whether the targets may be divided by their standard deviation.
            min_std: The smallest standard deviation that is left unscaled.
        """
        std = float(y.std())
        offset = _compute_large_offset(y) if can_shift else 0.0
        should_scale = can_scale and (0 < std < min_std or std > _MAX_STD)
        return cls(offset, std if should_scale else 1.0)

    @classmethod
    def fit_to_scores(cls, scores: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> "TargetScaler":
        """Return the scaler that restores `scores` of any scale to that of the targets `y`, and keeps their order.

        It is the least squares line under `weights`, with a positive slope. `scores` and `y` have shape (rows, 1).
        """
        pairs, slope = np.hstack([scores, y], dtype=np.float64), 1.0
        means = average_rows(pairs, weights)
        if np.ptp(pairs, axis=0).all():
            score_std, target_std = np.sqrt(average_rows(np.square(pairs - means), weights))
            correlation = average_rows((pairs - means).prod(axis=1), weights) / (score_std * target_std)
            slope = float(max(correlation, _MIN_CORRELATION) * target_std / score_std)
        return cls(float(means[1] - slope * means[0]), slope)

    def transform_targets(self, y: np.ndarray) -> np.ndarray:
        """Return `y` on the scale that a learner is fitted on."""
        return y if self == TargetScaler() else (y - self.offset) / self.scale

    def restore_predictions(self, predictions: np.ndarray) -> np.ndarray:
        """Return a learner's `predictions` on the scale of the target."""
        return predictions if self == TargetScaler() else self.offset + self.scale * np.asarray(predictions, np.float64)


def has_large_offset(targets: np.ndarray) -> bool:
    """Return whether float32 would blur a column of `targets`, which has shape (rows, outputs). NaN is ignored."""
    return any(_compute_large_offset(column) for column in targets.T)


def _compute_large_offset(y: np.ndarray) -> float:
    """Return the median of `y` if it is large against the spread of `y`, and otherwise 0."""
    sample = y[to_numpy_index(sample_evenly(len(y), _SAMPLE_ROW_COUNT))]
    sample = sample[~np.isnan(sample)].astype(np.float64)
    if not len(sample):
        return 0.0
    low, median, high = np.quantile(sample, [0.1, 0.5, 0.9])
    spread = (high - low) / 2.5 or np.nanstd(y)
    return float(median) if 0 < _MAX_OFFSET_RATIO * spread < abs(median) else 0.0
