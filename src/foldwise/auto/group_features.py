"""Features that compare a main row with the other main rows that share one of its keys. None of them uses a label."""

import itertools
from collections.abc import Iterator

import numpy as np

from foldwise.config import Settings
from foldwise.features.numeric_limits import select_finite_values
from foldwise.storage.columns import Frame

_MAX_KEYS = 3
_MIN_GROUP_COUNT = 20
_MIN_MEAN_GROUP_SIZE = 1.5
_MAX_MAIN_COLUMNS = 4
_MAX_SIDE_COLUMNS = 6
_MAX_CROSSED_COLUMNS = 4
# A column that varies in fewer groups than this is an attribute of the key.
_MIN_VARYING_FRACTION = 0.1


class GroupFeatureGenerator:
    """Builds the steps for the main table's keys.

    Args:
        frame: All rows of the main table's features.
        relation_keys: The columns that side tables are joined on, which are keys even if they are numbers.
    """

    def __init__(self, frame: Frame, relation_keys: list[str]) -> None:
        self._frame, self._relation_keys = frame, relation_keys
        names = [name for name in frame.names("category", "number") if name in relation_keys]
        counts = {name: self._count_groups([name]) for name in names + frame.names("category")}
        keys = [name for name, count in counts.items() if self._is_key_size(count)]
        self._keys = sorted(keys, key=lambda name: -counts[name])[:_MAX_KEYS]

    def generate_steps(self, side_numbers: list[str], side_categories: list[str]) -> Iterator[Settings]:
        """Yield steps that add counts and statistics of each row's groups.

        Args:
            side_numbers: Numeric features of side tables, the most useful first.
            side_categories: Categories that summarize side tables, the most useful first.
        """
        frame = self._frame
        if numeric_keys := [key for key in self._keys if frame.columns[key].role == "number"]:
            yield {"use": "count", "columns": numeric_keys}
        main_numbers = [name for name in frame.names("number") if name not in self._relation_keys]
        timed_keys = [[key, time] for key, time in itertools.product(self._keys, frame.names("time")[:1])]
        timed_keys = [pair for pair in timed_keys if self._is_finer_key(pair)]
        for by in [[key] for key in self._keys] + timed_keys:
            if columns := self._select_varying_columns(main_numbers, by)[:_MAX_MAIN_COLUMNS]:
                yield {"use": "aggregate", "by": by, "columns": columns, "stats": ["mean", "min", "max"]}
            # The side features of a relation's key are constant within its groups.
            side_columns = [] if set(by) & set(self._relation_keys) else side_numbers[:_MAX_SIDE_COLUMNS]
            if side_columns:
                yield {"use": "aggregate", "by": by, "columns": side_columns, "stats": ["mean"]}
            if len(by) == 1 and columns + side_columns:
                yield {"use": "within_group", "by": by, "columns": columns + side_columns, "stats": ["rank"]}
        other_keys = [key for key in self._keys if key not in self._relation_keys]
        pairs = [list(pair) for pair in itertools.product(other_keys[:1], side_categories[:_MAX_CROSSED_COLUMNS])]
        if pairs := timed_keys + pairs:
            names = ["&".join(pair) for pair in pairs]
            yield {"use": "cross", "sets": pairs}
            yield {"use": "count", "columns": names}
            yield {"use": "drop", "columns": names}

    def _count_groups(self, names: list[str]) -> int:
        return self._frame.select(names).to_polars().n_unique()

    def _is_key_size(self, group_count: int) -> bool:
        return _MIN_GROUP_COUNT <= group_count <= len(self._frame) / _MIN_MEAN_GROUP_SIZE

    def _is_finer_key(self, pair: list[str]) -> bool:
        group_count = self._count_groups(pair)
        return self._is_key_size(group_count) and group_count > 1.5 * self._count_groups(pair[:1])

    def _select_varying_columns(self, names: list[str], by: list[str]) -> list[str]:
        """Return those of `names` that vary within the groups of `by`, those that vary in the most groups first."""
        group_count = self._count_groups(by)
        names = [name for name in names if len(np.unique(select_finite_values(self._frame.values(name)))) > 2]
        counts = {name: self._count_groups([*by, name]) for name in names[: 5 * _MAX_MAIN_COLUMNS]}
        varying = [name for name, count in counts.items() if count > (1 + _MIN_VARYING_FRACTION) * group_count]
        return sorted(varying, key=lambda name: -counts[name])
