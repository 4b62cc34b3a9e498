import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from property_testing import deterministic, random_generators
from sklearn import metrics as sklearn_metrics

from foldwise import FoldwiseError
from foldwise.competition.metrics import get_builtin_metric


def compute_score(name, y_true, y_pred):
    return get_builtin_metric(name).compute_score(y_true.reshape(len(y_true), -1), y_pred.reshape(len(y_true), -1))


def generate_column_pairs(true_values, predicted_values):
    rows = st.lists(st.tuples(true_values, predicted_values), min_size=2, max_size=60)
    return rows.map(lambda pairs: [np.array(column)[:, None] for column in zip(*pairs, strict=True)])


# There are few distinct probabilities, so that ties occur.
binary_predictions = generate_column_pairs(st.integers(0, 1), st.integers(1, 9).map(lambda n: n / 10))
label_predictions = generate_column_pairs(st.integers(0, 3), st.integers(0, 3))


@pytest.mark.parametrize("seed", range(5))
def test_builtin_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    binary, classes, labels = (rng.integers(0, class_count, 300) for class_count in (2, 4, 4))
    probabilities, class_probabilities = rng.integers(1, 20, 300) / 20, rng.dirichlet(np.ones(4), 300)
    values, estimates = rng.gamma(2, size=(2, 300, 2))
    cases = [
        ("logloss", binary, probabilities, sklearn_metrics.log_loss, {}),
        ("logloss", classes, class_probabilities, sklearn_metrics.log_loss, {}),
        ("auc", binary, probabilities, sklearn_metrics.roc_auc_score, {}),
        ("auc", classes, class_probabilities, sklearn_metrics.roc_auc_score, {"multi_class": "ovr"}),
        ("accuracy", classes, labels, sklearn_metrics.accuracy_score, {}),
        ("f1", binary, labels % 2, sklearn_metrics.f1_score, {}),
        ("f1", classes, labels, sklearn_metrics.f1_score, {"average": "macro"}),
        ("precision", binary, labels % 2, sklearn_metrics.precision_score, {}),
        ("recall", binary, labels % 2, sklearn_metrics.recall_score, {}),
        ("qwk", classes, labels, sklearn_metrics.cohen_kappa_score, {"weights": "quadratic"}),
        ("rmse", values, estimates, sklearn_metrics.root_mean_squared_error, {}),
        ("rmsle", values, estimates, sklearn_metrics.root_mean_squared_log_error, {}),
        ("mae", values, estimates, sklearn_metrics.mean_absolute_error, {}),
        ("r2", values, estimates, sklearn_metrics.r2_score, {}),
    ]
    for name, y_true, y_pred, compute_reference_score, options in cases:
        expected = compute_reference_score(y_true, y_pred, **options)
        np.testing.assert_allclose(compute_score(name, y_true, y_pred), expected, err_msg=name)


def test_mean_average_precision_is_the_mean_reciprocal_rank():
    rankings = np.array([[0, 1, 2], [2, 1, 0], [0, 1, 2], [0, 1, 2]])
    assert compute_score("map@3", np.array([0, 1, 2, 3]), rankings) == pytest.approx((1 + 1 / 2 + 1 / 3) / 4)


@pytest.mark.parametrize("name", ["map", "map@k", "map@0", "auc@3"])
def test_get_builtin_metric_with_an_invalid_cutoff_raises(name):
    with pytest.raises(FoldwiseError, match=f"'{name}' is not known. Did you mean"):
        get_builtin_metric(name)


@given(binary_predictions)
@deterministic
def test_auc_is_the_fraction_of_concordant_pairs(columns):
    y_true, probabilities = columns
    assume(0 < y_true.mean() < 1)
    expected = np.mean(np.sign(probabilities[y_true == 1][:, None] - probabilities[y_true == 0]) + 1) / 2
    assert compute_score("auc", y_true, probabilities) == pytest.approx(expected)
    assert compute_score("auc", y_true, np.log(probabilities)) == pytest.approx(expected)


@given(binary_predictions)
@deterministic
def test_log_loss_with_one_or_two_columns_is_the_same(columns):
    y_true, probabilities = columns
    expected = sklearn_metrics.log_loss(y_true, probabilities, labels=[0, 1])
    for y_pred in (probabilities, np.hstack([1 - probabilities, probabilities])):
        assert compute_score("logloss", y_true, y_pred) == pytest.approx(expected)


@given(label_predictions)
@deterministic
def test_label_metrics_with_absent_classes_match_scikit_learn(columns):
    y_true, y_pred = columns
    assume(y_true.max() > 1 and np.ptp(y_true))
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(y_true, y_pred),
        "f1": sklearn_metrics.f1_score(y_true, y_pred, average="macro", zero_division=0),
        "qwk": sklearn_metrics.cohen_kappa_score(y_true, y_pred, labels=range(4), weights="quadratic"),
    }
    assert {name: compute_score(name, y_true, y_pred) for name in expected} == pytest.approx(expected)


@given(label_predictions, random_generators, st.sampled_from(["rmse", "rmsle", "mae", "r2", "accuracy", "f1", "qwk"]))
@deterministic
def test_metric_ignores_row_order_and_is_best_for_perfect_predictions(columns, rng, name):
    y_true, y_pred = columns
    assume(np.ptp(y_true))
    metric, order = get_builtin_metric(name), rng.permutation(len(y_true))
    score = metric.compute_score(y_true, y_pred)
    assert metric.compute_score(y_true[order], y_pred[order]) == pytest.approx(score)
    assert metric.convert_to_error(metric.compute_score(y_true, y_true)) <= metric.convert_to_error(score)


def test_custom_metric_scores_and_ranks_runs(project):
    metric = {"use": "custom.py:negative_mae", "better": "higher", "needs": "value"}
    source = "def negative_mae(y_true, y_pred):\n    return -abs(y_true - y_pred).mean()\n"
    project.write_competition(target="v", metric=metric).write_file("competition/custom.py", source)
    project.write_model("default", "ridge")
    project.write_model("underfit", "ridge", params={"alpha": 1e6})
    project.write_ensemble("blend", "hill_climb")
    project.blend()
    leaderboard = project.board(["mae"])
    assert leaderboard["name"].iloc[-1] == "underfit"
    np.testing.assert_allclose(leaderboard["score"], -leaderboard["mae"])


def test_rmsle_with_a_negative_target_raises(project):
    project.write_competition(target="x", metric="rmsle").write_model("m", "ridge")
    with pytest.raises(FoldwiseError, match="'x' is negative"):
        project.model()
