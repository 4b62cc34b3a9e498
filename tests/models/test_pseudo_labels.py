import numpy as np
import pytest
from helpers import Project, simulate_table
from model_helpers import SCHEMES
from noise_tables import CHANCE_CORRELATION, TRAIN_ROW_COUNT, compute_oof_correlation, write_noise_competition

from foldwise.errors import FoldwiseError
from foldwise.models.spec import merge_model_settings
from foldwise.models.split_data import SplitDataLoader


def load_training_rows(project, name, split_index=0):
    builder = project.create_builder()
    split = builder.competition.folds.splits[split_index]
    loader = SplitDataLoader(builder.catalog.models.get_model(name), builder.datasets)
    return loader.load_split_data(split, range(0)).train, split


@pytest.mark.parametrize(("setting", "key"), [("pseudo_labels", "source"), ("extra", "file")])
def test_override_of_one_key_keeps_the_short_form(setting, key):
    merged = merge_model_settings({setting: "first"}, {setting: {"weight": 0.5}})
    assert merged == {setting: {key: "first", "weight": 0.5}}


def test_pseudo_labels_on_noise_stay_at_chance_unless_they_come_from_all_folds(project):
    frame = write_noise_competition(project)
    project.write_model("pseudo", "ridge", params={"alpha": 0.01}, pseudo_labels={"weight": 5.0})
    assert abs(compute_oof_correlation(project, "pseudo", frame)) < CHANCE_CORRELATION

    labeled_test_rows = frame[TRAIN_ROW_COUNT:].assign(y=project.test_predictions("base")["y"].to_numpy())
    project.write_file("competition/labeled_test.csv", labeled_test_rows)
    project.write_model("control", "ridge", params={"alpha": 0.01}, extra={"file": "labeled_test.csv", "weight": 5.0})
    assert compute_oof_correlation(project, "control", frame) > 1.5 * CHANCE_CORRELATION


def test_pseudo_labels_ignore_held_out_labels_through_rounds_calibrators_and_weights(tmp_path):
    frame, weights, stored_predictions = simulate_table().assign(fold=np.arange(400) % 3), [], []
    for index, table in enumerate([frame, frame.assign(y=frame["y"] ^ (frame["fold"] == 0))]):
        project = Project(tmp_path / str(index)).write_competition(
            table, validation={"scheme": "file", "column": "fold"}
        )
        params = {"rounds": 15, "patience": 3, "learning_rate": 0.4}
        project.write_model("trees", "lightgbm", calibrate="platt", params=params)
        project.write_model("linear", "logistic")
        project.write_ensemble("blend", "weights", members=["trees", "linear"], nested=False)
        project.write_model("student", "logistic", pseudo_labels="blend")
        weights.append(load_training_rows(project, "student")[0].metadata.weights)
        stored_predictions.append(project.oof("trees")["y"][::3])
    np.testing.assert_array_equal(*weights)
    # The control: other folds choose a stored fold model's rounds and calibrator, and they trained on its labels.
    assert not np.allclose(*stored_predictions, atol=0.01)


def test_soft_labels_weight_each_class_by_its_probability_and_confident_labels_are_hard(project):
    project.write_competition(validation=SCHEMES["kfold"]).write_model("base", "logistic")
    project.write_model("soft", "logistic", pseudo_labels=True)
    project.write_model("hard", "logistic", pseudo_labels={"confidence": 0.9})
    soft, split = load_training_rows(project, "soft")
    probabilities = project.oof("base")["y"].to_numpy()[split.valid_rows]
    positive_weights = np.bincount(soft.frame.rows, soft.metadata.weights * soft.y_true[:, 0])
    np.testing.assert_allclose(positive_weights[split.valid_rows], probabilities, atol=0.01)
    assert set(soft.frame.rows) == set(range(400))

    hard, _ = load_training_rows(project, "hard")
    is_held_out, is_confident = np.isin(hard.frame.rows, split.valid_rows), np.abs(probabilities - 0.5) >= 0.4
    assert hard.frame.rows[is_held_out].tolist() == split.valid_rows[is_confident].tolist()
    assert hard.y_true[is_held_out, 0].tolist() == probabilities[is_confident].round().tolist()


def test_pseudo_labels_under_time_validation_cover_no_row_after_the_fold(project):
    project.write_competition(validation=SCHEMES["time"]).write_model("m", "logistic", pseudo_labels=True)
    train, split = load_training_rows(project, "m")
    assert train.frame.rows.max() == max(split.valid_rows)
    assert project.read_run_record("m")["score"] < 0.5


def test_confidence_for_a_regression_raises(project):
    project.write_competition(target="v", metric="rmse").write_model("m", "ridge", pseudo_labels={"confidence": 0.9})
    with pytest.raises(FoldwiseError, match="needs probabilities"):
        project.model("m")
