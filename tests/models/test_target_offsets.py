import numpy as np
import pandas as pd
import pytest

from foldwise.errors import FoldwiseError


def simulate_scaled_target(row_count=400):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": range(row_count), "x": rng.normal(size=row_count)})
    frame["level"], frame["spread"] = rng.uniform(100, 900, row_count), rng.uniform(1, 20, row_count)
    return frame.assign(y=frame["level"] + frame["spread"] * frame["x"])


def test_offset_and_scale_columns_make_a_linear_fit_exact(project):
    frame = simulate_scaled_target()
    project.write_competition(frame, target="y", metric="rmse")
    project.write_model("m", "ridge", params={"alpha": 1e-6}, offset_column="level", scale_column="spread")
    np.testing.assert_allclose(project.test_predictions("m")["y"], frame["y"][300:], atol=0.5)


def test_missing_offset_is_replaced_by_the_training_mean(project):
    frame = simulate_scaled_target()
    frame["y"] = frame["level"]
    frame.loc[399, "level"] = np.nan
    project.write_competition(frame, target="y", metric="rmse").write_model("m", "ridge", offset_column="level")
    assert project.test_predictions("m")["y"].iloc[-1] == pytest.approx(frame["level"][:300].mean(), rel=1e-4)


def test_offset_for_classifier_without_initial_scores_raises(project):
    frame = simulate_scaled_target()
    project.write_competition(frame.assign(y=(frame["x"] > 0).astype(int)))
    project.write_model("m", "logistic", offset_column="level")
    with pytest.raises(FoldwiseError, match="takes an initial score"):
        project.oof("m")
