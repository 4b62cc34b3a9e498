"""Steps that combine several columns into one category."""

import itertools
import math
import random
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from foldwise.errors import FoldwiseError
from foldwise.features.levels import compute_joint_keys
from foldwise.features.step import Outputs, Step, coded, hash_levels
from foldwise.storage.column_chunks import CategoryHashes
from foldwise.storage.columns import Column, Frame
from foldwise.utils.limits import MAX_CROSSES
from foldwise.utils.threads import map_on_cores

ColumnSets = Annotated[list[Annotated[list[str], Field(min_length=2)]], Field(max_length=MAX_CROSSES)]


def list_column_combinations(names: Sequence[str], order: int) -> list[list[str]]:
    """Return every combination of `order` of the `names`. Raise if there are more than `MAX_CROSSES`."""
    if (count := math.comb(len(names), order)) > MAX_CROSSES:
        problem = f"{len(names)} columns at order={order} give {count:,} crosses, and the limit is {MAX_CROSSES:,}"
        raise FoldwiseError(f"{problem}. Select fewer columns.")
    return [list(members) for members in itertools.combinations(names, order)]


class Cross(Step):
    """Add feature crosses, as categories named `a&b`: all combinations of `columns`, a random sample, or `sets`."""

    sets: ColumnSets = []
    """Explicit crosses, such as `[["a", "b"], ["a", "c", "d"]]`, instead of `columns`."""
    order: int = Field(2, ge=2)
    """The number of columns in each cross."""
    random: int | None = Field(None, ge=1, le=MAX_CROSSES)
    """Sample this many combinations at random."""
    seed: int = 0
    """The seed for `random`."""

    default_columns = ["category"]
    by_level = True

    @model_validator(mode="after")
    def _validate_exclusive_options(self) -> Self:
        if self.sets and self.model_fields_set & {"columns", "order", "random"}:
            raise ValueError("'sets' cannot be combined with 'columns', 'order' or 'random'.")
        return self

    def bind(self, available: dict[str, Column]) -> Self:
        sets = self.sets or self._sample_combinations(super().bind(available).columns)
        return self.model_copy(update={"sets": sets, "columns": list(dict.fromkeys(itertools.chain(*sets)))})

    @property
    def width(self) -> int:
        return 2 * len(self.sets)

    def transform(self, frame: Frame, state: Any) -> Outputs:
        codes = {name: frame.values(coded(name)) for name in self.columns}

        def hash_cross(members: list[str]) -> tuple[str, CategoryHashes]:
            return "&".join(members), CategoryHashes(compute_joint_keys((codes[name] for name in members), len(frame)))

        return dict(map_on_cores(hash_cross, self.sets, len(frame)))

    def _sample_combinations(self, names: list[str]) -> list[list[str]]:
        if len(names) < self.order:
            raise FoldwiseError(f"order={self.order} exceeds the number of selected columns, {len(names)}.")
        if self.random is None or self.random >= math.comb(len(names), self.order):
            return list_column_combinations(names, self.order)
        # Only `random()` is guaranteed to give the same sequence in every Python version.
        rng = random.Random(self.seed)
        combinations: set[tuple[int, ...]] = set()
        while len(combinations) < self.random:
            combinations.add(tuple(sorted(sorted(range(len(names)), key=lambda _: rng.random())[: self.order])))
        return [[names[index] for index in members] for members in sorted(combinations)]


class UserId(Step):
    """Add a user identifier: `id` where it is present, and otherwise the cross of `columns`, such as IP and device."""

    id: str | None = None
    """The column that identifies the user, where known."""
    placeholder: str | None = None
    """A value of `id` to treat as missing."""
    name: str = "user"
    """The name of the output column."""

    by_level = True

    def reads_as_codes(self) -> list[str]:
        return [*self.columns, self.id] if self.id else self.columns

    def transform(self, frame: Frame, state: Any) -> Outputs:
        keys = hash_levels(frame, self.columns)
        if self.id:
            id_codes = frame.values(coded(self.id))
            has_id = id_codes != 0
            if self.placeholder is not None:
                has_id &= id_codes != (frame.columns[coded(self.id)].labels().index_of(self.placeholder) or 0)
            keys[has_id] = id_codes[has_id]
        return {self.name: CategoryHashes(keys)}
