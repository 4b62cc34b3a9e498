"""Deciding, for each main row, the time before which side rows count."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from foldwise.competition.relations.calendar_axis import CalendarAxis
from foldwise.readers.schema import INSTANTS_SUFFIX
from foldwise.storage.columns import Frame, RowIndices, to_numpy_index

if TYPE_CHECKING:
    from foldwise.competition.competition import Competition
    from foldwise.features.aggregation.table_index import TableIndex


@dataclass(frozen=True)
class Staleness:
    """The cut-offs for a table that ends before the test period, as in a forecast.

    A test row sees no side row from its own period. So that validation mirrors that, a training row sees none from its
    own validation window.

    Attributes:
        train_end: The time of the last training row.
        window_length: The length of a validation window.
        table_end: The later of `train_end` and the table's latest time, before any new rows are added.
        fold_spans: For each fold, the last time that it trains on and the last that it scores.
    """

    train_end: float
    window_length: float
    table_end: float
    fold_spans: tuple[tuple[float, float], ...]

    def limit_cutoffs(self, times: np.ndarray, latest_time: float) -> np.ndarray:
        """Return the cut-offs of rows at `times`, given the table's current `latest_time`."""
        window_counts = (self.train_end - times) // self.window_length + 1
        origins = self.train_end - window_counts * self.window_length
        # A forecast's folds need not be consecutive windows.
        for origin, last_time in self.fold_spans:
            origins[(origin < times) & (times <= last_time)] = origin
        limits = origins + (self.table_end - self.train_end)
        limits[times > self.train_end] = np.fmax(self.table_end, latest_time)
        # Side rows at the limit itself count.
        return np.minimum(times, limits + 1e-6 * max(abs(self.table_end) * 1e-6, 1))


def detect_staleness(competition: "Competition", index: "TableIndex") -> Staleness | None:
    """Return the staleness of the table of `index`, if validation is by its cut-off and most test rows follow it."""
    folds, table, cutoff = competition.folds, competition.table, index.table.cutoff
    if not cutoff or not cutoff.axis or not folds.is_temporal or not folds.window_length or not len(table.test_frame):
        return None
    cutoff_names, validation_names = (
        [name.removesuffix(INSTANTS_SUFFIX) for name in axis.columns] for axis in (cutoff.axis, folds.time_axis)
    )
    if cutoff_names != validation_names or folds.time_axis.is_reversed:
        return None
    times = cutoff.compute_times(Frame(cutoff.axis.columns, range(table.row_count)))
    train_times, test_times = times[: table.train_row_count], times[table.test_frame.rows]
    train_end = float(np.fmax.reduce(train_times))
    table_end = float(np.fmax(train_end, index.latest_time))
    if (test_times > table_end).mean() <= 0.5:
        return None

    def find_last_time(rows: RowIndices) -> float:
        return float(np.fmax.reduce(times[to_numpy_index(rows)]))

    spans = tuple((find_last_time(split.train_rows), find_last_time(split.valid_rows)) for split in folds.splits)
    window_length = folds.window_length
    if isinstance(cutoff.axis, CalendarAxis):
        # The folds measure it in periods, such as months.
        periods = folds.time_axis.compute_times(Frame(folds.time_axis.columns, range(table.row_count)))
        window_length *= (np.nanmax(times) - np.nanmin(times)) / (np.nanmax(periods) - np.nanmin(periods))
    return Staleness(train_end, window_length, table_end, spans)


def compute_staleness_key(competition: "Competition") -> str:
    """Return a key for what `detect_staleness` reads besides the tables. It is empty unless validation is by time."""
    spec = competition.spec
    return competition.folds_key if spec.forecast or spec.validation.scheme == "time" else ""


def compute_cutoffs(
    index: "TableIndex", main_frame: Frame, staleness: Staleness | None, gap: float = 0.0
) -> np.ndarray:
    """Return the time before which the rows of the table of `index` count, for each row of `main_frame`.

    Args:
        index: A table that has a cut-off.
        main_frame: Raw columns of the main table.
        staleness: The result of `detect_staleness`.
        gap: How much earlier than the row's time its cut-off is.

    Returns:
        The cut-offs. A row without a time gets -inf, since no side row is known to precede it.
    """
    assert index.table.cutoff is not None
    times = index.table.cutoff.compute_times(main_frame)
    cutoffs = times - gap
    if staleness:
        cutoffs = np.minimum(cutoffs, staleness.limit_cutoffs(times, index.latest_time))
    return np.where(np.isnan(cutoffs), -np.inf, cutoffs)
