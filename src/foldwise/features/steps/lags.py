"""Features from past values of the target. Each row uses only the labels up to its cutoff."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from foldwise.config import NameList
from foldwise.features.levels import compute_joint_keys
from foldwise.features.step import HistoryStep, Labels, Outputs, coded
from foldwise.storage.columns import Column, Frame
from foldwise.utils.lazy_imports import pl

PositiveIntegers = list[Annotated[int, Field(ge=1)]]


class _HistoryIndex:
    """The training rows sorted by code and then by time. `codes` has the code of each row, oldest first."""

    def __init__(self, codes: np.ndarray) -> None:
        self._sort_keys = np.sort(codes.astype(np.int64) * len(codes) + np.arange(len(codes)))
        self.row_order = self._sort_keys % len(codes)

    def find_ranges(self, codes: np.ndarray, history_lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and stop in `row_order` of the rows with each of `codes`, within `history_lengths`."""
        start_keys = codes.astype(np.int64) * len(self._sort_keys)
        # Sorted queries have better cache locality.
        order = np.argsort(start_keys + history_lengths)
        starts, stops = np.empty((2, len(codes)), np.int64)
        starts[order] = np.searchsorted(self._sort_keys, start_keys[order])
        stops[order] = np.searchsorted(self._sort_keys, (start_keys + history_lengths)[order])
        return starts, stops


def _compute_prefix_sums(values: np.ndarray) -> np.ndarray:
    return np.vstack([np.zeros(values.shape[1]), np.cumsum(values, axis=0)])


class PastRate(HistoryStep):
    """Add the smoothed target mean of earlier rows with the same value, such as a click rate, as `COLUMN_past_rate`."""

    smoothing: float = Field(20.0, gt=0)
    """The weight, in rows, of the overall past mean."""
    count: bool = False
    """Also add the number of those earlier rows, as `COLUMN_past_count`."""

    default_columns = ["category"]
    by_level = True

    def fit(self, frame: Frame, labels: Labels) -> Any:
        indices = self._map_columns(lambda name: _HistoryIndex(frame.values(coded(name))), frame)
        prefix_sums = self._map_columns(
            lambda name: _compute_prefix_sums(labels.values[indices[name].row_order]), frame
        )
        return indices, prefix_sums, _compute_prefix_sums(labels.values), labels.naming()

    def look_back(self, frame: Frame, state: Any, history_lengths: np.ndarray) -> Outputs:
        indices, prefix_sums, global_sums, namer = state
        priors = global_sums[history_lengths] / np.where(history_lengths > 0, history_lengths, np.nan)[:, None]

        def compute_rates(name: str) -> Outputs:
            starts, stops = indices[name].find_ranges(frame.values(coded(name)), history_lengths)
            sums, counts = prefix_sums[name][stops] - prefix_sums[name][starts], stops - starts
            rates = (sums + self.smoothing * priors) / (counts + self.smoothing)[:, None]
            outputs = namer.columns(f"{name}_past_rate", rates)
            if self.count:
                outputs[f"{name}_past_count"] = counts.astype(np.float32)
            return outputs

        return self._collect_outputs(compute_rates, frame)


class Lag(HistoryStep):
    """Add lags of the target, as `target_lag_N`, and rolling statistics of it, as `target_STAT_N`."""

    by: NameList = []
    """The columns that identify a series. By default, all rows form one series."""
    lags: PositiveIntegers = [1]
    """Lag 1 is the last value up to the row's cutoff."""
    rolling: PositiveIntegers = []
    """The rolling window sizes, in rows. Each window ends at lag 1."""
    stats: list[Literal["mean", "std", "min", "max", "median"]] = ["mean"]
    """The statistics of each rolling window."""

    @model_validator(mode="after")
    def _validate_no_columns(self) -> Self:
        if self.columns:
            raise ValueError("columns: this step reads the target. Set 'by' to the columns that identify a series.")
        return self

    def bind(self, available: dict[str, Column]) -> Self:
        return self

    def reads_as_codes(self) -> list[str]:
        return self.by

    def fit(self, frame: Frame, labels: Labels) -> Any:
        """Index the series, and return the target and its rolling statistics in index order."""
        from foldwise.storage.vocabulary import Vocabulary

        vocabulary = Vocabulary()
        codes, _ = vocabulary.encode_keys(self._compute_series_keys(frame))
        index = _HistoryIndex(codes)
        values = labels.values[index.row_order]
        targets = pl.DataFrame(values, orient="row").with_columns(series=codes[index.row_order])
        statistics = {}
        for size in self.rolling:
            for stat in self.stats:
                expression = getattr(pl.exclude("series"), f"rolling_{stat}")(size, min_samples=1).over("series")
                statistics[f"{stat}_{size}"] = targets.select(expression).to_numpy()
        return vocabulary, index, values, statistics, labels.naming()

    def look_back(self, frame: Frame, state: Any, history_lengths: np.ndarray) -> Outputs:
        vocabulary, index, targets, statistics, namer = state
        sources = {f"lag_{lag}": (targets, lag) for lag in self.lags}
        sources |= {name: (table, 1) for name, table in statistics.items()}
        starts, stops = index.find_ranges(vocabulary.lookup_codes(self._compute_series_keys(frame)), history_lengths)
        suffix = "".join(f"_by_{name}" for name in self.by)
        outputs: Outputs = {}
        for name, (table, lag) in sources.items():
            values = np.where((stops - lag >= starts)[:, None], table[np.maximum(stops - lag, 0)], np.nan)
            outputs |= namer.columns(f"target_{name}{suffix}", values)
        return outputs

    def _compute_series_keys(self, frame: Frame) -> np.ndarray:
        # The constant array makes the key nonzero when `by` is empty, since key 0 means missing.
        code_arrays = [np.zeros(len(frame), np.uint8), *(frame.values(coded(name)) for name in self.by)]
        return compute_joint_keys(code_arrays, len(frame))
