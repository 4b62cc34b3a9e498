"""The properties of a forecast that decide its recipes and its portfolio."""

from dataclasses import dataclass

import numpy as np

from foldwise.auto.table_profile import TABLES_RECIPE, TablesProfile, profile_tables
from foldwise.competition.competition import Competition
from foldwise.competition.forecast.series_index import is_constant_by_group
from foldwise.errors import FoldwiseError
from foldwise.features.dataset import DatasetBuilder
from foldwise.features.forecast.holiday_dates import list_country_holidays
from foldwise.storage.columns import Column, Frame

_SAMPLE_ROW_COUNT = 100_000
_MAX_COUNTRY_COUNT = 60
# Shorter labels, such as "CA" or "IN", may well be states or codes of something else.
_MIN_COUNTRY_NAME_LENGTH = 4
_MAX_FLAG_LEVEL_COUNT = 5
_MIN_SERIES_PER_GROUP = 3


@dataclass(frozen=True)
class ForecastProfile:
    """Statistics of a forecast, from a sample of its rows.

    Attributes:
        history_length: The number of training periods of a typical row's series.
        zero_fraction: The fraction of targets that are 0.
        negative_fraction: The fraction of targets that are negative.
        column_count: The number of columns of the source recipe.
        unusable_columns: Its texts, times and sparse blocks, which trees cannot extrapolate from or read.
        group_columns: The keys and static categories that several series share, coarsest first.
        flag_columns: The numeric columns that are known in advance and have few values, such as a promotion.
        number_columns: The numeric columns with more values that are known in advance, such as a price.
        past_columns: The numeric columns that are known only up to an origin.
        country_column: A key or static column whose every label names a country.
        tables: The features of the side tables, if there are any.
    """

    history_length: int
    zero_fraction: float
    negative_fraction: float
    column_count: int
    unusable_columns: list[str]
    group_columns: list[str]
    flag_columns: list[str]
    number_columns: list[str]
    past_columns: list[str]
    country_column: str | None
    tables: TablesProfile | None

    @property
    def source_recipe(self) -> str:
        return TABLES_RECIPE if self.tables else "raw"


def is_numeric_forecast(competition: Competition) -> bool:
    """Return whether `competition` forecasts values or quantiles, as opposed to classes or having no forecast."""
    metric = competition.metric
    return bool(competition.spec.forecast) and not metric.has_classes and metric.problem_name in (None, "quantile")


def profile_forecast(competition: Competition, datasets: DatasetBuilder, time_limit: float) -> ForecastProfile:
    """Profile the forecast of `competition`, and build its side tables' recipe with `datasets` for `time_limit`."""
    forecast, table = competition.forecast, competition.table
    assert forecast
    tables, columns = None, table.features
    if competition.spec.tables:
        tables, columns = profile_tables(competition, datasets, [], time_limit)
    # Evenly spaced rows could all belong to a few series.
    rows = np.unique(np.random.default_rng(0).integers(table.labeled_row_count, size=_SAMPLE_ROW_COUNT))
    sample, layout = Frame(columns, rows), forecast.layout
    series, targets = forecast.series.read(rows), competition.target.values[rows]
    names = [name for name in sample.names("number", "category") if name not in forecast.spec.time]
    static_names = [name for name in names if is_constant_by_group(sample.values(name), series, len(layout.index))]
    # A column that is mostly missing has one large group that means nothing.
    names = [name for name in names if name not in static_names or sample.series(name).null_count() < len(rows) / 2]
    static_names = [name for name in static_names if name in names]
    level_counts = {name: len(np.unique(sample.values(name))) for name in names}
    groups = [name for name in static_names if name in forecast.spec.series or columns[name].role == "category"]
    known_names = [name for name in names if name not in static_names and columns[name].role == "number"]
    flags = [name for name in known_names if level_counts[name] <= _MAX_FLAG_LEVEL_COUNT]
    countries = [name for name in groups if forecast.calendar.has_dates and _has_country_labels(columns[name])]
    groups = [name for name in groups if 1 < level_counts[name] <= len(layout.index) / _MIN_SERIES_PER_GROUP]
    return ForecastProfile(
        history_length=int(np.median((layout.origins - layout.starts + 1)[series])),
        zero_fraction=float(np.mean(targets == 0)),
        negative_fraction=float(np.mean(targets < 0)),
        column_count=len(columns),
        unusable_columns=sample.names("text", "time", "sparse"),
        group_columns=sorted(groups, key=level_counts.__getitem__),
        flag_columns=flags,
        number_columns=[name for name in known_names if name not in flags],
        past_columns=[name for name in forecast.past_columns if table.columns[name].role == "number"],
        country_column=next(iter(countries), None),
        tables=tables,
    )


def _has_country_labels(column: Column) -> bool:
    if column.role != "category" or column.size > _MAX_COUNTRY_COUNT:
        return False
    labels = column.labels().drop_nulls().to_list()
    if max(map(len, labels), default=0) < _MIN_COUNTRY_NAME_LENGTH:
        return False
    try:
        for label in labels:
            list_country_holidays(label, None, range(0))
    except FoldwiseError:
        return False
    return True
