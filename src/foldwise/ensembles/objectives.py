"""The losses that blend weights minimize, with a specialized implementation for each built-in loss."""

from collections.abc import Callable
from functools import partial

import numpy as np

from foldwise.competition.losses import MIN_PROBABILITY, average_rows, compute_quantile, compute_ranks, encode_one_hot
from foldwise.competition.metrics import Metric
from foldwise.competition.metrics.correlation import CorrelationMetric, NormalizedGini, Spearman
from foldwise.competition.metrics.probabilities import Brier
from foldwise.competition.metrics.ranking import RankingMetric, ScoredQueries
from foldwise.competition.metrics.regression import MeanErrorMetric, Pinball, RelativeErrorMetric
from foldwise.competition.metrics.survival import compute_true_risks
from foldwise.competition.row_metadata import NO_METADATA, RowMetadata
from foldwise.competition.target_encoders import SquareRootEncoder
from foldwise.storage.columns import RowIndices, mask_to_indices, sample_evenly, to_numpy_index
from foldwise.utils.system_resources import get_cpu_count
from foldwise.utils.threads import map_array_chunks

_FINITE_DIFFERENCE_STEP = 1e-3
_CHUNK_ROWS = 8192
_RELATIVE_DERIVATIVE_STEP = 1e-6
# A hill climb scores every member at every step, so without a kernel of its own it reads only a sample.
_MAX_SCORED_ROWS = 50_000


class BlendObjective:
    """The loss of a blend. It also holds an equally weighted blend, initially empty, that a hill climb extends.

    Args:
        values: The members' predictions, with members on the first axis.
        loss_function: Maps a blend to its loss. It is not needed by a subclass that computes its losses itself.
    """

    def __init__(self, values: np.ndarray, loss_function: Callable[[np.ndarray], float] | None = None) -> None:
        self.member_count = len(values)
        self._values = values
        self._loss_function = loss_function
        self._blend_sum = np.zeros(values.shape[1:], values.dtype)
        self._blend_size = 0

    def add_member(self, member_index: int) -> None:
        """Add the member at `member_index` to the current blend, which may contain it already."""
        self._blend_sum += self._values[member_index]
        self._blend_size += 1

    def compute_candidate_losses(self) -> np.ndarray:
        """Return, for each member, the loss that the current blend would have with that member added."""
        assert self._loss_function
        blends = ((self._blend_sum + member) / (self._blend_size + 1) for member in self._values)
        return np.array([self._loss_function(blend) for blend in blends])

    def compute_loss_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss of the blend with `weights`, and its gradient with respect to them."""
        assert self._loss_function
        blend = np.tensordot(weights, self._values, 1).astype(np.float64)
        loss = self._loss_function(blend)
        perturbed_blends = (blend + _FINITE_DIFFERENCE_STEP * (member - blend) for member in self._values)
        differences = np.array([self._loss_function(perturbed) - loss for perturbed in perturbed_blends])
        return loss, differences / _FINITE_DIFFERENCE_STEP


class _SquaredErrorObjective(BlendObjective):
    """Works on the Gram matrix of the members' errors, so that no step after the first reads the rows."""

    def __init__(self, values: np.ndarray, y_true: np.ndarray, row_weights: np.ndarray | None) -> None:
        gram_matrix = np.zeros((len(values), len(values)))
        for start in range(0, len(y_true), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            errors = values[:, rows] - y_true[rows].astype(np.float64)
            gram_matrix += (errors if row_weights is None else errors * row_weights[rows]) @ errors.T
        super().__init__(gram_matrix / len(y_true))
        self._blend_squared_error = 0.0

    def add_member(self, member_index: int) -> None:
        self._blend_squared_error += 2 * self._blend_sum[member_index] + self._values[member_index, member_index]
        super().add_member(member_index)

    def compute_candidate_losses(self) -> np.ndarray:
        squared_errors = self._blend_squared_error + 2 * self._blend_sum + self._values.diagonal()
        return np.sqrt(np.maximum(squared_errors, 0)) / (self._blend_size + 1)

    def compute_loss_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        return float(weights @ self._values @ weights), 2 * self._values @ weights


class _AbsoluteErrorObjective(BlendObjective):
    def __init__(self, values: np.ndarray, y_true: np.ndarray, row_weights: np.ndarray | None) -> None:
        errors = values - y_true
        super().__init__(errors if row_weights is None else errors * row_weights, lambda row: float(np.abs(row).mean()))

    def compute_loss_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        errors = weights @ self._values
        return float(np.abs(errors).mean()), self._values @ np.sign(errors) / len(errors)


class _LogLossObjective(BlendObjective):
    """Works on the probability that each member gave to the true class."""

    def __init__(self, values: np.ndarray, y_true: np.ndarray, row_weights: np.ndarray | None) -> None:
        self._row_weights = row_weights
        likelihoods = np.empty(values.shape[:2], np.float32)
        for member_likelihoods, y_pred in zip(likelihoods, values, strict=True):
            unclipped = np.abs(1 - y_true - y_pred) if y_pred.shape[1] == 1 else np.take_along_axis(y_pred, y_true, 1)
            np.maximum(unclipped[:, 0], MIN_PROBABILITY, out=member_likelihoods)
        super().__init__(likelihoods)

    def compute_candidate_losses(self) -> np.ndarray:
        from foldwise.ensembles.kernels import compute_mean_logs

        if (row_weights := self._row_weights) is not None:
            log_sums = np.array([np.log(self._blend_sum + member) @ row_weights for member in self._values])
            return np.log(self._blend_size + 1) - log_sums / len(row_weights)
        mean_logs = map_array_chunks(partial(compute_mean_logs, self._blend_sum), self._values, get_cpu_count())
        return np.log(self._blend_size + 1) - mean_logs

    def compute_loss_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        likelihoods = np.maximum(weights.astype(np.float32) @ self._values, 1e-15)
        numerators = 1 if self._row_weights is None else self._row_weights.astype(np.float32)
        gradient = -(self._values @ (numerators / likelihoods)).astype(np.float64) / len(likelihoods)
        return float(-average_rows(np.log(likelihoods, dtype=np.float64), self._row_weights)), gradient


class _MeanErrorObjective(BlendObjective):
    """The mean of any error that each cell has on its own. Its derivative is a central difference in each cell."""

    def __init__(
        self, metric: MeanErrorMetric, values: np.ndarray, y_true: np.ndarray, row_weights: np.ndarray | None
    ) -> None:
        self._compute_errors = partial(metric.compute_errors, y_true)
        self._row_weights = np.ones(len(y_true)) if row_weights is None else row_weights
        super().__init__(values, self._compute_loss)

    def compute_loss_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        blend = np.tensordot(weights, self._values, 1)
        steps = _RELATIVE_DERIVATIVE_STEP * np.where(blend != 0, np.abs(blend), 1)
        slopes = (self._compute_errors(blend + steps) - self._compute_errors(blend - steps)) / (2 * steps)
        gradient = np.tensordot(self._values, slopes * self._row_weights[:, None], 2) / blend.size
        return self._compute_loss(blend), gradient

    def _compute_loss(self, blend: np.ndarray) -> float:
        return float((self._row_weights @ self._compute_errors(blend)).sum() / blend.size)


class _CorrelationObjective(BlendObjective):
    """One minus the correlation of the blend with a target, from covariances, so that no step reads the rows.

    Args:
        values: The members' predictions, with shape (members, rows).
        targets: The values to correlate with.
        row_weights: The rows' weights, if any.
        center_values: Subtracts the mean from a 1-D array. By default it is the mean of all rows.
    """

    def __init__(
        self,
        values: np.ndarray,
        targets: np.ndarray,
        row_weights: np.ndarray | None,
        center_values: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        deviations = np.empty((len(values) + 1, len(targets)))
        for output, column in zip(deviations, [*values, targets], strict=True):
            output[:] = center_values(column) if center_values else column - average_rows(column, row_weights)
        if row_weights is not None:
            deviations *= np.sqrt(row_weights)
        covariances = deviations @ deviations.T
        self._member_covariances = covariances[:-1, :-1]
        self._target_covariances = covariances[-1, :-1] / (np.sqrt(covariances[-1, -1]) or 1)
        # Blending the rows of an identity matrix gives the blend's weights.
        super().__init__(np.eye(len(values)), lambda weights: self.compute_loss_and_gradient(weights)[0])

    def compute_loss_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        blend_covariances = self._member_covariances @ weights
        if (variance := weights @ blend_covariances) <= 0:
            return 1.0, np.zeros(len(weights))
        covariance = weights @ self._target_covariances
        gradient = (covariance / variance * blend_covariances - self._target_covariances) / np.sqrt(variance)
        return float(1 - covariance / np.sqrt(variance)), gradient


class _AucObjective(BlendObjective):
    """The negated AUC, which has no gradient."""

    def __init__(self, values: np.ndarray, y_true: np.ndarray) -> None:
        super().__init__(np.ascontiguousarray(values, np.float32))
        self._is_positive = np.ascontiguousarray(y_true == 1).view(np.uint8)

    def compute_candidate_losses(self) -> np.ndarray:
        from foldwise.ensembles.kernels import compute_binned_aucs

        def compute_aucs(members: np.ndarray) -> np.ndarray:
            return compute_binned_aucs(self._blend_sum, members, np.float32(self._blend_size + 1), self._is_positive)

        return -map_array_chunks(compute_aucs, self._values, get_cpu_count())


def create_objective(
    metric: Metric,
    values: np.ndarray,
    y_true: np.ndarray,
    metadata: RowMetadata = NO_METADATA,
    requires_gradient: bool = False,
) -> BlendObjective:
    """Return the objective for a metric: the metric itself if it can be optimized, and otherwise its surrogate loss.

    Args:
        metric: The competition's metric.
        values: The members' predictions on the metric's additive scale, with shape (members, rows, outputs).
        y_true: The labels, with shape (rows, targets).
        metadata: The metadata of the same rows.
        requires_gradient: Whether `compute_loss_and_gradient` will be called. If so, a smooth surrogate replaces a
            metric of ranks.
    """
    metadata = metadata.separate_repeats()
    if metric.user_code and metric.prediction_type != "label":
        return _create_exact_objective(metric, values, y_true, metadata)
    row_weights = metric.compute_loss_weights(y_true, metadata)
    if row_weights is not None:
        row_weights = row_weights / row_weights.mean() if row_weights.any() else None
    if metric.has_classes and metric.loss != "rmse":
        return _create_probability_objective(metric, values, y_true, row_weights, requires_gradient)
    if isinstance(metric, RankingMetric):
        return _create_ranking_objective(metric, values, y_true, metadata, requires_gradient)
    if isinstance(metric, CorrelationMetric) or metric.problem_name == "survival":
        return _CorrelationObjective(
            values[..., 0], _compute_correlation_targets(metric, y_true, metadata), row_weights
        )
    if isinstance(metric, RelativeErrorMetric | Pinball):
        rows = slice(None) if requires_gradient else to_numpy_index(sample_evenly(len(y_true), _MAX_SCORED_ROWS))
        sample_weights = None if row_weights is None else row_weights[rows]
        return _MeanErrorObjective(metric, values[:, rows], y_true[rows], sample_weights)
    if metric.averages_by_median:
        return _create_vote_objective(values[..., 0], y_true[:, 0], row_weights)
    if metric.loss == "mae":
        return _AbsoluteErrorObjective(values[..., 0], y_true[:, 0], row_weights)
    return _SquaredErrorObjective(values[..., 0], metric.to_additive_scale(y_true[:, 0]), row_weights)


def _create_exact_objective(
    metric: Metric, values: np.ndarray, y_true: np.ndarray, metadata: RowMetadata
) -> BlendObjective:
    compute_score = metric.create_scorer(y_true, metadata)
    return BlendObjective(values, lambda blend: metric.convert_to_error(compute_score(blend)))


def _create_probability_objective(
    metric: Metric, values: np.ndarray, y_true: np.ndarray, row_weights: np.ndarray | None, requires_gradient: bool
) -> BlendObjective:
    if isinstance(metric, Brier):
        output_count = values.shape[2]
        cell_weights = None if row_weights is None else np.repeat(row_weights, output_count)
        one_hot = encode_one_hot(y_true, output_count)
        return _SquaredErrorObjective(values.reshape(len(values), -1), one_hot.ravel(), cell_weights)
    can_use_auc = not requires_gradient and row_weights is None and values.shape[2] == 1 and y_true.min() < y_true.max()
    if metric.name in ("auc", "gini") and can_use_auc:
        return _AucObjective(values[..., 0], y_true[:, 0])
    return _LogLossObjective(values, y_true, row_weights)


def _compute_correlation_targets(metric: Metric, y_true: np.ndarray, metadata: RowMetadata) -> np.ndarray:
    if metric.problem_name == "survival":
        return compute_true_risks(y_true, metadata)
    if isinstance(metric, Spearman):
        return compute_ranks(y_true[:, 0], metadata.score_weights)
    if isinstance(metric, NormalizedGini):
        return SquareRootEncoder(y_true[:, 0], metadata).encode_targets(y_true[:, 0], metadata)
    return y_true[:, 0]


def _create_ranking_objective(
    metric: RankingMetric, values: np.ndarray, y_true: np.ndarray, metadata: RowMetadata, requires_gradient: bool
) -> BlendObjective:
    """Return the metric on a sample of whole queries, or the correlation with the gains within each query."""
    queries = ScoredQueries(metric, y_true, metadata)
    layout = queries.layout
    if not requires_gradient and queries.weights.any():
        rows = _sample_queries(queries)
        index = to_numpy_index(rows)
        return _create_exact_objective(metric, values[:, index], y_true[index], metadata.take_rows(rows))

    def center_by_query(column: np.ndarray) -> np.ndarray:
        return column - layout.average_by_query(column)[layout.query_indices]

    gains = metric.compute_gains(y_true[:, 0]) / queries.ideal_sums[layout.query_indices]
    return _CorrelationObjective(values[..., 0], gains, queries.weights[layout.query_indices], center_by_query)


def _sample_queries(queries: ScoredQueries) -> RowIndices:
    """Return the rows of evenly spaced queries that are scored, about _MAX_SCORED_ROWS in all."""
    scored_queries = np.flatnonzero(queries.weights)
    step = queries.layout.sizes[scored_queries].sum() // _MAX_SCORED_ROWS + 1
    return mask_to_indices(np.isin(queries.layout.query_indices, scored_queries[::step]))


def _create_vote_objective(values: np.ndarray, y_true: np.ndarray, row_weights: np.ndarray | None) -> BlendObjective:
    """Return the objective of a weighted median, which is near the target if most of the weight is.

    A member's vote counts where its error is within the best member's median error.
    """
    errors = np.abs(values - y_true)
    radius = min(compute_quantile(member_errors, 0.5, row_weights) for member_errors in errors)
    return _SquaredErrorObjective(errors <= radius * (1 + 1e-9), np.ones(len(y_true)), row_weights)
