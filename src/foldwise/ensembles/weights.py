"""Blend weights on the probability simplex, by sequential least-squares programming (SLSQP)."""

import numpy as np
from pydantic import Field

from foldwise.config import Settings
from foldwise.ensembles.objectives import BlendObjective
from foldwise.ensembles.weighted import WeightedMethod


class OptimizedWeights(WeightedMethod):
    """Non-negative weights that sum to 1 and minimize the loss. Under AUC, they minimize the log loss."""

    shrinkage: float = Field(0.0, ge=0)
    """The strength of an L2 penalty towards equal weights, as a number of rows. Try 30 for many similar members."""

    requires_gradient = True

    def fit_weights(self, objective: BlendObjective, row_count: int) -> Settings:
        equal_weights = np.full(objective.member_count, 1 / objective.member_count)
        return {"weights": minimize_on_simplex(objective, equal_weights, self.shrinkage / row_count).tolist()}


def minimize_on_simplex(
    objective: BlendObjective, prior: np.ndarray, penalty: float | np.ndarray, tolerance: float = 1e-9
) -> np.ndarray:
    """Return the weights that minimize the relative `objective` plus `penalty` times their squared distance to `prior`.

    The search starts at `prior`, and stops when a step gains less than `tolerance`.
    """
    from scipy.optimize import LinearConstraint, minimize

    # Dividing by the initial loss makes the penalty and the tolerance independent of the target's unit.
    scale = abs(objective.compute_loss_and_gradient(prior)[0]) or 1.0

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = objective.compute_loss_and_gradient(weights)
        offsets = weights - prior
        return loss / scale + penalty * offsets @ offsets, gradient / scale + 2 * penalty * offsets

    bounds, unit_sum = [(0, 1)] * len(prior), LinearConstraint(np.ones(len(prior)), 1, 1)
    fit = minimize(compute_loss, prior, jac=True, method="SLSQP", bounds=bounds, constraints=unit_sum, tol=tolerance)
    weights = np.where(fit.x > 1e-6, fit.x, 0)
    return weights / weights.sum()
