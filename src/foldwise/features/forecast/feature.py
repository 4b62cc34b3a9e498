"""Forecast features, and the columns that compute them for the rows that are read.

Nothing is stored, so a model that trains on few of a table's rows pays only for those, and a recursive model can
compute a feature again from its own forecasts.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldwise.features.forecast.history import History, Source
from foldwise.features.forecast.rows import ForecastRows, RowIndex, RowLocator
from foldwise.storage.columns import Column
from foldwise.utils.lazy_imports import pl

# How a feature changes with its source: "level" follows a shift and a scaling, "spread" a scaling, and "none" neither.
Unit = Literal["level", "spread", "none"]


class Feature:
    """One output column of a forecast step."""

    def compute_values(self, history: History, rows: ForecastRows) -> np.ndarray:
        """Return a number for each of `rows`, or NaN. It must use no value of `history` after the row's origin."""
        raise NotImplementedError

    def get_labels(self, history: History) -> "pl.Series | None":
        """Return the label of each code, if the values are the codes of a category."""
        return None


@dataclass(frozen=True)
class SourceFeature(Feature):
    """A feature of the values of `source`."""

    source: Source

    @property
    def unit(self) -> Unit:
        return "level"

    def get_origins(self, history: History, rows: ForecastRows) -> np.ndarray:
        """Return the period at which the recent values of each of `rows` end: its own, for a known column."""
        return rows.periods if history.columns[self.source.column].is_known else rows.origins

    def get_limits(self, history: History, rows: ForecastRows) -> np.ndarray:
        """Return the last period that each of `rows` may read."""
        if history.columns[self.source.column].is_known:
            return np.full(len(rows), np.iinfo(np.int32).max, np.int32)
        return rows.origins


@dataclass(frozen=True, eq=False)
class FeatureValues:
    """The `data` of a column: the values of `feature` as `dtype`, computed from `history` for the rows of `locator`."""

    feature: Feature
    history: History
    locator: RowLocator
    dtype: str

    def __getitem__(self, index: RowIndex) -> np.ndarray:
        return self.compute_values(self.locator.locate_rows(index))

    def compute_values(self, rows: ForecastRows) -> np.ndarray:
        """Return the values for `rows`."""
        with np.errstate(all="ignore"):
            values = np.asarray(self.feature.compute_values(self.history, rows))
            if values.dtype.kind == "f" and np.dtype(self.dtype).kind != "f":
                values = np.nan_to_num(values)
            return values.astype(self.dtype, copy=False)


def create_feature_column(feature: Feature, history: History, locator: RowLocator) -> Column:
    """Return a column that computes `feature` from `history` for the rows of `locator`."""
    if (labels := feature.get_labels(history)) is not None:
        return Column("category", "", FeatureValues(feature, history, locator, "int32"), "int32", len(labels), labels)
    has_large_offset = any(column.panel.values.dtype == np.float64 for column in history.columns.values())
    dtype = "float64" if has_large_offset else "float32"
    return Column("number", "", FeatureValues(feature, history, locator, dtype), dtype)


def get_feature_values(columns: dict[str, Column]) -> dict[str, FeatureValues]:
    """Return the data of those of `columns` that compute a forecast feature."""
    return {name: column.data for name, column in columns.items() if isinstance(column.data, FeatureValues)}
