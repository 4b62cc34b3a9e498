"""A model's `extra`, and the `extra_mean` step."""

import numpy as np
import pandas as pd
import pytest
from helpers import simulate_table
from model_helpers import SCHEMES, write_mean_model
from noise_tables import CHANCE_CORRELATION, TRAIN_ROW_COUNT, compute_oof_correlation, write_noise_competition

from foldwise.errors import FoldwiseError
from foldwise.features.extra_overlap import ExtraOverlap
from foldwise.models.split_data import SplitDataLoader


def load_extra_frame(project, split_index=0):
    """Return the extra rows that the model "m" trains on in one fold, and that fold."""
    builder = project.create_builder()
    split = builder.competition.folds.splits[split_index]
    loader = SplitDataLoader(builder.catalog.models.get_model("m"), builder.datasets)
    frame = loader.load_split_data(split, range(0)).train.frame.to_polars().to_pandas()
    return frame[frame["is_extra"] == 1], split


@pytest.mark.parametrize("decimals", [20, 2], ids=["exact", "rounded"])
def test_extra_copies_of_noise_stay_at_chance_unless_they_are_kept(project, monkeypatch, decimals):
    frame = write_noise_competition(project)
    project.write_file("competition/original.csv", frame[:TRAIN_ROW_COUNT].drop(columns="id").round(decimals))
    project.write_model(
        "m",
        "sklearn.neighbors.KNeighborsRegressor",
        params={"n_neighbors": 1},
        extra={"file": "original.csv", "flag": ""},
    )
    assert abs(compute_oof_correlation(project, "m", frame)) < CHANCE_CORRELATION

    monkeypatch.setattr(ExtraOverlap, "mask_independent_rows", lambda *_: np.ones(TRAIN_ROW_COUNT, bool))
    project.write_file("models/control.toml", {"extends": "m", "seed": 1})
    assert compute_oof_correlation(project, "control", frame) > 0.9


def test_extra_mean_ignores_copies_of_training_rows(project):
    frame = write_noise_competition(project)
    others = pd.DataFrame({"key": ["k0", "k0", "k1", "new"], "a": 0, "b": 0, "y": [2, 4, 9, 1]})
    project.write_file("competition/original.csv", pd.concat([frame[:TRAIN_ROW_COUNT], others]))
    dataset = project.build_dataset({"use": "extra_mean", "file": "original.csv", "columns": "key"})
    means = dataset.groupby("key")["key_extra_mean"].mean()
    assert means[["k0", "k1", "k2"]].tolist() == pytest.approx([(2 + 4 + 4) / 3, (9 + 4) / 2, 4])


def test_extra_rows_count_by_their_weight_and_outdate_no_other_model(project):
    project.write_competition(target="v", metric="rmse", validation=SCHEMES["holdout"])
    write_mean_model(project, "plain")
    key = project.create_builder().require_run("plain").key
    project.write_file("competition/original.csv", simulate_table(200, seed=1).assign(v=100))
    write_mean_model(project, "m", extra={"file": "original.csv", "weight": 0.5})
    assert project.test_predictions("m")["v"].iloc[0] == pytest.approx((simulate_table()["v"][:300].sum() + 1e4) / 400)
    assert project.create_builder().catalog.find_run("plain").key == key


def test_extra_rows_with_other_columns_pass_through_the_schema_and_the_steps(project):
    project.write_competition(validation=SCHEMES["kfold"])
    original = simulate_table(50, seed=1).drop(columns=["id", "z"]).assign(note="unused")
    original["colour"] = original["colour"].str.upper().replace("GREY", "pink")
    project.write_file("competition/original.csv", original.rename(columns={"x": "length", "when": "_When_"}))
    project.write_recipe("r", {"use": "expression", "add": {"twice": "x * 2"}}, {"use": "target_encode"})
    extra = {"file": "original.csv", "rename": {"length": "x"}}
    project.write_model("m", "logistic", features="r", extra=extra, per="colour", per_min_rows=20, train_where="x < 1")
    frame, _ = load_extra_frame(project)
    expected = original[original["x"] < 1]
    np.testing.assert_allclose(frame["twice"], 2 * expected["x"], rtol=1e-6)
    assert frame["colour"].fillna("pink").tolist() == expected["colour"].str.lower().tolist()
    assert frame["z"].isna().all()
    assert frame[["when", "colour_te"]].notna().all(axis=None)
    actual = project.predict("m", project.root / "competition/test.csv")["y"]
    np.testing.assert_allclose(actual, project.test_predictions("m")["y"], rtol=1e-4)


def test_extra_rows_under_time_validation_precede_the_fold(project):
    project.write_competition(validation=SCHEMES["time"]).write_model("m", "logistic", extra="original.csv")
    project.write_file("competition/original.csv", simulate_table(seed=1))
    frame, split = load_extra_frame(project)
    assert frame["when"].tolist() == simulate_table()["when"][: min(split.valid_rows)].tolist()


def test_extra_rows_under_group_validation_share_no_group_with_the_fold(project):
    project.write_competition(validation={"scheme": "group", "column": "colour", "folds": 2})
    project.write_model("m", "logistic", extra="original.csv")
    project.write_file("competition/original.csv", simulate_table(seed=1))
    frame, split = load_extra_frame(project)
    assert set(frame["colour"]) == set(simulate_table()["colour"][split.train_rows])


@pytest.mark.parametrize(
    ("original", "message"),
    [
        (simulate_table().drop(columns="y"), "no column 'y'"),
        (simulate_table().assign(y="maybe"), "one of the classes"),
        (simulate_table()[["x", "y"]], "most of the features"),
    ],
)
def test_invalid_extra_file_raises(project, original, message):
    project.write_competition().write_model("m", "logistic", extra="original.csv")
    project.write_file("competition/original.csv", original)
    with pytest.raises(FoldwiseError, match=message):
        project.model("m")


def test_extra_rows_join_a_side_table_on_the_id(project):
    project.write_competition(validation=SCHEMES["holdout"], tables={"prices": {"path": "prices.csv", "on": "id"}})
    project.write_file("competition/prices.csv", pd.DataFrame({"id": range(1000, 1450), "price": range(450)}))
    project.write_file("competition/original.csv", simulate_table(50, seed=1).assign(id=range(1400, 1450)))
    project.write_recipe("r", {"use": "join", "table": "prices"})
    project.write_model("m", "logistic", features="r", extra="original.csv")
    frame, _ = load_extra_frame(project)
    assert frame.filter(like="price").squeeze().tolist() == list(range(400, 450))
