"""Columns of side rows in the one form that every statistic reads: float64, with NaN for missing."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foldwise.features.numeric_limits import MAX_MAGNITUDE
from foldwise.storage.columns import CODED_ROLES, Column, Role, convert_to_series
from foldwise.storage.writer import to_column_chunk
from foldwise.utils.lazy_imports import pl


@dataclass(frozen=True)
class Values:
    """Some rows of a column.

    Attributes:
        role: The column's role.
        numbers: Finite numbers or times, or indices into `labels`. NaN is a missing value.
        labels: The sorted levels of a category or text. Sorting makes ties independent of the file's row order.
        dtype: The precision of statistics of a number.
    """

    role: Role
    numbers: np.ndarray
    labels: "pl.Series | None" = None
    dtype: type = np.float32

    @classmethod
    def from_numbers(cls, numbers: np.ndarray, role: Role = "number") -> "Values":
        """Return `numbers`, with infinite values as missing ones."""
        converted = numbers.astype(np.float64, copy=False)
        # Two reductions are faster than a mask, which few columns need.
        if max(np.fmax.reduce(converted, initial=0), -np.fmin.reduce(converted, initial=0)) >= MAX_MAGNITUDE:
            converted = np.where(np.abs(converted) >= MAX_MAGNITUDE, np.nan, converted)
        return cls(role, converted, dtype=np.float32 if numbers.dtype == np.float32 else np.float64)

    @classmethod
    def from_series(cls, series: "pl.Series") -> "Values":
        """Return `series` with the role that its dtype implies."""
        chunk = to_column_chunk(series)
        if chunk.role not in CODED_ROLES:
            return cls.from_numbers(chunk.values, chunk.role)
        strings = pl.Series(chunk.values).replace("", None)
        labels = strings.drop_nulls().unique().sort()
        indices = strings.cast(pl.Enum(labels)).to_physical().cast(pl.Float64)
        return cls("category", indices.to_numpy(writable=True), labels)

    def take(self, rows: np.ndarray) -> "Values":
        """Return the values at `rows`."""
        return replace(self, numbers=self.numbers[rows])

    def to_series(self) -> "pl.Series":
        """Return the values as floats, datetimes or strings, with nulls for missing ones."""
        if self.labels is None:
            return convert_to_series(self.numbers.astype(self.dtype, copy=False), self.role)
        return self.labels.gather(pl.Series(self.numbers, nan_to_null=True).cast(pl.UInt32))

    def compact_levels(self) -> tuple[np.ndarray, "pl.Series"]:
        """Return each row's index into the labels of the distinct values, and those labels. Missing rows get -1."""
        is_present = ~np.isnan(self.numbers)
        codes = np.full(len(self.numbers), -1, np.int32)
        if self.labels is not None:
            indices = self.numbers[is_present].astype(np.int32)
            is_used = np.zeros(len(self.labels), bool)
            is_used[indices] = True
            codes[is_present] = (np.cumsum(is_used) - 1)[indices]
            return codes, self.labels.filter(is_used)
        levels, codes[is_present] = np.unique(self.numbers[is_present], return_inverse=True)
        labels = replace(self, numbers=levels).to_series()
        return codes, labels.cast(pl.String).str.replace(r"( 00:00:00)?\.0+$", "")


class ColumnDecoder:
    """A reader of `Values` from the stored `column`. It loads and sorts the labels once."""

    def __init__(self, column: Column) -> None:
        self._column = column

    def read_values(self, rows: np.ndarray) -> Values:
        """Return the values at `rows`. A row of -1 gives a missing value."""
        column = self._column
        has_missing_rows = rows.min(initial=0) < 0
        stored = np.zeros(len(rows), column.dtype) if rows.max(initial=-1) < 0 else column.read(rows)
        if column.role in CODED_ROLES:
            ranks, labels = self._sorted_labels
            values = Values(column.role, ranks[stored], labels)
        else:
            values = Values.from_numbers(stored, column.role)
        return replace(values, numbers=np.where(rows < 0, np.nan, values.numbers)) if has_missing_rows else values

    @cached_property
    def _sorted_labels(self) -> tuple[np.ndarray, "pl.Series"]:
        labels = self._column.labels()
        return (labels.rank("dense").cast(pl.Float64) - 1).to_numpy(), labels.drop_nulls().unique().sort()
