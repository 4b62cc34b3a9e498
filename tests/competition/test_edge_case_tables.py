"""Valid tables that commonly break other tools. Each goes through one learner of every view, and a blend."""

import numpy as np
import pandas as pd
import pytest
from helpers import Project, simulate_table

from foldwise import FoldwiseError

LEARNER_PARAMS = {
    "lightgbm": {"rounds": 30, "learning_rate": 0.2},
    "catboost": {"rounds": 30, "learning_rate": 0.3, "patience": 0},
    "boost": {"rounds": 30, "learning_rate": 0.2},
    "logistic": {},
    "extra_trees": {"trees": 15},
    "mlp": {"rounds": 15},
    "ftrl": {"passes": 5, "alpha": 0.3},
}
FRAME = simulate_table().drop(columns=["v", "when"])
ROW_INDICES = np.arange(400)
IS_TRAIN = ROW_INDICES < 300


def replace_labels(*labels):
    return FRAME.assign(y=np.array(labels, object)[FRAME["y"]])


def inject_values(*values):
    """Return FRAME with each of `values` in every 37th row of `x`."""
    column = FRAME["x"].astype(object)
    for offset, value in enumerate(values):
        column[offset == ROW_INDICES % 37] = value
    return FRAME.assign(x=column)


def build_blend_submission(project, frame, learner_params=LEARNER_PARAMS, **settings):
    """Return a blend's submission, after asserting that every model learned."""
    project.write_competition(frame, metric="accuracy", validation={"folds": 2}, **settings)
    for kind, params in learner_params.items():
        project.write_model(kind, kind, params=params)
    project.write_ensemble("blend", "hill_climb")
    leaderboard = project.blend()
    assert len(leaderboard) == len(learner_params) + 1
    assert leaderboard["score"].min() > 0.68
    return project.read_submission("blend")


TABLES = {
    "names with punctuation": FRAME.rename(columns={"x": 'a[0], "b" <c>', "colour": "{d}: e's", "z": "*"}),
    "non-Latin names": FRAME.rename(columns={"x": "長さ", "colour": "цвет", "z": "طول"}),
    "names that look like selectors": FRAME.rename(columns={"x": "^x.*$", "colour": "!number", "z": "category"}),
    "boolean labels": replace_labels(False, True),
    "text labels": replace_labels("not, really", "yes"),
    "non-consecutive labels": replace_labels(-7, 400),
    "class with one row": FRAME.assign(y=np.where(ROW_INDICES == 11, 5, FRAME["y"])),
    "missing targets": FRAME.assign(y=FRAME["y"].astype("Int64").mask((ROW_INDICES % 9 == 0) & IS_TRAIN)),
    "infinities": inject_values(np.inf, -np.inf),
    "numbers beyond float32": inject_values(1e39, -1.7e308, 1e-320, "1e999"),
    "column beyond float32": FRAME.assign(x=1e40 * np.exp(FRAME["x"]), y=(FRAME["x"] > 0).astype(int)),
    "empty columns": FRAME.assign(none=None, late=np.where(IS_TRAIN, "", "a"), early=np.where(IS_TRAIN, "a", "")),
}


@pytest.mark.parametrize("case", TABLES)
def test_blend_on_edge_case_table_predicts_the_labels(project, case):
    frame = TABLES[case]
    submission = build_blend_submission(project, frame)
    assert (submission["y"].to_numpy() == frame["y"][300:].astype(str).to_numpy()).mean() > 0.7


def test_vw_with_its_own_syntax_in_values_predicts_the_same(tmp_path):
    replacements = {"red": "a:1e9", "green": "|b c", "blue": "'tag 1 |", "grey": "d\te\nf"}
    frame = FRAME.replace({"colour": replacements}).rename(columns={"colour": "a|b: c"})
    expected = build_blend_submission(Project(tmp_path / "reference"), FRAME, {"vw": {}})
    assert build_blend_submission(Project(tmp_path / "syntax"), frame, {"vw": {}}).equals(expected)


def test_categoricals_coded_differently_in_train_and_test_predict_the_same(tmp_path):
    train, test = FRAME[:300], FRAME[300:].drop(columns="y")
    categorical_frames = {
        "train": train.astype({"colour": pd.CategoricalDtype(["red", "green", "blue", "grey"])}),
        "test": test.astype({"colour": pd.CategoricalDtype(["pink", "grey", "blue", "green", "red"])}),
    }
    reference = Project.init(tmp_path / "reference", {"train": train, "test": test}, metric="auc")
    categorical = Project.init(tmp_path / "categorical", categorical_frames, metric="auc")
    assert categorical.test_predictions("lightgbm").equals(reference.test_predictions("lightgbm"))


def test_submission_with_reordered_sample_follows_its_rows_and_class_columns(project):
    frame = FRAME.assign(y=np.array([10, 2, 33])[np.digitize(FRAME["x"], [-0.5, 0.5])])
    project.write_file("competition/sample.csv", frame[:299:-1][["id"]].assign(**{"33": 0, "10": 0, "2": 0}))
    project.write_competition(frame, sample="sample.csv").write_model("m", "lightgbm")
    submission = project.read_submission("m").astype(float).set_index("id")
    assert (submission.idxmax(axis=1).astype(int).to_numpy() == frame["y"][:299:-1]).mean() > 0.9


def test_duplicate_ids_are_accepted_only_in_the_same_order(project):
    frame = FRAME.assign(id=ROW_INDICES // 2)
    project.write_file("competition/sample.csv", frame[300:][["id"]].assign(y=0))
    submission = build_blend_submission(project, frame, {"logistic": {}}, sample="sample.csv")
    assert (submission["y"].astype(int).to_numpy() == frame["y"][300:]).mean() > 0.7
    project.write_file("competition/sample.csv", frame[:299:-1][["id"]].assign(y=0))
    with pytest.raises(FoldwiseError, match=r"repeats the ids '199'.* cannot be matched"):
        project.blend()


def test_rmsle_predictions_of_models_and_stacks_are_non_negative(project):
    frame = FRAME.assign(y=np.maximum(FRAME["x"], 0), x=np.where(IS_TRAIN, FRAME["x"], -50))
    project.write_competition(frame, metric="rmsle").write_model("m", "ridge", target_transform="none")
    project.write_ensemble("e", "stack", kind="ridge")
    for name in ("m", "e"):
        assert project.read_submission(name)["y"].astype(float).min() >= 0
