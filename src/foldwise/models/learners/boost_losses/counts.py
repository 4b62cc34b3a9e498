"""The losses of counts and other nonnegative targets. A raw score is the log of the prediction over the mean."""

import numpy as np

from foldwise.errors import FoldwiseError
from foldwise.models.kernels.trees.arrays import ScoredRows, TreeSettings
from foldwise.models.learner import Examples, Job
from foldwise.models.learners.boost_losses.base import BoostLoss, Evaluator, get_relative_weights
from foldwise.models.learners.tree_grower import Tree

_MAX_EXPONENT = 30
# The temporary arrays of this many rows stay in the CPU cache.
_CHUNK_ROW_COUNT = 1 << 15


class TweedieLoss(BoostLoss):
    """The Tweedie deviance with a log link. Its variance `power` is at least 1, which is Poisson's, and below 2."""

    has_log_link = True
    refits_leaves = True

    def __init__(self, train: Examples, fit_context: Job, power: float) -> None:
        super().__init__(train, fit_context)
        if (minimum := train.y.min()) < 0:
            raise FoldwiseError(
                f"params.loss: Poisson and Tweedie losses need targets >= 0, but one is {minimum}. Choose another "
                "loss, or exclude such rows with `train_where`. An offset or a difference can make a target negative."
            )
        self._power = power
        self._mean = float(np.average(train.y, weights=train.weights))
        self.base_scores = np.log([self._mean])
        self._targets = (train.y / self._mean).astype(np.float32)

    def compute_centered_targets(self) -> np.ndarray:
        return self._targets[:, None] - 1

    def fill_derivatives(
        self, scores: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, row_share: float, seed: int
    ) -> None:
        for start in range(0, len(scores), _CHUNK_ROW_COUNT):
            rows = slice(start, start + _CHUNK_ROW_COUNT)
            observed, expected = self._compute_terms(scores[rows], self._targets[rows], self._weights[rows])
            gradients[rows] = expected - observed
            hessians[rows] = (2 - self._power) * expected + (self._power - 1) * observed

    def refit_leaves(self, tree: Tree, train: ScoredRows, hessians: np.ndarray, settings: TreeSettings) -> None:
        # A Newton step overshoots without bound where the targets far exceed the predictions. Its log1p is the exact
        # minimum of the Poisson loss.
        is_positive = tree.values > 0
        tree.values[is_positive] = settings.learning_rate * np.log1p(tree.values[is_positive] / settings.learning_rate)

    def create_evaluator(self, eval_set: Examples) -> Evaluator:
        targets, weights = (np.maximum(eval_set.y, 0) / self._mean).astype(np.float32), get_relative_weights(eval_set)

        def compute_loss(valid: ScoredRows) -> float:
            scores = valid.scores[0]
            observed, expected = self._compute_terms(scores, targets, weights)
            observed *= -scores if self._power == 1 else 1 / (self._power - 1)
            return float(np.mean(observed + expected / (2 - self._power), dtype=np.float64))

        return compute_loss

    def _compute_terms(
        self, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `targets` and the predictions at `scores`, each times `weights` * prediction ** (1 - power)."""
        exponents = np.clip(scores, -_MAX_EXPONENT, _MAX_EXPONENT)
        factors = weights if self._power == 1 else weights * np.exp((1 - self._power) * exponents)
        return factors * targets, factors * np.exp(exponents)
