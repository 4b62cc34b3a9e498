"""Divisions of the rows into training and validation rows."""

from dataclasses import dataclass, field
from typing import Literal

from foldwise.storage.columns import RowIndices


@dataclass(frozen=True, eq=False)
class SplitId:
    """Identifies a split without its rows, which is enough to find cached results.

    Attributes:
        kind: A scored fold, the inner split of a fold's training rows, a split that holds out two folds, or the
            refit on all rows.
        repeat: The repeat of the cross-validation.
        fold: The fold within the repeat.
    """

    kind: Literal["fold", "inner", "nested", "refit"]
    repeat: int = 0
    fold: int = 0

    @property
    def name(self) -> str:
        """The name in file names, keys and run records."""
        return "refit" if self.kind == "refit" else f"{self.kind}-{self.repeat}-{self.fold}"


@dataclass(frozen=True, eq=False, kw_only=True)
class Split(SplitId):
    """A split with its table row indices. Under a temporal scheme, `train_rows` are ordered oldest first."""

    train_rows: RowIndices = field(repr=False)
    valid_rows: RowIndices = field(repr=False)
