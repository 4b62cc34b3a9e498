import numpy as np
import pandas as pd
import pytest
from helpers import simulate_table
from report_helpers import get_markup_project
from sklearn.metrics import roc_auc_score

EXPECTED_TITLE_FRAGMENTS = [
    "Target",
    "Correlation between",
    "The folds",
    "The target over when",
    "Adversarial",
    "The best runs",
    "against time",
    "Learning curves",
    "Feature importance",
    "ROC",
    "Precision and recall",
    "Calibration of bayes",
    "Confusion",
    "Top words",
    "Weights in",
    "members' errors",
    "hill climb",
    "From recipe",
    "Tuning bayes",
    "What matters",
    "against train_share",
    "leaderboard",
]


def test_figures_with_every_kind_of_result_has_every_chart_and_fits_no_model(tmp_path_factory):
    project = get_markup_project(tmp_path_factory.getbasetemp())
    runs_before = project.list_entries("runs/results")
    titles = " | ".join(project.figures())
    assert [fragment for fragment in EXPECTED_TITLE_FRAGMENTS if fragment not in titles] == []
    assert project.list_entries("runs/results") == runs_before


def test_roc_curve_of_best_run_has_its_auc(tmp_path_factory):
    project = get_markup_project(tmp_path_factory.getbasetemp())
    curve = project.figures()["ROC"].data[0]
    y_true = pd.read_csv(project.root / "competition/train.csv")["y"] != "no"
    y_pred = project.oof(project.board()["name"][0])["y"]
    assert np.trapezoid(curve.y, curve.x) == pytest.approx(roc_auc_score(y_true, y_pred), abs=0.002)


@pytest.mark.parametrize(
    "settings",
    [
        {"target": "v", "metric": "rmsle", "validation": {"scheme": "time", "column": "when"}},
        {"target": "grade", "metric": "qwk", "validation": {"scheme": "holdout", "repeats": 2}},
        {"target": "grade", "metric": "map@2", "test_row_count": 0},
        {"target": ["y", "y_and_z"], "metric": "accuracy"},
    ],
    ids=lambda settings: settings["metric"],
)
def test_report_with_degenerate_columns_has_diagnostics_of_problem_type(project, monkeypatch, settings):
    # The search for the thresholds of `qwk` is linear in this, and takes most of the time.
    monkeypatch.setattr("foldwise.competition.rule_fitters._BIN_COUNT", 20)
    frame = simulate_table().assign(empty=None, infinite=np.inf)
    frame["grade"] = frame["x"].round().clip(-1, 1).astype(int)
    frame["y_and_z"] = frame["y"] * (frame["z"] > 0)
    project.write_competition(frame, **settings)
    project.write_model("m", "boost", params={"rounds": 30})
    project.write_ensemble("blend", "mean")
    project.blend()
    titles = " ".join(project.figures())
    is_regression = settings["metric"] in ("rmsle", "qwk")
    assert ("Residuals" in titles) == is_regression
    assert ("ROC" in titles) != is_regression
    assert "The worst rows" in project.report().read_text("utf-8")
