"""The base class of steps that compare the two columns of a pair."""

import itertools
from typing import Annotated, Self

from pydantic import Field

from foldwise.errors import FoldwiseError, format_names
from foldwise.features.column_selection import require_column
from foldwise.features.steps.text import TextStep
from foldwise.storage.columns import Column


class PairStep(TextStep):
    """A step on pairs of text columns. After `bind`, `pairs` is complete and `columns` lists their members."""

    pairs: list[Annotated[list[str], Field(min_length=2, max_length=2)]] = []
    """The pairs of columns to compare, such as `[["query", "title"]]`. By default, every pair of `columns`."""

    def bind(self, available: dict[str, Column]) -> Self:
        if self.pairs and self.columns:
            raise FoldwiseError("set either `pairs` or `columns`, not both.")
        if not self.pairs:
            names = super().bind(available).columns
            if len(names) < 2:
                raise FoldwiseError(f"the step requires at least two columns, but has {format_names(names) or 'none'}.")
            pairs = [list(pair) for pair in itertools.combinations(names, 2)]
            return self.model_copy(update={"columns": names, "pairs": pairs})
        for first, second in self.pairs:
            if first == second:
                raise FoldwiseError(f"pairs: {first!r} is paired with itself.")
        names = list(dict.fromkeys(itertools.chain.from_iterable(self.pairs)))
        self.require_roles(names, {name: require_column(name, available) for name in names}, self.roles)
        return self.model_copy(update={"columns": names})
