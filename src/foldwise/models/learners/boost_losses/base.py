"""The interface between `boost`'s training loop and a loss."""

from collections.abc import Callable

import numpy as np

from foldwise.models.kernels.trees.arrays import ScoredRows, TreeSettings
from foldwise.models.kernels.trees.pointwise_losses import EXTERNAL_LOSS
from foldwise.models.learner import Examples, Job
from foldwise.models.learners.tree_grower import Tree

# Maps the validation rows, after a round, to a loss where lower is better.
Evaluator = Callable[[ScoredRows], float]


class BoostLoss:
    """A loss on the rows `train`, for the task in `fit_context`. It lasts for one fit, and is not stored.

    Attributes:
        base_scores: The initial log odds. For a regression, the prediction at a raw score of 0.
        target_std: For a regression, the change in the prediction for each unit of raw score.
        has_log_link: Whether a regression predicts the exponential of `base_scores` plus the raw score.
        loss_type: The kernel's code for the loss. Under `EXTERNAL_LOSS`, `fill_derivatives` is called for each tree.
        samples_rows: Whether `fill_derivatives` applies `row_share` itself.
        refits_leaves: Whether Newton steps do not suit the loss, so that `refit_leaves` is called for each tree.
    """

    has_log_link = False
    loss_type = EXTERNAL_LOSS
    samples_rows = False
    refits_leaves = False

    def __init__(self, train: Examples, fit_context: Job) -> None:
        self._train, self._fit_context = train, fit_context
        self._weights = get_relative_weights(train)
        self.base_scores, self.target_std = np.zeros(1), 1.0

    def compute_centered_targets(self) -> np.ndarray:
        """Return values with shape (rows, outputs) and a mean near 0, by which a category's levels are ordered."""
        raise NotImplementedError

    def scale_targets(self, y: np.ndarray) -> np.ndarray:
        """Return the labels `y` on the scale of `ScoredRows.targets`."""
        return (y - self.base_scores) / self.target_std if self._fit_context.is_regression else y

    def fill_derivatives(
        self, scores: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, row_share: float, seed: int
    ) -> None:
        """Write the derivatives at `scores` to `gradients` and `hessians`. All three have one value for each row.

        With `samples_rows`, it leaves 0 for all but `row_share` of the rows, which it draws from `seed`.
        """
        raise NotImplementedError

    def refit_leaves(self, tree: Tree, train: ScoredRows, hessians: np.ndarray, settings: TreeSettings) -> None:
        """Overwrite `tree.values`, which are Newton steps. `hessians` are 0 outside the row sample."""
        raise NotImplementedError

    def create_evaluator(self, eval_set: Examples) -> Evaluator:
        """Return the function that early stopping minimizes on `eval_set`."""
        raise NotImplementedError


def get_relative_weights(examples: Examples) -> np.ndarray:
    """Return the weights of `examples`, scaled to a mean of 1."""
    weights = examples.weights
    return np.ones(len(examples.y), np.float32) if weights is None else weights / (weights.mean() or 1)
