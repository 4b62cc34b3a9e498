"""Evaluating a SQL condition on the table's rows."""

import itertools

import numpy as np
import polars as pl

from foldwise.competition.target import normalize_label
from foldwise.storage.columns import Frame

_MAX_NUMERIC_CATEGORY_COUNT = 8


def find_matching_positions(frame: Frame, condition: pl.Expr) -> np.ndarray:
    """Return the positions of the rows of `frame` that satisfy `condition`.

    Class labels and codes are stored as strings, but `condition` may compare them with numbers, as in `y = 1`.
    """
    table = frame.to_polars()
    try:
        return _evaluate_condition(table, condition)
    except pl.exceptions.PolarsError:
        numeric_columns = [
            series for name in frame.names("category", "text") if (series := _to_numbers(frame, name)) is not None
        ]
        numeric_columns = numeric_columns[:_MAX_NUMERIC_CATEGORY_COUNT]
        for count in range(1, len(numeric_columns) + 1):
            for replacements in itertools.combinations(numeric_columns, count):
                try:
                    return _evaluate_condition(table.with_columns(replacements), condition)
                except pl.exceptions.PolarsError:
                    continue
        raise


def _evaluate_condition(table: pl.DataFrame, condition: pl.Expr) -> np.ndarray:
    return table.with_row_index("\0").filter(condition)["\0"].to_numpy().astype(np.int32)


def _to_numbers(frame: Frame, name: str) -> pl.Series | None:
    """Return the category `name` as numbers, with null for a word such as NA, or None if no level is a number."""
    values = [normalize_label(label or "") for label in frame.columns[name].labels()]
    numbers = pl.Series(name, [value if isinstance(value, float) else None for value in values], pl.Float64)
    return numbers.gather(frame.values(name)) if numbers.count() else None
