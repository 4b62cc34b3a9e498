import json

import numpy as np
import pytest
from helpers import simulate_table
from model_helpers import SCHEMES, write_mean_model

from foldwise.models.fitted_model import select_best_rounds


def test_refit_under_kfold_predicts_with_all_rows_and_keeps_the_score(project):
    project.write_competition(target="v", metric="rmse", validation=SCHEMES["kfold"])
    for name, refit in (("folds", False), ("refit", True)):
        write_mean_model(project, name, refit=refit, clip=0.0, train_where="v >= MAX(v)")
    assert project.test_predictions("refit")["v"].iloc[0] == pytest.approx(simulate_table()["v"][:300].max())
    assert project.test_predictions("folds")["v"].iloc[0] < simulate_table()["v"][:300].max()
    assert project.read_run_record("refit")["score"] == project.read_run_record("folds")["score"]


def test_refit_scales_rounds_averages_its_seeds_and_is_replayed(project):
    project.write_competition(validation=SCHEMES["kfold"])
    params = {"rounds": 40, "patience": 5, "learning_rate": 0.2}
    project.write_model("m", "lightgbm", params=params, refit={"seeds": 2}, calibrate="platt")
    run = project.create_builder().require_run("m")
    [fold_rounds] = select_best_rounds(list(json.loads((run.directory / "curves.json").read_text()).values()))
    assert run.record["rounds"]["refit"] == [round(1.5 * fold_rounds)]
    assert sorted(path.stem for path in run.directory.glob("fits/refit*")) == ["refit-seed0", "refit-seed1"]
    actual = project.predict("m", project.root / "competition/test.csv")["y"]
    np.testing.assert_allclose(actual, project.test_predictions("m")["y"], rtol=1e-4)


def test_refit_without_early_stopping_scales_the_fixed_rounds(project):
    project.write_competition(validation=SCHEMES["kfold"])
    project.write_model("m", "lightgbm", params={"rounds": 5, "patience": 0}, refit={"rounds_factor": 2.0})
    assert project.read_run_record("m")["rounds"] == {"refit": [10]}


def test_refit_of_many_rounds_predicts_a_large_batch_as_it_did_the_test_rows(project):
    project.write_competition(simulate_table(4_300), 4_000, target="v", metric="rmse", validation=SCHEMES["holdout"])
    project.write_model("m", "lightgbm", params={"rounds": 300, "patience": 0}, refit=True)
    actual = project.predict("m", project.root / "competition/test.csv")["v"]
    np.testing.assert_allclose(actual, project.test_predictions("m")["v"], rtol=1e-5)
