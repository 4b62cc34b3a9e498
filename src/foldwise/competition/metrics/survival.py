"""Metrics of predicted risks for censored times."""

from collections.abc import Callable

import numpy as np

from foldwise.competition.losses import compute_ranks
from foldwise.competition.metrics.base import Metric, MetricContext
from foldwise.competition.row_metadata import NO_METADATA, RowMetadata
from foldwise.competition.target_encoders import KaplanMeierEncoder
from foldwise.errors import FoldwiseError


class Concordance(Metric):
    """The fraction of comparable pairs in which the earlier event has the higher risk (Harrell et al., 1982).

    A pair is comparable if one row has its event while the other is still under observation. Tied risks count as half.
    """

    name = "concordance"
    higher_is_better = True
    prediction_type = "value"
    problem_name = "survival"
    native_losses = ("cox", "aft")
    loss = "rmse"
    target_encoder = KaplanMeierEncoder

    def apply_context(self, context: MetricContext) -> Metric:
        if not context.has_events:
            raise ValueError("needs the setting `event`: the column that is 1 if the time was observed, 0 if censored")
        return self

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        return self.create_scorer(y_true, metadata)(y_pred)

    def create_scorer(self, y_true: np.ndarray, metadata: RowMetadata) -> Callable[[np.ndarray], float]:
        from foldwise.competition.metrics.kernels import compute_concordance

        if (events := metadata.events) is None:
            raise FoldwiseError("concordance needs the event of each row. Set `event` to its column.")
        # A row censored at the time of an event counts as later than that event.
        run_keys = 2 * np.unique(-y_true[:, 0], return_inverse=True)[1] + events.astype(bool)
        order = np.argsort(run_keys)
        offsets = np.flatnonzero(np.diff(run_keys[order], prepend=-1, append=-1))
        sorted_events, score_weights = events[order].astype(bool), metadata.score_weights
        weights = np.ones(len(order)) if score_weights is None else score_weights[order].astype(np.float64)

        def score_risks(y_pred: np.ndarray) -> float:
            risk_ranks = np.unique(y_pred[order, 0], return_inverse=True)[1]
            return float(compute_concordance(risk_ranks, sorted_events, weights, offsets))

        return score_risks

    def _compute_unweighted_losses(
        self, y_true: np.ndarray, predictions: np.ndarray, metadata: RowMetadata
    ) -> np.ndarray:
        # Risks have no fixed scale, so their ranks are compared with the true risks, which are ranks too.
        return np.square(compute_true_risks(y_true, metadata) - compute_ranks(predictions[:, 0]))


def compute_true_risks(y_true: np.ndarray, metadata: RowMetadata) -> np.ndarray:
    """Return the Kaplan-Meier target of the times `y_true`. Without events in `metadata`, no time is censored."""
    if metadata.events is None:
        return compute_ranks(-y_true[:, 0])
    return KaplanMeierEncoder(y_true[:, 0], metadata).encode_targets(y_true[:, 0], metadata)
