"""Which extra rows would leak a table row's label: its copies, the rows of its group, and later rows."""

import copy
from dataclasses import replace

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.duplicates import find_copy_ids, hash_rows, list_compared_columns
from foldwise.errors import FoldwiseError
from foldwise.storage.columns import Column, Frame

# With fewer distinct training rows, equal rows are a matter of chance, and `find_copy_ids` alone judges them.
_MIN_DISTINCT_ROW_FRACTION = 0.9


class ExtraOverlap:
    """The links between extra rows and the labelled rows of `competition`.

    Args:
        competition: The table and the validation scheme.
        frame: The table's columns on the extra rows.
        y_true: Their labels.
        labeled_mask: Whether each has a label.
        missing_features: The features that the extra rows lack, which are not compared.

    Attributes:
        times: The time of each extra row, under a temporal scheme.
        query_ids: The query of each extra row, if the competition has queries.
    """

    def __init__(
        self,
        competition: Competition,
        frame: Frame,
        y_true: np.ndarray,
        labeled_mask: np.ndarray,
        missing_features: list[str],
    ) -> None:
        self._folds, self._row_count = competition.folds, len(frame)
        self._table_row_count = competition.table.labeled_row_count
        combined = _insert_rows(competition, frame, y_true, labeled_mask, missing_features)
        # `unseen_share` dissolves random groups, which would not be those that the folds dissolved.
        validation = self._folds.splitter.spec.model_copy(update={"unseen_share": 1.0})
        splitter, id_column = type(self._folds.splitter)(validation, combined), competition.spec.single_id_column
        link_ids = [splitter.group_ids, _hash_identifying_rows(combined)]
        self.times: np.ndarray | None = None
        if self._folds.is_temporal:
            self.times = self._folds.time_axis.compute_times(Frame(self._select_time_columns(frame), frame.rows))
            if np.isnan(self.times).all():
                problem = f"the extra rows have no value of {validation.column!r}"
                raise FoldwiseError(f"{problem}, so any of them may be later than a fold. Add the column to the file.")
        else:
            link_ids.append(find_copy_ids(combined.table, combined.target, id_column, splitter.group_ids))
        self._link_ids = [ids for ids in link_ids if ids is not None]
        self.query_ids = None if splitter.query_ids is None else splitter.query_ids[self._table_row_count :]

    def mask_independent_rows(self, is_protected: np.ndarray, is_later: np.ndarray) -> np.ndarray:
        """Return whether each extra row may be trained on.

        Args:
            is_protected: A mask of the labelled table rows whose copies and groups are excluded.
            is_later: A mask of the labelled table rows that an extra row must precede, under a temporal scheme.
        """
        mask = np.ones(self._row_count, bool)
        for ids in self._link_ids:
            mask &= ~np.isin(ids[self._table_row_count :], ids[: self._table_row_count][is_protected])
        if self.times is not None and is_later.any():
            mask &= self.times < np.nanmin(self._folds.get_times(np.flatnonzero(is_later)), initial=np.inf)
        return mask

    def _select_time_columns(self, frame: Frame) -> dict[str, Column]:
        columns_by_key = {column.key: column for column in frame.columns.values()}
        return {name: columns_by_key[column.key] for name, column in self._folds.time_axis.columns.items()}


def _insert_rows(
    competition: Competition, frame: Frame, y_true: np.ndarray, labeled_mask: np.ndarray, missing_features: list[str]
) -> Competition:
    """Return a copy of `competition` whose in-memory table has the rows of `frame` before the test rows."""
    table, target, columns = competition.table, competition.target, {}
    for name, column in frame.columns.items():
        values = np.concatenate([table.labeled_frame.values(name), column.data, table.test_frame.values(name)])
        columns[name] = replace(column, data=values)
    combined = copy.copy(competition)
    combined.table = replace(
        table,
        columns=columns,
        features={name: columns[name] for name in table.features if name not in missing_features},
        labeled_row_count=table.labeled_row_count + len(frame),
        row_count=table.row_count + len(frame),
    )
    combined.target = replace(
        target,
        values=np.concatenate([target.values, y_true]),
        labeled_mask=np.concatenate([target.labeled_mask, labeled_mask]),
    )
    return combined


def _hash_identifying_rows(combined: Competition) -> np.ndarray | None:
    """Return a hash of each labelled row's features, or None if training rows are often equal by chance."""
    table = combined.table
    hashes = hash_rows(table.labeled_frame.select(list_compared_columns(table, combined.spec.single_id_column)))
    distinct_count = len(np.unique(hashes[: table.train_row_count]))
    return hashes if distinct_count >= _MIN_DISTINCT_ROW_FRACTION * table.train_row_count else None
