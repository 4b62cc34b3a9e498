"""A Bayesian factorization machine."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from foldwise.features.views import View
from foldwise.features.views.ratings import RatingField, Ratings, SideFeatureRatingsView
from foldwise.models.learner import Examples, Job, Predictor
from foldwise.models.learners.ratings.base import RatingLearner
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import sparse

# Consecutive samples are averaged into at most this many, which keeps the saved model small.
_MAX_STORED_SAMPLES = 48
_INITIAL_WEIGHT_STD = 0.05


@dataclass(frozen=True)
class _PosteriorPredictor:
    """`embeddings` has shape (values, 1 + rank, samples). Each field's values start at its `field_offsets` entry."""

    embeddings: np.ndarray
    field_offsets: np.ndarray
    target_mean: float
    target_std: float
    rating_range: tuple[float, float]

    def predict(self, x: Ratings) -> np.ndarray:
        scores = _compute_scores(self.embeddings, self.field_offsets, x)
        return (self.target_mean + self.target_std * scores).clip(*self.rating_range)


class _FieldSampler:
    """The Gibbs sampler of one field. Its one-hot features and each block of side features have separate priors."""

    def __init__(self, field: RatingField, codes: np.ndarray, rank: int, rng: np.random.Generator) -> None:
        blocks = [sparse.identity(field.size, np.float32, "csr"), *field.traits]
        design = sparse.hstack(blocks, "csc", np.float32)
        self._group_sizes = np.array([block.shape[1] for block in blocks])
        groups = np.arange(len(blocks)).repeat(self._group_sizes)
        counts = np.bincount(codes, minlength=field.size).astype(np.float32)
        design_arrays = design.indptr.astype(np.int64), design.indices.astype(np.uint32), design.data
        self._field_arrays = (codes, counts, *design_arrays, groups)
        self._weights = _INITIAL_WEIGHT_STD * rng.standard_normal((1 + rank, len(groups)), np.float32)
        self._prior_means, self._rng = np.zeros((1 + rank, len(blocks))), rng
        self.embeddings = np.ascontiguousarray((design @ self._weights.T).T)
        # Row 0 holds each value's linear term, plus the pairwise interactions among its own features.
        squared_terms = design.power(2) @ np.square(self._weights[1:]).sum(0)
        self.embeddings[0] += (np.square(self.embeddings[1:]).sum(0) - squared_terms) / 2

    def resample_weights(self, noise_precision: float, residuals: np.ndarray, factor_sums: np.ndarray) -> None:
        """Draw the priors and the weights given `noise_precision`, updating `residuals` and `factor_sums` in place."""
        from foldwise.models.kernels.gibbs import sample_field_weights

        sizes, weights = self._group_sizes, self._weights
        starts = np.cumsum(sizes) - sizes
        sums, square_sums = np.add.reduceat(weights, starts, 1), np.add.reduceat(np.square(weights), starts, 1)
        scatter = np.maximum(square_sums - 2 * self._prior_means * sums + (sizes + 1) * np.square(self._prior_means), 0)
        precisions = self._rng.gamma((sizes + 2) / 2, 2 / (1 + scatter))
        self._prior_means = self._rng.normal(sums / (sizes + 1), 1 / np.sqrt((sizes + 1) * precisions))
        priors, noise = (self._prior_means, precisions), self._rng.standard_normal(weights.shape, np.float32)
        sample_field_weights(
            self._field_arrays, weights, self.embeddings, priors, noise, noise_precision, residuals, factor_sums
        )


class BayesianFm(RatingLearner):
    """A factorization machine fitted by Gibbs sampling (Freudenthaler et al., 2011), which infers its regularization.

    It reads every column: times by day, numeric columns by bin, and side features of the user or the item.
    """

    rank: int = Field(10, ge=1, le=512)
    passes: int = Field(200, ge=1)
    """The number of Gibbs samples. The first 5% are discarded as burn-in."""
    implicit: bool = True
    """Use implicit feedback (who rated what) for both users and items. It comes from every row that an unsupervised
    step may see, including test rows."""

    heeds_deadline = True
    round_type = "sample"
    search_space = {"params.rank": {"low": 4, "high": 48, "log": True}}

    def view(self, frame: Frame) -> View:
        return SideFeatureRatingsView(self.implicit)

    def fit_ratings(self, train: Examples, fit_context: Job) -> Predictor:
        x, rng = train.x, np.random.default_rng(fit_context.seed)
        mean, std = float(train.y.mean()), float(train.y.std())
        samplers = [_FieldSampler(field, codes, self.rank, rng) for field, codes in zip(x.fields, x.codes, strict=True)]
        field_sizes = [field.size for field in x.fields]
        field_ends = np.cumsum(field_sizes)
        field_offsets = (field_ends - field_sizes).astype(np.uint32)
        embeddings = np.ascontiguousarray(np.hstack([sampler.embeddings for sampler in samplers]).T[..., None])
        residuals = (_compute_scores(embeddings, field_offsets, x) - (train.y - mean) / std).astype(np.float32)
        row_count, intercept = len(residuals), 0.0
        factor_sums = np.zeros((1 + self.rank, row_count), np.float32)
        for sampler, codes in zip(samplers, x.codes, strict=True):
            factor_sums += sampler.embeddings.take(codes, axis=1)

        burn_in_count = self.passes // 20
        sample_count = self.passes - burn_in_count
        window_indices = np.arange(sample_count) * min(_MAX_STORED_SAMPLES, sample_count) // sample_count
        window_sums = np.zeros((window_indices[-1] + 1, 1 + self.rank, field_ends[-1]), np.float32)
        for sample_index in range(-burn_in_count, sample_count):
            fit_context.check_deadline()
            noise_precision = rng.gamma((1 + row_count) / 2, 2 / (1 + np.square(residuals).sum(dtype=np.float64)))
            intercept_delta = rng.normal(-residuals.mean(dtype=np.float64), 1 / np.sqrt(noise_precision * row_count))
            residuals += np.float32(intercept_delta)
            intercept += intercept_delta
            for sampler in samplers:
                sampler.resample_weights(noise_precision, residuals, factor_sums)
            if sample_index >= 0:
                sample = np.hstack([sampler.embeddings for sampler in samplers])
                sample[0, : field_ends[0]] += intercept
                window_sums[window_indices[sample_index]] += sample

        window_sizes = np.bincount(window_indices).astype(np.float32)
        embeddings = np.ascontiguousarray((window_sums / window_sizes[:, None, None]).T)
        # The last code of a field, which means an unseen value, gets the field's mean embedding.
        for start, end in zip(field_offsets, field_ends, strict=True):
            embeddings[end - 1] = embeddings[start:end].mean(axis=0)
        return _PosteriorPredictor(embeddings, field_offsets, mean, std, (train.y.min(), train.y.max()))

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        factor_ns = shape.train_row_count * (4 * shape.column_count + 10) + 20 * shape.level_count
        return RuntimeEstimate.from_nanoseconds(500 * shape.train_row_count, (1 + self.rank) * factor_ns)


def _compute_scores(embeddings: np.ndarray, field_offsets: np.ndarray, x: Ratings) -> np.ndarray:
    from foldwise.models.kernels.gibbs import compute_posterior_means

    return compute_posterior_means(embeddings, np.ascontiguousarray(x.codes.T + field_offsets))
