"""Steps that bin, scale, clip and round numeric columns, or filter their outliers."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from foldwise.features.bins import compute_bin_codes, compute_bin_edges
from foldwise.features.numeric_limits import compress_extreme_values, iter_finite_groups
from foldwise.features.step import MATRIX_WIDTH_FACTOR, NUMERIC_ROLES, FittedStep, Outputs, Step, create_row_filter
from foldwise.storage.column_chunks import CategoryCodes
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import pl

_MAX_QUANTILE_COUNT = 1_001
_MAX_Z_SCORE = 100.0


class ColumnwiseStep(FittedStep):
    """A step that fits and transforms each column independently."""

    suffix: str = ""
    """Appended to the output name, which keeps the original column too."""

    default_columns = ["number"]
    roles = NUMERIC_ROLES

    def fit_column(self, values: np.ndarray) -> Any:
        """Return the state of one column, from its finite `values`."""
        raise NotImplementedError

    def fit_columns(self, matrix: np.ndarray) -> Iterable[Any]:
        """Return the state of several columns, from a `matrix` with a row of finite values for each."""
        return map(self.fit_column, matrix)

    def transform_column(self, values: np.ndarray, state: Any) -> Any:
        """Return the output for a chunk of `values`, which may be NaN or infinite, given the column's `state`."""
        raise NotImplementedError

    def fit(self, frame: Frame) -> dict[str, Any]:
        return dict(zip(self.columns, _fit_in_blocks(frame, self.columns, self.fit_columns), strict=True))

    def transform(self, frame: Frame, state: Any) -> Outputs:
        outputs = self._map_columns(lambda name: self.transform_column(frame.values(name), state[name]), frame)
        return {name + self.suffix: values for name, values in outputs.items()}


class Bins(ColumnwiseStep):
    """Discretize numeric columns into categories."""

    method: Literal["quantile", "width", "log"] = "quantile"
    """Equal-frequency bins, equal-width bins, or equal-width bins after a signed logarithm."""
    bins: int = Field(16, ge=2, le=10_000)
    """The maximum number of bins."""
    edges: list[float] | None = None
    """Explicit inclusive upper edges, instead of `method` and `bins`."""

    def fit_column(self, values: np.ndarray) -> np.ndarray:
        if self.edges is not None:
            return np.unique(self.edges)
        if self.method == "quantile":
            return compute_bin_edges(values, self.bins)
        if self.method == "width":
            return np.unique(np.linspace(values.min(), values.max(), self.bins + 1)[1:-1])
        edges = np.linspace(_compute_signed_log(values.min()), _compute_signed_log(values.max()), self.bins + 1)[1:-1]
        return np.unique(np.sign(edges) * np.expm1(np.abs(edges)))

    def transform_column(self, values: np.ndarray, state: np.ndarray) -> CategoryCodes:
        labels = [None, *(f"up to {edge:.12g}" for edge in state), "higher"]
        return CategoryCodes(compute_bin_codes(values, state), pl.Series(labels))


class Scale(ColumnwiseStep):
    """Rescale numeric columns."""

    method: Literal["zscore", "rank", "normal", "log", "sqrt"] = "zscore"
    """`rank` maps to the range 0 to 1, and `normal` to a standard normal distribution (RankGauss). `log`, which is
    log(1 + abs(x)), and `sqrt` keep the sign."""

    def fit_column(self, values: np.ndarray) -> Any:
        if self.method in ("rank", "normal"):
            return _compute_empirical_cdf(values)
        return values.mean(), values.std() or 1.0

    def transform_column(self, values: np.ndarray, state: Any) -> np.ndarray:
        if self.method == "log":
            return _compute_signed_log(values)
        if self.method == "sqrt":
            return np.sign(values) * np.sqrt(np.abs(values))
        if self.method == "zscore":
            return (values - state[0]) / state[1]
        ranks = np.where(np.isnan(values), np.nan, np.interp(values, *state))
        if self.method == "rank":
            return ranks
        from scipy.special import ndtri

        return ndtri(ranks)


class Clip(ColumnwiseStep):
    """Clip numeric columns at fixed bounds or at quantiles (winsorization)."""

    low: float | None = None
    """The lower bound."""
    high: float | None = None
    """The upper bound."""
    quantile: float | None = Field(None, gt=0, lt=0.5)
    """The fraction of values to clip in each tail that has no fixed bound."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low is None and self.high is None and self.quantile is None:
            raise ValueError("set 'low', 'high' or 'quantile'.")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError(f"low={self.low} must not exceed high={self.high}.")
        return self

    def fit_columns(self, matrix: np.ndarray) -> Iterable[tuple[float, float]]:
        bounds: Any = [(-np.inf, np.inf)] * len(matrix)
        if self.quantile:
            bounds = np.quantile(matrix, [self.quantile, 1 - self.quantile], axis=1).T
        for low, high in bounds:
            yield low if self.low is None else self.low, high if self.high is None else self.high

    def transform_column(self, values: np.ndarray, state: Any) -> np.ndarray:
        return np.clip(values, *state)


class Round(Step):
    """Add rounded copies of numeric columns, as `COLUMN_round_N`."""

    decimals: list[int] = [0]
    """The numbers of decimal places. -2 rounds to hundreds."""

    default_columns = ["number"]
    roles = ("number",)

    def transform(self, frame: Frame, state: Any) -> Outputs:
        pairs = itertools.product(self.columns, self.decimals)
        return {f"{name}_round_{decimals}": frame.values(name).round(decimals) for name, decimals in pairs}


class Digits(Step):
    """Add individual decimal digits of numeric columns, as `COLUMN_digit_N`."""

    places: list[int] = [0]
    """The digit positions: 0 is the units, 1 the tens, and -1 the first decimal."""

    default_columns = ["number"]
    roles = ("number",)

    def transform(self, frame: Frame, state: Any) -> Outputs:
        def extract_digits(name: str) -> Outputs:
            values = np.abs(frame.values(name).astype(np.float64))
            values[np.isinf(values)] = np.nan
            return {
                f"{name}_digit_{exponent}": (_count_units(values, exponent) % 10).astype(np.float32)
                for exponent in self.places
            }

        return self._collect_outputs(extract_digits, frame)


def _count_units(values: np.ndarray, exponent: int) -> np.ndarray:
    """Return how many whole units of 10 ** `exponent` are in the decimal numbers that `values` approximate."""
    # Without rounding, floor(0.29 * 100) is 28.
    scaled = np.round(values * 10.0**-exponent, 6)
    nearest = np.round(scaled)
    # A float32, or a large float64, is further than that from the decimal that it stands for.
    decimals = nearest / 10.0**-exponent
    with np.errstate(over="ignore"):
        is_nearest = (decimals == values) | (decimals.astype(np.float32) == values)
    return np.where(is_nearest & (exponent < 0), nearest, np.floor(scaled))


class Standardizer:
    """Standardizes the columns `column_names`, with the means and standard deviations that they have in `frame`."""

    def __init__(self, frame: Frame, column_names: list[str]) -> None:
        self._column_names = column_names
        self._means, self._stds = np.reshape(_fit_in_blocks(frame, column_names, _compute_moments), (-1, 2)).T

    def compute_z_scores(self, frame: Frame) -> np.ndarray:
        """Return a finite matrix of the clipped z-scores of `frame`. A missing value becomes 0."""
        z_scores = (compress_extreme_values(frame.matrix(self._column_names)) - self._means) / self._stds
        return np.nan_to_num(z_scores, copy=False).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)


class DropOutliers(FittedStep):
    """Exclude rows that contain a numeric outlier from training. They are still predicted and scored."""

    z: float = Field(3.0, gt=0)
    """The maximum absolute z-score of a retained row, in any of `columns`."""

    default_columns = ["number"]
    roles = NUMERIC_ROLES

    @property
    def width(self) -> int:
        return MATRIX_WIDTH_FACTOR * len(self.columns)

    def fit(self, frame: Frame) -> Standardizer:
        return Standardizer(frame, self.columns)

    def transform(self, frame: Frame, state: Standardizer) -> Outputs:
        return create_row_filter(np.abs(state.compute_z_scores(frame)).max(axis=1, initial=0) <= self.z)


def _fit_in_blocks(frame: Frame, names: list[str], fit_columns: Callable[[np.ndarray], Iterable[Any]]) -> list[Any]:
    """Return a result for each of `names`. `fit_columns` gets a matrix with a row of finite values for each of some."""

    def fit_block(_: slice, block: np.ndarray) -> list[Any]:
        results: dict[int, Any] = {}
        for indices, matrix in iter_finite_groups(block):
            results.update(zip(indices.tolist(), fit_columns(matrix), strict=True))
        return [results[index] for index in range(len(block))]

    return list(itertools.chain.from_iterable(frame.map_blocks(fit_block, names)))


def _compute_moments(matrix: np.ndarray) -> np.ndarray:
    """Return the mean and the standard deviation, or 1 if that is 0, of each row of `matrix`."""
    matrix = compress_extreme_values(matrix)
    stds = matrix.std(axis=1)
    return np.column_stack([matrix.mean(axis=1), np.where(stds > 0, stds, 1)])


def _compute_signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


def _compute_empirical_cdf(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return interpolation knots from a value to its rank between 0 and 1. Tied values get their mean rank."""
    knot_count = min(_MAX_QUANTILE_COUNT, len(values))
    ranks = (np.arange(knot_count) + 0.5) / knot_count
    knots, knot_indices = np.unique(np.sort(values)[(ranks * len(values)).astype(np.int64)], return_inverse=True)
    return knots, np.bincount(knot_indices, ranks) / np.bincount(knot_indices)
