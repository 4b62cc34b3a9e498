"""Blends of a large simulated table are fitted within each fold unless a member has a strong signal."""

import numpy as np
import pytest
from helpers import simulate_table

from foldwise.ensembles.cross_fit_plans import create_plan
from foldwise.ensembles.member_predictions import MemberPredictionStore

TARGETS = {
    "binary": {"target": "y", "metric": "auc"},
    "multiclass": {"target": "band", "metric": "logloss"},
    "log_scale": {"target": "v", "metric": "rmsle"},
}


@pytest.mark.parametrize("problem", TARGETS)
def test_create_plan_on_large_table_stays_within_folds_only_without_signal(project, problem):
    table = simulate_table(10_500)
    table["band"] = np.digitize(table["v"], [15, 25])
    table = table[["id", "x", "z", TARGETS[problem]["target"]]]
    project.write_competition(table, test_row_count=0, validation={"folds": 2}, **TARGETS[problem])
    for name, column in {"noise": "z", "signal": "x"}.items():
        project.write_recipe(name, {"use": "select", "columns": column})
        project.write_model(name, "ridge" if problem == "log_scale" else "logistic", features=name)
    builder = project.create_builder()
    competition = builder.competition
    noise, signal = (builder.require_run(name).read_oof(competition) for name in ("noise", "signal"))
    assert create_plan(competition, MemberPredictionStore([noise], competition)).is_within_folds
    assert not create_plan(competition, MemberPredictionStore([noise, signal], competition)).is_within_folds
