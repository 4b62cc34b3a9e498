"""The splits on which a blend or a decision rule is cross-fitted under temporal validation."""

import numpy as np

from foldwise.competition.fold_assignment import assign_time_blocks
from foldwise.competition.folds import Folds
from foldwise.competition.split import Split
from foldwise.storage.columns import select_rows, to_numpy_index


def create_window_splits(folds: Folds) -> list[Split]:
    """Return a split for each validation window of `folds`, or for each half of a single one.

    A window trains on the earlier ones, as the fit for the test rows does. The first has none, and a default would
    say nothing about that fit, so it trains on the later ones. No window lies between its training rows.
    """
    rows = folds.get_oof_rows(0)
    windows = folds.fold_assignment[0, to_numpy_index(rows)]
    if folds.fold_count == 1:
        windows = assign_time_blocks(folds.get_times(rows), 2)
    splits: list[Split] = []
    for window in np.flatnonzero(np.bincount(windows)).tolist():
        train_rows = select_rows(rows, windows < window if splits else windows > window)
        splits.append(Split("fold", 0, window, train_rows=train_rows, valid_rows=select_rows(rows, windows == window)))
    return splits
