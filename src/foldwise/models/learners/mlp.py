"""A multilayer perceptron for tabular data."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from foldwise.competition.problem_types import PROBLEM_TYPES, SingleTask
from foldwise.config import ADDED_AFTER_RELEASE
from foldwise.features.views import View
from foldwise.features.views.network import NetworkInput, NetworkView
from foldwise.models.learner import Examples, Job, Staged, StagedLearner, Watcher
from foldwise.models.learners.dense_networks import (
    compute_input_size,
    compute_prior_scores,
    compute_target_moments,
    compute_validation_loss,
    count_useful_threads,
    count_weights,
    estimate_network_parallel_fraction,
    get_input_arrays,
    map_row_blocks,
)
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame

# The moving average of the weights spans about this many epochs. It replaces learning rate decay.
_AVERAGED_EPOCH_COUNT = 2
_MAX_DEFAULT_RAMPS_PER_COLUMN = 24
_MAX_DEFAULT_RAMPS = 600

# The flat layer parameters and the embedding table.
WeightSnapshot = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class TrainingState:
    """The training data and the initial weights of a network.

    Attributes:
        epoch_batches: For each epoch, row indices with shape (steps, batch size).
        min_averaging_rate: The minimum weight of one step in the moving average of the layer parameters.
    """

    x: NetworkInput
    targets: np.ndarray
    sample_weights: np.ndarray
    layer_sizes: np.ndarray
    layer_parameters: np.ndarray
    embeddings: np.ndarray
    epoch_batches: Iterator[np.ndarray]
    min_averaging_rate: float


@dataclass
class _MlpPredictor:
    """`snapshots` has the weights after each epoch that `stop_at` may select. A classifier has mean 0 and std 1."""

    task: SingleTask
    layer_sizes: np.ndarray
    target_mean: float
    target_std: float
    curve: list[float] = field(default_factory=list)
    snapshots: list[WeightSnapshot] = field(default_factory=list)

    def predict(self, x: NetworkInput) -> np.ndarray:
        from foldwise.models.kernels.mlp import compute_scores

        parameters, embeddings = self.snapshots[-1]
        compute_block = partial(compute_scores, parameters, embeddings, self.layer_sizes, get_input_arrays(x))
        scores = np.concatenate(map_row_blocks(compute_block, len(x.dense), len(parameters)), dtype=np.float64)
        return PROBLEM_TYPES[self.task].apply_inverse_link(self.target_mean + self.target_std * scores)

    def stop_at(self, rounds: int) -> None:
        self.snapshots = [self.snapshots[rounds - 1]]


class Mlp(StagedLearner):
    """A ReLU network with embeddings for high-cardinality columns and sparse blocks. A round is one epoch."""

    rounds: int = Field(200, ge=1)
    """The maximum number of epochs."""
    patience: int = Field(8, ge=0)
    """The minimum number of epochs without improvement before stopping early. With 0, exactly `rounds` are run."""
    hidden: list[Annotated[int, Field(ge=1)]] = Field([192, 128], min_length=1)
    """The number of units in each hidden layer."""
    learning_rate: float = Field(1.5e-3, gt=0)
    dropout: float = Field(0.1, ge=0, lt=1)
    weight_decay: float = Field(0.05, ge=0)
    batch_size: int | None = Field(None, ge=2)
    """By default 32 to 512, increasing with the row count."""
    ramps: int | None = Field(None, ge=0, le=256)
    """The number of quantile bins in the piecewise linear encoding of each numeric column (Gorishniy et al., 2022).
    By default up to 24, increasing with the row count."""
    embedding_size: int = Field(16, ge=1)
    embedding_rate: float = Field(0.05, gt=0)
    """The learning rate of the embeddings."""
    embedding_dropout: Annotated[float, ADDED_AFTER_RELEASE] = Field(0.0, ge=0, lt=1)
    """The probability of leaving out each of a row's n-grams and embedded levels in an epoch (Iyyer et al., 2015)."""

    libraries: ClassVar[tuple[str, ...]] = ("numba", "scipy.sparse")
    round_type = "epoch"
    search_space = {
        "params.hidden": [[128], [192, 128], [256, 256], [256, 128, 128]],
        "params.learning_rate": {"low": 3e-4, "high": 1e-2, "log": True},
        "params.dropout": {"low": 0.0, "high": 0.5},
        "params.weight_decay": {"low": 1e-3, "high": 1.0, "log": True},
        "params.ramps": [0, 4, 12, 32],
    }

    @property
    def max_default_batch_size(self) -> int:
        return 512

    def view(self, frame: Frame) -> View:
        return NetworkView(int(self._compute_ramp_count(len(frame), len(frame.names("number", "time")))))

    def fit_rounds(self, train: Examples, fit_context: Job, rounds: int, eval_set: Examples | None) -> Staged:
        x, row_count = train.x, len(train.y)
        rng = np.random.default_rng(fit_context.seed)
        layer_sizes = np.array([compute_input_size(x, self.embedding_size), *self.hidden, fit_context.output_count])
        mean, std = compute_target_moments(train.y, fit_context)
        weights = np.ones(row_count, np.float32) if train.weights is None else train.weights / train.weights.mean()
        batch_size = self._compute_batch_size(row_count)
        step_count = row_count // batch_size
        permutations = (rng.permutation(row_count) for _ in range(rounds))
        state = TrainingState(
            x,
            targets=((train.y - mean) / std).astype(np.float32),
            sample_weights=weights,
            layer_sizes=layer_sizes,
            layer_parameters=_initialize_layers(layer_sizes, train.y, fit_context, rng),
            embeddings=rng.normal(0, 0.02, (len(x.bag_of), self.embedding_size)).astype(np.float32),
            epoch_batches=(order[: step_count * batch_size].reshape(step_count, -1) for order in permutations),
            min_averaging_rate=1 / (_AVERAGED_EPOCH_COUNT * min(step_count, 1_000)),
        )
        early_stopping = Watcher(self.patience)
        network = _MlpPredictor(fit_context.task, layer_sizes, mean, std, early_stopping.curve)
        for epoch, (layer_parameters, embeddings) in enumerate(self.run_epochs(state, fit_context), 1):
            fit_context.check_deadline()
            if eval_set or epoch == rounds:
                network.snapshots.append((layer_parameters.copy(), embeddings.copy()))
            if eval_set and early_stopping.should_stop(compute_validation_loss(network, eval_set, fit_context)):
                break
        return network

    def run_epochs(self, state: TrainingState, fit_context: Job) -> Iterator[WeightSnapshot]:
        """Train from `state` under `fit_context`. Yield each epoch's weights, which the next epoch may overwrite."""
        from foldwise.models.kernels import networks
        from foldwise.models.kernels.mlp import train_epoch
        from foldwise.utils.thread_team import run_team

        loss = getattr(networks, f"{fit_context.objective.upper()}_LOSS")
        layers, embeddings, seed = state.layer_parameters, state.embeddings, fit_context.seed
        # The rows are the parameters, their moving average, and Adam's two moment estimates.
        adam_state = np.stack([layers, layers, np.zeros_like(layers), np.zeros_like(layers)])
        weights = adam_state, embeddings, np.full(len(embeddings), 0.01, np.float32), state.layer_sizes
        settings = (self.learning_rate, self.weight_decay, state.min_averaging_rate), self.embedding_rate, self.dropout
        batch_size = self._compute_batch_size(len(state.targets))
        buffers = *np.empty((2, batch_size * state.layer_sizes.sum()), np.float32), np.empty_like(layers)
        weight_count = len(layers) + self.embedding_size * state.x.bags.nnz / len(state.targets)
        thread_count = min(fit_context.threads, count_useful_threads(weight_count, batch_size))
        for epoch, batches in enumerate(state.epoch_batches):
            x = self.drop_bag_entries(state.x, seed, epoch)
            examples = get_input_arrays(x), state.targets, state.sample_weights
            arguments = weights, buffers, examples, batches, epoch * len(batches), loss, settings, seed
            run_team(thread_count, train_epoch, *arguments)
            yield adam_state[1], embeddings

    def drop_bag_entries(self, x: NetworkInput, seed: int, epoch: int) -> NetworkInput:
        """Return `x` with inverted `embedding_dropout` on its bags, drawn from `seed` and `epoch`."""
        if not self.embedding_dropout:
            return x
        bags = x.bags.copy()
        is_kept = np.random.default_rng([seed, epoch]).random(bags.nnz, np.float32) >= self.embedding_dropout
        bags.data *= is_kept / np.float32(1 - self.embedding_dropout)
        bags.eliminate_zeros()
        return replace(x, bags=bags)

    def estimate_memory(self, shape: DataShape) -> float:
        column_count = shape.numeric_column_count
        ramp_count = min(_MAX_DEFAULT_RAMPS_PER_COLUMN * column_count, _MAX_DEFAULT_RAMPS)
        return shape.estimate_matrix_memory(shape.dense_width + column_count + ramp_count)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        row_count, dimension, sizes = shape.train_row_count, self.embedding_size, self._estimate_layer_sizes(shape)
        weight_count = count_weights([*sizes, shape.class_count])
        step_count = row_count / min(max(row_count / 128, 32), 512)
        row_ns = 0.05 * weight_count + 1.5 * sum(sizes) + 2 * dimension * shape.nonzeros_per_row
        update_ns = 0.5 * weight_count * step_count + 2 * dimension * shape.sparse_column_count
        fixed_ns = 10 * sizes[0] * shape.total_row_count + row_ns * shape.prediction_row_count / 3
        return RuntimeEstimate.from_nanoseconds(fixed_ns, 200_000 + row_ns * row_count + update_ns)

    def estimate_parallel_fraction(self, shape: DataShape) -> float:
        weight_count = count_weights([*self._estimate_layer_sizes(shape), shape.class_count])
        return estimate_network_parallel_fraction(weight_count, self._compute_batch_size(int(shape.train_row_count)))

    def _estimate_layer_sizes(self, shape: DataShape) -> list[float]:
        """Return the sizes of the input layer and the hidden layers."""
        ramp_count = self._compute_ramp_count(shape.train_row_count, shape.numeric_column_count)
        numeric_size = shape.numeric_column_count * (1 + 0.6 * ramp_count)
        categorical_size = min(shape.level_count, self.embedding_size * shape.categorical_column_count)
        return [numeric_size + categorical_size + self.embedding_size, *self.hidden]

    def _compute_batch_size(self, row_count: int) -> int:
        return min(self.batch_size or min(max(row_count // 128, 32), self.max_default_batch_size), row_count)

    def _compute_ramp_count(self, row_count: float, column_count: float) -> float:
        if self.ramps is not None:
            return self.ramps
        return min(math.sqrt(row_count) / 4, _MAX_DEFAULT_RAMPS_PER_COLUMN, _MAX_DEFAULT_RAMPS / max(column_count, 1))


def _initialize_layers(sizes: np.ndarray, y: np.ndarray, fit_context: Job, rng: np.random.Generator) -> np.ndarray:
    """Return flat random parameters for layers of `sizes`, with output biases that predict the class priors of `y`."""
    parameters = []
    for fan_in, fan_out in itertools.pairwise(sizes):
        parameters += [rng.uniform(-1, 1, fan_in * fan_out) / np.sqrt(fan_in), np.zeros(fan_out)]
    parameters[-1] = compute_prior_scores(y, fit_context)
    return np.concatenate(parameters).astype(np.float32)
