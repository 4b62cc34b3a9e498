"""Gaussian process regression and least-squares classification, with a learned length scale for each column."""

import warnings
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from foldwise.competition.losses import encode_one_hot
from foldwise.features.neighbors.distances import DISTANCES, DistanceName
from foldwise.features.neighbors.learned_kernel import LearnedKernel, compute_batch_size, factor_covariances, fit_kernel
from foldwise.features.neighbors.search import find_nearest_rows, iter_row_blocks
from foldwise.features.views import View
from foldwise.features.views.distance import DistanceView
from foldwise.models.learner import Examples, Job, Learner, Predictor
from foldwise.models.learners.score_link import ScoreLink
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame

# A local expert predicts one k-means cell. It is fitted to the rows that have it among their nearest cells.
_ROWS_PER_CELL, _CELLS_PER_ROW, _MAX_EXPERT_ROWS = 400, 3, 2_500
_CLUSTERED_ROWS_PER_CELL = 40


@dataclass(frozen=True)
class _Expert:
    """An exact Gaussian process on the training rows `row_indices`, with their dual `coefficients`."""

    row_indices: np.ndarray
    coefficients: np.ndarray


@dataclass
class _GaussianProcessPredictor:
    """The expert at the nearest of `centers` predicts a row. `link` converts a classifier's scores to probabilities."""

    kernel: LearnedKernel
    scaled_rows: np.ndarray
    centers: np.ndarray
    experts: list[_Expert]
    target_means: np.ndarray
    link: ScoreLink | None = None

    def predict(self, x: np.ndarray) -> np.ndarray:
        queries, scores = x * self.kernel.scales, np.tile(self.target_means, (len(x), 1))
        cells = find_nearest_rows(queries, self.centers, 1)
        for expert, positions in zip(self.experts, _group_rows(cells, len(self.centers)), strict=True):
            rows = self.scaled_rows[expert.row_indices]
            for block in iter_row_blocks(len(positions), len(rows)):
                covariances = self.kernel.compute_covariances(queries[positions[block]], rows)
                scores[positions[block]] += covariances @ expert.coefficients
        return self.link.compute_probabilities(scores) if self.link else scores


class GaussianProcess(Learner):
    """A Gaussian process that learns a length scale for each column. It is exact on small tables, and local on others.

    It suits smooth targets, and tables on which neighboring rows are alike. Classes are fitted by least squares.
    """

    distance: DistanceName = "euclidean"
    """With `manhattan`, the function is closer to a sum over the columns, as that of trees is."""
    steps: int = Field(40, ge=0)
    """The number of gradient steps that fit the length scales, the roughness and the noise."""
    exact_rows: int = Field(3_000, ge=2 * _ROWS_PER_CELL, le=20_000)
    """With more training rows than this, each region of the learned metric has its own process."""

    revision = 3
    libraries = ("numba", "scipy.linalg")
    heeds_deadline = True
    search_space = {"params.distance": ["euclidean", "manhattan"], "params.steps": [15, 40, 80]}

    def view(self, frame: Frame) -> View:
        return DistanceView()

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        targets = encode_one_hot(train.y[:, None], fit_context.output_count).astype(np.float64)
        weights = np.ones(len(targets)) if train.weights is None else np.clip(train.weights, 1e-6, 1e2)
        distance, seed = DISTANCES[self.distance], fit_context.seed
        kernel = fit_kernel(train.x, targets, weights, distance, self.steps, seed, fit_context.check_deadline)
        scaled, means, rng = train.x * kernel.scales, np.average(targets, 0, weights), np.random.default_rng(seed)
        centers = scaled[:1] if len(scaled) <= self.exact_rows else _find_centers(scaled, rng)
        cells = find_nearest_rows(scaled, centers, min(_CELLS_PER_ROW, len(centers)))
        predictor = _GaussianProcessPredictor(kernel, scaled, centers, [], means)
        held_out_scores = np.full(targets.shape, np.nan)
        for cell, rows in enumerate(_group_rows(cells, len(centers))):
            fit_context.check_deadline()
            if len(centers) > 1 and len(rows) > _MAX_EXPERT_ROWS:
                is_outside = cells[rows, 0] != cell
                rows = rows[np.argsort(is_outside + rng.random(len(rows)))[:_MAX_EXPERT_ROWS]]
            expert, residuals = _fit_expert(
                kernel, scaled, targets - means, weights, rows, not fit_context.is_regression
            )
            predictor.experts.append(expert)
            is_inside = cells[rows, 0] == cell
            held_out_scores[rows[is_inside]] = (targets[rows] - residuals)[is_inside]
        if not fit_context.is_regression:
            is_scored = ~np.isnan(held_out_scores[:, 0])
            predictor.link = ScoreLink.fit(held_out_scores[is_scored], train.y[is_scored], weights[is_scored], means)
        return predictor

    def estimate_memory(self, shape: DataShape) -> float:
        expert_row_count = min(shape.train_row_count, max(self.exact_rows, _MAX_EXPERT_ROWS))
        return shape.estimate_matrix_memory(shape.dense_width) + 32 * expert_row_count**2

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        row_count, width = shape.train_row_count, shape.dense_width
        is_exact = row_count <= self.exact_rows
        expert_row_count = row_count if is_exact else 1.15 * _CELLS_PER_ROW * _ROWS_PER_CELL
        pair_ns = 9 + (0.1 if self.distance == "manhattan" else 0.05) * width + 0.1 * shape.class_count
        step_ns = compute_batch_size(row_count) ** 2 * (30 + 3 * pair_ns) + min(row_count, 50_000) * (10 + 3 * width)
        solve_ns = expert_row_count * (0.009 if shape.is_regression else 0.02)
        fit_ns = row_count * (1 if is_exact else _CELLS_PER_ROW) * expert_row_count * (pair_ns + solve_ns)
        routing_ns = 0 if is_exact else shape.total_row_count * row_count / _ROWS_PER_CELL * pair_ns
        prediction_ns = shape.prediction_row_count * expert_row_count * pair_ns
        return RuntimeEstimate.from_nanoseconds(self.steps * step_ns + fit_ns + routing_ns + prediction_ns)


def _fit_expert(
    kernel: LearnedKernel,
    scaled: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    needs_residuals: bool,
) -> tuple[_Expert, np.ndarray]:
    """Return the expert on `rows` and, if `needs_residuals`, their leave-one-out residuals, which are otherwise 0."""
    from scipy.linalg import lapack

    if not len(rows):
        return _Expert(rows, targets[rows]), targets[rows]
    factor = factor_covariances(kernel.compute_covariances(scaled[rows], scaled[rows]), kernel.noise / weights[rows])
    coefficients, _ = lapack.dpotrs(factor, targets[rows], lower=True)
    if not needs_residuals:
        return _Expert(rows, coefficients), np.zeros_like(coefficients)
    inverse_factor, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)
    return _Expert(rows, coefficients), coefficients / np.einsum("ij,ij->j", inverse_factor, inverse_factor)[:, None]


def _find_centers(scaled: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the distinct centers of a k-means clustering of a sample of the rows `scaled`."""
    from scipy.cluster.vq import kmeans2

    cell_count = len(scaled) // _ROWS_PER_CELL
    sample = scaled[rng.choice(len(scaled), _CLUSTERED_ROWS_PER_CELL * cell_count, replace=False)]
    initial_centers = np.unique(sample[:cell_count], axis=0)
    with warnings.catch_warnings(action="ignore"):
        return kmeans2(sample, initial_centers, iter=8, minit="matrix")[0]


def _group_rows(cells: np.ndarray, cell_count: int) -> list[np.ndarray]:
    """Return, for each of `cell_count` cells, the indices of the rows of `cells` that contain it."""
    order = np.argsort(cells.ravel(), kind="stable")
    stops = np.cumsum(np.bincount(cells.ravel(), minlength=cell_count))
    return np.split((order // cells.shape[1]).astype(np.int32), stops[:-1])
