"""The effect of one categorical variable on each series, pooled over the series that share keys."""

import itertools
from dataclasses import dataclass

import numpy as np

from foldwise.models.forecasting.arrays import sum_by_group
from foldwise.storage.columns import sample_evenly, to_numpy_index

# Multiples of a typical code's total weight, so the shrinkage factors are about 1, 0.9, 0.75, 0.5, 0.25 and 0.1.
_PENALTIES = (0.01, 0.1, 0.33, 1.0, 3.0, 9.0)
_UNVALIDATED_PENALTY = 1.0
_MIN_UNVALIDATED_GROUP_SIZE = 10
_MAX_VALIDATION_CELLS = 150_000
# Under the heavy-tailed prior, the penalty is halved for a mean of this many times the mean square.
_HEAVY_TAIL_THRESHOLD = 10


@dataclass(frozen=True)
class _Shrinkage:
    """A ridge `penalty` that fades for means whose square exceeds `threshold`, as under a heavy-tailed prior."""

    penalty: float
    threshold: float

    def shrink_means(self, sums: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Return the shrunken quotients of `sums` and their total weights `totals`."""
        if np.isinf(self.threshold):
            return sums / (totals + self.penalty)
        return sums / (totals + self.penalty / (1 + np.square(sums / (totals + 0.1 * self.penalty)) / self.threshold))


def estimate_effects(
    sums: np.ndarray, totals: np.ndarray, groupings: list[np.ndarray], bandwidth: float, is_speculative: bool
) -> np.ndarray | None:
    """Return the effect of each code on each series, or None if it predicts nothing.

    The groupings take turns to explain what the earlier ones left. Each group's mean residual is shrunk towards 0, by
    the penalty that best predicts each block of time from the other blocks. An event that happened once therefore
    does not become a season, however many series it affected.

    Args:
        sums: The weighted sum of the residuals, with shape (series, blocks, codes). It is modified.
        totals: The sum of their weights, with the same shape.
        groupings: Each series' code in each grouping, coarsest first.
        bandwidth: The standard deviation, in codes, of a circular Gaussian kernel that smooths the effects.
        is_speculative: Whether most such variables have no effect, so that a gain must exceed its standard error.
    """
    kernel = _create_kernel(sums.shape[2], bandwidth) if bandwidth else None
    effects = None
    for groups in groupings:
        is_identity = groups.max() + 1 == len(groups) and (np.diff(groups) > 0).all()
        group_sums, group_totals = (array if is_identity else sum_by_group(array, groups) for array in (sums, totals))
        if not (shrinkage := _select_shrinkage(group_sums, group_totals, kernel, is_speculative)):
            continue
        smoothed = [_smooth_codes(array.sum(axis=1), kernel) for array in (group_sums, group_totals)]
        update = shrinkage.shrink_means(*smoothed)[groups]
        sums -= totals * update[:, None]
        effects = update if effects is None else effects + update
    return effects


def estimate_unvalidated_effects(
    sums: np.ndarray, totals: np.ndarray, groupings: list[np.ndarray], bandwidth: float
) -> np.ndarray | None:
    """Return effects for a history of only one cycle, with the arguments of `estimate_effects`.

    No other cycle can confirm them, so only what many series share is kept, and it is shrunk by a fixed factor.
    """
    kernel = _create_kernel(sums.shape[2], bandwidth) if bandwidth else None
    sums, totals, effects = sums.sum(axis=1), totals.sum(axis=1), None
    for groups in groupings:
        if len(groups) < _MIN_UNVALIDATED_GROUP_SIZE * (groups.max() + 1):
            continue
        group_sums, group_totals = (_smooth_codes(sum_by_group(array, groups), kernel) for array in (sums, totals))
        if group_totals.any():
            penalty = _UNVALIDATED_PENALTY * float(np.median(group_totals[group_totals > 0]))
            update = (group_sums / (group_totals + penalty))[groups]
            sums -= totals * update
            effects = update if effects is None else effects + update
    return effects


def _select_shrinkage(
    sums: np.ndarray, totals: np.ndarray, kernel: np.ndarray | None, is_speculative: bool
) -> _Shrinkage | None:
    """Return the shrinkage with the lowest leave-one-block-out squared error, or None if no effect is as good."""
    sample = to_numpy_index(sample_evenly(len(sums), max(_MAX_VALIDATION_CELLS // sums[0].size, 1)))
    sums, totals = sums[sample], totals[sample]
    other_sums, other_totals = (
        _smooth_codes(array.sum(axis=1, keepdims=True) - array, kernel) for array in (sums, totals)
    )
    is_predicted = (totals > 0) & (other_totals > 1e-4 * totals)
    if not is_predicted.any():
        return None
    blocks = np.nonzero(is_predicted)[1] if is_speculative else None
    sums, totals, other_sums, other_totals = (array[is_predicted] for array in (sums, totals, other_sums, other_totals))
    unit = float(np.median(other_totals))
    mean_square = float((np.square(other_sums) / other_totals).sum() / other_totals.sum())
    best_gain, best_shrinkage = 0.0, None
    thresholds = [np.inf, _HEAVY_TAIL_THRESHOLD * mean_square] if kernel is None and mean_square > 1e-12 else [np.inf]
    for threshold, penalty in itertools.product(thresholds, _PENALTIES):
        shrinkage = _Shrinkage(penalty * unit, threshold)
        effects = shrinkage.shrink_means(other_sums, other_totals)
        gains = effects * (2 * sums - totals * effects)
        gain = float(gains.sum())
        if blocks is not None:
            block_gains = np.bincount(blocks, gains)
            gain -= block_gains.std() * len(block_gains) ** 0.5
        if gain > best_gain:
            best_gain, best_shrinkage = gain, shrinkage
    return best_shrinkage


def _create_kernel(code_count: int, bandwidth: float) -> np.ndarray:
    distances = np.abs(np.arange(code_count)[:, None] - np.arange(code_count))
    distances = np.minimum(distances, code_count - distances) / bandwidth
    return np.where(distances < 3, np.exp(-0.5 * np.square(distances)), 0).astype(np.float32)


def _smooth_codes(values: np.ndarray, kernel: np.ndarray | None) -> np.ndarray:
    return values if kernel is None else (values.reshape(-1, len(kernel)) @ kernel).reshape(values.shape)
