import numpy as np
import pandas as pd
import pytest
from validation_helpers import create_competition, simulate_noise

from foldwise.testing.tables import create_edge_case_table, write_workspace

FEATURES = [f"x{index}" for index in range(6)]
ORIGINALS, NEW_ROWS = simulate_noise(200, 6), simulate_noise(200, 6, seed=1)
SOURCE_ROWS = np.arange(400) % 200
EDITED_COPIES = {
    "rounded": ORIGINALS.round(3),
    "one_column_differs": ORIGINALS.assign(x0=simulate_noise(200, seed=2)["x0"]),
    "jittered": ORIGINALS + 0.003 * simulate_noise(200, 6, seed=2),
}


def compute_leaked_fraction(folds, unit_ids):
    """Return the fraction of the first fold's rows whose unit is in its training rows."""
    split = folds.splits[0]
    return np.isin(unit_ids[split.valid_rows], unit_ids[split.train_rows]).mean()


@pytest.mark.parametrize("edit", EDITED_COPIES)
@pytest.mark.parametrize("test", [NEW_ROWS, None], ids=["test", "no_test"])
def test_near_copies_share_a_fold(tmp_path, edit, test):
    folds = create_competition(tmp_path, pd.concat([ORIGINALS, EDITED_COPIES[edit]]), test).folds
    assert compute_leaked_fraction(folds, SOURCE_ROWS) < 0.05


def test_rounded_extra_copy_of_a_held_out_row_is_not_trained_on(tmp_path):
    folds = create_competition(tmp_path, ORIGINALS, NEW_ROWS, extra=EDITED_COPIES["rounded"]).folds
    assert compute_leaked_fraction(folds, SOURCE_ROWS) == 0


def test_near_copies_are_split_if_test_rows_are_near_copies_too(tmp_path):
    train, test = pd.concat([ORIGINALS, EDITED_COPIES["jittered"]]), ORIGINALS + 0.003 * NEW_ROWS
    assert compute_leaked_fraction(create_competition(tmp_path, train, test).folds, SOURCE_ROWS) > 0.6


def test_entity_that_only_its_attributes_identify_shares_a_fold(tmp_path):
    entities = np.repeat(np.arange(150), 4)
    frame = simulate_noise(150, 6).iloc[entities].reset_index(drop=True)
    frame[FEATURES[:4]] = (20 * frame[FEATURES[:4]]).round()
    frame[FEATURES[4:]] = simulate_noise(600, seed=1)[["x0", "x1"]].to_numpy()
    folds = create_competition(tmp_path, frame[:400], frame[400:]).folds
    assert compute_leaked_fraction(folds, entities) < 0.2


@pytest.mark.parametrize("shift", [0, 1, 5, None])
def test_independent_rows_are_not_linked_under_drift(tmp_path, shift):
    frame = simulate_noise(600, 4)
    frame["y"] = frame["x0"] + frame["x1"]
    test = None if shift is None else frame[400:] + shift
    assert create_competition(tmp_path, frame[:400], test).folds.splitter.copy_ids is None


def test_rows_that_are_only_close_in_time_are_not_linked(tmp_path):
    builder = write_workspace(tmp_path, create_edge_case_table(), "binary", {"scheme": "kfold", "folds": 3})
    assert builder.competition.folds.splitter.copy_ids is None
