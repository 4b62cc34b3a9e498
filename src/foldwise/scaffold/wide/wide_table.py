"""Recognizing a table with a column for each period, and rewriting it with a row for each series and period."""

import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import numpy as np
import polars as pl

from foldwise.competition.id_format import DATE_FORMATS
from foldwise.readers.table_file import TableFile, cast_to_strings
from foldwise.storage.columns import CHUNK_ROWS

_MIN_PERIOD_COUNT = 12
_NUMBERED_PATTERN = re.compile(r"(\D*)(\d+)")


@dataclass(frozen=True)
class WideTable:
    """A file whose last columns are periods.

    Attributes:
        file: The file.
        times: The date or the number of each of those columns.
    """

    file: TableFile
    times: pl.Series

    @classmethod
    def recognize(cls, file: TableFile) -> "WideTable | None":
        """Return `file` as a wide table if it has key columns followed by many dated or numbered ones."""
        times = parse_period_names(file.column_names[1:]) if file.has_header else pl.Series()
        return cls(file, times) if len(times) >= _MIN_PERIOD_COUNT else None

    @property
    def has_dates(self) -> bool:
        return self.times.dtype == pl.Date

    @property
    def key_names(self) -> list[str]:
        return self.file.column_names[: -len(self.times)]

    @property
    def period_names(self) -> list[str]:
        return self.file.column_names[-len(self.times) :]

    def write_long_table(self, path: Path, time_name: str, target_name: str) -> tuple[pl.DataFrame, np.ndarray]:
        """Write a row for each cell that is not blank to the Parquet file `path`, under `time_name` and `target_name`.

        Returns:
            The key columns of each series, and the index of its last period with a value.
        """
        from pyarrow.parquet import ParquetWriter

        key_parts, end_parts, period_count = [], [], len(self.times)
        schema = pl.Schema(dict.fromkeys([*self.key_names, time_name, target_name], pl.String()))
        schema[time_name] = self.times.dtype
        with ParquetWriter(path, pl.DataFrame(schema=schema).to_arrow().schema) as writer:
            for batch in self.file.iter_batches(self.file.column_names):
                table = pl.DataFrame({name: cast_to_strings(cells) for name, cells in batch.items()})
                for rows in table.iter_slices(CHUNK_ROWS // period_count + 1):
                    cells = pl.concat(rows.select(self.period_names).get_columns()).alias(target_name)
                    has_value = (cells != "").to_numpy()
                    periods, series = np.divmod(np.flatnonzero(has_value), len(rows))
                    keys, times = rows.select(self.key_names), self.times.alias(time_name).gather(periods)
                    writer.write_table(keys[series].with_columns(times, cells.filter(has_value)).to_arrow())
                    key_parts.append(keys)
                    end_parts.append(period_count - 1 - has_value.reshape(period_count, -1)[::-1].argmax(axis=0))
        return pl.concat(key_parts), np.concatenate(end_parts)


def parse_period_names(names: list[str]) -> pl.Series:
    """Return the times of the last of `names`, as many as are increasing dates or consecutive numbers like "d_12"."""
    labels = pl.Series(names, dtype=pl.String)
    for date_format in ("%m/%d/%y", *DATE_FORMATS, "%Y-%m"):
        dates = labels.str.to_date(date_format, strict=False)
        dates = dates.tail(len(list(takewhile(bool, dates.reverse()))))
        if len(dates) > 1 and dates.is_sorted() and dates.is_unique().all():
            return dates
    match = _NUMBERED_PATTERN.fullmatch(names[-1]) if names else None
    if not match:
        return pl.Series(dtype=pl.Int64)
    prefix, last_number = match[1], int(match[2])
    count = len(list(takewhile(lambda item: item[1] == f"{prefix}{last_number - item[0]}", enumerate(reversed(names)))))
    return pl.int_range(last_number - count + 1, last_number + 1, eager=True)
