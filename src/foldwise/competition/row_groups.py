"""Group ids: consecutive integers from 0, one for each labelled row."""

import numpy as np

from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.table import CompetitionTable
from foldwise.errors import FoldwiseError, suggest_name
from foldwise.storage.columns import CODED_ROLES, Column
from foldwise.utils.lazy_imports import pl


def get_column(table: CompetitionTable, name: str, setting: str) -> Column:
    """Return the column `name` of `table`, or raise an error about `setting`."""
    if name not in table.columns:
        hint = f"An excluded one needs a role under [columns]. {suggest_name(name, table.columns)}"
        raise FoldwiseError(f"{COMPETITION_FILE}: {setting}: there is no column {name!r}. {hint}")
    return table.columns[name]


def encode_labels(labels: "pl.Series") -> Column:
    """Return the strings `labels` as a category column in memory."""
    levels = labels.drop_nulls().unique(maintain_order=True)
    codes = labels.cast(pl.Enum(levels)).to_physical().cast(pl.Int32) + 1
    label_source = pl.concat([labels.clear(1), levels])
    return Column("category", "", codes.fill_null(0).to_numpy(), "int32", len(label_source), label_source)


def read_group_ids(
    table: CompetitionTable, name: str, pattern: str | None = None, window_length: float | None = None
) -> np.ndarray:
    """Return the group of each labelled row. Each row with a missing value is a group of its own.

    Args:
        table: The rows.
        name: The column whose values are the groups.
        pattern: A regular expression whose first group replaces each value.
        window_length: The width of the bins that replace a number, a time, or the number that `pattern` extracts.
    """
    column, frame = get_column(table, name, "query"), table.labeled_frame
    if pattern:
        labels = frame.series(name).cast(str).str.extract(pattern)
        if labels.is_null().all():
            raise FoldwiseError(f"{COMPETITION_FILE}: validation.pattern: {pattern!r} matches no value of {name!r}.")
        values = labels.rank("dense").cast(float).to_numpy()
        if window_length:
            numbers = labels.cast(float, strict=False)
            if numbers.count() < labels.count():
                problem = f"validation.window needs numbers, but pattern={pattern!r} extracts other text from {name!r}."
                raise FoldwiseError(f"{COMPETITION_FILE}: {problem}")
            values = numbers.to_numpy() // window_length
    else:
        values = frame.values(table.get_ordering_name(name)).astype(np.float64)
        if column.role in CODED_ROLES:
            values[values == 0] = np.nan
        elif window_length:
            values //= window_length
    return np.unique(values, return_inverse=True, equal_nan=False)[1]


def dissolve_groups(group_ids: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Make each row its own group in `fraction` of the groups `group_ids`, which are drawn from `rng`."""
    group_count = int(group_ids.max()) + 1
    is_dissolved = (rng.permutation(group_count) < fraction * group_count)[group_ids]
    return np.unique(np.where(is_dissolved, group_count + np.arange(len(group_ids)), group_ids), return_inverse=True)[1]


def merge_groups(first_ids: np.ndarray, second_ids: np.ndarray) -> np.ndarray:
    """Return the finest groups that separate no group of `first_ids` and none of `second_ids`."""
    if np.array_equal(first_ids, second_ids):
        return first_ids
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first_count = int(first_ids.max()) + 1
    node_count = first_count + int(second_ids.max()) + 1
    edges = coo_array((np.ones(len(first_ids), bool), (first_ids, first_count + second_ids)), (node_count, node_count))
    return connected_components(edges, directed=False)[1][first_ids]
