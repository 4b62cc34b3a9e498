"""Importing predictions from arrays and `.npy` files."""

import numpy as np
import pytest
from helpers import Project, simulate_table
from scipy.special import expit

from foldwise import FoldwiseError

TABLE = simulate_table(800)
OOF, TEST = np.split(expit(TABLE["x"].to_numpy()), [600])


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("arrays")).write_competition(TABLE, 200)


def test_arrays_and_files_equal_the_table_with_ids(workspace, tmp_path):
    workspace.import_("table", workspace.folds().assign(y=OOF), TABLE[600:][["id"]].assign(y=TEST))
    np.save(tmp_path / "oof.npy", np.column_stack([1 - OOF, OOF]))
    workspace.import_("arrays", tmp_path / "oof.npy", TEST.tolist())
    assert workspace.oof("arrays").equals(workspace.oof("table"))
    assert workspace.test_predictions("arrays").equals(workspace.test_predictions("table"))


@pytest.mark.parametrize(
    ("oof", "test", "message"),
    [
        (OOF[1:], TEST, r"shape=\(599,\), but expected=\(600, 1\)"),
        (np.roll(OOF, 1), TEST, "rows seem to be in another order"),
        (OOF, np.sort(TEST), "another order than the test file's"),
        (1 - OOF, TEST, "negatively correlated"),
        (np.where(OOF > 0.9, np.nan, OOF), TEST, "NaN or infinite"),
        (4 * OOF, TEST, "outside 0 to 1"),
        ("absent.npy", TEST, "cannot be read"),
    ],
)
def test_invalid_array_raises(workspace, oof, test, message):
    with pytest.raises(FoldwiseError, match=message):
        workspace.import_("invalid", oof, test)


def test_array_with_concatenated_or_unfilled_folds_raises(workspace):
    folds = workspace.folds()["fold"].to_numpy()
    with pytest.raises(FoldwiseError, match="folds one after another"):
        workspace.import_("invalid", OOF[np.argsort(folds, kind="stable")], TEST)
    with pytest.raises(FoldwiseError, match="0 in every row of fold 4"):
        workspace.import_("invalid", np.where(folds == 4, 0, OOF), TEST)


def test_array_needs_a_row_for_each_repeat_and_may_omit_unscored_rows(project):
    project.write_competition(TABLE, 200, validation={"scheme": "holdout", "repeats": 2})
    with pytest.raises(FoldwiseError, match="has 2 repeats"):
        project.import_("old", OOF, TEST)
    is_held_out = project.folds()["fold"].to_numpy().reshape(2, 600) == 0
    project.import_("old", np.where(is_held_out, OOF, np.nan), TEST)
    assert project.oof("old", 1)["y"].to_numpy() == pytest.approx(OOF[is_held_out[1]])
    project.write_competition(TABLE, 200, validation={"scheme": "holdout"})
    assert len(project.import_("compact", OOF[project.folds()["fold"] == 0], TEST)) == 1
