"""An SVM on sparse columns and their pairwise products, in time that is linear in the row count."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from foldwise.features.views import MatrixView, View
from foldwise.models.learner import Examples, Job, Learner, Predictor
from foldwise.models.learners.dense_networks import compute_target_moments
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import sparse

# The number of hashed features, the factor on each product, and the number of a row's entries that are multiplied.
_Expansion = tuple[int, float, int]


@dataclass(frozen=True)
class _QuadraticPredictor:
    """Inputs are multiplied by `scale`. A classifier has mean 0 and std 1."""

    weights: np.ndarray
    expansion: _Expansion
    scale: float
    target_mean: float
    target_std: float

    def predict(self, x: Any) -> np.ndarray:
        from foldwise.models.kernels.quadratic_svm import compute_scores

        scores = compute_scores(self.weights, _prepare_rows(x, self.scale, self.expansion[2]), self.expansion)
        return self.target_mean + self.target_std * (scores if scores.shape[1] > 1 else scores[:, 0]).astype(np.float64)


class QuadraticSvm(Learner):
    """A linear SVM on the columns and the hashed products of their pairs (Chang et al., 2010). It suits short texts and
    sets of tokens, where it approximates a kernel SVM. Regression uses the squared loss.
    """

    C: float = Field(0.4, gt=0)
    """The inverse of the regularization strength. Rows are scaled to a mean squared length of 1."""
    product_scale: float = Field(1.5, ge=0)
    """The factor on each product. With 0 the model is linear."""
    max_entries: int = Field(40, ge=2, le=1_000)
    """Only this many of a row's largest values are multiplied, since the time is quadratic in their number."""
    bits: int = Field(17, ge=4, le=26)
    """Products are hashed into at most 2^`bits` weights for each class."""
    passes: int = Field(6, ge=1)
    """The number of passes of coordinate descent."""

    libraries = ("numba", "scipy.sparse")
    gives_margins: ClassVar[bool] = True
    search_space = {
        "params.C": {"low": 0.03, "high": 3.0, "log": True},
        "params.product_scale": {"low": 0.3, "high": 3.0, "log": True},
    }

    @property
    def _multiplied_count(self) -> int:
        return self.max_entries if self.product_scale else 0

    def view(self, frame: Frame) -> View:
        return MatrixView(takes_sparse=True)

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        from foldwise.models.kernels.quadratic_svm import run_pass

        x, row_count = sparse.csr_matrix(train.x), len(train.y)
        scale = float(np.sqrt(row_count / (np.square(x.data, dtype=np.float64).sum() or row_count)))
        rows, (mean, std) = (
            _prepare_rows(x, scale, self._multiplied_count),
            compute_target_moments(train.y, fit_context),
        )
        if fit_context.is_regression:
            targets = ((train.y - mean) / std).astype(np.float32)[:, None]
        else:
            classes = [1] if fit_context.task == "binary" else np.arange(fit_context.classes)
            targets = np.where(train.y[:, None] == classes, np.float32(1), np.float32(-1))
        # A small table has too few distinct products to need every weight.
        product_count = min(int(np.square(np.diff(rows[2])).sum()), x.shape[1] ** 2 * 16)
        slot_count = 1 << min(self.bits, product_count.bit_length())
        expansion = slot_count, self.product_scale, self._multiplied_count
        weights, duals = np.zeros((slot_count + 1 + x.shape[1], targets.shape[1]), np.float32), np.zeros_like(targets)
        costs = self.C * (np.ones(row_count) if train.weights is None else train.weights.astype(np.float64))
        rng = np.random.default_rng(fit_context.seed)
        for _ in range(self.passes):
            fit_context.check_deadline()
            order = rng.permutation(np.flatnonzero(costs > 0))
            run_pass(weights, duals, rows, expansion, targets, costs, order, not fit_context.is_regression)
        return _QuadraticPredictor(weights, expansion, scale, mean, std)

    def estimate_memory(self, shape: DataShape) -> float:
        weight_count = shape.class_count * (2**self.bits + shape.sparse_column_count)
        return shape.estimate_matrix_memory(shape.dense_width) + 4 * weight_count

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        feature_count = shape.values_per_row + min(shape.values_per_row, self._multiplied_count) ** 2 / 2
        visit_count = self.passes * shape.train_row_count + shape.prediction_row_count
        feature_ns = 12 + 1.2 * shape.class_count
        return RuntimeEstimate.from_nanoseconds(visit_count * feature_count * feature_ns)


def _prepare_rows(x: Any, scale: float, max_entries: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the CSR arrays of `x` times `scale`. In a row with over `max_entries` values, the largest come first."""
    matrix = sparse.csr_matrix(x)
    data, indices = (scale * matrix.data).astype(np.float32), matrix.indices.astype(np.int32)
    lengths = np.diff(matrix.indptr)
    entries = np.flatnonzero(np.repeat(lengths > (max_entries or np.inf), lengths))
    # One integer sorts by row and then by falling magnitude, since the bits of a positive float are ordered as it is.
    keys = np.repeat(np.arange(len(lengths)) << 32, lengths)[entries] - np.abs(data[entries]).view(np.int32)
    order = entries[np.argsort(keys, kind="stable")]
    data[entries], indices[entries] = data[order], indices[order]
    return data, indices, matrix.indptr.astype(np.int64)
