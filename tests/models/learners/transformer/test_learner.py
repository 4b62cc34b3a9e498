"""`transformer` in a workspace."""

import numpy as np
import pandas as pd
import pytest
from prediction_helpers import assert_predict_matches_submission
from tiny_encoders import CHARACTERS, SIGNAL_WORDS, TINY_PARAMS, simulate_reviews, write_review_project

from foldwise import FoldwiseError
from foldwise.testing import check_learner, tables

REVIEWS = simulate_reviews()
LEVELS = np.clip((REVIEWS["v"] - 100) / 10, 0, 3).round().astype(int)
# By problem type: the columns to add, the competition's settings, and the range of a good score.
PROBLEMS = {
    "multiclass": ({"t": np.array(SIGNAL_WORDS)[LEVELS]}, {"metric": "accuracy"}, (0.85, 1)),
    "ordinal": ({"t": LEVELS}, {"metric": "qwk"}, (0.85, 1)),
    "ranking": ({"t": LEVELS, "q": REVIEWS["id"] // 10}, {"metric": "ndcg@3", "query": "q"}, (0.9, 1)),
    "survival": (
        {"t": REVIEWS["v"], "e": np.sign(REVIEWS["id"] % 4)},
        {"metric": "concordance", "event": "e"},
        (0.8, 1),
    ),
}


def get_score(project, name="m"):
    return project.model(name)["score"].item()


def test_transformer_passes_contract(encoder_directory):
    columns = [tables.SPECIAL_NAME_NUMERIC_COLUMN, tables.SPECIAL_NAME_CATEGORICAL_COLUMN]
    params = {"folder": encoder_directory, "columns": columns, "max_length": 9, "batch_size": 64, "epochs": 4}
    check_learner("transformer", TINY_PARAMS | params)


@pytest.mark.parametrize("problem_type", PROBLEMS)
def test_each_problem_type_is_learned(project, encoder_directory, problem_type):
    columns, settings, (low, high) = PROBLEMS[problem_type]
    write_review_project(project, encoder_directory, REVIEWS.assign(**columns), {"epochs": 6}, target="t", **settings)
    assert project.create_builder().competition.target.problem_type.name == problem_type
    assert low <= get_score(project) <= high


def test_several_targets_share_one_encoder(project, encoder_directory):
    frame = REVIEWS.assign(negated=-1_000 * REVIEWS["v"], constant=5.0)
    write_review_project(project, encoder_directory, frame, target=["v", "constant", "negated"], metric="rmse")
    oof, train = project.oof("m"), frame[:180]
    for name in ("v", "negated"):
        assert np.std(oof[name].to_numpy() - train[name]) < 0.6 * train[name].std()
    assert (oof["constant"] == 5).all()
    first, _, last = project.load_fits("m")[0].models
    assert first.encoder is last.encoder


def test_quantiles_have_their_coverage(project, encoder_directory):
    frame = REVIEWS.assign(v=REVIEWS["v"] + np.random.default_rng(1).normal(0, 8, len(REVIEWS)))
    write_review_project(project, encoder_directory, frame, target="v", metric="pinball", quantiles=[0.1, 0.9])
    coverages = (frame[["v"]][:180].to_numpy() <= project.oof("m").to_numpy()).mean(axis=0)
    assert coverages == pytest.approx([0.1, 0.9], abs=0.09)


def test_score_on_random_labels_is_chance_although_training_rows_are_memorized(project, encoder_directory):
    rng = np.random.default_rng(0)
    texts = [" ".join(map("".join, rng.choice(list(CHARACTERS[:36]), (5, 2)))) for _ in range(80)]
    frame = pd.DataFrame({"id": range(80), "review": texts, "y": rng.permutation(80) % 2})
    write_review_project(project, encoder_directory, frame, {"epochs": 15, "batch_size": 30}, metric="accuracy")
    assert get_score(project) < 0.65
    project.write_model("leaky", "transformer", extends="m", refit=True)
    in_sample = project.predict("leaky", frame[:60].drop(columns="y"))["y"].astype(int)
    assert np.mean(in_sample == frame["y"][:60]) > 0.8


def test_other_columns_are_read_only_if_asked(project, encoder_directory):
    frame = REVIEWS.assign(review="the film", m=np.array(SIGNAL_WORDS)[LEVELS])
    write_review_project(project, encoder_directory, frame, {"epochs": 6}, metric="auc")
    project.write_model("all", "transformer", extends="m", params={"other_columns": "*"})
    assert get_score(project) < 0.6
    assert get_score(project, "all") > 0.9


def test_predict_stack_and_tune_work_and_leave_no_checkpoint(project, encoder_directory):
    write_review_project(project, encoder_directory, params={"checkpoint_interval": 0})
    project.write_model("short", "transformer", extends="m", params={"epochs": 0.5, "pooling": "first"})
    project.write_ensemble("stacked", "stack", kind="logistic", members=["m", "short"])
    assert_predict_matches_submission(project, "stacked")
    assert get_score(project) < 0.3
    assert {path.suffix for path in project.root.glob("runs/results/*/fits/*")} == {".model"}
    unseen = project.predict("m", pd.DataFrame({"id": [1, 2, 3], "review": ["great " * 500, None, "awful film"]}))
    assert unseen["y"][0] > 0.5 > unseen["y"][2]
    assert len(project.tune("short", trials=2)) >= 1


def test_checkpoint_interval_is_not_in_key(project, encoder_directory):
    def compute_key(**params):
        write_review_project(project, encoder_directory, params=params)
        return project.create_builder().catalog.models.get_model("m").key

    assert compute_key() == compute_key(checkpoint_interval=5) != compute_key(epochs=5)


@pytest.mark.parametrize(("params", "message"), [({}, "no text column"), ({"columns": "reveiw"}, "Did you mean")])
def test_missing_text_column_raises(project, encoder_directory, params, message):
    write_review_project(project, encoder_directory, params=params, columns={"review": "category"})
    with pytest.raises(FoldwiseError, match=message):
        project.model("m")
