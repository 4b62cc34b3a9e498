"""Library parameters that refer to columns, by their index in the recipe's dataset or by their name."""

import ast
from typing import Any

from foldwise.errors import FoldwiseError, format_names, suggest_name
from foldwise.features.views import Table
from foldwise.storage.columns import Frame


def resolve_column_values(key: str, value: Any, table: Table, default: float) -> list[Any]:
    """Return the parameter `key` as a list with one value for each column of `table.matrix`.

    Args:
        key: The parameter's name, for error messages.
        value: A list with a value for each column, a table of values by column, or a library's string for either.
        table: The output of a `TableView` with `keeps_order`.
        default: The value of the columns that `value` omits, including those of sparse blocks.
    """
    names, width = table.column_names or [], table.matrix.shape[1]
    value, values = _parse_string(key, value), [default] * width
    if isinstance(value, dict):
        for column, item in value.items():
            values[resolve_column_index(key, column, table)] = item
    elif len(value) in (len(names), width):
        values[: len(value)] = value
    else:
        problem = f"the list has length={len(value)}, but the recipe has {len(names)} columns: {format_names(names)}."
        raise FoldwiseError(f"params.{key}: {problem} Give a value for each, or a table such as {{ COLUMN = 1 }}.")
    return values


def resolve_monotone_constraints(key: str, value: Any, table: Table) -> list[int]:
    """Return `resolve_column_values` for monotone constraints, which a category cannot have."""
    directions = resolve_column_values(key, value, table, 0)
    if names := [(table.column_names or [])[index] for index in table.categorical if directions[index]]:
        raise FoldwiseError(f"params.{key}: the category {format_names(names)} has no order. Set its constraint to 0.")
    return directions


def resolve_column_groups(key: str, value: Any, table: Table) -> list[list[int]]:
    """Return the indices in `table` for the parameter `key`, whose `value` is a list of lists of columns."""
    groups = _parse_string(key, value)
    if isinstance(value, str) and not any(isinstance(group, list | tuple) for group in groups):
        groups = [groups]
    if not all(isinstance(group, list | tuple) for group in groups):
        raise FoldwiseError(f"params.{key}: should be a list of lists of columns, not {value!r}.")
    return [[resolve_column_index(key, column, table) for column in group] for group in groups]


def resolve_column_index(key: str, column: int | str, table: Table) -> int:
    """Return the index in `table` of `column`, which is a name or an index. `key` names the parameter."""
    return _find_column_index(key, column, table.column_names or [], table.matrix.shape[1])


def resolve_column_names(key: str, value: Any, frame: Frame) -> list[str]:
    """Return the columns of `frame` that the parameter `key` lists in `value`, by name or by index."""
    if value is None or value in ("", "auto"):
        return []
    # LightGBM also takes the strings "0,1" and "name:a,b".
    columns = value if isinstance(value, list) else str(value).removeprefix("name:").split(",")
    names = frame.names("category", "number", "time")
    return [names[_find_column_index(key, column, names, len(names))] for column in columns]


def _find_column_index(key: str, column: int | str, names: list[str], width: int) -> int:
    if column in names:
        return names.index(str(column))
    if not str(column).isdecimal():
        raise FoldwiseError(f"params.{key}: there is no column {column!r}. {suggest_name(str(column), names)}")
    if int(column) >= width:
        raise FoldwiseError(f"params.{key}: index={column} is out of range for column_count={width}.")
    return int(column)


def _parse_string(key: str, value: Any) -> Any:
    """Return `value` as a list or a dict. The libraries also take strings: "(1,0)", "[0,1],[2]" and "age:1,2:-1"."""
    parsed = value
    try:
        if isinstance(value, str) and ":" in value:
            pairs = (pair.rpartition(":") for pair in value.split(","))
            parsed = {column.strip(): ast.literal_eval(item.strip()) for column, _, item in pairs}
        elif isinstance(value, str):
            parsed = ast.literal_eval(value)
    except (SyntaxError, ValueError):
        raise FoldwiseError(f"params.{key}: should be a list or a table, not {value!r}.") from None
    return parsed if isinstance(parsed, list | tuple | dict) else [parsed]
