"""Rotated coordinates, which give a tree splits that are not parallel to an axis."""

import itertools
import math
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from foldwise.features.sampling import (
    Formula,
    FormulaOrders,
    SampleSize,
    require_sample_size,
    sample_formulas,
    select_feasible_orders,
)
from foldwise.features.step import NUMERIC_ROLES, FittedStep
from foldwise.features.steps.crosses import list_column_combinations
from foldwise.features.steps.numbers import Standardizer
from foldwise.features.wide_step import NamedColumns, WideStep
from foldwise.storage.columns import Frame


class Rotate(WideStep, FittedStep):
    """Add `a cos(angle) + b sin(angle)` for pairs of standardized columns, as `a&b_rotated_ANGLE`.

    A missing value counts as the column's mean.
    """

    angles: list[int] = Field([30, 60, 120, 150], min_length=1)
    """The angles, in degrees."""
    random: SampleSize | None = None
    """Sample up to this many rotations, divided evenly among `orders`, instead of taking each pair at each angle."""
    orders: FormulaOrders = [2]
    """With `random`, the numbers of columns in a rotation. The result is rotated towards each further column."""
    seed: int = 0
    """The seed for `random`."""

    default_columns = ["number"]
    roles = NUMERIC_ROLES

    @model_validator(mode="after")
    def _validate_sampling(self) -> Self:
        require_sample_size(self.random, self.orders, [2])
        return self

    def fit(self, frame: Frame) -> Standardizer:
        return Standardizer(frame, self.columns)

    def iter_outputs(self, frame: Frame, state: Standardizer) -> NamedColumns:
        z_scores = dict(zip(self.columns, state.compute_z_scores(frame).T, strict=True))
        for names, angles in self._list_rotations():
            values = z_scores[names[0]]
            for name, angle in zip(names[1:], map(math.radians, angles), strict=True):
                values = math.cos(angle) * values + math.sin(angle) * z_scores[name]
            yield f"{'&'.join(names)}_rotated_{'_'.join(map(str, angles))}", values.astype(np.float32)

    def _list_rotations(self) -> list[Formula[int]]:
        if self.random:
            return sample_formulas(self.columns, self.angles, self.orders, self.random, self.seed)
        select_feasible_orders([2], self.columns)
        pairs = list_column_combinations(self.columns, 2)
        return [(tuple(pair), (angle,)) for pair, angle in itertools.product(pairs, dict.fromkeys(self.angles))]
