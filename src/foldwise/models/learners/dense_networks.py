"""What the learners that read `NetworkView` share: their targets, initial scores, validation loss and threads."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from foldwise.competition.metrics import get_builtin_metric
from foldwise.competition.row_metadata import RowMetadata
from foldwise.features.views.network import NetworkInput
from foldwise.models.learner import Examples, Job, Predictor
from foldwise.utils.threads import map_on_cores

# With less work in a step, a thread would spend as long at barriers and fetching the other threads' results.
_MIN_MULTIPLICATIONS_PER_THREAD = 400_000
_MIN_BATCH_ROWS_PER_THREAD = 16
# Encoding the inputs, scoring the validation rows and saving the model are partly serial.
_MAX_PARALLEL_FRACTION = 0.96
_PREDICTION_BLOCK_SIZE = 2_048


def get_input_arrays(x: NetworkInput) -> tuple[Any, ...]:
    """Return `x` as the `input_arrays` of the kernels."""
    return x.dense, x.bags.indptr.astype(np.int64), x.bags.indices.astype(np.uint32), x.bags.data, x.bag_of


def compute_input_size(x: NetworkInput, embedding_size: int) -> int:
    """Return the number of dense columns of `x`, plus `embedding_size` for each of its embedding bags."""
    return x.dense.shape[1] + (int(x.bag_of.max(initial=-1)) + 1) * embedding_size


def count_weights(layer_sizes: list[float]) -> float:
    """Return the total size of the matrices between layers of `layer_sizes`."""
    return sum(input_size * output_size for input_size, output_size in itertools.pairwise(layer_sizes))


def count_useful_threads(weight_count: float, batch_size: float) -> int:
    """Return the most threads that speed up a step on `batch_size` rows, for a network of `weight_count` weights."""
    limits = batch_size / _MIN_BATCH_ROWS_PER_THREAD, weight_count * batch_size / _MIN_MULTIPLICATIONS_PER_THREAD
    return max(1, int(min(limits)))


def estimate_network_parallel_fraction(weight_count: float, batch_size: float) -> float:
    """Return `Learner.estimate_parallel_fraction` for `weight_count` weights and batches of `batch_size` rows."""
    return _MAX_PARALLEL_FRACTION * (1 - 1 / count_useful_threads(weight_count, batch_size))


def map_row_blocks(
    compute_scores: Callable[[np.ndarray], np.ndarray], row_count: int, weight_count: int
) -> list[np.ndarray]:
    """Return `compute_scores(row_indices)` for each block of `row_count` rows, for a network of `weight_count` weights.

    The blocks are the same on any number of cores.
    """
    blocks = np.split(np.arange(row_count), range(_PREDICTION_BLOCK_SIZE, row_count, _PREDICTION_BLOCK_SIZE))
    return list(map_on_cores(compute_scores, blocks, _PREDICTION_BLOCK_SIZE * weight_count))


def compute_target_moments(y: np.ndarray, fit_context: Job) -> tuple[float, float]:
    """Return the mean and standard deviation that standardize `y`. They are 0 and 1 for class indices."""
    return (y.mean(), y.std()) if fit_context.is_regression else (0.0, 1.0)


def compute_prior_scores(y: np.ndarray, fit_context: Job) -> np.ndarray:
    """Return the output scores that predict the class frequencies of `y`, or the mean of a standardized target."""
    if fit_context.is_regression:
        return np.zeros(1)
    log_counts = np.log(np.bincount(y))
    return log_counts - log_counts.mean() if fit_context.objective == "softmax" else np.diff(log_counts)


def compute_validation_loss(network: Predictor, eval_set: Examples, fit_context: Job) -> float:
    """Return the loss of `network` on `eval_set` that early stopping minimizes."""
    scored_rows = slice(None) if eval_set.weights is None else eval_set.weights > 0
    y_true, y_pred = eval_set.y[scored_rows, None], network.predict(eval_set.x)[scored_rows]
    metadata = RowMetadata.from_arrays(
        score_weights=None if eval_set.weights is None else eval_set.weights[scored_rows]
    )
    can_use_auc = fit_context.stops_on_auc and y_true.min() < y_true.max()
    metric = get_builtin_metric("logloss" if fit_context.loss == "auc" and not can_use_auc else fit_context.loss)
    return metric.convert_to_error(metric.compute_score(y_true, y_pred, metadata))
