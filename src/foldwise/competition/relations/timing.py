"""Choosing a side table's time and its cut-off, where its settings do not name them."""

from dataclasses import dataclass, replace

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.relations.calendar_axis import create_calendar_axis
from foldwise.competition.relations.cutoffs import Cutoff, RowTimes
from foldwise.competition.relations.spec import TableSpec
from foldwise.competition.relations.table import LookupColumn
from foldwise.competition.time_axis import TimeAxis
from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.schema import INSTANTS_SUFFIX
from foldwise.storage.columns import Column, Frame
from foldwise.utils.time_units import SECONDS_PER_DAY

_SAMPLE_ROW_COUNT = 10_000


@dataclass(frozen=True)
class TimeResolver:
    """Finds the time and the cut-off of the side table `frame`, whose settings are `spec`, in `competition`.

    `cutoff_lookup` is the column that `spec.cutoff` names, if that belongs to a lookup.
    """

    competition: Competition
    spec: TableSpec
    frame: Frame
    cutoff_lookup: LookupColumn | None = None

    def resolve_times(self, is_child: bool) -> tuple[RowTimes | None, Cutoff | None]:
        """Return the table's times and their cut-off. Unless the settings say so, only a child has either."""
        spec, columns = self.spec, self.frame.columns
        if spec.time is False or (spec.time is True and not isinstance(spec.cutoff, str) and not is_child):
            return None, None
        if isinstance(spec.cutoff, float) or spec.reverse:
            return self._resolve_relative_times(str(spec.time))
        axis = self._find_main_axis() if spec.cutoff else None
        sources = self._find_sources(axis)
        if not sources:
            if isinstance(spec.cutoff, str):
                raise FoldwiseError(f"cutoff={spec.cutoff!r} needs `time`, the table's column to compare with it.")
            return None, None
        first_name = sources[0][0]
        if axis is None:
            return RowTimes(columns, sources, TimeAxis({first_name: columns[first_name]})), None
        times, axis = self._align_times(sources, axis)
        column = times.to_column()
        is_daily = column.role == "time" and not np.any(self._sample_values(column) % SECONDS_PER_DAY)
        return times, Cutoff(axis, is_daily=is_daily, lookup=self.cutoff_lookup)

    def has_complete_time(self) -> bool:
        """Return whether the table has a time that no sampled row lacks, and that the main rows' is comparable to."""
        folds, sample = self.competition.folds, self.frame.spread(_SAMPLE_ROW_COUNT)
        if folds.is_temporal and [column.role for column in folds.time_axis.columns.values()] != ["time"]:
            return False
        return any(not np.isnan(sample.values(name)).any() for name in self._list_time_columns())

    def _list_time_columns(self) -> list[str]:
        """Return the table's columns with the role "time" that are not keys."""
        names = self.frame.names("time")
        return [name for name in names if name not in self.spec.on and not name.endswith(INSTANTS_SUFFIX)]

    def _resolve_relative_times(self, name: str) -> tuple[RowTimes, Cutoff | None]:
        spec, column = self.spec, self.frame.columns[name]
        if column.role != "number":
            raise FoldwiseError(f"time={name!r} must be a number if it is relative, but has role={column.role!r}.")
        times = RowTimes(self.frame.columns, [[name]], TimeAxis({name: column}, is_reversed=spec.reverse))
        value = spec.cutoff if isinstance(spec.cutoff, float) else 0.0
        return times, None if spec.cutoff is False else Cutoff(value=-value if spec.reverse else value)

    def _find_main_axis(self) -> TimeAxis | None:
        competition, spec = self.competition, self.spec
        if lookup := self.cutoff_lookup:
            return TimeAxis({str(spec.cutoff): lookup.table.columns[lookup.name]})
        is_temporal = competition.folds.is_temporal
        if is_temporal and spec.cutoff in (True, *competition.folds.time_axis.columns):
            axis = competition.folds.time_axis
            # Earlier rows count even if the test rows precede train, since they are the ones that a row can know of.
            names = [name.removesuffix(INSTANTS_SUFFIX) for name in axis.columns]
            return TimeAxis({name: competition.get_raw_column(name) for name in names}, axis.pattern)
        name = spec.cutoff if isinstance(spec.cutoff, str) else self._choose_main_time()
        return TimeAxis({name: competition.get_raw_column(name)}) if name else None

    def _choose_main_time(self) -> str | None:
        """Return the main table's column that is most likely to be the time at which its rows are predicted."""
        table, spec = self.competition.table, self.spec
        own_names = [spec.time] if isinstance(spec.time, str) else self._list_time_columns()
        for name in own_names:
            if name in table.features and table.features[name].role == self.frame.columns[name].role:
                return name
        names = [name for name in table.labeled_frame.names("time") if not name.endswith(INSTANTS_SUFFIX)]
        names = [name for name in names if name in table.features or name == self.competition.spec.validation.column]
        if not names or not own_names or self.frame.columns[own_names[0]].role != "time":
            return None
        own_start = self._sample_values(self.frame.columns[own_names[0]]).min(initial=np.inf)
        sample = table.labeled_frame.spread(_SAMPLE_ROW_COUNT)
        medians = {name: np.median(np.nan_to_num(sample.values(name), nan=-np.inf)) for name in names}
        # The earliest time cannot be an outcome, but one that precedes the whole table is a date of birth or the like.
        plausible_names = [name for name in names if medians[name] >= own_start]
        return min(plausible_names, key=medians.__getitem__) if plausible_names else max(names, key=medians.__getitem__)

    def _find_sources(self, axis: TimeAxis | None) -> list[list[str]]:
        spec = self.spec
        if isinstance(spec.time, str):
            return [[spec.time]]
        if axis and spec.parent is None and set(axis.columns) <= set(spec.parent_keys):
            # A row matches only rows of its own time.
            return []
        if axis and set(axis.columns) <= set(self.frame.columns).difference(spec.on):
            return [list(axis.columns)]
        return [[name] for name in self._list_time_columns()]

    def _align_times(self, sources: list[list[str]], axis: TimeAxis) -> tuple[RowTimes, TimeAxis]:
        """Return the table's times and the main rows' `axis` on one scale, which is dates if either has dates."""
        columns, main_kinds = self.frame.columns, [column.role == "time" for column in axis.columns.values()]
        other_sources = [names for names in sources if [columns[name].role == "time" for name in names] != main_kinds]
        if not other_sources:
            sources, axis = self._select_time_zone(sources, axis)
            return RowTimes(columns, sources, axis), axis
        names = other_sources[0]
        own_axis = TimeAxis({names[0]: columns[names[0]]})
        if columns[names[0]].role == "time" and not main_kinds[0]:
            lookup, table = self.cutoff_lookup, self.competition.table
            main_frame = Frame(axis.columns, range(lookup.table.row_count if lookup else table.row_count))
            if calendar_axis := create_calendar_axis(axis, main_frame.spread(_SAMPLE_ROW_COUNT)):
                return RowTimes(columns, sources, own_axis), calendar_axis
        # A row that is dated by its month may depend on all of that month.
        calendar_axis = create_calendar_axis(own_axis, self.frame.spread(_SAMPLE_ROW_COUNT), is_end=True)
        if calendar_axis and main_kinds == [True]:
            return RowTimes(columns, sources, calendar_axis, is_converted=True), axis
        problem = f"the table's time {format_names(names)} cannot be compared with {format_names(axis.columns)}"
        remedy = "Set `time` to a column in the same form, or to false if every row is known in advance."
        raise FoldwiseError(f"{problem} of the main table. {remedy}")

    def _select_time_zone(self, sources: list[list[str]], axis: TimeAxis) -> tuple[list[list[str]], TimeAxis]:
        """Compare instants in UTC if both tables state their time zones, and otherwise times as they are written."""
        main_columns = self.competition.table.columns
        main_name = next(iter(axis.columns)) + INSTANTS_SUFFIX
        instant_sources = [[name + INSTANTS_SUFFIX for name in names] for names in sources]
        if main_name in main_columns and all(set(names) <= set(self.frame.columns) for names in instant_sources):
            return instant_sources, replace(axis, columns={main_name: main_columns[main_name]})
        return sources, axis

    def _sample_values(self, column: Column) -> np.ndarray:
        values = Frame({"": column}, self.frame.rows).spread(_SAMPLE_ROW_COUNT).values("")
        return values[~np.isnan(values)]
