"""Rolling-origin validation: each fold forecasts the test's horizon from an earlier origin."""

from functools import cached_property
from typing import Protocol, cast

import numpy as np

from foldwise.competition.fold_assignment import NO_FOLD
from foldwise.competition.folds import Folds
from foldwise.competition.forecast.forecast import Forecast
from foldwise.competition.forecast.spec import FORECAST_SCHEME
from foldwise.competition.split import Split, SplitId
from foldwise.competition.splitters import SplitterInput, TimeSplitter
from foldwise.competition.validation_spec import ValidationSpec
from foldwise.storage.columns import Column, RowIndices, mask_to_indices, select_rows, to_index_array, to_numpy_index


class _HasForecast(Protocol):
    forecast: Forecast


class ForecastSplitter(TimeSplitter):
    """Assigns the rows of each fold's window. Rows in no window have NO_FOLD, whether or not a fold trains on them."""

    name = FORECAST_SCHEME

    def __init__(self, spec: ValidationSpec, data: SplitterInput) -> None:
        self.forecast = cast(_HasForecast, data).forecast
        column, *subperiods = self.forecast.spec.time
        super().__init__(spec.model_copy(update={"column": column, "subperiods": subperiods}), data)

    def split(self, rng: np.random.Generator) -> np.ndarray:
        forecast, rows = self.forecast, range(self.data.table.labeled_row_count)
        row_folds = np.full(len(rows), NO_FOLD, np.int16)
        for fold in range(self.fold_count):
            first_periods, last_periods = forecast.get_scored_periods(SplitId("fold", 0, fold))
            is_scored = forecast.mask_rows_until(last_periods, rows) & ~forecast.mask_rows_until(
                first_periods - 1, rows
            )
            row_folds[is_scored] = fold
        return row_folds

    def describe_empty_fold(self) -> str:
        return f"The history is too short, or has too many holes, for folds={self.fold_count}. Set validation.folds."

    @property
    def fold_count(self) -> int:
        return self.forecast.fold_count

    @cached_property
    def window_length(self) -> float:
        calendar = self.forecast.calendar
        is_in_seconds = self.data.table.columns[str(self.spec.column)].role == "time"
        period_length = calendar.frequency.length if is_in_seconds else calendar.step.length if calendar.step else 1
        return self.forecast.layout.max_horizon * period_length

    @property
    def metadata_columns(self) -> dict[str, Column]:
        return super().metadata_columns | {"series": self.forecast.series, "periods": self.forecast.periods}


class ForecastFolds(Folds):
    """Folds whose training rows end at their origin, which need not be where the previous fold ends."""

    splitter: ForecastSplitter

    def create_inner_split(self, split: Split) -> Split:
        forecast, fold = self.splitter.forecast, self.fold_count if split.kind == "refit" else split.fold
        split_id, rows = SplitId("inner", 0, fold), split.train_rows
        train_rows = select_rows(rows, forecast.mask_rows_until(forecast.get_layout(split_id).origins, rows))
        first_periods = forecast.get_scored_periods(split_id)[0]
        valid_rows = select_rows(rows, ~forecast.mask_rows_until(first_periods - 1, rows))
        if not len(train_rows) or not len(valid_rows):
            # With a single period to train on there is no history to leak, so any rows can stop the training.
            fallback = super().create_inner_split(split)
            train_rows, valid_rows = fallback.train_rows, fallback.valid_rows
        return Split("inner", 0, fold, train_rows=train_rows, valid_rows=valid_rows)

    def compute_visible_key(self, split_id: SplitId) -> str:
        return super().compute_visible_key(self._get_outer_id(split_id))

    def get_visible_rows(self, split_id: SplitId) -> RowIndices:
        forecast, table, outer_id = self.splitter.forecast, self._data.table, self._get_outer_id(split_id)
        if outer_id.kind == "refit":
            return range(table.row_count)
        last_periods = forecast.get_scored_periods(outer_id)[1]
        return mask_to_indices(forecast.mask_rows_until(last_periods, range(table.labeled_row_count)))

    def sort_by_time(self, row_indices: RowIndices) -> RowIndices:
        periods = self.splitter.forecast.periods.read(to_numpy_index(row_indices))
        if not (periods[1:] < periods[:-1]).any():
            return row_indices
        # numpy sorts 16-bit integers by radix, in linear time.
        order = np.argsort(periods.astype(np.min_scalar_type(periods.max())), kind="stable")
        return to_index_array(row_indices)[order]

    def compute_horizons(self) -> np.ndarray:
        """Return the horizon of each labelled row in the fold that scores it, or 0 if none does."""
        horizons = np.zeros(self._data.table.labeled_row_count, np.int32)
        for split_id in self.split_ids:
            rows = mask_to_indices(self.fold_assignment[0] == split_id.fold)
            horizons[to_numpy_index(rows)] = self.splitter.forecast.get_rows(split_id, rows, horizon=1).horizons
        return horizons

    def mask_training_rows(self, row_folds: np.ndarray, fold: int) -> np.ndarray:
        forecast = self.splitter.forecast
        return forecast.mask_rows_until(forecast.get_layout(SplitId("fold", 0, fold)).origins, range(len(row_folds)))

    def _get_outer_id(self, split_id: SplitId) -> SplitId:
        is_refit = split_id.kind == "refit" or split_id.fold == self.fold_count
        return SplitId("refit") if is_refit else SplitId("fold", 0, split_id.fold)

    def _compute_split(self, split_id: SplitId) -> Split:
        if split_id.kind == "inner":
            return self.create_inner_split(self.get_split(self._get_outer_id(split_id)))
        return super()._compute_split(split_id)
