"""The loss of all the heads of one fit. Regression targets are standardized."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch.nn import functional

from foldwise.competition.losses import compute_quantile
from foldwise.models.learner import Examples, Job
from foldwise.models.learners.dense_networks import compute_prior_scores, compute_target_moments


class HeadObjective(ABC):
    """The targets of the heads with `train_sets` and `fit_contexts`, and their loss.

    Attributes:
        target_moments: The mean and standard deviation of each head's target.
        targets: The class indices or standardized targets, with shape (rows, heads).
        weights: The sample weights, with the same shape.
        initial_scores: The scores that the network's outputs are added to, with shape (rows, outputs).
        initial_bias: The outputs that are best without reading the text.
    """

    def __init__(self, train_sets: list[Examples], fit_contexts: list[Job]) -> None:
        heads = list(zip(train_sets, fit_contexts, strict=True))
        self.target_moments = [compute_target_moments(train.y, fit_context) for train, fit_context in heads]
        means, stds = np.transpose(self.target_moments)
        self.targets = ((np.column_stack([train.y for train in train_sets]) - means) / stds).astype(np.float32)
        weights = [np.ones(len(train.y)) if train.weights is None else train.weights for train in train_sets]
        self.weights = np.column_stack(weights).astype(np.float32)
        self.initial_bias = np.concatenate([compute_prior_scores(train.y, fit_context) for train, fit_context in heads])
        self.initial_scores = np.zeros((len(self.targets), len(self.initial_bias)), np.float32)
        if offsets := [train.initial_scores for train in train_sets if train.initial_scores is not None]:
            self.initial_scores[:] = np.hstack(offsets)
            self.initial_bias[:] = 0

    def compute_loss(self, scores: torch.Tensor, row_indices: np.ndarray) -> torch.Tensor:
        """Return the weighted loss of `scores`, summed over the rows at `row_indices` and averaged over the heads."""
        arrays = self.targets, self.weights, self.initial_scores
        targets, weights, initial_scores = (torch.from_numpy(array[row_indices]).to(scores.device) for array in arrays)
        return (self._compute_cell_losses(scores + initial_scores, targets) * weights).mean(1).sum()

    @abstractmethod
    def _compute_cell_losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor: ...


class _Softmax(HeadObjective):
    def _compute_cell_losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(scores, targets[:, 0].long(), reduction="none")[:, None]


class _Logistic(HeadObjective):
    def _compute_cell_losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.binary_cross_entropy_with_logits(scores, targets, reduction="none")


class _Squared(HeadObjective):
    def _compute_cell_losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return (scores - targets).square() / 2


class _Pinball(HeadObjective):
    """Twice the pinball loss, which for the median is the absolute error."""

    def __init__(self, train_sets: list[Examples], fit_contexts: list[Job]) -> None:
        super().__init__(train_sets, fit_contexts)
        self._quantiles = [fit_context.quantile or 0.5 for fit_context in fit_contexts]
        self.initial_bias = np.array(list(map(compute_quantile, self.targets.T, self._quantiles, self.weights.T)))

    def _compute_cell_losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        residuals = targets - scores
        return 2 * residuals * (scores.new_tensor(self._quantiles) - (residuals < 0).float())


_OBJECTIVES: dict[str, type[HeadObjective]] = {
    "softmax": _Softmax,
    "logistic": _Logistic,
    "squared": _Squared,
    "absolute": _Pinball,
    "quantile": _Pinball,
}


def create_objective(train_sets: list[Examples], fit_contexts: list[Job]) -> HeadObjective:
    """Return the objective of the heads with `train_sets` and `fit_contexts`."""
    return _OBJECTIVES[fit_contexts[0].native_loss or fit_contexts[0].objective](train_sets, fit_contexts)
