import numpy as np
import pytest

from foldwise.auto.residuals import compute_residuals
from foldwise.competition.metrics import MetricContext, get_builtin_metric
from foldwise.competition.row_metadata import RowMetadata


def compute_column(metric_name, y_true, y_pred, quantiles=(), **metadata):
    context = MetricContext("queries" in metadata, "events" in metadata, quantiles)
    metric = get_builtin_metric(metric_name, context=context)
    metadata = RowMetadata.from_arrays(**{name: np.array(values) for name, values in metadata.items()})
    return compute_residuals(metric, np.array(y_true)[:, None], np.array(y_pred)[:, None], metadata)[:, 0]


def test_residuals_under_survival_are_zero_for_true_risks():
    residuals = compute_column("concordance", [1.0, 5.0, 9.0, 90.0], [7 / 8, 5 / 8, 3 / 8, 1 / 8], events=[True] * 4)
    assert residuals == pytest.approx(0)


def test_residuals_under_ranking_ignore_a_shift_of_a_query():
    residuals = compute_column("ndcg@3", [0.0, 1.0, 0.0, 1.0], [5.0, 6.0, -2.0, -1.0], queries=[0, 0, 1, 1])
    assert residuals == pytest.approx(0)


@pytest.mark.parametrize(("metric_name", "quantiles", "expected"), [("mae", (), 1), ("pinball", (0.9,), 0.5)])
def test_residuals_under_absolute_errors_do_not_grow_with_an_outlier(metric_name, quantiles, expected):
    assert compute_column(metric_name, [1e6, -1.0], [0.0, 0.0], quantiles) == pytest.approx([expected, -expected])


def test_residuals_with_score_weights_ignore_rows_without_weight():
    assert compute_column("rmse", [1.0, -1.0, 50.0], [0.0] * 3, score_weights=[1.0, 1.0, 0.0]) == pytest.approx(
        [1, -1, 0]
    )
