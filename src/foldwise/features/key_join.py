"""Joining rows to a side table whose first columns are its keys, and checking that the join yields values."""

import logging
from typing import Literal

from foldwise.competition.table import CompetitionTable
from foldwise.errors import FoldwiseError, format_names
from foldwise.storage.columns import Column, Frame
from foldwise.utils.lazy_imports import pl

logger = logging.getLogger(__name__)

_EXAMPLE_COUNT = 3


def create_key_names(key_count: int) -> list[str]:
    """Return substitutes for the names of the keys, since polars takes a name such as "*" for a pattern."""
    return [f"\0key{index}" for index in range(key_count)]


def join_rows(keys: list["pl.Series"], table: "pl.DataFrame", how: Literal["left", "inner"]) -> "pl.DataFrame":
    """Join the rows with the values `keys` to `table`, in their order. The keys are named by `create_key_names`."""
    names, columns = create_key_names(len(keys)), table.get_columns()
    left = pl.DataFrame([keys[index].cast(columns[index].dtype).alias(name) for index, name in enumerate(names)])
    right = pl.DataFrame([columns[index].alias(name) for index, name in enumerate(names)] + columns[len(keys) :])
    return left.join(right, names, how, maintain_order="left")


def require_unique_keys(keys: "pl.DataFrame", file_name: str) -> None:
    """Raise if `keys`, from the file `file_name`, has a row twice."""
    duplicates = keys.filter(keys.is_duplicated()).drop_nulls()
    if len(duplicates):
        examples = format_names(_format_keys(duplicates))
        raise FoldwiseError(f"{file_name} has several rows for the keys {examples}. Set `stats` to aggregate.")


def require_joined_values(
    table: "pl.DataFrame", file_name: str, key_columns: dict[str, Column], main_table: CompetitionTable
) -> None:
    """Raise unless some training row gets a value from `table`. Warn if no test row does.

    Args:
        table: The side table.
        file_name: The name of its file, for messages.
        key_columns: The keys of every row of `main_table`.
        main_table: The competition's rows.
    """
    key_names, value_names = table.columns[: len(key_columns)], table.columns[len(key_columns) :]
    on = format_names(key_columns)
    if not value_names:
        hint = "Of `stats`, only 'count' and 'distinct' apply to a column that is not a number."
        raise FoldwiseError(f"{file_name} yields no column besides {on}. {hint}")
    train, test = (Frame(key_columns, frame.rows) for frame in (main_table.labeled_frame, main_table.test_frame))
    valued_rows = table.filter(pl.any_horizontal(table[name].is_not_null() for name in value_names))
    if _has_match(train, valued_rows.select(key_names)):
        if len(test) and not _has_match(test, valued_rows.select(key_names)):
            logger.warning(f"{file_name} has no value for any test row, on {on}.")
        return
    if _has_match(train, table.select(key_names)):
        raise FoldwiseError(f"{file_name} has only missing values for the training rows that it matches.")
    train_keys, side_keys = (
        format_names(_format_keys(keys)[:_EXAMPLE_COUNT])
        for keys in (train.spread(1000).to_polars(), table.select(key_names).head(1000))
    )
    raise FoldwiseError(f"{file_name} matches no training row on {on}. Train has {train_keys}; it has {side_keys}.")


def _has_match(frame: Frame, side_keys: "pl.DataFrame") -> bool:
    return any(len(join_rows(chunk.to_polars().get_columns(), side_keys, "inner")) for chunk in frame.chunks())


def _format_keys(keys: "pl.DataFrame") -> list[str]:
    return [", ".join(map(str, row)) for row in dict.fromkeys(keys.rows())]
