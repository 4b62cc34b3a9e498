"""The column that marks a model's extra rows."""

from typing import Any, Self

import numpy as np

from foldwise.errors import FoldwiseError
from foldwise.features.step import Outputs, Step
from foldwise.storage.columns import Column, Frame


class ExtraFlag(Step):
    """Adds the column `name` as 0, which is its value on every row but the extra ones. No recipe names this step."""

    name: str

    def bind(self, available: dict[str, Column]) -> Self:
        if self.name in available:
            raise FoldwiseError(f"the recipe already has a column {self.name!r}. Choose another name.")
        return self

    def transform(self, frame: Frame, state: Any) -> Outputs:
        return {self.name: np.zeros(len(frame), np.float32)}
