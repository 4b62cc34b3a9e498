"""Following sampled rows of the main table through a side table's path."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from foldwise.scaffold.relations.samples import MainSample, TableSample, join_keys
from foldwise.scaffold.relations.tree import Node
from foldwise.storage.columns import sample_evenly, to_index_array

_MAX_MAIN_ROW_COUNT = 40_000
# This bounds the matches if both tables repeat a key often.
_MAX_ROWS_PER_KEY = 50


@dataclass(frozen=True)
class Matches:
    """Pairs of rows that a path joins: `main_rows` of the main sample, and `rows` of the side table's sample.

    Attributes:
        tried_rows: The rows of the main sample that were looked up.
    """

    main_rows: np.ndarray
    rows: np.ndarray
    tried_rows: np.ndarray


def match_rows(main: MainSample, node: Node, is_extended: bool = False) -> Matches:
    """Return the rows of `node` that rows of `main` reach. With `is_extended`, more rows of each table are read."""
    tried_rows = to_index_array(sample_evenly(len(main), _MAX_MAIN_ROW_COUNT))
    pairs = pl.DataFrame({"main": tried_rows, "row": tried_rows})
    parent: TableSample = main
    for current, following in zip(node.path, [*node.path[1:], None], strict=True):
        sample, edge = current.source.sample, current.edge
        if is_extended:
            sample = current.source.sample.extend(edge.on + (following.edge.parent_on if following else ()))
        left = pairs.select("main", key=_get_keys(parent, edge.parent_on, current).gather(pairs["row"]))
        right = pl.DataFrame({"key": _get_keys(sample, edge.on, current)}).with_row_index("row")
        right = right.join(left, "key", "semi", maintain_order="left")
        pairs, parent = left.join(_limit_rows(right, "key"), "key", maintain_order="left_right"), sample
        pairs = _limit_rows(pairs, "main")
    return Matches(pairs["main"].to_numpy(), pairs["row"].to_numpy(), tried_rows)


def _get_keys(sample: TableSample, names: tuple[str, ...], node: Node) -> pl.Series:
    keys = sample.get_joint_keys(names)
    return join_keys([keys, pl.Series(sample.is_test).cast(pl.String)]) if node.settings.get("test") else keys


def _limit_rows(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """Return evenly spaced `rows`, so that no value of the column `name` has many more than `_MAX_ROWS_PER_KEY`."""
    stride = pl.len().over(name) // _MAX_ROWS_PER_KEY + 1
    return rows.filter(pl.int_range(pl.len()).over(name) % stride == 0)
