"""The settings of the step `aggregate_table`, and the features that they describe."""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from foldwise.competition.validation_spec import Duration, parse_duration
from foldwise.config import Config, NameList, SettingError
from foldwise.features.aggregation.features import Feature, Window
from foldwise.features.aggregation.statistics import get_statistic, validate_rollup, validate_statistic
from foldwise.storage.columns import Role

_AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_DEFAULT_STATS = ["count", "sum", "mean", "min", "max", "std", "distinct"]


class AggregationSettings(Config):
    """What to aggregate, over which rows."""

    table: str
    """A table under `[tables]`, any number of hops from the main table."""
    columns: NameList = []
    """The table's columns, as names, globs or roles. By default, its numbers and categories. `OTHER.COLUMN` is a column
    of a table on the way to it, or of a lookup of one."""
    stats: Annotated[list[Annotated[str, AfterValidator(validate_statistic)]], _AS_LIST] = []
    """Of the rows: count, share, since_first, since_last, mean_gap. Of numbers: sum, mean, min, max, std, range, skew,
    median, a percentile such as q90, trend. Of any column: first, last, mode, distinct, missing. Of categories: set,
    text, and frequency_ or target_ followed by mean, min, max or sum. Each applies to the columns that it suits. The
    default is count, sum, mean, min, max, std and distinct; with `by`, it is count, and sum if `columns` is set."""
    add: dict[str, str] = {}
    """Further columns of the table, each a SQL or `pl.` formula of one row."""
    where: str | None = None
    """A formula that selects the table's rows."""
    windows: Annotated[list[Literal["all"] | Duration], _AS_LIST] = []
    """Spans before the cut-off, such as "30d", or numbers for a numeric time. "all" is the whole history, which is the
    default unless `last_rows` is set."""
    last_rows: Annotated[list[Annotated[int, Field(gt=0)]], _AS_LIST] = []
    """Further windows, each of this many of the latest rows."""
    by: NameList = []
    """Columns to pivot by. Every statistic is then computed for each level of each."""
    max_levels: int = Field(50, gt=0)
    """The number of levels to pivot by. Those that the most main rows have are chosen."""
    rollup: Annotated[list[Annotated[str, AfterValidator(validate_rollup)]], _AS_LIST] = []
    """Compute `stats` for each row of the table's parent, and then these statistics of the results."""
    keep: NameList = []
    """The exact names of the outputs to compute, out of those that the other settings give with any level."""
    name: str | None = None
    """The prefix of the outputs. By default, the table's name and the words of `where`."""
    cutoff: bool = True
    """Whether the tables' cut-offs apply. Set false only for rows that are known in advance."""
    gap: Duration | None = None
    """Move the cut-off this much earlier, for rows that are reported late."""
    weighted: bool = True
    """Whether a row of a table with a `weight` counts as often as its quantity."""
    smoothing: float = Field(10.0, gt=0)
    """For target encodings, the weight of the overall mean, in main rows."""

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        if self.has_source("target") and (self.by or self.has_source("frequency")):
            raise SettingError("stats", "target encodings need a step without `by` and without frequencies.")
        if "share" in self.stats and not (self.by or any(window.name for window in self.list_windows())):
            raise SettingError("stats", "'share' is that of a level or a window. Set `by`, `windows` or `last_rows`.")
        return self

    @property
    def prefix(self) -> str:
        return self.name or "_".join([self.table, *re.findall(r"[\w.-]+|[<>!][<>=]?", self.where or "")])

    def has_source(self, source: str) -> bool:
        """Return whether any of `stats` has this `Statistic.source`."""
        return any(get_statistic(stat).source == source for stat in self.stats)

    def list_windows(self) -> list[Window]:
        """Return the windows of `windows` and `last_rows`."""
        windows = [
            Window() if span == "all" else Window(span if isinstance(span, str) else f"{span:g}", parse_duration(span))
            for span in self.windows
        ]
        return windows + [Window(f"last{count}", row_count=count) for count in self.last_rows] or [Window()]

    def iter_templates(self, roles: Mapping[str, Role], target_outputs: list[str | None]) -> Iterator[Feature]:
        """Yield the features of the columns with `roles`, without pivot levels. `target_outputs` names the classes."""
        stats = self.stats or (_DEFAULT_STATS[: 2 if self.columns else 1] if self.by else _DEFAULT_STATS)
        rollups: list[str | None] = [*self.rollup] or [None]
        pivots: list[str | None] = [*self.by] or [None]
        for (column, role), stat in itertools.product([(None, None), *roles.items()], stats):
            statistic = get_statistic(stat)
            if role not in (statistic.roles or [None]) or (self.rollup and not statistic.is_numeric(role)):
                continue
            outputs = target_outputs if statistic.source == "target" else [None]
            for output, window, rollup, by in itertools.product(outputs, self.list_windows(), rollups, pivots):
                if stat != "share" or by or window.name:
                    yield Feature(stat, column, output, window, rollup, by)
