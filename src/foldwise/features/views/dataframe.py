"""The view for estimators that read a table, as they would in a notebook."""

from collections.abc import Collection
from typing import Any

import numpy as np

from foldwise.features.levels import count_levels, map_codes, select_frequent_levels
from foldwise.features.views.base import View
from foldwise.features.views.feature_names import format_plain_names
from foldwise.features.views.numeric_encoder import NumericEncoder
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import pd


class DataFrameView(View):
    """Produces a pandas frame with the recipe's columns, in their order.

    Numbers are unscaled float64, times are datetimes, and texts are strings. A category has the dtype `category`, whose
    levels are the sorted labels of all visible rows. A level that occurs only in later rows is missing.
    """

    takes_sparse = False

    def check(self, frame: Frame) -> None:
        if not frame.names("text") or frame.names("sparse"):
            super().check(frame.select(frame.names("sparse") or frame.names()))

    def fit(self, frame: Frame) -> None:
        self.fit_with_context(frame, frame)

    def fit_with_context(self, frame: Frame, context: Frame) -> None:
        self.names = frame.names()
        self._level_positions, self._dtypes = {}, {}
        for name in frame.names("category"):
            codes = self._select_levels(name, frame, context)
            labels = frame.columns[name].labels().gather(codes)
            order = labels.arg_sort().to_numpy()
            self._level_positions[name] = np.full(frame.columns[name].size + 1, -1, np.int32)
            self._level_positions[name][codes[order]] = np.arange(len(codes))
            self._dtypes[name] = pd.CategoricalDtype(labels.gather(order).to_list())

    def apply(self, frame: Frame) -> Any:
        return pd.DataFrame({name: self._encode_column(frame, name) for name in self.names})

    def _select_levels(self, name: str, train: Frame, context: Frame) -> np.ndarray:
        """Return the codes of the category `name` that get a level. Code 0 is a missing value."""
        return 1 + np.flatnonzero((count_levels(train, name) + count_levels(context, name))[1:])

    def _encode_column(self, frame: Frame, name: str) -> Any:
        if name in self._dtypes:
            positions = map_codes(self._level_positions[name], frame.values(name))
            return pd.Categorical.from_codes(positions, dtype=self._dtypes[name])
        if frame.columns[name].role == "number":
            return frame.values(name).astype(np.float64)
        series = frame.series(name)
        # scikit-learn's text vectorizers reject a missing value.
        return (series.fill_null("") if frame.columns[name].role == "text" else series).to_pandas()


class StringDataFrameView(DataFrameView):
    """The frame in which categories and texts have `dtype`, which is "object" or "str". A missing level is NaN."""

    def __init__(self, dtype: str) -> None:
        self._dtype = dtype

    def apply(self, frame: Frame) -> Any:
        return (
            super().apply(frame).astype(dict.fromkeys(frame.select(self.names).names("category", "text"), self._dtype))
        )


class NumericDataFrameView(DataFrameView):
    """The frame for an estimator that takes only numbers and categories. Times are Unix seconds.

    Args:
        keeps_missing: Whether a missing number stays NaN. Otherwise it is imputed with the training median.
        keeps_labels: Whether a category holds its labels. Otherwise it holds their positions, which convert to numbers.
        max_levels: The maximum number of levels of a category. The rarest of the others are missing.
        string_names: The columns to give as plain strings, in which a missing value is "nan".
        has_plain_names: Whether to replace the characters of column names that boosting libraries reject with "_".
    """

    def __init__(
        self,
        keeps_missing: bool = True,
        keeps_labels: bool = True,
        max_levels: int | None = None,
        string_names: Collection[str] = (),
        has_plain_names: bool = False,
    ) -> None:
        self._keeps_missing, self._keeps_labels, self._max_levels = keeps_missing, keeps_labels, max_levels
        self._string_names, self._has_plain_names = string_names, has_plain_names

    def check(self, frame: Frame) -> None:
        View.check(self, frame)

    def fit_with_context(self, frame: Frame, context: Frame) -> None:
        super().fit_with_context(frame, context)
        self._encoders = {name: NumericEncoder.fit(frame.values(name)) for name in frame.names("number", "time")}
        # scikit-learn's histogram boosting fails on a column without any value, so such a column is imputed.
        self._empty_names = {name for name in self._encoders if np.isnan(frame.values(name)).all()}

    def apply(self, frame: Frame) -> Any:
        table = super().apply(frame)
        for name in self._string_names:
            table[name] = table[name].astype(str).fillna("nan")
        if self._has_plain_names:
            table.columns = format_plain_names(self.names)
        return table

    def _select_levels(self, name: str, train: Frame, context: Frame) -> np.ndarray:
        return 1 + select_frequent_levels(count_levels(train, name)[1:], 1, self._max_levels)

    def _encode_column(self, frame: Frame, name: str) -> Any:
        if name not in self._encoders:
            levels = super()._encode_column(frame, name)
            positions = pd.RangeIndex(-1, len(levels.categories))
            return levels if self._keeps_labels else pd.Categorical.from_codes(levels.codes + 1, positions)
        values = frame.values(name)
        imputed = self._encoders[name].encode_values(values, should_scale=False)
        keeps_missing = self._keeps_missing and name not in self._empty_names
        return np.where(np.isnan(values), np.nan, imputed) if keeps_missing else imputed
