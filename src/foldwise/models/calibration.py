"""Probability calibration: Platt scaling (Platt, 1999), isotonic regression, and temperature scaling with offsets."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.losses import encode_one_hot
from foldwise.models.log_linear import LogLinearModel, normalize_row_weights
from foldwise.utils.activations import compute_logit, compute_sigmoid

_MAX_NEWTON_ITERATIONS = 50
_MAX_ISOTONIC_BINS = 1_000
_ROWS_PER_BIN = 20
# In log odds per standard deviation of the scores: nearly flat, and still ordered in single precision.
_MIN_PLATT_SLOPE = 0.01


@dataclass(frozen=True)
class Calibrator:
    """A fitted map from a learner's predictions to probabilities. Its field names are stored in `run.json`.

    Attributes:
        method: "platt", "isotonic" or "softmax".
        from_margins: Whether the inputs are decision scores, as opposed to probabilities.
        normalise: Whether the outputs are rescaled to sum to 1 in each row.
        maps: For each output, Platt's slope and intercept, or the x and y coordinates of the isotonic curve. For
            "softmax", the weights and offsets of a `LogLinearModel`.
    """

    method: str
    from_margins: bool
    normalise: bool
    maps: list[Any]

    @classmethod
    def fit(
        cls,
        method: str,
        from_margins: bool,
        y_true: np.ndarray,
        predictions: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> "Calibrator":
        """Fit `method` to held-out `predictions` and `y_true`, with any row `weights`.

        `from_margins` says that the predictions are decision scores.
        """
        if method == "softmax":
            class_scores = _compute_class_scores(predictions, from_margins)
            model = LogLinearModel.fit(class_scores, y_true[:, 0], 1 / len(y_true), row_weights=weights)
            return cls(method, from_margins, False, [model.weights, model.offsets])
        scores = predictions.astype(np.float64) if from_margins else compute_logit(predictions)
        weights = normalize_row_weights(weights, len(y_true))
        fit_map = _fit_platt_scaling if method == "platt" else _fit_isotonic_regression
        pairs = zip(scores.T, encode_one_hot(y_true, scores.shape[1]).T, strict=True)
        return cls(method, from_margins, y_true.shape[1] < scores.shape[1], [fit_map(*pair, weights) for pair in pairs])

    def calibrate_predictions(self, predictions: np.ndarray) -> np.ndarray:
        """Return the probabilities for `predictions`. Both have shape (rows, outputs)."""
        if self.method == "softmax":
            scores = _compute_class_scores(predictions, self.from_margins)
            return LogLinearModel(*self.maps).predict_probabilities(scores).T
        scores = predictions if self.from_margins else compute_logit(predictions)
        pairs = zip(scores.T, self.maps, strict=True)
        if self.method == "platt":
            outputs = np.column_stack([compute_sigmoid(slope * x + intercept) for x, (slope, intercept) in pairs])
        else:
            outputs = np.column_stack([np.interp(x, *curve) for x, curve in pairs])
        return (outputs / outputs.sum(1, keepdims=True) if self.normalise else outputs).astype(np.float32)


def fit_calibrator(
    competition: Competition, method: str, from_margins: bool, row_indices: np.ndarray, predictions: np.ndarray
) -> Calibrator:
    """Fit a calibrator to the table rows `row_indices` of `competition`, weighted as its metric weights them.

    `method`, `from_margins` and `predictions` are as for `Calibrator.fit`.
    """
    y_true = competition.target.values[row_indices]
    weights = competition.metric.compute_loss_weights(y_true, competition.get_row_metadata(row_indices))
    return Calibrator.fit(method, from_margins, y_true, predictions, weights)


def _compute_class_scores(predictions: np.ndarray, from_margins: bool) -> np.ndarray:
    """Return `predictions` as the scores of a `LogLinearModel` with one member."""
    return np.ascontiguousarray((predictions if from_margins else np.log(predictions + 1e-30)).T[None], np.float32)


def _compute_platt_targets(labels: np.ndarray) -> np.ndarray:
    """Return Platt's smoothed targets for binary `labels`, which keep calibrated probabilities strictly in (0, 1)."""
    positive_count = int(np.count_nonzero(labels))
    return np.where(labels == 1, (positive_count + 1) / (positive_count + 2), 1 / (len(labels) - positive_count + 2))


def _fit_platt_scaling(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> list[float]:
    """Return the slope and intercept, by Newton's method with step halving.

    The slope is positive. A reversed ranking would only fit noise.
    """
    targets = _compute_platt_targets(labels)
    design = np.column_stack([scores, np.ones(len(scores))])

    def compute_loss(coefficients: np.ndarray) -> float:
        return float((weights * (np.logaddexp(0, design @ coefficients) - targets * (design @ coefficients))).mean())

    base_log_odds = compute_logit((weights * targets).mean(keepdims=True))[0]
    coefficients = np.array([0.0, base_log_odds])
    loss = compute_loss(coefficients)
    for _ in range(_MAX_NEWTON_ITERATIONS):
        probabilities = compute_sigmoid(design @ coefficients)
        hessian = (design.T * (weights * probabilities * (1 - probabilities))) @ design + 1e-6 * np.eye(2)
        step = np.linalg.solve(hessian, design.T @ (weights * (probabilities - targets)))
        while (new_loss := compute_loss(coefficients - step)) > loss and np.abs(step).max() > 1e-12:
            step /= 2
        coefficients = coefficients - step
        if loss - new_loss < 1e-10:
            break
        loss = new_loss
    if coefficients[0] <= 0:
        slope = _MIN_PLATT_SLOPE / (float(scores.std()) or 1.0)
        return [slope, float(base_log_odds - slope * scores.mean())]
    return coefficients.tolist()


def _fit_isotonic_regression(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> list[list[float]]:
    from scipy.optimize import isotonic_regression

    # Without binning, each end of the curve would be estimated from one or two rows.
    bin_count = int(np.clip(len(scores) // _ROWS_PER_BIN, 2, _MAX_ISOTONIC_BINS))
    bins = np.searchsorted(np.quantile(scores, np.linspace(0, 1, bin_count + 1)[1:-1]), scores)
    sizes = np.bincount(bins, weights)
    mean_scores = np.bincount(bins, weights * scores)[sizes > 0] / sizes[sizes > 0]
    mean_targets = np.bincount(bins, weights * _compute_platt_targets(labels))[sizes > 0] / sizes[sizes > 0]
    return [mean_scores.tolist(), isotonic_regression(mean_targets, weights=sizes[sizes > 0]).x.tolist()]
