"""Keeping the distinct values of a numeric column distinct in float32, for learners that need only their order."""

from dataclasses import dataclass

import numpy as np

from foldwise.features.numeric_limits import compress_extreme_values
from foldwise.storage.columns import Frame, sample_evenly, to_numpy_index

_SAMPLE_ROW_COUNT = 2_048
_MAX_KNOT_COUNT = 1 << 16
_MIN_OFFSET = 1e6
# In such a sample, continuous values collide by chance less than a tenth as often.
_MAX_MERGED_FRACTION = 0.02
# scikit-learn's trees do not split between values that are closer than this.
SKLEARN_TREE_RESOLUTION = 1e-7


@dataclass(frozen=True)
class RankEncoder:
    """Maps a number to its rank among the sorted `knots`, interpolating linearly between them. NaN is kept."""

    knots: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> "RankEncoder":
        distinct = np.unique(compress_extreme_values(values[~np.isnan(values)]))
        return cls(distinct[to_numpy_index(sample_evenly(len(distinct), _MAX_KNOT_COUNT))].astype(np.float64))

    def encode_values(self, values: np.ndarray) -> np.ndarray:
        return np.interp(compress_extreme_values(values), self.knots, np.arange(len(self.knots)))


def compute_offset(values: np.ndarray) -> float:
    """Return the offset to subtract so that float32 distinguishes large, close `values`, such as timestamps."""
    minimum = float(np.fmin.reduce(values, initial=np.inf))
    return minimum if _MIN_OFFSET < minimum < np.inf else 0.0


def list_imprecise_candidates(frame: Frame, names: list[str], resolution: float = 0.0) -> list[str]:
    """Return those of `names` for which, on `frame`, `compute_offset` or `loses_precision` may be other than 0."""
    sample, candidates = frame.spread(_SAMPLE_ROW_COUNT), []
    for group in sample.split_names(names):
        ordered = np.sort(sample.read_block(group), axis=1)
        with np.errstate(over="ignore", invalid="ignore"):
            is_merged = (ordered[:, 1:] > ordered[:, :-1]) & (np.diff(ordered.astype(np.float32)) <= resolution)
        may_have_offset = ~(ordered[:, :1] <= _MIN_OFFSET).any(axis=1)
        candidates += [group[index] for index in np.flatnonzero(is_merged.any(axis=1) | may_have_offset)]
    return candidates


def loses_precision(values: np.ndarray, offset: float = 0.0, resolution: float = 0.0) -> bool:
    """Return whether casting `values - offset` to float32 merges distinct values in more than a few rows.

    Values that end up at most `resolution` apart count as merged.
    """
    if values.dtype != np.float64 and not resolution:
        return False
    sample = values[to_numpy_index(sample_evenly(len(values), _SAMPLE_ROW_COUNT))].astype(np.float64)
    distinct, counts = np.unique(sample[np.abs(sample) < 1e30], return_counts=True)
    # Values that differ only by rounding error, such as 0.1 + 0.2 and 0.3, are meant to be equal.
    is_real_gap = np.diff(distinct) > np.minimum(1e-13 * np.abs(distinct[1:]), 0.5)
    is_merged = is_real_gap & (np.diff((distinct - offset).astype(np.float32)) <= resolution)
    return bool(np.minimum(counts[1:], counts[:-1])[is_merged].sum() > _MAX_MERGED_FRACTION * counts.sum())
