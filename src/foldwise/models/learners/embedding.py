"""Online learners with an embedding for each hash slot: factorization machines and a sparse network."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from foldwise.errors import FoldwiseError
from foldwise.features.views import Hashed, HashedView, View
from foldwise.models.learner import Examples, Job, Predictor
from foldwise.models.learners.online import OnlineLearner, iterate_training_chunks
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame
from foldwise.utils.activations import compute_sigmoid

_MAX_TABLE_BYTES = 8 << 30
_SGD_SEARCH_SPACE = {
    "params.learning_rate": {"low": 0.01, "high": 0.5, "log": True},
    "params.l2": {"low": 1e-6, "high": 1e-2, "log": True},
    "params.passes": {"low": 1, "high": 8},
}


@dataclass(frozen=True)
class _EmbeddingPredictor:
    learner: "EmbeddingLearner"
    weights: tuple[Any, ...]

    def predict(self, x: Hashed) -> np.ndarray:
        kernel, no_labels = self.learner.get_kernel(), np.empty(0, np.float32)
        logits = [kernel(*self.weights, no_labels, no_labels, *chunk) for _, chunk in x.chunks()]
        return compute_sigmoid(np.concatenate(logits))


class EmbeddingLearner(OnlineLearner):
    """An online learner that trains and predicts with one kernel."""

    bits: int = Field(22, ge=4, le=30)

    def get_kernel(self) -> Any:
        """Return `kernel(*weights, labels, sample_weights, *chunk)`, which returns logits and trains on any labels."""
        raise NotImplementedError

    def initialize_weights(self, view: HashedView, seed: int) -> tuple[Any, ...]:
        """Return the kernel's `weights` for `view`, drawn with `seed`. The first is the embedding table."""
        raise NotImplementedError

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        from foldwise.models.kernels.tables import clear_untrained_slots

        kernel, weights = self.get_kernel(), self.initialize_weights(train.x.view, fit_context.seed)
        for chunk, labels, sample_weights in iterate_training_chunks(train, fit_context, self.passes):
            kernel(*weights, labels, sample_weights, *chunk)
        clear_untrained_slots(weights[0])
        return _EmbeddingPredictor(self, weights)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        return shape.estimate_linear_runtime(ns_per_value=15 * self.passes)


class Fm(EmbeddingLearner):
    """A factorization machine (Rendle, 2010): logistic regression plus low-rank pairwise interactions."""

    k: int = Field(8, ge=1)
    """The number of factors for each feature value."""
    learning_rate: float = Field(0.2, gt=0)
    """The learning rate of the factors."""
    linear_rate: float = Field(0.1, ge=0)
    """The learning rate of the linear weights."""
    l2: float = Field(2e-5, ge=0)
    """The L2 penalty on the factors, applied at each update."""
    init: float = Field(0.1, gt=0)
    """The initial factors are uniform between `-init` and `init`."""

    search_space = {"params.k": [4, 8, 16], **_SGD_SEARCH_SPACE}

    def get_kernel(self) -> Any:
        from foldwise.models.kernels.factorization import run_fm

        return run_fm

    def get_factor_count(self, view: HashedView) -> int:
        """Return the number of factors that each slot of `view` stores."""
        return self.k

    def initialize_weights(self, view: HashedView, seed: int) -> tuple[Any, ...]:
        rates = np.array([self.linear_rate, self.learning_rate, self.l2], np.float32)
        return _create_table(view, self.get_factor_count(view), 3, self.init, seed), self.k, *rates


class Ffm(Fm):
    """A field-aware factorization machine (Juan et al., 2016): each feature value has factors for every field."""

    k: int = Field(4, ge=4, multiple_of=4)
    """The number of factors for each feature value and field. It must be a multiple of 4."""

    def view(self, frame: Frame) -> View:
        return HashedView(self.bits, self.crosses, takes_sparse=False)

    def get_kernel(self) -> Any:
        from foldwise.models.kernels.factorization import run_ffm

        return run_ffm

    def get_factor_count(self, view: HashedView) -> int:
        return self.k * view.fields

    def estimate_memory(self, shape: DataShape) -> float:
        return shape.estimate_streaming_memory(vectors_per_level=shape.column_count)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        row_count = self.passes * shape.train_row_count + shape.prediction_row_count / 2
        return RuntimeEstimate.from_nanoseconds(shape.class_count * row_count * (100 + 1.3 * shape.column_count**2))


class SparseMlp(EmbeddingLearner):
    """A ReLU network on hashed features."""

    hidden: list[Annotated[int, Field(ge=1)]] = Field([30], min_length=1)
    """The number of units in each hidden layer."""
    learning_rate: float = Field(0.25, gt=0)
    l2: float = Field(1e-4, ge=0)
    """The L2 penalty on the first layer, applied at each update."""
    init: float = Field(0.03, gt=0)
    """The initial weights of the first layer are uniform between `-init` and `init`."""

    search_space = {"params.hidden": [[15], [30], [62], [30, 16]], **_SGD_SEARCH_SPACE}

    def get_kernel(self) -> Any:
        from foldwise.models.kernels.sparse_mlp import run_sparse_mlp

        return run_sparse_mlp

    def initialize_weights(self, view: HashedView, seed: int) -> tuple[Any, ...]:
        sizes, rng = np.array([*self.hidden, 1]), np.random.default_rng(seed)
        layers = np.zeros((len(self.hidden), sizes[1:].max(), sizes.max() + 2), np.float32)
        for layer, fan_in, fan_out in zip(layers, sizes, sizes[1:], strict=False):
            layer[:fan_out, :fan_in] = rng.normal(0, np.sqrt(2 / fan_in), (fan_out, fan_in))
        table = _create_table(view, self.hidden[0], 1, self.init, seed)
        return table, layers, sizes, np.float32(self.learning_rate), np.float32(self.l2)


def _create_table(view: HashedView, random_width: int, zero_width: int, scale: float, seed: int) -> np.ndarray:
    """Return a row for each slot of `view`: `random_width` values within `scale` of 0, then `zero_width` zeros."""
    from foldwise.models.kernels.tables import create_random_table

    if (table_bytes := 4 * view.width * (random_width + zero_width)) > _MAX_TABLE_BYTES:
        problem = f"the embeddings would take {table_bytes >> 30} GB, and the limit is {_MAX_TABLE_BYTES >> 30} GB."
        raise FoldwiseError(f"{problem} Add a `rare` step, or lower params.bits.")
    return create_random_table(view.width + 1, random_width, zero_width, scale, seed)
