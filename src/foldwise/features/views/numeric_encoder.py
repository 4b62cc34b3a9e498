"""Imputing and standardizing number columns, a block of columns at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from foldwise.features.numeric_limits import MAX_MAGNITUDE, compress_extreme_values, iter_finite_groups

_get_fields = attrgetter("median", "minimum", "maximum", "mean", "std", "has_missing_indicator")


@dataclass(frozen=True)
class NumericEncoder:
    """Imputes a column with its median, clips extreme values to the training range, and standardizes it.

    Each field is a number or, for a block with a row for each column, an array of shape (columns, 1).
    """

    median: Any
    minimum: Any
    maximum: Any
    mean: Any
    std: Any
    has_missing_indicator: Any

    @classmethod
    def fit(cls, values: np.ndarray) -> "NumericEncoder":
        """Return the encoder of the one column `values`."""
        return cls(*(field.item() for field in _get_fields(cls.fit_block(values[None]))))

    @classmethod
    def fit_block(cls, block: np.ndarray) -> "NumericEncoder":
        """Return the encoder of the columns of `block`."""
        statistics = np.empty((5, len(block)))
        for indices, values in iter_finite_groups(block):
            finite = compress_extreme_values(values)
            minimums, maximums, stds = finite.min(axis=1), finite.max(axis=1), finite.std(axis=1)
            # The variance of tiny values underflows to 0.
            stds = np.where(minimums < maximums, np.where(stds > 0, stds, maximums - minimums), np.inf)
            statistics[:, indices] = np.median(finite, axis=1), minimums, maximums, finite.mean(axis=1), stds
        has_indicator = np.isnan(block).any(axis=1) & np.isfinite(block).any(axis=1)
        medians, minimums, maximums, means, stds = statistics[:, :, None]
        return cls(medians, minimums, maximums, means, stds, has_indicator[:, None])

    @classmethod
    def concatenate_encoders(cls, encoders: Iterable["NumericEncoder"]) -> "NumericEncoder":
        """Return the encoder of the columns of all `encoders`."""
        fields = zip(*map(_get_fields, encoders), strict=True)
        arrays = [np.vstack(parts) for parts in fields]
        return cls(*arrays) if arrays else cls.fit_block(np.empty((0, 1)))

    def select_columns(self, columns: slice) -> "NumericEncoder":
        """Return the encoder of some `columns` of a block."""
        return NumericEncoder(*(field[columns] for field in _get_fields(self)))

    def encode_values(self, values: np.ndarray, should_scale: bool) -> np.ndarray:
        """Return the imputed `values`, standardized if `should_scale`."""
        filled = values.astype(np.float64, copy=False)
        if not (np.abs(filled) < MAX_MAGNITUDE).all():
            filled = np.where(np.isnan(filled), self.median, compress_extreme_values(filled))
            np.clip(filled, self.minimum, self.maximum, out=filled, where=np.abs(filled) >= MAX_MAGNITUDE)
        return ((filled - self.mean) / self.std).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE) if should_scale else filled
