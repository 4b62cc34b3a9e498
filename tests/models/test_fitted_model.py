import numpy as np
import pytest
from helpers import simulate_table
from model_helpers import SCHEMES, write_mean_model


def test_fitted_model_with_weights_under_rmsle_fits_weighted_log_targets(project):
    frame = simulate_table().assign(w=np.arange(400) % 3)
    project.write_competition(frame, target="v", metric="rmsle", weight="w", validation=SCHEMES["holdout"])
    write_mean_model(project, "m")
    expected = np.expm1(np.average(np.log1p(frame["v"][:300]), weights=frame["w"][:300]))
    np.testing.assert_allclose(project.test_predictions("m")["v"], expected)
    assert "w" not in project.dataset()


def test_fitted_model_with_downsampled_negatives_predicts_true_base_rate(project):
    frame = simulate_table(20_000)
    frame["y"] = (frame["v"] > 50).astype(int)
    project.write_competition(frame).write_model("m", "logistic", keep_negatives=0.2)
    assert project.oof("m")["y"].mean() == pytest.approx(frame["y"].mean(), rel=0.08)


def test_fitted_model_with_two_targets_fits_each_separately(project):
    frame = simulate_table()
    frame["u"] = -100 * frame["z"]
    project.write_competition(frame, target=["v", "u"], metric="rmse").write_model("m", "ridge")
    assert np.corrcoef(project.test_predictions("m")["u"], frame["u"][300:])[0, 1] > 0.99


def test_fitted_model_with_clip_stays_below_target_quantile(project):
    project.write_competition(target="v", metric="rmse")
    project.write_model("unclipped", "ridge")
    project.write_model("clipped", "ridge", clip=0.2)
    bound = simulate_table()["v"][:300].quantile(0.85)
    assert project.oof("unclipped")["v"].max() > bound > project.oof("clipped")["v"].max()


def test_fitted_model_with_train_share_of_one_row_predicts_a_training_target(project):
    project.write_competition(target="v", metric="rmse").write_model("m", "constant", train_share=0.004)
    assert project.oof("m")["v"].isin(simulate_table()["v"][:300]).all()
