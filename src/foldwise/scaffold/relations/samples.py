"""Samples of the main table and of side tables, with values in one spelling so that they can be compared."""

from collections.abc import Iterator
from contextlib import closing
from functools import cache

import numpy as np
import polars as pl

from foldwise.competition.column_plan import get_target_source_columns
from foldwise.competition.competition import Competition
from foldwise.competition.relations.column_names import align_column_names
from foldwise.errors import FoldwiseError
from foldwise.readers.cell_parser import CellParseError, is_missing, try_parse_numbers
from foldwise.readers.column_parsers import TimeParser
from foldwise.readers.column_types import infer_column_type
from foldwise.readers.files import get_table_stem
from foldwise.readers.schema import ColumnType
from foldwise.readers.spec import ReadSpec
from foldwise.readers.table_file import SAMPLE_ROWS, TableFile
from foldwise.readers.typed_cells import decode_cells, format_cells
from foldwise.storage.column_chunks import to_arrow_strings
from foldwise.storage.columns import CODED_ROLES, Frame, sample_evenly, to_index_array
from foldwise.storage.level_matcher import normalize_levels

# The number of rows of a key column that are read when the sample is too short to decide.
MAX_KEY_ROW_COUNT = 5_000_000
_SAMPLE_CELL_COUNT = 2_000_000
_MAIN_ROW_COUNT = 200_000
_PROBE_ROW_COUNT = 2_000
# A published lookup may repeat a few keys by mistake.
_MIN_UNIQUE_FRACTION = 0.99


class TableSample:
    """Some rows of the table `name`. Keys are strings in one spelling, with null for a missing value.

    Attributes:
        column_names: The columns that may be keys.
        is_test: Whether each row is from the test file, or from the test copy of a side table.
        is_complete: Whether these are all of the table's rows.
    """

    name: str
    column_names: list[str]
    is_test: np.ndarray
    is_complete: bool

    def __init__(self) -> None:
        self.get_keys, self.get_probe = cache(self._read_keys), cache(self._read_probe)
        self.get_distinct_keys, self.get_numbers = cache(self._read_distinct_keys), cache(self._read_numbers)
        self.get_unique_fraction = cache(self._compute_unique_fraction)

    def __len__(self) -> int:
        return len(self.is_test)

    def get_role(self, name: str) -> str:
        """Return the role of the column `name`."""
        raise NotImplementedError

    def read_labels(self, name: str) -> pl.Series:
        """Return the category `name` as it is written, which tells a month from its first day."""
        raise NotImplementedError

    def get_base_name(self, name: str) -> str:
        """Return the name that the column `name` has in its own file."""
        return name

    def get_joint_keys(self, names: tuple[str, ...]) -> pl.Series:
        """Return one string for each row's values of the columns `names`, or null if any is missing."""
        return join_keys(list(map(self.get_keys, names)))

    def is_unique(self, *names: str) -> bool:
        """Return whether nearly no two rows of one copy have the same values of the columns `names`."""
        return self.get_unique_fraction(names) >= _MIN_UNIQUE_FRACTION

    def _compute_unique_fraction(self, names: tuple[str, ...]) -> float:
        keys = pl.DataFrame({"key": self.get_joint_keys(names), "is_test": self.is_test}).drop_nulls()
        return keys.n_unique() / len(keys) if len(keys) >= len(self) / 2 and len(keys) else 0.0

    def _read_keys(self, name: str, rows: np.ndarray | None = None) -> pl.Series:
        """Return the column `name` as keys, on `rows` or on every row."""
        raise NotImplementedError

    def _read_numbers(self, name: str) -> np.ndarray:
        """Return the column `name` as numbers or Unix times, with NaN for any other value."""
        return self.get_keys(name).cast(pl.Float64, strict=False).to_numpy()

    def _read_probe(self, name: str) -> pl.Series:
        """Return the distinct keys of the column `name` in a few rows."""
        rows = to_index_array(sample_evenly(len(self), _PROBE_ROW_COUNT))
        return self._read_keys(name, rows).drop_nulls().unique(maintain_order=True)

    def _read_distinct_keys(self, name: str) -> pl.Series:
        """Return the distinct keys of the column `name`, beyond the sample if that is needed and affordable."""
        return self.get_keys(name).drop_nulls().unique()


class MainSample(TableSample):
    """Evenly spaced training and test rows of `competition`.

    Attributes:
        rows: Their indices in its table.
        file_columns: The columns of the training file.
        target_names: Those that the target is read from.
        time_names: Those that order the rows under temporal validation.
        series_names: Those that identify a forecast's series.
        lookup_time_names: The lookups' columns that date the rows, as `TABLE.COLUMN`.
    """

    def __init__(self, competition: Competition) -> None:
        super().__init__()
        self.competition, table, spec = competition, competition.table, competition.spec
        train_rows = sample_evenly(table.train_row_count, _MAIN_ROW_COUNT)
        self.rows = np.concatenate(
            list(map(to_index_array, (train_rows, table.test_frame.spread(_MAIN_ROW_COUNT).rows)))
        )
        self.is_test, self.is_complete = self.rows >= table.labeled_row_count, len(self.rows) == table.row_count
        files = [*competition.open_files("train")[:1], *competition.open_files("test")[:1]]
        self.name, self.file_columns = get_table_stem(files[0].path), files[0].column_names
        self._lookup_columns: dict[str, pl.Series] = {}
        self.lookup_time_names: list[str] = []
        self.target_names = get_target_source_columns(spec)
        self.time_names = list(competition.folds.time_axis.columns) if competition.folds.is_temporal else []
        self.series_names = spec.forecast.series if spec.forecast else []
        outcomes = {*self.target_names, spec.weight, spec.event}
        self.column_names = [name for name in self.file_columns if name not in outcomes and files[-1].find_column(name)]

    def add_lookup_column(self, name: str, keys: pl.Series) -> None:
        """Make `keys`, a lookup's value for each row, readable as the category `name`, which is `TABLE.COLUMN`."""
        self._lookup_columns[name] = keys

    def add_lookup_time(self, name: str, keys: pl.Series) -> None:
        """Make `keys`, a lookup's time for each row, a possible cut-off called `name`, which is `TABLE.COLUMN`."""
        self._lookup_columns[name] = keys
        self.lookup_time_names.append(name)

    def read_labels(self, name: str) -> pl.Series:
        return Frame({name: self.competition.get_raw_column(name)}, self.rows).series(name)

    def get_base_name(self, name: str) -> str:
        return name.partition(".")[2] if name in self._lookup_columns else name

    def get_role(self, name: str) -> str:
        if name in self.lookup_time_names:
            return "time"
        return "category" if name in self._lookup_columns else self.competition.get_raw_column(name).role

    def _read_keys(self, name: str, rows: np.ndarray | None = None) -> pl.Series:
        if (keys := self._lookup_columns.get(name)) is not None:
            return keys if rows is None else keys.gather(rows)
        column = self.competition.get_raw_column(name)
        frame = Frame({name: column}, self.rows if rows is None else self.rows[rows])
        return (
            _normalize_text(frame.series(name)) if column.role in CODED_ROLES else _format_numbers(frame.values(name))
        )

    def _read_distinct_keys(self, name: str) -> pl.Series:
        if name in self._lookup_columns:
            return super()._read_distinct_keys(name)
        column = self.competition.get_raw_column(name)
        if column.role in CODED_ROLES:
            return _normalize_text(column.labels()).drop_nulls().unique()
        frame = Frame({name: column}, range(self.competition.table.row_count)).spread(MAX_KEY_ROW_COUNT)
        return _format_numbers(pl.Series(frame.values(name)).unique().to_numpy()).drop_nulls()


class FileSample(TableSample):
    """The first rows of each of the files of the side table `name`.

    Args:
        name: The table's name.
        files: Its files, or its train copy.
        test_files: Its test copy.
        read_spec: The settings with which they were opened.
        time_format: The main table's time format, whose order of day and month applies if dates allow both.
        key_names: The columns to read from `MAX_KEY_ROW_COUNT` rows. By default, all are read from fewer.
    """

    def __init__(
        self,
        name: str,
        files: list[TableFile],
        test_files: list[TableFile],
        read_spec: ReadSpec,
        time_format: str | None,
        key_names: tuple[str, ...] = (),
    ) -> None:
        super().__init__()
        aligned_files = align_column_names(files + test_files)
        files, test_files = aligned_files[: len(files)], aligned_files[len(files) :]
        self.name, self.files, self.test_files = name, files, test_files
        self.read_spec, self.time_format = read_spec, time_format
        names = list(dict.fromkeys(name for file in aligned_files for name in file.column_names))
        self.column_names = list(key_names) or names
        row_limit = MAX_KEY_ROW_COUNT if key_names else max(SAMPLE_ROWS, _SAMPLE_CELL_COUNT // len(names))
        self._row_limit = row_limit // len(files + test_files)
        self.get_type, self.extend = cache(self._infer_type), cache(self._extend)
        self._complete_file_count = 0
        parts = [self._read_head(file) for file in files + test_files]
        self._text = {name: pl.concat([part[name] for part in parts]) for name in self.column_names}
        row_counts = [len(part[self.column_names[0]]) for part in parts]
        self.is_test = np.repeat(np.arange(len(parts)) >= len(files), row_counts)
        self.is_complete = self._complete_file_count == len(parts)

    def get_role(self, name: str) -> str:
        return self.get_type(name).role

    def read_labels(self, name: str) -> pl.Series:
        return self._text[name].set(self.get_keys(name).is_null(), None)

    def iter_joint_keys(self, names: tuple[str, ...]) -> Iterator[pl.Series]:
        """Yield the distinct joint keys of the columns `names` in each batch of all of the table's rows."""
        for file in self.files + self.test_files:
            for text in _iter_text(file, list(names)):
                distinct = pl.DataFrame(text).unique()
                yield join_keys([self._convert_text(name, distinct[name]) for name in names])

    def _extend(self, names: tuple[str, ...]) -> "FileSample":
        """Return a sample of the columns `names` that has more rows, unless this one has all."""
        if self.is_complete:
            return self
        sample = FileSample(self.name, self.files, self.test_files, self.read_spec, self.time_format, names)
        sample.get_type = self.get_type
        return sample

    def _read_head(self, file: TableFile) -> dict[str, pl.Series]:
        parts, row_count = [{name: pl.Series(dtype=pl.String) for name in self.column_names}], 0
        for part in _iter_text(file, self.column_names):
            parts.append(part)
            row_count += len(part[self.column_names[0]])
            if row_count > self._row_limit:
                break
        else:
            self._complete_file_count += 1
        return {name: pl.concat([part[name] for part in parts]) for name in self.column_names}

    def _infer_type(self, name: str) -> ColumnType:
        cells = to_arrow_strings(self._text[name].gather(to_index_array(sample_evenly(len(self), SAMPLE_ROWS))))
        separator = self.files[0].decimal_separator
        try:
            return infer_column_type(name, cells, separator, self.read_spec, None, self.time_format)
        except FoldwiseError:
            # Dates that allow both orders of day and month can still be compared as they are written.
            return ColumnType("category")

    def _read_keys(self, name: str, rows: np.ndarray | None = None) -> pl.Series:
        return self._convert_text(name, self._text[name] if rows is None else self._text[name].gather(rows))

    def _read_numbers(self, name: str) -> np.ndarray:
        if self.get_role(name) != "number":
            return super()._read_numbers(name)
        return try_parse_numbers(self._text[name], self.files[0].decimal_separator).to_numpy()

    def _read_distinct_keys(self, name: str) -> pl.Series:
        # The first rows of a table show few of the values of its primary key.
        sample = self.extend((name,)) if self.is_unique(name) else self
        return sample.get_keys(name).drop_nulls().unique()

    def _convert_text(self, name: str, text: pl.Series) -> pl.Series:
        column_type = self.get_type(name)
        if column_type.role != "time":
            return _normalize_text(text)
        try:
            parser = TimeParser(name, column_type, self.read_spec.missing)
            return _format_numbers(parser.parse_cells(to_arrow_strings(text))[name])
        except CellParseError:
            return _normalize_text(text)


def join_keys(columns: list[pl.Series]) -> pl.Series:
    """Return one string for each row of the keys `columns`, or null if any is missing."""
    return (
        columns[0] if len(columns) == 1 else pl.select(pl.concat_str(map(pl.lit, columns), separator="\0")).to_series()
    )


def _iter_text(file: TableFile, names: list[str]) -> Iterator[dict[str, pl.Series]]:
    """Yield batches of the columns `names` of `file` as strings. Those that it lacks are blank."""
    file_names = {name: file_name for name in names if (file_name := file.find_column(name))}
    with closing(file.iter_batches(list(file_names.values()) or file.column_names[:1])) as batches:
        for batch in batches:
            blanks = pl.repeat("", len(next(iter(batch.values()))), eager=True)
            cells = {name: decode_cells(batch[file_name]) for name, file_name in file_names.items()}
            # A list or a structure cannot be a key.
            text = {name: format_cells(cells[name]) for name in cells if not cells[name].type.num_fields}
            yield {name: text.get(name, blanks) for name in names}


def _normalize_text(text: pl.Series) -> pl.Series:
    text = text.fill_null("")
    distinct = text.unique()
    normalized = normalize_levels(distinct).set(is_missing(distinct, []), None)
    return text if normalized.equals(distinct) else text.replace_strict(distinct, normalized, return_dtype=pl.String)


def _format_numbers(values: np.ndarray) -> pl.Series:
    return pl.Series(values, nan_to_null=True).cast(pl.String).str.strip_suffix(".0")
