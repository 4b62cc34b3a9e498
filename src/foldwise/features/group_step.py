"""The base class of steps that compare each row with the other rows of its query or group."""

from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from pydantic import PrivateAttr

from foldwise.config import NameList
from foldwise.errors import FoldwiseError
from foldwise.features.numeric_limits import MAX_MAGNITUDE
from foldwise.features.step import FittedStep, coded, hash_levels
from foldwise.storage.columns import Column, Frame, to_index_array

if TYPE_CHECKING:
    from foldwise.competition.competition import Competition


class GroupStep(FittedStep):
    """A step whose state describes the fitted groups. The rows of any other group are compared with each other."""

    by: NameList = []
    """The columns to group by. By default, the competition's `query`."""

    row_by_row: ClassVar[bool] = False
    reads_query = True
    transforms_new_rows_alone = True

    _competition: "Competition | None" = PrivateAttr(None)

    def attach_competition(self, competition: "Competition") -> list[str]:
        self._competition = competition
        return [] if self.by else [str(competition.spec.query)]

    def bind(self, available: dict[str, Column]) -> Self:
        query = self._competition and self._competition.spec.query
        if not self.by and not query:
            raise FoldwiseError("by: this key is required, since competition.toml sets no `query`.")
        bound, by = super().bind(available), self.by or [str(query)]
        return bound.model_copy(update={"by": by, "columns": [name for name in bound.columns if name not in by]})

    def copy_for_worker(self, competition: "Competition") -> Self:
        step = self.model_copy()
        step._competition = competition
        return step

    def reads_as_codes(self) -> list[str]:
        return self.by

    @property
    def is_by_query(self) -> bool:
        """Whether groups are queries. A query is complete wherever it appears, and test may reuse train's query ids."""
        return self._competition is not None and self.by == [self._competition.spec.query]

    def name_output(self, stem: str) -> str:
        """Return `stem` followed by the names of the group's keys."""
        return f"{stem}_in_{'&'.join(self.by)}"

    def compute_group_keys(self, frame: Frame) -> np.ndarray:
        """Return a 64-bit key for the group of each row of `frame`. A row without a query is a group of its own."""
        keys = hash_levels(frame, self.by)
        if not self.is_by_query:
            return keys
        assert self._competition
        rows = to_index_array(frame.rows).astype(np.uint64)
        # New rows are held in memory, and are numbered from 0 and not as the table's rows are.
        if not isinstance(frame.columns[coded(self.by[0])].data, np.ndarray):
            keys = np.where(rows >= self._competition.table.labeled_row_count, ~keys, keys)
        return np.where(frame.values(coded(self.by[0])) == 0, rows, keys)


def read_finite_values(frame: Frame, name: str) -> np.ndarray:
    """Return the column `name` of `frame` as float64, with NaN for values too large to average."""
    values = frame.values(name).astype(np.float64)
    return np.where(np.abs(values) < MAX_MAGNITUDE, values, np.nan)
