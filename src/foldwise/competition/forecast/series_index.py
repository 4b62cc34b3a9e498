"""The table of a forecast's series, and finding the series of rows in it."""

from dataclasses import dataclass

import numpy as np

from foldwise.storage.columns import CODED_ROLES, Frame
from foldwise.utils.lazy_imports import pl

UNSEEN_SERIES = -1
# Up to this many possible values, a lookup table numbers them without sorting the rows.
_MAX_LOOKUP_SIZE = 1 << 24


@dataclass(frozen=True)
class SeriesIndex:
    """Numbers the series from 0.

    Attributes:
        keys: A row for each series, with its values of `forecast.series`. It has no columns for a single series.
    """

    keys: "pl.DataFrame"

    @classmethod
    def fit(cls, frame: Frame, names: list[str]) -> "tuple[SeriesIndex, np.ndarray]":
        """Return the index of the combinations of the columns `names` in `frame`, and the series of each row."""
        series, keys = _find_distinct_keys(frame, names)
        return cls(keys), series

    def __len__(self) -> int:
        return self.keys.height or 1

    @property
    def column_names(self) -> list[str]:
        return self.keys.columns

    def locate(self, frame: Frame) -> np.ndarray:
        """Return the int32 series of each row of `frame`, which has `column_names`, or UNSEEN_SERIES."""
        combinations, keys = _find_distinct_keys(frame, self.column_names)
        return self._find_series(keys)[combinations] if self.column_names else combinations

    def extend(self, frame: Frame) -> "SeriesIndex":
        """Return this index followed by the unseen series of `frame`."""
        if not self.column_names:
            return self
        keys = _find_distinct_keys(frame, self.column_names)[1]
        return SeriesIndex(pl.concat([self.keys, keys.filter(self._find_series(keys) == UNSEEN_SERIES)]))

    def format_series(self, series: int) -> str:
        """Return the keys of `series`, such as "store=1, item=a", to show to users."""
        if not self.column_names:
            return "the series"
        row = self.keys.row(series, named=True)
        return ", ".join(f"{name}={f'{key:.15g}' if isinstance(key, float) else key}" for name, key in row.items())

    def _find_series(self, keys: "pl.DataFrame") -> np.ndarray:
        numbered = self.keys.with_row_index("\0series")
        matches = keys.cast(self.keys.schema).join(
            numbered, self.column_names, "left", nulls_equal=True, maintain_order="left"
        )
        return matches["\0series"].cast(pl.Int32).fill_null(UNSEEN_SERIES).to_numpy()


def number_combinations(frame: Frame, names: list[str]) -> tuple[np.ndarray, int]:
    """Return consecutive int32 ids for the combinations of the columns `names` in `frame`, and their count."""
    ids, count = np.zeros(len(frame), np.int32), 1
    for name in names:
        codes, size = _encode_values(frame, name)
        if count * size <= _MAX_LOOKUP_SIZE:
            ids *= size
            ids += codes
            is_present = np.zeros(count * size, bool)
            is_present[ids] = True
            ids = (np.cumsum(is_present, dtype=np.int32) - 1)[ids]
        else:
            ids = _rank_values(ids.astype(np.int64) * size + codes)[0]
        count = int(ids.max(initial=0)) + 1
    return ids, count


def is_constant_by_group(values: np.ndarray, group_ids: np.ndarray, group_count: int) -> bool:
    """Return whether `values` are equal wherever `group_ids`, which are below `group_count`, are."""
    group_values = np.zeros(group_count, values.dtype)
    group_values[group_ids] = values
    return np.array_equal(group_values[group_ids], values, equal_nan=True)


def _find_distinct_keys(frame: Frame, names: list[str]) -> "tuple[np.ndarray, pl.DataFrame]":
    ids, count = number_combinations(frame, names)
    positions = np.zeros(count if len(frame) else 0, np.int32)
    positions[ids] = np.arange(len(ids), dtype=np.int32)
    representatives = frame.take(positions)
    return ids, pl.DataFrame([representatives.series(name) for name in names])


def _encode_values(frame: Frame, name: str) -> tuple[np.ndarray, int]:
    """Return an integer for each value of the column `name`, and a bound above them all."""
    values = frame.values(name)
    if frame.columns[name].role in CODED_ROLES:
        return values, int(values.max(initial=0)) + 1
    if len(values) and np.ptp(values) < _MAX_LOOKUP_SIZE and np.abs(values[0]) < _MAX_LOOKUP_SIZE:
        codes = values.astype(np.int32)
        if np.array_equal(codes, values):
            codes -= codes.min()
            return codes, int(codes.max()) + 1
    return _rank_values(values)


def _rank_values(values: np.ndarray) -> tuple[np.ndarray, int]:
    # Hashing finds the few distinct values much faster than sorting the rows would.
    levels = np.unique(pl.Series(values).unique().to_numpy())
    return np.searchsorted(levels, values).astype(np.int32), len(levels)
