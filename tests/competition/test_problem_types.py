import numpy as np
import pytest
from helpers import simulate_table

from foldwise.competition import problem_types
from foldwise.competition.metrics import get_builtin_metric
from foldwise.competition.problem_types import PROBLEM_TYPES, find_problem_type

FRAME = simulate_table().assign(grade=np.arange(400) % 3, flag=np.arange(400) % 2)


@pytest.mark.parametrize(
    ("target", "metric", "expected_name", "expected_task", "expected_outputs"),
    [
        ("y", "auc", "binary", "binary", ["y"]),
        (["y", "flag"], "logloss", "multilabel", "multilabel", ["y", "flag"]),
        ("grade", "map@2", "multiclass", "multiclass", ["0", "1", "2"]),
        ("grade", "rmse", "regression", "regression", ["grade"]),
        ("grade", "qwk", "ordinal", "regression", ["grade"]),
        ("y", "qwk", "ordinal", "regression", ["y"]),
    ],
)
def test_problem_type_follows_target_and_metric(
    project, target, metric, expected_name, expected_task, expected_outputs
):
    target = project.write_competition(FRAME, target=target, metric=metric).create_builder().competition.target
    assert (target.problem_type.name, target.problem_type.task) == (expected_name, expected_task)
    assert target.output_names == expected_outputs
    assert target.prediction_dtype == (np.float64 if expected_task == "regression" else np.float32)


def test_find_problem_type_for_several_multiclass_targets_returns_none():
    assert find_problem_type(get_builtin_metric("logloss"), target_count=2, class_count=3) is None


def summarize_heads(name, y_true, output_count, learner_tasks):
    y_true = np.array(y_true)
    heads = PROBLEM_TYPES[name].define_heads(y_true, output_count, learner_tasks)
    return [(head.task, head.class_count, head.output_indices, head.encode_labels(y_true).tolist()) for head in heads]


@pytest.mark.parametrize(
    ("name", "task", "class_count"), [("multilabel", "binary", 2), ("regression", "regression", 0)]
)
def test_define_heads_for_several_targets_gives_one_head_each(name, task, class_count):
    heads = summarize_heads(name, [[0, 1], [1, 1]], 2, [task])
    assert heads == [(task, class_count, [0], [0, 1]), (task, class_count, [1], [1, 1])]


def test_multiclass_heads_for_a_binary_learner_are_one_vs_rest():
    heads = summarize_heads("multiclass", [[2], [0], [1]], 3, ["binary"])
    assert heads == [("binary", 2, [0], [0, 1, 0]), ("binary", 2, [1], [0, 0, 1]), ("binary", 2, [2], [1, 0, 0])]


def test_multiclass_head_with_an_absent_class_has_consecutive_labels():
    [head] = PROBLEM_TYPES["multiclass"].define_heads(np.array([[3], [0], [2]]), 4, ["binary", "multiclass"])
    assert (head.task, head.class_count, head.output_indices) == ("multiclass", 3, [0, 2, 3])
    assert head.encode_labels(np.arange(4)[:, None]).tolist() == [0, -1, 1, 2]


@pytest.mark.parametrize(
    ("name", "expected"), [("multiclass", [[0.25, 0.75], [0.5, 0.5]]), ("multilabel", [[0.1, 0.3], [0, 0]])]
)
def test_normalize_predictions_rescales_only_class_probabilities(name, expected):
    np.testing.assert_allclose(PROBLEM_TYPES[name].normalize_predictions(np.array([[0.1, 0.3], [0, 0]])), expected)


@pytest.mark.parametrize("name", ["binary", "multilabel", "regression", "ordinal"])
def test_inverse_link_inverts_the_link(name):
    problem_type, predictions = PROBLEM_TYPES[name], np.array([[0.1], [0.5], [0.8]])
    np.testing.assert_allclose(problem_type.apply_inverse_link(problem_type.apply_link(predictions)), predictions)


def test_multiclass_inverse_link_is_the_softmax():
    np.testing.assert_allclose(
        PROBLEM_TYPES["multiclass"].apply_inverse_link(np.log([[1, 3, 4]])), [[1 / 8, 3 / 8, 0.5]]
    )


def test_problem_type_subclass_with_a_name_takes_precedence(monkeypatch):
    monkeypatch.setattr(problem_types, "PROBLEM_TYPES", dict(PROBLEM_TYPES))

    class Bivariate(problem_types.Regression):
        name = "bivariate"

        def matches_target(self, metric, target_count, class_count):
            return metric.prediction_type == "value" and target_count == 2

    assert find_problem_type(get_builtin_metric("rmse"), 2, 0).name == "bivariate"
    assert find_problem_type(get_builtin_metric("rmse"), 1, 0).name == "regression"
