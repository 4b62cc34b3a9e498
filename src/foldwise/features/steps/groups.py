"""Group-by aggregations."""

from random import Random
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from foldwise.config import ADDED_AFTER_RELEASE, NameList
from foldwise.errors import FoldwiseError
from foldwise.features import sampling
from foldwise.features.column_selection import select_columns
from foldwise.features.numeric_limits import MAX_MAGNITUDE
from foldwise.features.step import DENSE_ROLES, NUMERIC_ROLES, FittedStep, hash_levels
from foldwise.features.wide_step import NamedColumns, WideStep, iter_columns_on_cores
from foldwise.storage.columns import Column, Frame
from foldwise.utils.lazy_imports import pl
from foldwise.utils.threads import map_on_cores

Statistic = Literal["mean", "std", "min", "max", "median", "sum"]

# The group statistic that each derived statistic is computed from.
_BASE_STATISTICS = {"difference": "mean", "ratio": "mean"}


class Aggregate(WideStep, FittedStep):
    """Add group-by statistics of numeric columns, as `COLUMN_STAT_by_KEY`."""

    by: NameList = Field(min_length=1)
    """The columns to group by. With `random`, the names, globs or roles of the columns to draw keys from."""
    stats: list[Statistic | Literal["difference", "ratio"]] = ["mean"]
    """`difference` and `ratio` compare the row's value with its group's mean."""
    random: Annotated[sampling.SampleSize | None, ADDED_AFTER_RELEASE] = None
    """Sample up to this many pairs of a column and a key, divided evenly among `orders`. Each pair gets all `stats`."""
    orders: Annotated[sampling.CrossOrders, ADDED_AFTER_RELEASE] = [1]
    """With `random`, the numbers of columns in a key."""
    seed: Annotated[int, ADDED_AFTER_RELEASE] = 0
    """The seed for `random`."""

    default_columns = ["number"]
    roles = NUMERIC_ROLES

    @model_validator(mode="after")
    def _validate_sampling(self) -> Self:
        sampling.require_sample_size(self.random, self.orders, [1])
        return self

    def bind(self, available: dict[str, Column]) -> Self:
        bound = super().bind(available)
        if not self.random:
            return bound.model_copy(update={"columns": [name for name in bound.columns if name not in self.by]})
        if not bound.columns:
            raise FoldwiseError("the step requires at least one number column.")
        key_names = select_columns(self.by, available)
        self.require_roles(key_names, available, DENSE_ROLES)
        return bound.model_copy(update={"by": key_names})

    @property
    def is_wide(self) -> bool:
        return self.random is not None

    def reads_as_codes(self) -> list[str]:
        return self.by

    def fit(self, frame: Frame) -> Any:
        """Return a table of statistics, or with `random` a list that has one for each key."""
        if not self.random:
            return self._compute_table(frame, self.by, self.columns)
        frame = frame.in_memory()
        pairs = [(list(key), names) for key, names in self._sample_keys().items()]
        return list(map_on_cores(lambda pair: self._compute_table(frame, *pair), pairs, len(frame)))

    def iter_outputs(self, frame: Frame, state: Any) -> NamedColumns:
        if not self.random:
            return self._iter_statistics(frame, self.by, self.columns, state)
        pairs = self._sample_keys().items()
        items = [(list(key), names, table) for (key, names), table in zip(pairs, state, strict=True)]
        return iter_columns_on_cores(lambda item: self._iter_statistics(frame, *item), items, len(frame))

    def _sample_keys(self) -> dict[tuple[str, ...], list[str]]:
        """Return the columns to aggregate by each sampled key."""

        def draw_pair(rng: Random, order: int) -> tuple[tuple[str, ...], str]:
            return sampling.draw_names(rng, self.by, order), sampling.draw_item(rng, self.columns)

        orders = sampling.select_feasible_orders(self.orders, self.by)
        names_by_key: dict[tuple[str, ...], list[str]] = {}
        for key, name in sampling.sample_by_order(draw_pair, orders, self.random or 0, self.seed):
            if name not in key:
                names_by_key.setdefault(key, []).append(name)
        return names_by_key

    def _compute_table(self, frame: Frame, key: list[str], names: list[str]) -> "pl.DataFrame":
        """Return a row of statistics for each group. Columns are named by index, since polars reads `*` as a glob."""
        columns = (pl.Series(frame.values(name), nan_to_null=True) for name in names)
        inputs = {str(index): series.set(series.abs() >= MAX_MAGNITUDE, None) for index, series in enumerate(columns)}
        stats = dict.fromkeys(_BASE_STATISTICS.get(stat, stat) for stat in self.stats)
        aggregations = [getattr(pl.col(name), stat)().alias(f"{name} {stat}") for name in inputs for stat in stats]
        return pl.DataFrame({"key": hash_levels(frame, key), **inputs}).group_by("key").agg(aggregations)

    def _iter_statistics(self, frame: Frame, key: list[str], names: list[str], table: "pl.DataFrame") -> NamedColumns:
        joined = pl.DataFrame({"key": hash_levels(frame, key)}).join(table, "key", "left", maintain_order="left")
        for index, name in enumerate(names):
            for stat in self.stats:
                values = joined[f"{index} {_BASE_STATISTICS.get(stat, stat)}"].to_numpy()
                if stat == "difference":
                    values = frame.values(name) - values
                elif stat == "ratio":
                    values = frame.values(name) / np.where(values == 0, np.nan, values)
                yield f"{name}_{stat}_by_{'&'.join(key)}", values
