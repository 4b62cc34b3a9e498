"""Selecting columns by name, glob or role."""

from fnmatch import fnmatchcase

from foldwise.errors import FoldwiseError, suggest_name
from foldwise.storage.columns import Column

_ROLES = ("number", "category", "time", "text", "sparse")


def select_columns(patterns: list[str], columns: dict[str, Column]) -> list[str]:
    """Return the names in `columns` that match `patterns`, in pattern order.

    A pattern is an exact name, a role or a glob, in that order of precedence. A leading `!` excludes its matches from
    the selection so far, or from all columns if it is the first pattern.
    """
    selected: dict[str, None] = {}
    for index, pattern in enumerate(patterns):
        if pattern.startswith("!") and pattern not in columns:
            excluded = set(_match_pattern(pattern[1:], columns))
            selected = {name: None for name in (selected if index else columns) if name not in excluded}
        else:
            selected |= dict.fromkeys(_match_pattern(pattern, columns))
    return list(selected)


def require_column(name: str, columns: dict[str, Column]) -> Column:
    """Return `columns[name]`, or raise an error that suggests the nearest name."""
    if name not in columns:
        raise FoldwiseError(f"there is no column {name!r}. {suggest_name(name, columns)}")
    return columns[name]


def _match_pattern(pattern: str, columns: dict[str, Column]) -> list[str]:
    if pattern in _ROLES and pattern not in columns:
        return [name for name, column in columns.items() if column.role == pattern]
    matches = [pattern] if pattern in columns else [name for name in columns if fnmatchcase(name, pattern)]
    if not matches:
        require_column(pattern, columns)
    return matches
