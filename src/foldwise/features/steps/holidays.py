"""The forecast step for holidays and the days around them."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, PrivateAttr, model_validator

from foldwise.competition.competition import Competition
from foldwise.config import NameList
from foldwise.errors import FoldwiseError
from foldwise.features.column_selection import require_column
from foldwise.features.forecast.feature import Feature
from foldwise.features.forecast.history import History
from foldwise.features.forecast.history_loader import require_forecast
from foldwise.features.forecast.holiday_dates import DAY, NAME, list_country_holidays, select_holidays
from foldwise.features.forecast.rows import ForecastRows
from foldwise.features.step import FileResolver
from foldwise.features.steps.forecast_calendar import PeriodStep
from foldwise.readers.spec import ReadSpec
from foldwise.storage.columns import Column
from foldwise.storage.store import Store
from foldwise.utils.lazy_imports import pl
from foldwise.utils.time_units import SECONDS_PER_DAY

# Newer history may move the origin this many years beyond the competition's files.
_FUTURE_YEAR_COUNT = 10
_DISTANT_DAY = 1 << 40
_OUTPUTS = ("count", "days_since", "days_until", "offset", "name")


class _HolidayCalendars:
    """The holidays of each series of `history`, from `table`, whose rows apply where its `key_names` match or are null.

    Attributes:
        labels: The label of each name's code.
        calendar_ids: The calendar of each series.
        calendars: The ascending days of each calendar, between two sentinels, and the code of each day's name.
    """

    def __init__(self, table: "pl.DataFrame", key_names: list[str], history: History) -> None:
        names = table[NAME].unique().sort()
        self.labels = pl.concat([pl.Series([None], dtype=pl.String), names])
        self.calendar_ids = history.get_group_ids(tuple(key_names))
        days, codes = table[DAY].to_numpy(), names.search_sorted(table[NAME]).to_numpy() + 1
        self.calendars = []
        for series in np.unique(self.calendar_ids, return_index=True)[1].tolist():
            is_match = np.ones(len(table), bool)
            for name in key_names:
                is_equal = table[name].eq_missing(history.get_series_values(name)[series])
                is_match &= (is_equal | table[name].is_null()).to_numpy()
            distinct_days, indices = np.unique(days[is_match], return_index=True)
            padded_days = np.concatenate([[-_DISTANT_DAY], distinct_days, [_DISTANT_DAY]])
            self.calendars.append((padded_days, np.pad(codes[is_match][indices], 1)))


@dataclass(frozen=True)
class _HolidayFeature(Feature):
    holidays: _HolidayCalendars
    output: str
    max_distance: int

    def get_labels(self, history: History) -> "pl.Series | None":
        return self.holidays.labels if self.output == "name" else None

    def compute_values(self, history: History, rows: ForecastRows) -> np.ndarray:
        first, last = (int(rows.periods.min()), int(rows.periods.max())) if len(rows) else (0, 0)
        bounds = (history.calendar.get_times(np.arange(first, last + 2)) // SECONDS_PER_DAY).astype(np.int64)
        table = np.array([self._compute_period_values(bounds, *days) for days in self.holidays.calendars], np.float32)
        values: np.ndarray = table[self.holidays.calendar_ids[rows.series], rows.periods - first]
        return values

    def _compute_period_values(self, bounds: np.ndarray, holidays: np.ndarray, codes: np.ndarray) -> np.ndarray:
        days = bounds[:-1]
        following, preceding = np.searchsorted(holidays, days), np.searchsorted(holidays, days, "right") - 1
        days_since, days_until = days - holidays[preceding], holidays[following] - days
        nearest = np.where(days_until <= days_since, following, preceding)
        is_near = np.minimum(days_since, days_until) <= self.max_distance
        outputs: dict[str, np.ndarray] = {
            "count": np.searchsorted(holidays, np.maximum(bounds[1:], days + 1)) - following,
            "days_since": np.minimum(days_since, self.max_distance + 1),
            "days_until": np.minimum(days_until, self.max_distance + 1),
            "offset": np.where(is_near, days - holidays[nearest], np.nan),
            "name": np.where(is_near, codes[nearest], 0),
        }
        return outputs[self.output]


class Holidays(PeriodStep):
    """Add holidays and the days around them. Set one of `country`, `country_column` and `file`.

    `PREFIX_count` is the number of holidays in the period that starts on the row's date. `PREFIX_days_since` and
    `PREFIX_days_until` measure from that date. `PREFIX_name` is the nearest holiday, and `PREFIX_offset` the number of
    days after it, which is negative before it.
    """

    country: str | None = None
    """A name or ISO code, such as "Japan" or "US", whose public holidays come from the `holidays` library."""
    subdivision: str | None = None
    """A state or province of `country`, such as "CA"."""
    country_column: str | None = None
    """A key or static column that holds each series' country."""
    file: str | None = None
    """A table of dates, relative to competition.toml."""
    date: str | None = None
    """The file's column of dates. Required if there are several."""
    name: str | None = None
    """The file's column that names the holiday. Rows without a name are not holidays."""
    where: str | None = None
    """An SQL condition on the file's rows, such as "holiday_flg = 1"."""
    on: NameList = []
    """Keys or static columns, also in the file, that restrict a holiday to some series. A blank applies to all."""
    days: int = Field(7, ge=0, le=366)
    """How many days before and after a holiday are told apart. It is at least the length of a period."""
    prefix: str = "holiday"

    _path: Path | None = PrivateAttr(None)
    _competition: Competition | None = PrivateAttr(None)
    _table: "pl.DataFrame" = PrivateAttr()

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if sum(map(bool, (self.country, self.country_column, self.file))) != 1:
            raise ValueError("set exactly one of country, country_column and file.")
        if self.subdivision and not self.country:
            raise ValueError(f"subdivision={self.subdivision!r} needs country.")
        if not self.file and (keys := [key for key in ("date", "name", "where", "on") if getattr(self, key)]):
            raise ValueError(f"{keys[0]}: this key needs file.")
        return self

    @property
    def series_columns(self) -> list[str]:
        return [self.country_column] if self.country_column else self.on

    def with_files(self, find: FileResolver) -> Self:
        self._path = find(self.file) if self.file else None
        return self

    def get_resource_versions(self, store: Store) -> dict[str, str]:
        from importlib.metadata import version

        return {} if self.file else {"holidays": version("holidays")}

    def attach_competition(self, competition: Competition) -> list[str]:
        self._competition = competition
        return []

    def bind(self, available: dict[str, Column]) -> Self:
        assert self._competition
        if not require_forecast(self._competition).calendar.has_dates:
            raise FoldwiseError("holidays need dates, but the time is a plain number. Use `join` and `series_lag`.")
        step = super().bind(available)
        columns = self._competition.table.columns | available
        key_columns = {name: require_column(name, columns) for name in self.series_columns}
        read_holidays = self._read_file if self._path else self._read_library
        step._table, step._competition = read_holidays(self._competition, key_columns), None
        return step

    def define_features(self, history: History) -> dict[str, Feature]:
        holidays = _HolidayCalendars(self._table, self.series_columns, history)
        period_days = history.calendar.frequency.length / SECONDS_PER_DAY
        max_distance = max(self.days, math.ceil(period_days)) if period_days >= 2 else self.days
        outputs = [output for output in _OUTPUTS if output != "name" or self.name or not self.file]
        return {f"{self.prefix}_{output}": _HolidayFeature(holidays, output, max_distance) for output in outputs}

    def _read_file(self, competition: Competition, key_columns: dict[str, Column]) -> "pl.DataFrame":
        from foldwise.competition.side_tables import read_side_table
        from foldwise.readers.table_file import TableFile

        assert self._path
        spec = ReadSpec.model_validate(competition.spec.read.model_dump(include={"encoding", "missing", "time_format"}))
        table = read_side_table(TableFile(self._path, spec), key_columns, competition.schema, spec)
        return select_holidays(pl.DataFrame(table.columns), self.date, self.name, self.where, self.on)

    def _read_library(self, competition: Competition, key_columns: dict[str, Column]) -> "pl.DataFrame":
        layout = require_forecast(competition).layout
        times = layout.calendar.get_times(np.array([0, layout.origins.max() + layout.max_horizon]))
        first_year, last_year = (times.astype("M8[s]").astype("M8[Y]").astype(int) + 1970).tolist()
        years = range(first_year - 1, last_year + _FUTURE_YEAR_COUNT)
        if self.country:
            return list_country_holidays(self.country, self.subdivision, years)
        self.require_roles(self.series_columns, key_columns, ("category",))
        [(name, column)] = key_columns.items()
        return pl.concat(
            list_country_holidays(country, None, years).with_columns(pl.lit(country).alias(name))
            for country in column.labels().drop_nulls()
        )
