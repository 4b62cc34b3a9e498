import numpy as np
import pytest
from helpers import simulate_table
from model_helpers import SCHEMES

from foldwise.errors import FoldwiseError
from foldwise.models.fold_loop import FoldLoop

FUNCTIONS = """
def zero_red(predictions, frame, floor=0):
    predictions[frame["colour"] == "red"] = floor
    return predictions

def match_mean(predictions, y_train):
    return predictions - predictions.mean() + y_train.mean()

def drop_row(predictions):
    return predictions[1:]
"""


@pytest.fixture
def regression(project):
    project.write_competition(target="v", metric="rmse", validation=SCHEMES["kfold"]).write_model("raw", "ridge")
    project.write_file("models/fixes.py", FUNCTIONS)
    project.write_file("ensembles/fixes.py", FUNCTIONS)
    return project


def test_snap_uses_only_the_training_values_of_each_fold(regression):
    regression.write_model("m", "ridge", postprocess="snap")
    targets, raw, actual = simulate_table()["v"][:300].to_numpy(), regression.oof("raw")["v"], regression.oof("m")["v"]
    for split in regression.create_builder().competition.folds.splits:
        seen = targets[split.train_rows]
        expected = seen[np.abs(raw.to_numpy()[split.valid_rows, None] - seen).argmin(axis=1)]
        np.testing.assert_allclose(actual.to_numpy()[split.valid_rows], expected)


def test_operations_apply_in_order_reuse_the_fits_and_are_replayed(regression, monkeypatch):
    raw = regression.test_predictions("raw")["v"].to_numpy()
    operations = [{"use": "round", "step": 5.0}, {"use": "clip", "max": 42.0}, {"use": "fixes.py:zero_red", "floor": 1}]
    regression.write_model("m", "ridge", postprocess=operations)
    monkeypatch.delattr(FoldLoop, "fit_splits")
    expected = np.where(simulate_table()["colour"][300:] == "red", 1, np.minimum(5 * np.round(raw / 5), 42))
    assert regression.test_predictions("m")["v"].tolist() == expected.tolist()
    assert regression.predict("m", regression.root / "competition/test.csv")["v"].tolist() == expected.tolist()
    assert regression.read_run_record("m")["score"] > regression.read_run_record("raw")["score"]


def test_blend_gets_unprocessed_members_and_applies_its_own_operations(regression):
    regression.write_model("m", "ridge", postprocess={"use": "round", "step": 50.0})
    regression.write_ensemble("blend", "mean", members="m", postprocess="fixes.py:match_mean")
    raw = regression.test_predictions("raw")["v"]
    expected = raw - raw.mean() + simulate_table()["v"][:300].mean()
    np.testing.assert_allclose(regression.test_predictions("blend")["v"], expected)
    actual = regression.predict("blend", regression.root / "competition/test.csv")["v"]
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("postprocess", "message"),
    [
        ("rond", "Did you mean 'round'"),
        ({"use": "clip", "min": 2.0, "max": 1.0}, "above max"),
        ("fixes.py:drop_row", "returned shape"),
        ({"use": "fixes.py:zero_red", "flor": 1}, "Did you mean 'floor'"),
    ],
)
def test_invalid_postprocess_raises(regression, postprocess, message):
    regression.write_model("m", "ridge", postprocess=postprocess)
    with pytest.raises(FoldwiseError, match=message):
        regression.model("m")


def test_rounding_probabilities_raises(project):
    project.write_competition().write_model("m", "logistic", postprocess="round")
    with pytest.raises(FoldwiseError, match="numeric target"):
        project.model("m")
