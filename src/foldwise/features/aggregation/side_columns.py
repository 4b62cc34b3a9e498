"""The columns that an aggregation can read: those of the tables on its path, of their lookups, and formulas."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from foldwise.competition.expressions import translate_polars_errors
from foldwise.errors import FoldwiseError, suggest_name
from foldwise.features.aggregation.table_index import TableIndex
from foldwise.features.aggregation.values import Values
from foldwise.features.column_selection import select_columns
from foldwise.features.steps.formulas import is_python_formula, parse_formula
from foldwise.storage.columns import Column, Frame, Role, sample_evenly, to_index_array

FILTER_NAME = "\0where"
"""The name of the formula that selects rows."""
_ROW_NAME, _RESULT_NAME = "<row>", "<result>"
_SAMPLE_ROWS = 200


@dataclass(frozen=True)
class SideColumns:
    """Resolves and reads columns by name. `TABLE.COLUMN` names a column of another table than the aggregated one.

    Attributes:
        table_name: The aggregated table.
        indexes: Every readable table, by name.
        formulas: SQL or polars expressions by name. Each may use the earlier ones.
    """

    table_name: str
    indexes: Mapping[str, TableIndex]
    formulas: Mapping[str, str]

    def select_names(self, patterns: list[str]) -> list[str]:
        """Return the columns that match `patterns`, or without any, the formulas and the table's own features.

        A role or a glob matches another table's columns only if it starts with `TABLE.`.
        """
        table, locations = self.indexes[self.table_name].table, self._locations
        features = {name: table.columns[name] for name in table.features if name != table.time}
        features |= {name: Column(self.get_role(name), "", None) for name in self.formulas if name != FILTER_NAME}
        readable = {name: self.indexes[owner].table.columns[column] for name, (owner, column) in locations.items()}
        readable |= features
        names = [] if patterns and (patterns[0] in readable or not patterns[0].startswith("!")) else list(features)
        for pattern in patterns:
            is_excluded = pattern.startswith("!") and pattern not in readable
            body = pattern[1:] if is_excluded else pattern
            is_explicit = body in readable or any(body.startswith(f"{name}.") for name in self.indexes)
            matches = select_columns([body], readable if is_explicit else features)
            names = [name for name in names if name not in matches] + ([] if is_excluded else matches)
        return names

    def get_role(self, name: str) -> Role:
        """Return the role of the column `name`, or raise if there is none."""
        if name in self._locations and name not in self.formulas:
            owner, column = self._locations[name]
            return self.indexes[owner].table.columns[column].role
        return self._read_sample(name, slice(0)).role

    def is_weight(self, name: str) -> bool:
        """Return whether `name` is the quantity of a table of slots."""
        owner, column = self._locations.get(name, (self.table_name, name))
        return name not in self.formulas and column == self.indexes[owner].table.weight

    def validate_formulas(self) -> None:
        """Raise unless each formula computes a row from that row alone. Otherwise it could read later rows."""
        for name, text in self.formulas.items():
            whole = self._read_sample(name, slice(None)).to_series()
            parts = [self._read_sample(name, slice(start, None, 7)).to_series() for start in range(3)]
            # A sample may have too few rows with one key to reveal a window function.
            has_window = re.search(r"\bover\s*\(", text, re.IGNORECASE)
            if has_window or not all(part.equals(whole[start::7]) for start, part in enumerate(parts)):
                raise FoldwiseError(
                    f"{_describe_formula(name)}: the formula must compute each row from that row alone."
                )

    def read_values(self, name: str, rows: dict[str, np.ndarray]) -> Values:
        """Return the column `name` at `rows`, which has row indices by table. Those of a lookup are added on use."""
        if name in self.formulas:
            return self._evaluate_formula(name, rows)
        locations = self._locations
        if name not in locations:
            raise FoldwiseError(f"{self.table_name} has no column {name!r}. {suggest_name(name, locations)}")
        owner, column = locations[name]
        return self.indexes[owner].read_values(column, self._get_rows(owner, rows))

    @cached_property
    def _locations(self) -> dict[str, tuple[str, str]]:
        locations = {
            f"{owner}.{name}": (owner, name) for owner, index in self.indexes.items() for name in index.table.columns
        }
        return locations | {name: (self.table_name, name) for name in self.indexes[self.table_name].table.columns}

    def _get_rows(self, table_name: str, rows: dict[str, np.ndarray]) -> np.ndarray:
        if table_name not in rows:
            table = self.indexes[table_name].table
            assert table.parent is not None
            parent_rows = self._get_rows(table.parent.name, rows)
            rows[table_name] = np.full(len(parent_rows), -1)
            if len(matched := np.flatnonzero(parent_rows >= 0)):
                rows[table_name][matched] = table.match_rows(Frame(table.parent.columns, parent_rows[matched]))
        return rows[table_name]

    def _read_sample(self, name: str, selection: slice) -> Values:
        """Return `name` on a `selection` of unrelated rows of each table."""
        rows = {}
        for table_name, index in self.indexes.items():
            sample = to_index_array(sample_evenly(index.table.row_count, _SAMPLE_ROWS))
            rows[table_name] = np.resize(sample if len(sample) else [-1], _SAMPLE_ROWS)[selection]
        return self.read_values(name, rows)

    def _evaluate_formula(self, name: str, rows: dict[str, np.ndarray]) -> Values:
        location = _describe_formula(name)
        root_names = parse_formula(self.formulas[name], location).meta.root_names()
        earlier_names = list(self.formulas)[: list(self.formulas).index(name)]
        scope = replace(self, formulas={earlier: self.formulas[earlier] for earlier in earlier_names})
        inputs = {root: scope.read_values(root, rows) for root in root_names}
        codes = None
        if (
            len(inputs) == 1
            and len(rows[self.table_name]) > _SAMPLE_ROWS
            and (values := next(iter(inputs.values()))).labels is not None
        ):
            # A formula of one category is evaluated once for each level.
            codes, labels = values.compact_levels()
            columns = {next(iter(inputs)): labels.extend_constant(None, 1)}
        else:
            columns = {root: values.to_series() for root, values in inputs.items()}
        row_count = len(rows[self.table_name]) if codes is None else len(labels) + 1
        series = _select_formula(self.formulas[name], location, columns, row_count)
        if name == FILTER_NAME and series.dtype != pl.Boolean:
            raise FoldwiseError(f"where: the formula must be true or false, but its type is {series.dtype}.")
        result = Values.from_series(series)
        return result if codes is None else result.take(codes)


def _select_formula(text: str, location: str, columns: dict[str, pl.Series], row_count: int) -> pl.Series:
    # The row number gives a constant its length.
    table = pl.LazyFrame({_ROW_NAME: np.arange(row_count), **columns})
    with translate_polars_errors(location):
        try:
            return table.with_columns(parse_formula(text, location).alias(_RESULT_NAME)).collect()[_RESULT_NAME]
        except pl.exceptions.InvalidOperationError:
            if is_python_formula(text):
                raise
        # Unlike an expression, a query knows the columns' types, and so compares a time with '2024-01-31'.
        return table.sql(f'SELECT ({text}\n) AS "{_RESULT_NAME}" FROM self').collect()[_RESULT_NAME]


def _describe_formula(name: str) -> str:
    return "where" if name == FILTER_NAME else f"add.{name}"
