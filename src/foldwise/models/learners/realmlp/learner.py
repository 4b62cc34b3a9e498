"""The learner `realmlp`: its early stopping, its predictor and its resource estimates."""

import itertools
import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from foldwise.competition.problem_types import PROBLEM_TYPES, SingleTask
from foldwise.execution.shared_context import SharedContext
from foldwise.features.views import View
from foldwise.features.views.network import NetworkInput, NetworkView
from foldwise.models.learner import Examples, Job, Staged, Watcher
from foldwise.models.learners.dense_networks import (
    compute_target_moments,
    compute_validation_loss,
    count_weights,
    estimate_network_parallel_fraction,
    get_input_arrays,
)
from foldwise.models.learners.realmlp.settings import RealMlpSettings
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame

if TYPE_CHECKING:
    from foldwise.models.learners.realmlp.network import Network

# The validation loss is computed, and the weights are kept, whenever the number of epochs has grown by this factor.
_CHECKPOINT_RATIO = 1.15

_single_blas_thread = SharedContext()


@dataclass
class _RealMlpPredictor:
    """`snapshots` has the network after each epoch that `stop_at` may select. A classifier has mean 0 and std 1."""

    task: SingleTask
    target_mean: float
    target_std: float
    prediction_range: tuple[float, float]
    curve: list[float] = field(default_factory=list)
    snapshots: dict[int, "Network"] = field(default_factory=dict)

    def predict(self, x: NetworkInput) -> np.ndarray:
        member_scores = self.snapshots[max(self.snapshots)].compute_scores(get_input_arrays(x))
        link = PROBLEM_TYPES[self.task].apply_inverse_link
        predictions = [link(self.target_mean + self.target_std * scores) for scores in member_scores]
        return np.mean(predictions, axis=0).clip(*self.prediction_range)

    def stop_at(self, rounds: int) -> None:
        epoch = max(epoch for epoch in self.snapshots if epoch <= rounds)
        self.snapshots = {epoch: self.snapshots[epoch]}


class RealMlp(RealMlpSettings):
    """A network after RealMLP (Holzmüller et al., 2024): periodic embeddings of numbers, a learned scale for each
    input, parametric Mish activations, and a scheduled learning rate, weight decay and dropout. A round is one epoch.
    """

    revision = 2
    libraries = ("numba", "scipy.sparse")
    round_type = "epoch"
    search_space = {
        "params.learning_rate": {"low": 0.02, "high": 0.3, "log": True},
        "params.dropout": {"low": 0.0, "high": 0.5},
        "params.weight_decay": {"low": 2e-3, "high": 0.1, "log": True},
        "params.scale_rate": {"low": 1.0, "high": 10.0, "log": True},
        "params.frequency_scale": {"low": 0.05, "high": 5.0, "log": True},
    }

    def view(self, frame: Frame) -> View:
        return NetworkView(piecewise_linear_bins=0)

    def fit_rounds(self, train: Examples, fit_context: Job, rounds: int, eval_set: Examples | None) -> Staged:
        from threadpoolctl import threadpool_limits

        from foldwise.models.learners.realmlp.trainer import Trainer

        mean, std = compute_target_moments(train.y, fit_context)
        early_stopping, prediction_range = Watcher(self.patience), (0.0, 1.0)
        if fit_context.is_regression:
            prediction_range, train = (train.y.min(), train.y.max()), replace(train, y=(train.y - mean) / std)
        predictor = _RealMlpPredictor(fit_context.task, mean, std, prediction_range, early_stopping.curve)
        # The initialization and SOAP's eigenbases use BLAS, whose rounding depends on its threads.
        with _single_blas_thread.hold_context(partial(threadpool_limits, 1, "blas")):
            # The schedule spans `self.rounds`, so a fit of fewer rounds equals a truncated one.
            trainer = Trainer(self.model_copy(update={"rounds": max(rounds, self.rounds)}), train, fit_context)
            checkpoints, loss = _list_checkpoints(rounds) if eval_set else [rounds], math.inf
            for epoch in range(1, rounds + 1):
                trainer.run_epoch()
                if epoch in checkpoints:
                    predictor.snapshots[epoch] = trainer.create_snapshot()
                    loss = compute_validation_loss(predictor, eval_set, fit_context) if eval_set else loss
                if eval_set and early_stopping.should_stop(loss) and epoch in checkpoints:
                    break
        return predictor

    def estimate_memory(self, shape: DataShape) -> float:
        sizes = self._estimate_layer_sizes(shape)
        weight_count = count_weights(sizes) + self.embedding_size * (shape.level_count + shape.sparse_column_count)
        copy_count = 6 + (len(_list_checkpoints(self.rounds)) if self.stops_early else 1)
        batch_bytes = 16 * sum(sizes) * max(self.compute_batch_size(shape.train_row_count), 512)
        return shape.estimate_matrix_memory(shape.dense_width) + 4 * copy_count * weight_count + batch_bytes

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        row_count, sizes = shape.train_row_count, self._estimate_layer_sizes(shape)
        row_ns = 0.1 * count_weights(sizes) + 3 * sum(sizes) + 1.3 * self.frequencies * shape.numeric_column_count
        row_ns += 2 * self.embedding_size * shape.nonzeros_per_row
        step_ns = 60_000 + 30_000 * len(self.hidden) + 1.5 * count_weights(sizes)
        for input_size, unit_count in itertools.pairwise(sizes[:-1]):
            if self.is_preconditioned(input_size):
                step_ns += 15_000 + input_size**2 * (0.09 * unit_count + 4)
        epoch_ns = row_count * row_ns + math.ceil(row_count / self.compute_batch_size(row_count)) * step_ns
        prediction_ns = 0.4 * row_ns * self.members
        if self.stops_early:
            checkpoint_ns = 500_000 + prediction_ns * row_count / 4
            epoch_ns += checkpoint_ns * len(_list_checkpoints(self.rounds)) / self.rounds
        encoding_ns = (60 * shape.column_count + 4 * shape.dense_width) * shape.total_row_count
        return RuntimeEstimate.from_nanoseconds(encoding_ns + prediction_ns * shape.prediction_row_count, epoch_ns)

    def estimate_parallel_fraction(self, shape: DataShape) -> float:
        weight_count = count_weights(self._estimate_layer_sizes(shape))
        return estimate_network_parallel_fraction(weight_count, self.compute_batch_size(shape.train_row_count))

    def _estimate_layer_sizes(self, shape: DataShape) -> list[float]:
        numeric_size = shape.numeric_column_count * (4 if self.frequencies else 1)
        categorical_size = min(shape.level_count, 12 * shape.categorical_column_count)
        sparse_size = self.embedding_size if shape.sparse_column_count else 0
        return [numeric_size + categorical_size + sparse_size, *self.hidden, shape.class_count * self.members]


def _list_checkpoints(epoch_count: int) -> list[int]:
    """Return epochs from 1 to `epoch_count`, at intervals that grow by `_CHECKPOINT_RATIO`."""
    epochs = [1]
    while epochs[-1] < epoch_count:
        epochs.append(min(max(epochs[-1] + 1, round(epochs[-1] * _CHECKPOINT_RATIO)), epoch_count))
    return epochs
