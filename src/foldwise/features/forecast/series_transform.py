"""The step that a model's `series_transform` and `recursive` append to its recipe."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from pydantic import PrivateAttr

from foldwise.features.forecast.baselines import (
    DifferenceOffset,
    LevelOffset,
    LineOffset,
    Offset,
    OneStepFeature,
    RelativeFeature,
    Scale,
)
from foldwise.features.forecast.defaults import DefaultLengths
from foldwise.features.forecast.durations import Duration, count_periods
from foldwise.features.forecast.feature import Feature, SourceFeature, create_feature_column, get_feature_values
from foldwise.features.forecast.history import History, Source, ValueFunction
from foldwise.features.forecast.rows import RowIndex, RowLocator, TableRows
from foldwise.features.forecast.step import ForecastStep
from foldwise.storage.columns import Column

Anchor = Literal["level", "difference", "seasonal_difference"]


def get_offset_name(target_name: str) -> str:
    """Return the name of the column that is subtracted from the target `target_name`."""
    return f"{target_name}_series_offset"


def get_scale_name(target_name: str) -> str:
    """Return the name of the column that the target `target_name` is divided by."""
    return f"{target_name}_series_scale"


@dataclass(frozen=True)
class _HistoryFilter:
    """The `data` of a row filter that passes the `rows` whose origin knew some value of their series."""

    rows: TableRows
    min_horizon: int

    def __getitem__(self, index: RowIndex) -> np.ndarray:
        series, periods = self.rows.series.read(index), self.rows.periods.read(index)
        return (periods >= (self.rows.layout.starts + self.min_horizon)[series]).view(np.uint8)


@dataclass(frozen=True)
class _ZerosAsMissing:
    """A `ValueFunction` that makes zeros missing, and applies `function`, if any, to the other values."""

    function: ValueFunction | None

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values = np.where(values == 0, np.nan, values)
        return self.function(values) if self.function else values


class SeriesTransform(ForecastStep):
    """Adds the offset and the scale of each target, and expresses the recipe's features of the targets in their terms.

    If `is_recursive`, a series' own features get their origin in the period before the row. Features of groups of
    series and of past-only columns keep the row's origin, since no forecast extends them.
    """

    anchor: Anchor | None = None
    has_trend: bool = False
    has_scale: bool = False
    window: Duration | None = None
    target_transform: str = "none"
    is_recursive: bool = False
    ignores_zeros: bool = False

    requires_outputs = False

    _function: ValueFunction | None = PrivateAttr(None)
    _feature_names: list[str] = PrivateAttr([])

    @property
    def row_by_row(self) -> bool:
        # A recursive forecast uses the covariates of the earlier rows of its batch.
        return not self.is_recursive

    @property
    def has_offset(self) -> bool:
        return bool(self.anchor) or self.has_trend

    def with_function(self, function: ValueFunction | None) -> Self:
        """Set the `function` that `target_transform` names, and return this step."""
        self._function = function
        return self

    def bind(self, available: dict[str, Column]) -> Self:
        step = super().bind(available)
        step._feature_names = [
            name
            for name, values in get_feature_values(available).items()
            if isinstance(values.feature, SourceFeature) and values.feature.source.column in self._target_names
        ]
        return step

    def reads(self) -> list[str]:
        return self._feature_names

    def define_features(self, history: History) -> dict[str, Feature]:
        features: dict[str, Feature | None] = {}
        for name in history.target_names:
            offset, scale = self._create_baselines(Source(name, None, self._source_function), history)
            features |= {get_offset_name(name): offset, get_scale_name(name): scale}
            # The level tells a learner how noisy ratios are. Beside plain differences it would stand in for the series,
            # and mislead once a trend takes it out of its training range.
            features[f"{name}_series_level"] = scale or (offset if self._function else None)
        return {name: self._select_origin(feature) for name, feature in features.items() if feature}

    def create_columns(self, history: History, locator: RowLocator, inputs: dict[str, Column]) -> dict[str, Column]:
        columns = super().create_columns(history, locator, inputs)
        for name, values in get_feature_values(inputs).items():
            assert isinstance(values.feature, SourceFeature)
            feature = self._transform_feature(values.feature, history)
            columns[name] = create_feature_column(feature, values.history, locator)
        if isinstance(locator, TableRows) and (self.has_offset or self.has_scale):
            min_horizon = 1 if self.is_recursive else history.layout.gap + 1
            columns[""] = Column("filter", "", _HistoryFilter(locator, min_horizon), "uint8")
        return columns

    @property
    def _source_function(self) -> ValueFunction | None:
        return _ZerosAsMissing(self._function) if self.ignores_zeros else self._function

    def _transform_feature(self, original: SourceFeature, history: History) -> Feature:
        source = replace(original.source, function=self._source_function)
        feature: Feature = replace(original, source=source)
        offset, scale = self._create_baselines(source, history)
        if original.unit != "none" and (offset or scale):
            feature = RelativeFeature(replace(original, source=source), offset, scale)
        return self._select_origin(feature) if source.by is None else feature

    def _select_origin(self, feature: Feature) -> Feature:
        return OneStepFeature(feature) if self.is_recursive else feature

    def _create_baselines(self, source: Source, history: History) -> tuple[Offset | None, Scale | None]:
        defaults = DefaultLengths(history.layout, 1 if self.is_recursive else None)
        window = count_periods(self.window or defaults.level_window, history.calendar)
        offsets: dict[Anchor | None, Offset] = {
            None: LineOffset(source, window, self.has_trend),
            "level": LevelOffset(source, window, self.has_trend),
            "difference": DifferenceOffset(source, window, self.has_trend),
            "seasonal_difference": DifferenceOffset(source, window, self.has_trend, defaults.season),
        }
        return offsets[self.anchor] if self.has_offset else None, Scale(source, window) if self.has_scale else None
