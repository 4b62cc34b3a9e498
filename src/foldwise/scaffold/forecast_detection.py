"""Recognizing a forecast, and inferring its `[forecast]` settings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.forecast.calendar import Calendar
from foldwise.competition.forecast.panel import PanelLayout
from foldwise.competition.forecast.series_index import is_constant_by_group
from foldwise.competition.forecast.spec import ForecastSpec
from foldwise.competition.forecast.table_layout import fit_layout
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.config import Settings
from foldwise.errors import FoldwiseError
from foldwise.readers.column_types import tokenize_column_name
from foldwise.scaffold.inference import SETTINGS_SOURCE
from foldwise.scaffold.series_keys import find_series_keys
from foldwise.scaffold.split_candidates import Candidate, list_feature_candidates
from foldwise.scaffold.split_evidence import SplitEvidence
from foldwise.scaffold.table_catalog import list_setting_names
from foldwise.scaffold.time_candidates import TimeCandidate, list_time_candidates
from foldwise.scaffold.time_detection import TimeSplit, detect_time_split
from foldwise.scaffold.time_screen import screen_time_candidates
from foldwise.storage.columns import Column, Frame

_MIN_SERIES_LENGTH = 5
_MIN_DENSITY = 0.3
_MIN_SEEN_FRACTION = 0.5
_MIN_AUTOCORRELATION = 0.2
_SAMPLE_CELL_COUNT = 1_000_000
_FULL_GRID_DENSITY = 0.98
# Where absent rows are zero counts, the sparse series have many ones. Closed days say nothing about the other counts.
_MIN_UNIT_COUNT_FRACTION = 0.2
_UNIT_NAMES = {"hour", "day", "week", "month", "quarter"}


class IrregularRowsError(FoldwiseError):
    """The test rows are later than train, but the rows cannot be arranged as series."""


class _MissingTimeError(FoldwiseError):
    """No column orders the rows in time."""


def infer_forecast(competition: Competition, overrides: Settings) -> Settings | None:
    """Return the `[forecast]` settings if the test rows continue regular series of a numeric target, or else None.

    Args:
        competition: The competition without `[forecast]`.
        overrides: The user's keys of `[forecast]`. Any key declares a forecast, so failing to find one is an error.

    Raises:
        IrregularRowsError: If there are no `overrides`, and the rows have a time but break a rule of forecasts.
    """
    spec = competition.spec
    if not overrides and (competition.metric.has_classes or spec.query or spec.event or not competition.has_test):
        return None
    evidence, candidates = SplitEvidence(competition), list_feature_candidates(competition)
    try:
        settings = _infer_keys(evidence, candidates, overrides)
        panel = _PanelEvidence(competition, settings)
        if "absent" not in overrides and panel.has_absent_zeros():
            settings["absent"] = "zero"
    except FoldwiseError as error:
        if {"time", "series"} <= set(overrides):
            # The columns may need the user's format, and otherwise the competition reports the same error.
            return overrides
        if overrides:
            raise
        if isinstance(error, _MissingTimeError):
            return None
        raise IrregularRowsError(str(error).removeprefix(f"{COMPETITION_FILE}: forecast: ")) from error
    if not overrides and not panel.is_forecast(is_sparse="absent" in settings):
        return None
    settings["frequency"] = _name_frequency(panel.layout.calendar)
    if not competition.has_test:
        settings["static"] = panel.list_static_columns(overrides)
    return {key: value for key, value in settings.items() if value} | overrides


def _name_frequency(calendar: Calendar) -> str | float:
    """Return the setting `frequency`. A counter that is named after a unit, such as "week", has that unit's seasons."""
    setting, names = calendar.frequency.setting, calendar.column_names
    units = _UNIT_NAMES.intersection(tokenize_column_name(names[0]))
    return units.pop() if setting == 1 and len(names) == len(units) == 1 else setting


def _infer_keys(evidence: SplitEvidence, candidates: list[Candidate], overrides: Settings) -> Settings:
    """Return the settings `time`, `format` and `series`, completed with `overrides`."""
    time_names = list_setting_names(overrides, "time")
    times = list_time_candidates(evidence, candidates if time_names else screen_time_candidates(evidence, candidates))
    if time_names:
        parts = [candidate for name in time_names for candidate in candidates if candidate.name == name]
        declared_time = next((time for time in times if time.parts == parts), TimeCandidate(parts, False, True))
        if len(parts) < len(time_names):
            raise FoldwiseError(f"forecast.time: {time_names!r} is not among the features. Set forecast.series too.")
        times = [declared_time]
    split = detect_time_split(evidence, times, candidates)
    if not split and times and all(candidate.is_id for candidate in candidates):
        split = TimeSplit(times[0], "")
    if overrides and not split:
        split = next((TimeSplit(time, "") for time in times if time.is_date or time_names), None)
    if not split or split.time.is_reversed or split.is_ambiguous:
        raise _MissingTimeError("Cannot find the forecast's time column. Name it with --set forecast.time=COLUMN.")
    time = split.time
    series: list[str] | None = list_setting_names(overrides, "series")
    if "series" not in overrides:
        row_times = time.read_times(evidence.all_train_rows)
        if not np.isfinite(row_times).all():
            row = int(np.isfinite(row_times).argmin()) + 1
            raise FoldwiseError(f"Data row {row:,} has no {time.description}. A forecast needs a time in every row.")
        keys = [candidate for candidate in candidates if candidate not in time.parts and not candidate.is_id]
        series = find_series_keys(row_times, keys, split.series)
    if series is None:
        problem = f"No columns identify one row for each {time.description}."
        raise FoldwiseError(f"{problem} Name the keys with --set forecast.series, or aggregate the rows.")
    names = [part.name for part in time.parts]
    return {"time": names[0] if len(names) == 1 else names, "format": time.time_format, "series": series} | overrides


@dataclass(frozen=True)
class _PanelEvidence:
    """The rows of `competition` as the series that `settings` would make of them."""

    competition: Competition
    settings: Settings

    @property
    def layout(self) -> PanelLayout:
        return self._fit[0]

    def is_forecast(self, is_sparse: bool) -> bool:
        """Return whether the series are long and regular, unless `is_sparse`, and the test rows continue them."""
        layout, series, _ = self._fit
        test_series = series[self.competition.table.labeled_row_count :]
        if np.mean(layout.starts[test_series] <= layout.origins[test_series]) < _MIN_SEEN_FRACTION:
            return False
        is_present = np.isfinite(self._values)
        lengths = is_present.sum(axis=1)
        spans = is_present.shape[1] - is_present[:, ::-1].argmax(axis=1) - is_present.argmax(axis=1)
        if lengths.mean() < _MIN_SERIES_LENGTH or not (is_sparse or lengths.sum() >= _MIN_DENSITY * spans.sum()):
            return False
        # Where the target follows each row's own measurements and not its past, the rows are an ordinary table.
        has_only_static_features = all(map(self._is_static, self._covariates))
        return is_sparse or has_only_static_features or self._compute_autocorrelation() >= _MIN_AUTOCORRELATION

    def has_absent_zeros(self) -> bool:
        """Return whether the test rows are a full grid, and the training rows are counts without their zeros."""
        layout, series, _ = self._fit
        test_series, values = series[self.competition.table.labeled_row_count :], self._values
        cell_count = layout.horizons[np.unique(test_series)].sum()
        if not len(test_series) or len(test_series) < _FULL_GRID_DENSITY * cell_count or (values == 0).any():
            return False
        is_present = np.isfinite(values)
        absent_counts = (np.maximum.accumulate(is_present, axis=1) & ~is_present).sum(axis=1)
        if absent_counts.sum() < (1 - _FULL_GRID_DENSITY) * is_present.sum() or not layout.has_shared_origin:
            return False
        unit_fractions = (values == 1).sum(axis=1) / is_present.sum(axis=1)
        return bool(np.average(unit_fractions, weights=absent_counts) >= _MIN_UNIT_COUNT_FRACTION)

    def list_static_columns(self, overrides: Settings) -> list[str]:
        """Return the features that are constant within each series, other than those that `overrides` name."""
        declared_names = [*list_setting_names(overrides, "known"), *list_setting_names(overrides, "past")]
        return [name for name in self._covariates if name not in declared_names and self._is_static(name)]

    @cached_property
    def _spec(self) -> ForecastSpec:
        return ForecastSpec.parse_settings(self.settings, SETTINGS_SOURCE, "forecast")

    @cached_property
    def _fit(self) -> tuple[PanelLayout, np.ndarray, np.ndarray]:
        table, spec = self.competition.table, self._spec
        columns, rows = dict(table.columns), range(table.row_count)
        if missing_names := [name for name in spec.key_columns if name not in table.features]:
            raise FoldwiseError(f"forecast: {missing_names[0]!r} is not among the features.")
        if spec.format and columns[spec.time[0]].role != "time":
            if spec.format not in ("%Y%m", "%Y%m%d"):
                raise FoldwiseError("With forecast.format, set forecast.time and forecast.series too.")
            time = TimeCandidate([Candidate(spec.time[0], columns[spec.time[0]])], True, True, spec.format)
            columns[spec.time[0]] = Column("time", "", time.read_times(rows))
        return fit_layout(Frame(columns, rows), spec, self.competition.target.labeled_mask)

    @cached_property
    def _values(self) -> np.ndarray:
        """The first target of a sample of the series that have any, with shape (series, periods)."""
        (layout, series, periods), target = self._fit, self.competition.target
        period_count = int(layout.origins.max()) + 1
        count = min(max(_SAMPLE_CELL_COUNT // period_count, 1), len(layout.index))
        positions = np.random.default_rng(0).permutation(len(layout.index)).astype(np.int32)
        rows = np.flatnonzero((positions < count)[series[: len(target.values)]] & target.labeled_mask)
        values = np.full((count, period_count), np.nan)
        values[positions[series[rows]], periods[rows]] = target.values[rows, 0]
        return values[np.isfinite(values).any(axis=1)]

    @property
    def _covariates(self) -> list[str]:
        return [name for name in self.competition.table.features if name not in self._spec.key_columns]

    def _is_static(self, name: str) -> bool:
        values = self.competition.table.features[name].read(slice(None))
        return is_constant_by_group(values, self._fit[1], len(self.layout.index))

    def _compute_autocorrelation(self) -> float:
        """Return the greatest rank correlation of the target with its value one period or one season earlier."""
        values, correlations = self._values, [0.0]
        ranks = np.searchsorted(np.sort(values[np.isfinite(values)]), values)
        for lag in (1, *self.layout.calendar.seasons):
            is_paired = np.isfinite(values[:, lag:] + values[:, :-lag])
            later, earlier = ranks[:, lag:][is_paired], ranks[:, :-lag][is_paired]
            if len(later) >= _MIN_SERIES_LENGTH and later.std() and earlier.std():
                # Two standard errors are subtracted, since a short series is correlated by chance.
                correlations.append(np.corrcoef(later, earlier)[0, 1] - 2 / np.sqrt(len(later)))
        return float(max(correlations))
