"""Converting the scores of a least-squares classifier, which may leave [0, 1], to probabilities."""

from dataclasses import dataclass

import numpy as np

_MAX_FITTED_ROWS = 20_000
# The scale below which a score is no longer read as a probability.
_SOFTNESS = 0.02
# Without evidence, the probabilities are the scores.
_DEFAULT_COEFFICIENTS = np.array([0.0, 1.0, 0.0])


@dataclass(frozen=True)
class ScoreLink:
    """A softmax of each class's score, log score and log prior, weighted by `coefficients` that all classes share."""

    priors: np.ndarray
    coefficients: np.ndarray

    @classmethod
    def fit(cls, scores: np.ndarray, y: np.ndarray, weights: np.ndarray, priors: np.ndarray) -> "ScoreLink":
        """Return the link that minimizes the log loss.

        Args:
            scores: Held-out scores, with a column for each class, or one for the positive class of two.
            y: The class indices.
            weights: The row weights.
            priors: The mean target of each column of `scores`.
        """
        from scipy.optimize import minimize
        from scipy.special import log_softmax

        sample = slice(None, None, 1 + len(y) // _MAX_FITTED_ROWS)
        features, y, weights = _compute_features(scores[sample], priors), y[sample].astype(int), weights[sample]
        observed = weights @ features[np.arange(len(y)), y]

        def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            log_probabilities = log_softmax(features @ coefficients, axis=1)
            expected = np.einsum("i,ij,ijk->k", weights, np.exp(log_probabilities), features)
            offsets = coefficients - _DEFAULT_COEFFICIENTS
            loss = 0.05 * offsets @ offsets - weights @ log_probabilities[np.arange(len(y)), y]
            return loss, 0.1 * offsets + expected - observed

        # A higher score must not give a lower probability.
        bounds = [(0, None), (0, None), (None, None)]
        return cls(priors, minimize(compute_loss, _DEFAULT_COEFFICIENTS, jac=True, bounds=bounds).x)

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return the probability of each column of `scores`."""
        from scipy.special import softmax

        probabilities = softmax(_compute_features(scores, self.priors) @ self.coefficients, axis=1)
        return probabilities[:, -scores.shape[1] :]


def _compute_features(scores: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return the inputs of the softmax, with shape (rows, classes, 3)."""
    if scores.shape[1] == 1:
        scores, priors = np.hstack([1 - scores, scores]), np.append(1 - priors, priors)
    softness = min(_SOFTNESS, np.median(priors) / 2, priors.min() * 2)
    positive_scores = (scores + np.hypot(scores, softness)) / 2
    return np.stack([scores, np.log(positive_scores), np.broadcast_to(np.log(priors), scores.shape)], axis=2)
