import numpy as np
import pytest

from foldwise.competition.metrics import MetricContext, get_builtin_metric
from foldwise.competition.row_metadata import RowMetadata
from foldwise.ensembles.objectives import create_objective


@pytest.mark.parametrize(
    ("metric_name", "class_count"), [("rmse", 0), ("mae", 0), ("logloss", 2), ("logloss", 4), ("auc", 2)]
)
def test_candidate_losses_of_specialized_objective_equal_metric(metric_name, class_count):
    rng, metric = np.random.default_rng(0), get_builtin_metric(metric_name, "")
    y_true = rng.integers(0, class_count, (3_000, 1)) if class_count else rng.normal(size=(3_000, 1))
    output_count = class_count if class_count > 2 else 1
    values = rng.dirichlet(np.full(max(class_count, 2), 0.5), (6, 3_000))[..., :output_count]
    objective = create_objective(metric, values, y_true)
    for member_index in (2, 2, 5):
        objective.add_member(member_index)
    blends = [(2 * values[2] + values[5] + candidate) / 4 for candidate in values]
    expected = [metric.convert_to_error(metric.compute_score(y_true, blend)) for blend in blends]
    np.testing.assert_allclose(objective.compute_candidate_losses(), expected, atol=2e-5)


def create_problem(metric_name):
    """Return a metric, members of decreasing accuracy, labels and weighted metadata."""
    rng = np.random.default_rng(0)
    metric = get_builtin_metric(metric_name, context=MetricContext(True, True, (0.2, 0.7)))
    signal, noise = rng.normal(size=(1_000, 1)), rng.normal(size=(3, 1_000, 1)) * np.array([0.2, 0.4, 3])[:, None, None]
    values, y_true = np.exp(signal + noise), np.exp(signal + rng.normal(size=signal.shape) / 5)
    if metric.has_classes:
        values, y_true = values / (1 + values), (y_true > 2).astype(np.int8)
    elif metric.problem_name == "quantile":
        values = values * [0.8, 1.1]
    elif metric.problem_name:
        y_true = 1 / y_true if metric.problem_name == "survival" else np.minimum(np.floor(y_true), 3)
    arrays = {"score_weights": rng.random(1_000), "queries": np.arange(1_000) % 100, "events": rng.random(1_000) < 0.7}
    return metric, values, y_true, RowMetadata.from_arrays(**arrays)


EXACT_METRICS = ["rmse", "mae", "logloss", "balanced_logloss", "smape", "mape", "pinball", "ndcg@5"]


@pytest.mark.parametrize("metric_name", EXACT_METRICS)
def test_candidate_losses_with_score_weights_equal_metric(metric_name):
    metric, values, y_true, metadata = create_problem(metric_name)
    objective = create_objective(metric, values, y_true, metadata)
    objective.add_member(0)
    scores = [metric.compute_score(y_true, (values[0] + member) / 2, metadata) for member in values]
    np.testing.assert_allclose(objective.compute_candidate_losses(), metric.convert_to_error(np.array(scores)), 1e-5)


@pytest.mark.parametrize(
    "metric_name", [*EXACT_METRICS, "brier", "rmspe", "pearson", "gini", "concordance", "median_ae"]
)
def test_gradient_matches_finite_differences_and_opposes_the_noisy_member(metric_name):
    objective = create_objective(*create_problem(metric_name), requires_gradient=True)
    weights, direction = np.array([0.5, 0.3, 0.2]), np.array([-1, 0, 1])
    slope = objective.compute_loss_and_gradient(weights)[1] @ direction
    upper, lower = (objective.compute_loss_and_gradient(weights + step * direction)[0] for step in (1e-3, -1e-3))
    assert slope == pytest.approx((upper - lower) / 2e-3, rel=0.02)
    assert slope > 0


@pytest.mark.parametrize("requires_gradient", [False, True])
def test_ranking_objective_ignores_offsets_between_queries_and_repeats(requires_gradient):
    metric, values, y_true, metadata = create_problem("ndcg@5")
    expected = create_objective(metric, values, y_true, metadata, requires_gradient).compute_candidate_losses()
    rows = np.tile(np.arange(1_000), 2)
    shifted = np.concatenate([values, values + metadata.queries[:, None]], axis=1)
    objective = create_objective(metric, shifted, y_true[rows], metadata.take_rows(rows), requires_gradient)
    np.testing.assert_allclose(objective.compute_candidate_losses(), expected)
