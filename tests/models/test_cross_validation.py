import json

import numpy as np
import pandas as pd
import pytest
from helpers import simulate_table
from model_helpers import SCHEMES, write_mean_model

from foldwise import FoldwiseError
from foldwise.models.fitted_model import select_best_rounds
from foldwise.storage.columns import to_index_array


@pytest.mark.parametrize("scheme", ["time", "holdout"])
@pytest.mark.parametrize("model", [{"kind": "lightgbm", "calibrate": "isotonic"}, {"kind": "linear_svm"}])
def test_run_model_with_flipped_fold_labels_predicts_that_fold_unchanged(project, scheme, model):
    frame = simulate_table(600)
    project.write_competition(frame, validation=SCHEMES[scheme]).write_model("m", **model)
    valid_rows = to_index_array(project.create_builder().competition.folds.splits[-1].valid_rows)
    ids = frame["id"][valid_rows]
    expected = project.oof("m").loc[ids]
    frame.loc[valid_rows, "y"] = 1 - frame["y"][valid_rows]
    project.write_competition(frame, validation=SCHEMES[scheme])
    pd.testing.assert_frame_equal(project.oof("m").loc[ids], expected)


def test_run_model_under_kfold_selects_rounds_from_other_folds(project):
    project.write_competition(validation=SCHEMES["kfold"]).write_model("m", "lightgbm")
    run = project.create_builder().require_run("m")
    curves = json.loads((run.directory / "curves.json").read_text())
    for fold, rounds in run.record["rounds"].items():
        assert rounds == select_best_rounds([curve for other, curve in curves.items() if other != fold])
    assert run.record["rounds"] != {fold: select_best_rounds([curve]) for fold, curve in curves.items()}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_run_model_under_any_scheme_predicts_test_from_all_rows(project, scheme):
    project.write_competition(target="v", metric="rmse", validation=SCHEMES[scheme])
    write_mean_model(project, "m")
    np.testing.assert_allclose(project.test_predictions("m")["v"], simulate_table()["v"][:300].mean())


def test_run_model_with_two_seeds_averages_both_fits(project):
    project.write_competition()
    for name, options in {"first": {"seed": 0}, "second": {"seed": 1}, "both": {"seeds": 2}}.items():
        project.write_model(name, "extra_trees", params={"trees": 5}, **options)
    first, second, both = (project.oof(name) for name in ("first", "second", "both"))
    assert not np.allclose(first, second)
    np.testing.assert_allclose((first + second) / 2, both, atol=1e-6)


def test_run_model_with_train_where_trains_on_matching_rows(project):
    project.write_competition(target="v", metric="rmse").write_model("m", "constant", train_where="v > 2 * avg(v)")
    assert project.oof("m")["v"].min() > 1.9 * simulate_table()["v"][:300].mean()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"kind": "ridge"}, "supports regression targets, but the target is binary"),
        ({"kind": "logistic", "target_transform": "log1p"}, "target_transform='log1p' does not apply to a binary"),
        ({"kind": "logistic", "calibrate": "softmax"}, "calibrate='softmax' does not apply to a binary"),
        ({"kind": "logistic", "per": "color"}, "no column 'color'.*Did you mean 'colour'"),
        ({"kind": "ftrl", "params": {"crosses": [["x", "zz"]]}}, "no column 'zz'"),
        ({"kind": "lightgbm", "params": {"num_leafs": 3}}, "params.num_leafs: unknown key. Did you mean 'num_lea"),
        ({"kind": "lightgbm", "params": {"n_estimators": 0}}, "params.n_estimators: should be greater"),
        ({"kind": "catboost", "params": {"dept": 3}}, "Did you mean 'depth'"),
        ({"kind": "sklearn.svm.SVC", "params": {"kernal": "rbf"}}, "Did you mean 'kernel'"),
        ({"kind": "sklearn.svm.SVD"}, "has no 'SVD'"),
        ({"kind": "vw", "params": {"args": "--no_such_option"}}, "Vowpal Wabbit stopped: .*no_such_option"),
    ],
)
def test_run_model_with_invalid_settings_raises_with_file_and_cause(project, model, message):
    project.write_competition().write_model("m", **model)
    with pytest.raises(FoldwiseError, match=f"models/m.toml: .*{message}"):
        project.model()


def test_run_model_with_raw_text_raises_with_remedy(project):
    project.write_competition(columns={"colour": "text"}).write_model("m", "logistic")
    with pytest.raises(FoldwiseError, match=r"raw text in 'colour'\. Add a `tfidf`"):
        project.model()
