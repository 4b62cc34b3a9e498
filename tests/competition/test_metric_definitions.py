"""Each metric against scikit-learn, scipy, or a slow implementation of its published definition."""

import itertools
from functools import partial

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sklearn_metrics

from foldwise import FoldwiseError
from foldwise.competition.metrics import MetricContext, get_builtin_metric
from foldwise.competition.row_metadata import RowMetadata

ROW_COUNT = 120
RNG = np.random.default_rng(0)
WEIGHTS = RNG.integers(0, 4, ROW_COUNT)
BINARY, CLASSES, LABELS = (RNG.integers(0, class_count, ROW_COUNT) for class_count in (2, 4, 4))
# There are few distinct predictions, so that ties occur.
PROBABILITIES, CLASS_PROBABILITIES = RNG.integers(1, 20, ROW_COUNT) / 20, RNG.dirichlet(np.ones(4), ROW_COUNT)
INDICATORS, PREDICTED_INDICATORS = (RNG.random((2, ROW_COUNT, 5)) < 0.3).astype(np.int8)
VALUES, ESTIMATES = RNG.gamma(2, size=(2, ROW_COUNT, 2)).round(1) + 0.1
QUANTILES = (0.1, 0.8)


def compute_score(name, y_true, y_pred, classes=(), **metadata):
    context = MetricContext("queries" in metadata, "events" in metadata, QUANTILES)
    metric = get_builtin_metric(name, context=context).bind_classes(classes)
    y_true, y_pred = (np.reshape(values, (len(y_true), -1)) for values in (y_true, y_pred))
    arrays = {key: np.asarray(values) for key, values in metadata.items() if values is not None}
    return metric.compute_score(y_true, y_pred, RowMetadata.from_arrays(**arrays))


def compute_gini(y_true, y_pred):
    """Kaggle's normalized Gini coefficient, averaged over the best and the worst order of the ties."""

    def compute_area(order):
        return y_true[order].cumsum().sum() / y_true.sum() - (len(y_true) + 1) / 2

    areas = [compute_area(np.lexsort((sign * y_true, -y_pred))) for sign in (1, -1)]
    return np.mean(areas) / compute_area(np.argsort(-y_true))


def compute_multiclass_brier_score(y_true, y_pred):
    return np.square(np.eye(y_pred.shape[1])[y_true] - y_pred).sum(axis=1).mean()


def compute_balanced_log_loss(y_true, y_pred):
    labels = np.unique(y_true)
    return np.mean([sklearn_metrics.log_loss(y_true[y_true == c], y_pred[y_true == c], labels=labels) for c in labels])


def compute_pinball_loss(y_true, y_pred):
    pairs = zip(QUANTILES, y_pred.T, strict=True)
    return np.mean([sklearn_metrics.mean_pinball_loss(y_true, column, alpha=quantile) for quantile, column in pairs])


def create_f_score(beta, average):
    return partial(sklearn_metrics.fbeta_score, beta=beta, average=average, zero_division=0)


CASES = [
    ("logloss", CLASSES, CLASS_PROBABILITIES, sklearn_metrics.log_loss),
    ("auc", BINARY, PROBABILITIES, sklearn_metrics.roc_auc_score),
    ("average_precision", BINARY, PROBABILITIES, sklearn_metrics.average_precision_score),
    ("average_precision", CLASSES, CLASS_PROBABILITIES, sklearn_metrics.average_precision_score),
    ("brier", BINARY, PROBABILITIES, sklearn_metrics.brier_score_loss),
    ("brier", CLASSES, CLASS_PROBABILITIES, compute_multiclass_brier_score),
    ("balanced_logloss", BINARY, PROBABILITIES, compute_balanced_log_loss),
    ("balanced_logloss", CLASSES, CLASS_PROBABILITIES, compute_balanced_log_loss),
    ("accuracy", CLASSES, LABELS, sklearn_metrics.accuracy_score),
    ("balanced_accuracy", CLASSES, LABELS, sklearn_metrics.balanced_accuracy_score),
    ("mcc", BINARY, LABELS % 2, sklearn_metrics.matthews_corrcoef),
    ("mcc", CLASSES, LABELS, sklearn_metrics.matthews_corrcoef),
    ("qwk", CLASSES, LABELS, partial(sklearn_metrics.cohen_kappa_score, weights="quadratic")),
    ("f2", BINARY, LABELS % 2, create_f_score(2, "binary")),
    ("f1_macro", BINARY, LABELS % 2, create_f_score(1, "macro")),
    ("precision_weighted", CLASSES, LABELS, partial(sklearn_metrics.precision_score, average="weighted")),
    *[(f"f0.5_{name}", CLASSES, LABELS, create_f_score(0.5, name)) for name in ("macro", "micro", "weighted")],
    *[
        (f"f2_{name}", INDICATORS, PREDICTED_INDICATORS, create_f_score(2, name))
        for name in ("macro", "micro", "weighted", "samples")
    ],
    ("rmse", VALUES, ESTIMATES, sklearn_metrics.root_mean_squared_error),
    ("rmsle", VALUES, ESTIMATES, sklearn_metrics.root_mean_squared_log_error),
    ("mse", VALUES, ESTIMATES, sklearn_metrics.mean_squared_error),
    ("mae", VALUES, ESTIMATES, sklearn_metrics.mean_absolute_error),
    ("r2", VALUES, ESTIMATES, sklearn_metrics.r2_score),
    ("median_ae", VALUES, ESTIMATES, sklearn_metrics.median_absolute_error),
    ("mape", VALUES, ESTIMATES, sklearn_metrics.mean_absolute_percentage_error),
    ("smape", VALUES - 1.05, ESTIMATES, lambda y, p: 100 * np.mean(abs(y - p) / ((abs(y) + abs(p)) / 2))),
    ("rmspe", VALUES[:, 0], ESTIMATES[:, 0], lambda y, p: np.sqrt(np.mean(((y - p) / y) ** 2))),
    ("pinball", VALUES[:, 0], ESTIMATES, compute_pinball_loss),
    ("pearson", VALUES[:, 0], ESTIMATES[:, 0], lambda y, p: stats.pearsonr(y, p).statistic),
    ("spearman", VALUES[:, 0], ESTIMATES[:, 0], lambda y, p: stats.spearmanr(y, p).statistic),
    ("gini", VALUES[:, 0], ESTIMATES[:, 0], compute_gini),
]


@pytest.mark.parametrize(("name", "y_true", "y_pred", "compute_expected"), CASES, ids=[case[0] for case in CASES])
def test_metric_matches_its_reference_and_a_weight_repeats_a_row(name, y_true, y_pred, compute_expected):
    assert compute_score(name, y_true, y_pred) == pytest.approx(compute_expected(y_true, y_pred))
    expected = compute_expected(np.repeat(y_true, WEIGHTS, axis=0), np.repeat(y_pred, WEIGHTS, axis=0))
    assert compute_score(name, y_true, y_pred, score_weights=WEIGHTS / 8) == pytest.approx(expected)
    assert np.isnan(compute_score(name, y_true, y_pred, score_weights=np.zeros(ROW_COUNT)))


@pytest.mark.parametrize("name", ["f1", "precision", "recall"])
def test_multiclass_metric_on_rows_of_two_classes_is_macro_averaged(name):
    y_true, y_pred = [0] * 90 + [1] * 10, [0] * 88 + [1] * 2 + [0] * 7 + [1] * 3
    expected = getattr(sklearn_metrics, f"{name}_score")(y_true, y_pred, average="macro")
    assert compute_score(name, y_true, y_pred, ["a", "b", "c"]) == pytest.approx(expected)


def test_qwk_measures_the_distance_between_ratings():
    ratings = np.array([1, 2, 4, 10])
    expected = sklearn_metrics.cohen_kappa_score(
        ratings[CLASSES], ratings[LABELS], labels=range(1, 11), weights="quadratic"
    )
    assert compute_score("qwk", CLASSES, LABELS, ratings.astype(str).tolist()) == pytest.approx(expected)


def test_relative_errors_with_a_zero_target_are_finite():
    assert compute_score("smape", [0, 0, 1], [0, 2, 1]) == pytest.approx(200 / 3)
    assert compute_score("mape", [0, 2], [5, 1]) == compute_score("rmspe", [0, 2], [5, 1]) == 0.5


def compute_average_precision(hits, relevant_count, top_k):
    precisions = [sum(hits[: rank + 1]) / (rank + 1) for rank, is_hit in enumerate(hits[:top_k]) if is_hit]
    return sum(precisions) / min(relevant_count, top_k) if relevant_count else 0


def compute_expected_query_score(name, relevances, scores):
    if name == "ndcg@3":
        return sklearn_metrics.ndcg_score([2**relevances - 1], [scores], k=3)
    orders = [list(order) for order in itertools.permutations(range(len(scores)))]
    hit_lists = [list(relevances[order] > 0) for order in orders if (np.diff(scores[order]) <= 0).all()]
    if name == "map@3":
        return np.mean([compute_average_precision(hits, sum(hits), 3) for hits in hit_lists])
    return np.mean([(name == "mrr" or hits.index(True) < 2) / (hits.index(True) + 1) for hits in hit_lists])


@pytest.mark.parametrize("name", ["ndcg@3", "map@3", "mrr", "mrr@2"])
def test_query_metric_is_the_weighted_mean_over_relevant_queries_and_orders_of_ties(name):
    queries = np.random.default_rng(1).permutation(ROW_COUNT) % 25
    relevances, scores, query_weights = CLASSES * (BINARY > 0) * (queries != 3), LABELS % 3 - 1.0, np.arange(25) + 1
    scored_queries = np.unique(queries[relevances > 0])
    expected = [
        compute_expected_query_score(name, relevances[queries == q], scores[queries == q]) for q in scored_queries
    ]
    assert compute_score(name, relevances, scores, queries=queries) == pytest.approx(np.mean(expected))
    score = compute_score(name, relevances, scores, queries=queries, score_weights=query_weights[queries])
    assert score == pytest.approx(np.average(expected, weights=query_weights[scored_queries]))


def test_mean_average_precision_over_sets_counts_a_repeated_label_once():
    rankings = np.random.default_rng(1).integers(0, 5, (ROW_COUNT, 4))
    expected = []
    for indicators, ranking in zip(INDICATORS, rankings, strict=True):
        hits = [bool(indicators[label]) and label not in ranking[:rank] for rank, label in enumerate(ranking)]
        expected.append(compute_average_precision(hits, indicators.sum(), 3))
    score = compute_score("map@3", INDICATORS, rankings, score_weights=WEIGHTS)
    assert score == pytest.approx(np.average(expected, weights=WEIGHTS))


def test_f_score_of_label_sets_ignores_padding_and_repeats():
    true_sets, predicted_sets = np.array([[0, 1], [2, -1]]), np.array([[1, 1, -1], [2, 3, 4]])
    assert get_builtin_metric("f1_samples").score_label_sets(true_sets, predicted_sets) == pytest.approx(7 / 12)


def test_ndcg_of_graded_labels_without_a_query_raises():
    with pytest.raises(FoldwiseError, match="set `query`"):
        get_builtin_metric("ndcg@10").bind_classes(["0", "1", "2"])


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_concordance_is_the_fraction_of_concordant_comparable_pairs(weights):
    times, risks, events = VALUES[:, 0], PROBABILITIES, BINARY == 1
    pairs = events[:, None] & ((times[:, None] < times) | (times[:, None] == times) & ~events)
    pair_weights = pairs if weights is None else pairs * np.outer(weights, weights)
    expected = np.average((np.sign(risks[:, None] - risks) + 1) / 2, weights=pair_weights)
    assert compute_score("concordance", times, risks, events=events, score_weights=weights) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "y_true", "y_pred", "metadata"),
    [
        ("mcc", [1, 1], [0, 1], {}),
        ("average_precision", [0, 0], [0.2, 0.6], {}),
        ("r2", [0.1, 0.1, 0.1], [0, 1, 2], {}),
        ("gini", [3, 3], [0, 1], {}),
        ("mape", [0, 0], [0, 1], {}),
        ("ndcg@2", [0, 0], [0, 1], {"queries": [1, 1]}),
        ("concordance", [1, 2], [0, 1], {"events": [False, True]}),
    ],
)
def test_metric_on_degenerate_rows_is_undefined(name, y_true, y_pred, metadata):
    assert np.isnan(compute_score(name, y_true, y_pred, **metadata))


@pytest.mark.parametrize("name", ["pearson", "spearman", "gini", "mcc"])
def test_correlation_of_a_constant_prediction_is_zero(name):
    assert compute_score(name, BINARY, np.ones(ROW_COUNT, int)) == 0


@pytest.mark.parametrize(("name", "setting"), [("pinball", "quantiles"), ("concordance", "event")])
def test_metric_without_its_setting_raises(name, setting):
    with pytest.raises(FoldwiseError, match=f"{name} needs the setting `{setting}`"):
        get_builtin_metric(name, context=MetricContext())
