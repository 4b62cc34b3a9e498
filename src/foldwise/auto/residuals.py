"""A model's residuals: the direction in which each prediction would have to move to improve the metric."""

import numpy as np

from foldwise.competition.losses import encode_one_hot
from foldwise.competition.metrics import Metric
from foldwise.competition.metrics.ranking import QueryLayout
from foldwise.competition.row_metadata import RowMetadata


def compute_residuals(metric: Metric, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata) -> np.ndarray:
    """Return the negative gradient of the surrogate loss of `metric`, centered, with the shape of `y_pred`.

    Args:
        metric: The competition's metric.
        y_true: The labels, with shape (rows, targets).
        y_pred: The out-of-fold predictions.
        metadata: The metadata of the same rows.
    """
    targets = encode_one_hot(y_true, y_pred.shape[1]).astype(np.float64)
    if metric.target_encoder:
        targets, y_pred = _encode_columns(metric, targets, y_pred.astype(np.float64), metadata)
    residuals = metric.to_additive_scale(targets) - metric.to_additive_scale(y_pred)
    if metric.quantiles:
        residuals = np.array(metric.quantiles) - (residuals < 0)
    elif metric.loss == "mae":
        residuals = np.sign(residuals)
    if metric.problem_name == "ranking":
        # A shift of a whole query changes no ranking.
        layout = QueryLayout(metadata.queries)
        residuals -= layout.average_by_query(residuals[:, 0])[layout.query_indices, None]
    if (weights := metric.compute_loss_weights(y_true, metadata)) is not None:
        residuals *= weights[:, None]
    return residuals - residuals.mean(axis=0)


def _encode_columns(
    metric: Metric, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata
) -> tuple[np.ndarray, np.ndarray]:
    """Return `y_true` and `y_pred` on the scale that learners fit. A predicted risk is on that scale already."""
    assert metric.target_encoder
    encoders = [metric.target_encoder(column, metadata) for column in y_true.T]

    def encode_values(values: np.ndarray) -> np.ndarray:
        pairs = zip(encoders, values.T, strict=True)
        return np.column_stack([encoder.encode_targets(column, metadata) for encoder, column in pairs])

    return encode_values(y_true), y_pred if metric.problem_name == "survival" else encode_values(y_pred)
