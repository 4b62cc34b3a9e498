"""The columns that could separate test from train: features, excluded columns, the id and its parts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from foldwise.competition.column_plan import get_target_source_columns
from foldwise.competition.competition import Competition
from foldwise.competition.ids import read_id_table
from foldwise.competition.row_groups import encode_labels
from foldwise.config import Settings
from foldwise.readers.column_types import tokenize_column_name
from foldwise.readers.table_file import TableFile, cast_to_strings
from foldwise.storage.columns import CODED_ROLES, Column, RowIndices, to_numpy_index

_MAX_HIDDEN_COLUMNS = 30
_MAX_ID_PARTS = 4
_MAX_KEY_FEATURES = 3
_PREVIEW_ROW_COUNT = 1_000
_SERIAL_NUMBER_PATTERN = "([0-9]+)$"
_ID_SEPARATORS = "_|:/#-. "
_MIN_LEVEL_COUNT = 3
_ENTITY_WORDS = {"id", "uid", "uuid", "patient", "subject", "participant", "person", "user", "customer", "client"}
_ENTITY_WORDS |= {"account", "session", "speaker", "household", "student", "player", "entity", "site", "hospital"}
_NUMBER_WORDS = {"no", "nr", "nbr", "num", "number", "code", "key", "name"}


@dataclass(frozen=True, eq=False)
class Candidate:
    """A column with a value for every row of the table.

    Attributes:
        name: The column's name in the train file.
        column: The values.
        pattern: The regular expression that extracts the values from the column `name`, if they are a part of it.
        is_feature: Whether models see the column.
        is_id: Whether the column is the whole id, or its number without a prefix.
    """

    name: str
    column: Column
    pattern: str | None = None
    is_feature: bool = True
    is_id: bool = False

    @property
    def settings(self) -> Settings:
        """The keys of `[validation]` that select these values."""
        return {"column": self.name, "pattern": self.pattern} if self.pattern else {"column": self.name}

    @property
    def description(self) -> str:
        return f"a part of {self.name!r}" if self.pattern else repr(self.name)

    @property
    def is_coded(self) -> bool:
        return self.column.role in CODED_ROLES

    @cached_property
    def is_discrete(self) -> bool:
        """Whether the values are labels or integers, judging by the first rows."""
        return self.is_coded or not (self.read_values(range(_PREVIEW_ROW_COUNT)) % 1 > 0).any()

    @cached_property
    def words(self) -> list[str]:
        """The words of the name, which say nothing about a part of the column."""
        return [] if self.pattern else tokenize_column_name(self.name)

    @property
    def is_identifier(self) -> bool:
        return self.is_id or "id" in self.words

    @property
    def has_entity_name(self) -> bool:
        return bool(_ENTITY_WORDS.intersection(self.words[-1:])) or (
            len(self.words) == 2 and self.words[0] in _ENTITY_WORDS and self.words[1] in _NUMBER_WORDS
        )

    def read_values(self, row_indices: RowIndices) -> np.ndarray:
        """Return the numbers or category codes of `row_indices` as floats, with NaN for missing values."""
        values = self.column.read(to_numpy_index(row_indices))
        return np.where(values == 0, np.nan, values) if self.is_coded else values.astype(np.float64, copy=False)


def list_feature_candidates(competition: Competition) -> list[Candidate]:
    """Return a candidate for each feature of `competition`."""
    id_name = competition.spec.single_id_column
    return [Candidate(name, column, is_id=name == id_name) for name, column in competition.table.features.items()]


def list_feature_part_candidates(competition: Competition) -> list[Candidate]:
    """Return the parts of the features that are unique keys other than the id, such as the path `s12/3.png`."""
    table, candidates, key_count = competition.table, list[Candidate](), 0
    for name, column in table.features.items():
        if column.role not in CODED_ROLES or name == competition.spec.single_id_column or column.side:
            continue
        codes = column.read(slice(min(table.train_row_count, _PREVIEW_ROW_COUNT)))
        if len(np.unique(codes)) < len(codes) or column.labels().gather(codes).str.contains(" ").any():
            continue
        cells = column.labels().gather(column.read(slice(None)))
        candidates += _extract_parts(name, cells, _find_part_patterns(cells.head(len(codes)).drop_nulls()))
        key_count += 1
        if key_count == _MAX_KEY_FEATURES:
            break
    return candidates


def read_excluded_candidates(competition: Competition) -> Iterator[Candidate]:
    """Yield the columns that are not features, since they are excluded or only train has them."""
    spec, train_file = competition.spec, competition.open_files("train")[0]
    reserved = {*competition.table.features, *get_target_source_columns(spec), spec.weight, spec.event}
    reserved |= set(map(train_file.find_column, spec.id_columns))
    names = [name for name in train_file.column_names if name not in reserved and _has_levels(train_file, name)]
    names = names[:_MAX_HIDDEN_COLUMNS]
    train = read_id_table(competition.open_files("train"), names)
    if train is None:
        return
    test_files = competition.open_files("test")
    test = read_id_table(test_files, [name for name in names if all(file.find_column(name) for file in test_files)])
    for name in names:
        test_cells = test[name] if test is not None and name in test.columns else None
        yield Candidate(name, _parse_column(_align_cells(competition, train[name], test_cells)), is_feature=False)


def read_id_candidates(competition: Competition, includes_whole_id: bool) -> Iterator[Candidate]:
    """Yield the parts of an id such as `0001_01` and, if `includes_whole_id`, the id itself."""
    train_file, id_name = competition.open_files("train")[0], competition.spec.single_id_column
    name = train_file.find_column(id_name) if id_name else None
    if not name or (name in competition.table.features and competition.table.features[name].role == "time"):
        return
    patterns = _find_part_patterns(cast_to_strings(train_file.sample_batch[name]))
    includes_whole_id = includes_whole_id and name not in competition.table.features
    train = read_id_table(competition.open_files("train"), [name]) if patterns or includes_whole_id else None
    if train is None:
        return
    test = read_id_table(competition.open_files("test"), [name])
    cells = _align_cells(competition, train[name], None if test is None else test[name])
    if includes_whole_id:
        yield Candidate(name, _parse_column(cells), is_feature=False, is_id=True)
        yield from _extract_serial_numbers(name, cells)
    yield from _extract_parts(name, cells, patterns)


def _extract_serial_numbers(name: str, cells: pl.Series) -> Iterator[Candidate]:
    """Yield the numbers of the unique ids `cells` if they all follow one prefix, as in `ORD00017`."""
    ids = cells.drop_nulls()
    prefixes = ids.str.extract("^([^0-9]+)[0-9]{1,15}$")
    if prefixes.n_unique() == 1 and not prefixes.has_nulls() and ids.is_unique().all():
        numbers = cells.str.extract(_SERIAL_NUMBER_PATTERN).cast(pl.Float64, strict=False).to_numpy()
        yield Candidate(name, Column.from_numbers(numbers), _SERIAL_NUMBER_PATTERN, is_feature=False, is_id=True)


def _extract_parts(name: str, cells: pl.Series, patterns: list[str]) -> Iterator[Candidate]:
    for pattern in patterns:
        yield Candidate(name, encode_labels(cells.str.extract(pattern)), pattern, is_feature=False)


def _has_levels(file: TableFile, name: str) -> bool:
    cells = file.sample_batch[name]
    return not pl.Series(cells).dtype.is_nested() and cast_to_strings(cells).n_unique() >= _MIN_LEVEL_COUNT


def _find_part_patterns(ids: pl.Series) -> list[str]:
    """Return patterns for the parts of `ids` that repeat: each part alone, and all but the last together."""
    if ids.cast(pl.Float64, strict=False).null_count() == 0:
        return []
    # Without a separator, letters may divide the numbers, as in "p12v3".
    patterns = [r"^(\D*\d+)\D+\d+$"] if ids.str.contains(r"^\D*\d+\D+\d+$").all() else []
    for separator in _ID_SEPARATORS:
        separator_count = int(ids.str.count_matches(separator, literal=True).to_numpy().min())
        if not separator_count:
            continue
        escaped = re.escape(separator) if separator in "|." else separator
        part = f"[^{separator}]*"
        patterns = [f"^{(part + escaped) * index}({part})" for index in range(min(separator_count, _MAX_ID_PARTS))]
        patterns += [f"^(.*){escaped}", f"({part})$"]
        break
    return [pattern for pattern in patterns if _MIN_LEVEL_COUNT <= ids.str.extract(pattern).n_unique() < len(ids)]


def _align_cells(competition: Competition, train: pl.Series, test: pl.Series | None) -> pl.Series:
    """Return `train` and `test` at their rows of the table, and null elsewhere."""
    table = competition.table
    cells = train.extend_constant(None, table.labeled_row_count - len(train))
    if test is None:
        return cells.extend_constant(None, table.row_count - len(cells)).replace("", None)
    return pl.concat([cells, test]).replace("", None)


def _parse_column(cells: pl.Series) -> Column:
    numbers = cells.cast(pl.Float64, strict=False)
    # Longer integers lose digits as floats.
    if numbers.count() >= 0.99 * cells.count() and not (numbers.abs() >= 2**53).any():
        return Column.from_numbers(numbers.to_numpy())
    # A date with any other suffix, such as `2020-03-01_7`, is a composite key, whose parts are candidates.
    dates = cells.str.extract(r"^(.{10})(?:[ T]\d\d:.*)?$").str.to_datetime("%Y-%m-%d", strict=False)
    if dates.count() >= 0.99 * cells.count():
        return Column("time", "", dates.dt.epoch("s").cast(pl.Float64).to_numpy())
    return encode_labels(cells)
