"""`predict` gives new rows the same predictions as the test rows."""

import pandas as pd
import pytest
from helpers import Project
from learner_params import KINDS_WITHOUT_WEIGHTS, SMALL_TABLE_PARAMS
from prediction_helpers import assert_predict_matches_submission, simulate_shop_table, write_logistic_project

from foldwise import FoldwiseError
from foldwise.ensembles import METHODS
from foldwise.models.learners import LEARNERS

STEPS = [
    {"use": "time_parts"},
    {"use": "cross", "sets": [["colour", "shop"]]},
    {"use": "count", "columns": ["colour&shop", "z"]},
    {"use": "target_encode", "columns": ["shop", "colour&shop"]},
    {"use": "aggregate", "by": "shop", "columns": "x"},
    {"use": "rare", "below": 3},
    {"use": "expression", "add": {"twice": "x * 2"}},
    {"use": "drop", "columns": "time"},
]
ENSEMBLES = {method: {"method": method} for method in METHODS if not METHODS[method].reads_forecast_keys} | {
    "ranks": {"method": "mean", "space": "rank"},
    "stack": {"method": "stack", "kind": "logistic", "passthrough": ["shop", "z"]},
    "nested": {"method": "mean", "members": ["ranks", "a"]},
}


@pytest.fixture(scope="module")
def projects_by_task(tmp_path_factory):
    projects = {}
    for task, settings in {"binary": {}, "regression": {"target": "v", "metric": "rmsle"}}.items():
        projects[task] = project = Project(tmp_path_factory.mktemp(task))
        project.write_competition(simulate_shop_table(), 60, validation={"folds": 2}, **settings)
        project.write_recipe("engineered", *STEPS)
    return projects


@pytest.mark.parametrize("kind", KINDS_WITHOUT_WEIGHTS)
def test_predict_with_each_learner_matches_submission(projects_by_task, kind):
    if LEARNERS[kind].extra:
        pytest.importorskip(LEARNERS[kind].libraries[0])
    if LEARNERS[kind].needs_ratings or LEARNERS[kind].needs_panel:
        pytest.skip("covered by the tests of the rating and forecasting learners")
    project = projects_by_task["binary" if "binary" in LEARNERS[kind]().tasks else "regression"]
    project.write_model(kind, kind, features="engineered", params=SMALL_TABLE_PARAMS.get(kind, {}))
    assert_predict_matches_submission(project, kind)


@pytest.mark.parametrize("name", ENSEMBLES)
def test_predict_with_each_ensemble_matches_submission(project, name):
    metric = "accuracy" if name == "vote" else "logloss"
    project.write_competition(simulate_shop_table(), 60, metric=metric, validation={"folds": 3})
    project.write_recipe("no_time", {"use": "drop", "columns": "time"})
    project.write_model("a", "logistic", features="no_time")
    project.write_model("b", "decision_tree", features="no_time", calibrate="isotonic")
    project.write_model("c", "constant")
    for ensemble_name, settings in ENSEMBLES.items():
        # A vote is invalid under logloss.
        if ensemble_name != "vote" or name == "vote":
            project.write_file(f"ensembles/{ensemble_name}.toml", settings)
    assert_predict_matches_submission(project, name)


def test_predict_with_lags_and_fit_options_under_time_validation_matches_submission(project):
    project.write_competition(simulate_shop_table(), 40, validation={"scheme": "time", "column": "when"})
    steps = [{"use": "past_rate"}, {"use": "lag", "by": "colour"}, {"use": "drop", "columns": "time"}]
    project.write_recipe("past", *steps)
    project.write_model("m", "boost", features="past", seeds=2, per="colour", per_min_rows=30, calibrate="platt")
    assert_predict_matches_submission(project, "m")


def test_predict_with_unseen_levels_is_independent_of_batch(projects_by_task):
    project = projects_by_task["binary"]
    project.write_model("hashed", "fm", features="engineered")
    rows = pd.read_csv(project.root / "competition/test.csv")[:3].assign(shop=["new", "newer", None], z=[7.5, 8.5, 9.5])
    expected = project.predict("hashed", rows)["y"].tolist()
    actual = [project.predict("hashed", rows[index : index + 1])["y"][index] for index in range(3)]
    assert actual == pytest.approx(expected)


def test_predict_with_imported_model_raises_with_its_name(project):
    write_logistic_project(project)
    oof = project.folds().assign(y=project.oof("m")["y"].to_numpy())
    project.import_("external", oof, project.test_predictions("m").reset_index())
    project.write_ensemble("blend", "hill_climb")
    test_path = project.root / "competition/test.csv"
    with pytest.raises(FoldwiseError, match="blend cannot predict new rows: its member 'external' was imported"):
        project.predict("blend", test_path)
    with pytest.raises(FoldwiseError, match=r"^external was imported"):
        project.predict("external", test_path)
