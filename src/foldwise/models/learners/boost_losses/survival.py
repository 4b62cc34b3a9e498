"""The losses of right-censored times. A raw score is a risk, which is higher for an earlier event."""

import numpy as np

from foldwise.competition.metrics.survival import compute_true_risks
from foldwise.competition.target_encoders import LogEncoder
from foldwise.models.learner import Examples, Job
from foldwise.models.learners.boost_losses.base import BoostLoss, Evaluator
from foldwise.models.learners.native_inputs import create_score_evaluator

_MAX_EXPONENT = 30
# The scale of a logistic distribution whose standard deviation is 1.
_LOGISTIC_SCALE = np.sqrt(3) / np.pi


class _SurvivalLoss(BoostLoss):
    """A loss of times and events, which stops early on concordance."""

    def __init__(self, train: Examples, fit_context: Job) -> None:
        super().__init__(train, fit_context)
        events = train.metadata.events
        assert events is not None
        self._events = events.astype(np.float32)

    def compute_centered_targets(self) -> np.ndarray:
        risks = compute_true_risks(self._train.y[:, None], self._train.metadata)
        return (risks - risks.mean())[:, None]

    def fill_derivatives(
        self, scores: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, row_share: float, seed: int
    ) -> None:
        gradients[:], hessians[:] = self.compute_derivatives(scores)

    def compute_derivatives(self, risks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and second derivatives of the weighted loss with respect to each of `risks`."""
        raise NotImplementedError

    def create_evaluator(self, eval_set: Examples) -> Evaluator:
        compute_loss = create_score_evaluator(eval_set, self._fit_context)
        return lambda valid: compute_loss(valid.scores[0])


class CoxLoss(_SurvivalLoss):
    """The negative log partial likelihood (Cox, 1972), with Breslow's treatment of ties. A risk is a log hazard ratio.

    The times are sorted once, so a round takes linear time.
    """

    def __init__(self, train: Examples, fit_context: Job) -> None:
        super().__init__(train, fit_context)
        self._time_ranks = np.unique(train.y, return_inverse=True)[1]
        self._weighted_events = self._weights * self._events
        self._event_totals = np.bincount(self._time_ranks, self._weighted_events)

    def compute_derivatives(self, risks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hazards = self._weights * np.exp(np.clip(risks, -_MAX_EXPONENT, _MAX_EXPONENT), dtype=np.float64)
        at_risk_totals = np.cumsum(np.bincount(self._time_ranks, hazards)[::-1])[::-1]
        baseline_hazards = self._event_totals / at_risk_totals
        expected_events = hazards * np.cumsum(baseline_hazards)[self._time_ranks]
        corrections = np.square(hazards) * np.cumsum(baseline_hazards / at_risk_totals)[self._time_ranks]
        return expected_events - self._weighted_events, np.maximum(expected_events - corrections, 0)


class AftLoss(_SurvivalLoss):
    """The negative log likelihood of a log-logistic accelerated failure time model (Wei, 1992).

    The noise has the standard deviation of the log times, and a risk is the negated log time in units of its scale.
    Times that include negative values are taken to be logarithms already.
    """

    def __init__(self, train: Examples, fit_context: Job) -> None:
        super().__init__(train, fit_context)
        log_times = LogEncoder(train.y, train.metadata).encode_targets(train.y, train.metadata)
        scale = _LOGISTIC_SCALE * (log_times.std() or 1)
        self._targets = ((log_times - log_times.mean()) / scale).astype(np.float32)
        self._factors = self._weights * (1 + self._events)

    def compute_derivatives(self, risks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        event_probabilities = 1 / (1 + np.exp(np.minimum(-self._targets - risks, _MAX_EXPONENT)))
        expected_events = self._factors * event_probabilities
        return expected_events - self._weights * self._events, expected_events * (1 - event_probabilities)


def create_survival_loss(train: Examples, fit_context: Job) -> CoxLoss | AftLoss:
    """Return the loss `fit_context.native_loss` on `train`, for a learner that needs only `compute_derivatives`."""
    return (CoxLoss if fit_context.native_loss == "cox" else AftLoss)(train, fit_context)
