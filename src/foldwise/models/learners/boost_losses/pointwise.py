"""The losses that are a sum over rows."""

import numpy as np

from foldwise.competition.losses import compute_quantile, encode_one_hot
from foldwise.models.kernels.trees import pointwise_losses
from foldwise.models.kernels.trees.arrays import ScoredRows, TreeSettings
from foldwise.models.kernels.trees.leaf_quantiles import compute_leaf_quantiles
from foldwise.models.learner import Examples, Job
from foldwise.models.learners.boost_losses.base import BoostLoss, Evaluator
from foldwise.models.learners.tree_grower import Tree


class StandardLoss(BoostLoss):
    """The squared, absolute, logistic or softmax loss that `Job.objective` names."""

    def __init__(self, train: Examples, fit_context: Job) -> None:
        super().__init__(train, fit_context)
        objective = fit_context.objective
        self.loss_type = getattr(pointwise_losses, f"{objective.upper()}_LOSS")
        self._means = np.average(self._encode_one_hot(), axis=0, weights=train.weights)
        if fit_context.is_regression:
            is_absolute = objective == "absolute"
            self.base_scores = np.array([compute_quantile(train.y, 0.5, train.weights)]) if is_absolute else self._means
            self.target_std = float(train.y.std())
        else:
            priors = self._means.clip(1e-6, 1 - 1e-6)
            self.base_scores = np.log(priors if objective == "softmax" else priors / (1 - priors))

    def compute_centered_targets(self) -> np.ndarray:
        return self._encode_one_hot() - self._means

    def create_evaluator(self, eval_set: Examples) -> Evaluator:
        return lambda valid: float(valid.block_sums[:, 0].sum()) / len(valid.leaves)

    def _encode_one_hot(self) -> np.ndarray:
        return encode_one_hot(self._train.y[:, None], self._fit_context.output_count)


class QuantileLoss(BoostLoss):
    """The pinball loss. Splits follow its subgradient, and leaves hold quantiles of residuals (Friedman, 2001)."""

    refits_leaves = True

    def __init__(self, train: Examples, fit_context: Job) -> None:
        super().__init__(train, fit_context)
        assert fit_context.quantile is not None
        self._quantile = float(fit_context.quantile)
        self.base_scores = np.array([compute_quantile(train.y, self._quantile, train.weights)])
        self.target_std = float(train.y.std())
        self._targets = self.scale_targets(train.y).astype(np.float32)

    def compute_centered_targets(self) -> np.ndarray:
        is_above = self._targets[:, None] > 0
        return is_above - is_above.mean()

    def fill_derivatives(
        self, scores: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, row_share: float, seed: int
    ) -> None:
        # An exact prediction has the subgradient 0, so a spike of the target at its quantile attracts no splits.
        signs = np.sign(scores - self._targets)
        gradients[:] = self._weights * (signs / 2 + np.abs(signs) * (0.5 - self._quantile))
        hessians[:] = self._weights

    def refit_leaves(self, tree: Tree, train: ScoredRows, hessians: np.ndarray, settings: TreeSettings) -> None:
        residuals = self._targets - train.scores[0]
        steps = compute_leaf_quantiles(residuals, hessians, train.leaves, len(tree.nodes), self._quantile, settings.l2)
        tree.values[:, 0] = settings.learning_rate * steps

    def create_evaluator(self, eval_set: Examples) -> Evaluator:
        def compute_loss(valid: ScoredRows) -> float:
            residuals = valid.targets - valid.scores[0]
            return float(np.mean(valid.weights * residuals * (self._quantile - (residuals < 0))))

        return compute_loss
