"""Log-linear pooling: the softmax of a weighted sum of the members' scores plus an offset for each class."""

from dataclasses import dataclass

import numpy as np

from foldwise.utils.activations import compute_softmax

_MAX_NEWTON_ITERATIONS = 30
_OFFSET_PRIOR_STRENGTH = 5.0


@dataclass(frozen=True)
class LogLinearModel:
    """A weight for each member and an offset for each class. Its field names are stored in `run.json`."""

    weights: list[float]
    offsets: list[float]

    @classmethod
    def fit(
        cls,
        scores: np.ndarray,
        y_true: np.ndarray,
        l2_penalty: float,
        allow_negative_weights: bool = False,
        row_weights: np.ndarray | None = None,
        fits_offsets: bool = True,
    ) -> "LogLinearModel":
        """Minimize the penalized mean log loss, by a bound-constrained Newton's method with step halving.

        Args:
            scores: Log probabilities or decision scores, with shape (members, classes, rows).
            y_true: The class index of each row.
            l2_penalty: The coefficient of half the squared distance from equal weights.
            allow_negative_weights: Whether the weights are unbounded, as opposed to at least zero.
            row_weights: Each row's weight in the loss, on any scale.
            fits_offsets: Whether to fit the offsets, which are otherwise 0.
        """
        from scipy.optimize import lsq_linear

        member_count, class_count, row_count = scores.shape
        one_hot_targets = y_true == np.arange(class_count)[:, None]
        loss_weights = normalize_row_weights(row_weights, row_count).astype(scores.dtype)
        # The parameter vector holds the weights and then the offsets.
        sizes = [member_count, class_count if fits_offsets else 0]
        prior = np.repeat([1 / member_count, 0.0], sizes)
        penalties = np.repeat([l2_penalty, _OFFSET_PRIOR_STRENGTH / row_count], sizes)
        lower_bounds = np.repeat([-np.inf if allow_negative_weights else 0.0, -np.inf], sizes)

        def evaluate_point(point: np.ndarray) -> tuple[float, np.ndarray]:
            model = cls(point[:member_count].tolist(), point[member_count:].tolist() or [0.0])
            probabilities = model.predict_probabilities(scores)
            loss = -(loss_weights * np.log((probabilities * one_hot_targets).sum(0))).mean(dtype=np.float64)
            return loss + penalties @ np.square(point - prior) / 2, probabilities

        # The Hessian vanishes for overconfident scores, so the initial weights scale their standard deviation to 2.
        point = prior / max(1.0, float(scores.mean(0).std(0).mean()) / 2)
        loss, probabilities = evaluate_point(point)
        for _ in range(_MAX_NEWTON_ITERATIONS):
            gradient, hessian = _compute_gradient_and_hessian(
                scores, probabilities, one_hot_targets, loss_weights, fits_offsets
            )
            damping = 1e-6 * hessian.diagonal() + 1e-12
            # With the Cholesky factor, the bounded Newton step is a bounded least-squares problem.
            factor = np.linalg.cholesky(hessian + np.diag(penalties + damping)).T
            right_hand_side = -np.linalg.solve(factor.T, gradient + penalties * (point - prior))
            step = lsq_linear(factor, right_hand_side, (lower_bounds - point, np.inf), "bvls").x
            while (trial := evaluate_point(point + step))[0] > loss and np.abs(step).max() > 1e-4:
                step /= 2
            point, previous_loss = np.maximum(point + step, lower_bounds), loss
            loss, probabilities = trial
            if previous_loss - loss < 1e-4 * loss:
                break
        weights, offsets = point[:member_count], point[member_count:] if fits_offsets else np.zeros(class_count)
        return cls(np.where(np.abs(weights) > 1e-9, weights, 0).tolist(), offsets.tolist())

    def predict_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return probabilities with shape (classes, rows) for `scores` with shape (members, classes, rows)."""
        weighted_sum = np.tensordot(np.array(self.weights, scores.dtype), scores, 1)
        return compute_softmax(weighted_sum + np.array(self.offsets, scores.dtype)[:, None], 0)


def normalize_row_weights(weights: np.ndarray | None, row_count: int) -> np.ndarray:
    """Return `weights` scaled to a mean of 1. If there are none or all are zero, return `row_count` ones."""
    return np.ones(row_count) if weights is None or not weights.any() else weights / weights.mean(dtype=np.float64)


def _compute_gradient_and_hessian(
    scores: np.ndarray,
    probabilities: np.ndarray,
    one_hot_targets: np.ndarray,
    loss_weights: np.ndarray,
    fits_offsets: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the derivatives of the mean log loss by the weights and then, if `fits_offsets`, the offsets."""
    member_count, _, row_count = scores.shape
    errors = (probabilities - one_hot_targets) * loss_weights
    gradient = np.concatenate([scores.reshape(member_count, -1) @ errors.ravel(), errors.sum(1)])
    centered = scores - np.einsum("mcr,cr->mr", scores, probabilities)[:, None]
    centered *= np.sqrt(probabilities * loss_weights)
    # In single precision, the Hessian of nearly identical members would not stay positive definite.
    centered, probabilities = centered.reshape(member_count, -1).astype(np.float64), probabilities.astype(np.float64)
    if not fits_offsets:
        return gradient[:member_count] / row_count, centered @ centered.T / row_count
    mixed_block = np.einsum("mcr,cr->mc", centered.reshape(scores.shape), np.sqrt(probabilities * loss_weights))
    probabilities /= probabilities.sum(0)
    weighted = probabilities * loss_weights
    offset_block = np.diag(weighted.sum(1)) - weighted @ probabilities.T
    hessian = np.block([[centered @ centered.T, mixed_block], [mixed_block.T, offset_block]])
    return gradient / row_count, hessian / row_count
