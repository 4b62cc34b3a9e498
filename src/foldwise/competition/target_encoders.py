"""Target encoders, which let a learner that knows only the standard losses train for another metric.

An encoder is fitted on the training rows of one fit, and is pickled with the fitted model.
"""

import numpy as np

from foldwise.competition.losses import compute_ranks, sum_by_distinct_score
from foldwise.competition.row_metadata import RowMetadata

_MAX_KNOTS = 1_000
_MIN_SKEWNESS = 1.0


class TargetEncoder:
    """A mapping between a 1-D numeric target and the values that a learner fits. This base class is the identity.

    Args:
        y_true: The training targets.
        metadata: The metadata of the same rows.
    """

    def __init__(self, y_true: np.ndarray, metadata: RowMetadata) -> None:
        pass

    def encode_targets(self, y_true: np.ndarray, metadata: RowMetadata) -> np.ndarray:
        """Return the learner's targets for the training or held-out rows that `y_true` and `metadata` describe."""
        return y_true

    def decode_predictions(self, predictions: np.ndarray) -> np.ndarray:
        """Return the model's output for the learner's `predictions`."""
        return predictions


class LogEncoder(TargetEncoder):
    """The logarithm, on which a relative error is an absolute one. A target with negative values is left unchanged."""

    def __init__(self, y_true: np.ndarray, metadata: RowMetadata) -> None:
        self.is_applicable = bool(y_true.min() >= 0 and y_true.max() > 0)
        self._smallest_positive = float(y_true[y_true > 0].min()) if self.is_applicable else 0.0
        # For counts this is log1p, and unlike log1p it does not depend on the target's unit.
        self._shift = self._smallest_positive if y_true.min() == 0 else 0.0

    def encode_targets(self, y_true: np.ndarray, metadata: RowMetadata) -> np.ndarray:
        if not self.is_applicable:
            return y_true
        return np.log(np.maximum(y_true + self._shift, self._smallest_positive / 2))

    def decode_predictions(self, predictions: np.ndarray) -> np.ndarray:
        return np.maximum(np.exp(predictions) - self._shift, 0) if self.is_applicable else predictions


class SquareRootEncoder(TargetEncoder):
    """The square root of a right-skewed target, so that a few large values do not decide the order of all rows."""

    def __init__(self, y_true: np.ndarray, metadata: RowMetadata) -> None:
        deviations = (y_true - y_true.mean()) / (y_true.std() or 1)
        self._is_applicable = bool(np.mean(deviations**3) > _MIN_SKEWNESS)
        self._minimum = float(y_true.min())

    def encode_targets(self, y_true: np.ndarray, metadata: RowMetadata) -> np.ndarray:
        return np.sqrt(np.maximum(y_true - self._minimum, 0)) if self._is_applicable else y_true

    def decode_predictions(self, predictions: np.ndarray) -> np.ndarray:
        # Keeping the sign keeps the order of negative predictions.
        return predictions * np.abs(predictions) + self._minimum if self._is_applicable else predictions


class RankEncoder(TargetEncoder):
    """The target's rank among the training rows. Predictions are mapped back by a strictly increasing function."""

    def __init__(self, y_true: np.ndarray, metadata: RowMetadata) -> None:
        knots = np.quantile(y_true, np.linspace(0, 1, _MAX_KNOTS), method="inverted_cdf")
        self._values, first_indices = np.unique(knots, return_index=True)
        self._ranks = compute_ranks(knots)[first_indices]

    def encode_targets(self, y_true: np.ndarray, metadata: RowMetadata) -> np.ndarray:
        return np.interp(y_true, self._values, self._ranks)

    def decode_predictions(self, predictions: np.ndarray) -> np.ndarray:
        if len(self._values) == 1:
            return np.full_like(predictions, self._values[0])
        return interpolate_linearly(predictions, self._ranks, self._values)


class KaplanMeierEncoder(TargetEncoder):
    """The survival probability S (Kaplan and Meier, 1958) at the time of a row's event, which serves as its risk.

    S at the event is uniformly distributed. A row censored at t therefore gets its expectation S(t) / 2.
    """

    def __init__(self, y_true: np.ndarray, metadata: RowMetadata) -> None:
        assert metadata.events is not None
        self._times = np.unique(y_true)
        row_counts, event_counts = sum_by_distinct_score(y_true, np.ones(len(y_true)), metadata.events)
        at_risk_counts = np.cumsum(row_counts[::-1])[::-1]
        self._survival = np.concatenate([[1.0], np.cumprod(1 - event_counts / at_risk_counts)])

    def compute_survival(self, times: np.ndarray) -> np.ndarray:
        """Return the probability that the event comes after each of `times`."""
        return self._survival[np.searchsorted(self._times, times, "right")]

    def encode_targets(self, y_true: np.ndarray, metadata: RowMetadata) -> np.ndarray:
        assert metadata.events is not None
        before = self._survival[np.searchsorted(self._times, y_true, "left")]
        return (self.compute_survival(y_true) + np.where(metadata.events, before, 0)) / 2


def interpolate_linearly(values: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Like `np.interp`, but extrapolating past the first and last points."""
    segment = np.searchsorted(x[1:-1], values)
    return y[segment] + (values - x[segment]) * np.diff(y)[segment] / np.diff(x)[segment]
