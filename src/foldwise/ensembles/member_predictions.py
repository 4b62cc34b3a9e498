"""The predictions of an ensemble's members."""

from dataclasses import dataclass

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import OutOfFoldPredictions
from foldwise.storage.columns import Column, RowIndices, to_index_array


@dataclass(frozen=True)
class MemberPredictions:
    """The members' predictions for some rows.

    Attributes:
        values: The predictions on the metric's additive scale, with shape (members, rows, outputs).
        row_indices: The rows of the competition's table, or of `raw_columns`.
        raw_columns: For rows that are not in the table, the raw columns that a stack passes through.
        population_size: If the rows stand in for a larger set, its size, so that a penalty is as strong as on that set.
    """

    values: np.ndarray
    row_indices: RowIndices
    raw_columns: dict[str, Column] | None = None
    population_size: int | None = None

    @property
    def distinct_row_count(self) -> int:
        """The effective sample size. A row that occurs in several repeats counts once."""
        if self.population_size:
            return self.population_size
        if isinstance(self.row_indices, range):
            return len(self.row_indices)
        return int(np.count_nonzero(np.bincount(self.row_indices)))


class MemberPredictionStore:
    """The out-of-fold predictions of `members`, converted to the additive scale of the metric of `competition`."""

    def __init__(self, members: list[OutOfFoldPredictions], competition: Competition) -> None:
        # All members cover the same rows, so any of them can locate a row.
        self._oof = members[0]
        self.repeat_count = len(self._oof.values)
        repeats = zip(*(member.values for member in members), strict=True)
        self._values_by_repeat = [competition.metric.to_additive_scale(np.stack(values)) for values in repeats]

    def select_rows(self, repeat: int, row_indices: RowIndices) -> MemberPredictions:
        """Return the predictions of `repeat` for the table rows `row_indices`."""
        positions, values = self._oof.locate_rows(repeat, row_indices), self._values_by_repeat[repeat]
        selected = values[:, positions] if isinstance(positions, slice) else values.take(positions, axis=1)
        return MemberPredictions(selected, row_indices)

    def get_first_repeat(self) -> np.ndarray:
        """Return the predictions of the first repeat, with shape (members, rows, outputs)."""
        return self._values_by_repeat[0]

    def concatenate_repeats(self) -> MemberPredictions:
        """Return the predictions of all repeats, one repeat after another."""
        if self.repeat_count == 1:
            return MemberPredictions(self._values_by_repeat[0], self._oof.row_indices[0])
        row_indices = np.concatenate([to_index_array(rows) for rows in self._oof.row_indices])
        return MemberPredictions(np.concatenate(self._values_by_repeat, axis=1), row_indices)

    def locate_rows(self, repeat: int, row_indices: RowIndices) -> np.ndarray:
        """Return the positions within `concatenate_repeats()` of the table rows `row_indices` of `repeat`."""
        bounds = np.cumsum([0, *map(len, self._oof.row_indices)])
        return np.arange(bounds[repeat], bounds[repeat + 1])[self._oof.locate_rows(repeat, row_indices)]
