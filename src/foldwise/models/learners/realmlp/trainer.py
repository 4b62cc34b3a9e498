"""Initializing and training the network of `realmlp`."""

import math
from dataclasses import replace

import numpy as np

from foldwise.models.kernels import networks
from foldwise.models.kernels.realmlp_passes import PERIODIC_EMBEDDING_SIZE
from foldwise.models.kernels.realmlp_training import Schedule, run_phases
from foldwise.models.learner import Examples, Job
from foldwise.models.learners.dense_networks import (
    compute_input_size,
    compute_prior_scores,
    count_useful_threads,
    get_input_arrays,
)
from foldwise.models.learners.realmlp.layers import Dropout, HiddenLayer, OutputLayer, PeriodicLayer, ScaleLayer
from foldwise.models.learners.realmlp.network import Network
from foldwise.models.learners.realmlp.optimizers import Optimizer
from foldwise.models.learners.realmlp.settings import RealMlpSettings
from foldwise.utils.thread_team import run_team
from foldwise.utils.threads import map_on_cores

_INITIALIZATION_ROW_COUNT = 512
_EMBEDDING_STD, _EMBEDDING_RATE = 0.1, 0.1
# The fractions of the schedule that the warm-up and the moving average of the weights span.
_WARMUP_FRACTION, _AVERAGED_FRACTION = 0.05, 0.05
# The deadline is checked after this many steps for each thread.
_STEPS_PER_DEADLINE_CHECK = 64
_SCANNED_ROW_COUNT = 1 << 14


class Trainer:
    """Trains a new network with `settings` on `train`, whose regression targets are standardized."""

    def __init__(self, settings: RealMlpSettings, train: Examples, fit_context: Job) -> None:
        self._settings, self._fit_context, self._rng = settings, fit_context, np.random.default_rng(fit_context.seed)
        self._input_arrays, self._row_count = get_input_arrays(train.x), len(train.y)
        weights = np.ones(len(train.y)) if train.weights is None else train.weights
        loss_type = getattr(networks, f"{fit_context.objective.upper()}_LOSS")
        examples = self._input_arrays, train.y.astype(np.float32), weights.astype(np.float32), loss_type
        self._batch_size = settings.compute_batch_size(len(train.y))
        self._steps_per_epoch, self._completed_step_count = math.ceil(len(train.y) / self._batch_size), 0
        self._dropout = Dropout(self._batch_size, self._rng)
        self._network = network = self._create_network(train)
        self._optimizer = self._create_optimizer()
        architecture, arrays = network.describe_architecture(), self._optimizer.arrays
        buffers = network.create_buffers(architecture, self._batch_size)
        embedding_state = network.embeddings, np.full(len(network.embeddings), 0.01, np.float32)
        self._kernel_arguments = architecture, arrays, buffers, embedding_state, examples, self._dropout.uniforms
        self._thread_count = min(fit_context.threads, count_useful_threads(len(arrays.weights), self._batch_size))

    def run_epoch(self) -> None:
        """Take the schedule's next steps, on one shuffled pass over the rows. The last batch wraps around."""
        batches = np.resize(self._rng.permutation(self._row_count), (self._steps_per_epoch, self._batch_size))
        interval = _STEPS_PER_DEADLINE_CHECK * self._thread_count
        for start in range(0, len(batches), interval):
            self._fit_context.check_deadline()
            self._take_steps(self._create_schedule(batches[start : start + interval]))

    def create_snapshot(self) -> Network:
        """Return a copy of the network, with the moving averages of the layers' weights."""
        averages = iter(self._optimizer.compute_averages())
        layers = [replace(layer, weights=[next(averages) for _ in layer.weights]) for layer in self._network.layers]
        return replace(self._network, embeddings=self._network.embeddings.copy(), layers=layers)

    def _create_network(self, train: Examples) -> Network:
        settings, rng, member_count = self._settings, self._rng, self._settings.members
        embeddings = rng.normal(0, _EMBEDDING_STD, (len(train.x.bag_of), settings.embedding_size)).astype(np.float32)
        columns = _find_nonbinary_columns(train.x.dense) if settings.frequencies else np.empty(0, np.intp)
        periodic_layer = PeriodicLayer.create_initialized(columns, settings.frequencies, settings.frequency_scale, rng)
        input_size = compute_input_size(train.x, settings.embedding_size)
        network = Network(embeddings, input_size, member_count, [periodic_layer])
        sample = rng.integers(0, len(train.y), member_count * (_INITIALIZATION_ROW_COUNT // member_count))
        no_dropout, unit_count = Dropout(len(sample), rng), input_size + PERIODIC_EMBEDDING_SIZE * len(columns)
        network.layers.append(ScaleLayer.create_initialized(unit_count, member_count, settings.scale_rate, rng))
        for unit_count in settings.hidden:
            inputs = network.compute_last_units(self._input_arrays, sample, no_dropout)
            network.layers.append(HiddenLayer.create_initialized(inputs, unit_count, rng))
        prior_scores = compute_prior_scores(train.y, self._fit_context)
        network.layers.append(OutputLayer.create_initialized(settings.hidden[-1], prior_scores, member_count))
        return network

    def _create_optimizer(self) -> Optimizer:
        weights = self._network.list_weights()
        rules = [rule for layer in self._network.layers for rule in layer.get_update_rules()]
        is_preconditioned = [
            rule.can_precondition and self._settings.is_preconditioned(array.shape[1])
            for array, rule in zip(weights, rules, strict=True)
        ]
        return Optimizer(weights, rules, is_preconditioned)

    def _create_schedule(self, batches: np.ndarray) -> Schedule:
        """Return the schedule of the next steps, which train on `batches`."""
        settings, step_count = self._settings, self._settings.rounds * self._steps_per_epoch
        progress = [(self._completed_step_count + index + 0.5) / step_count for index in range(len(batches))]
        annealing = np.array([_compute_annealing_factor(fraction) for fraction in progress])
        rate_factors = np.minimum(np.divide(progress, _WARMUP_FRACTION), annealing)
        return Schedule(
            first_step=self._completed_step_count + 1,
            batches=batches,
            mask_offsets=self._dropout.draw_offsets(len(batches) * sum(settings.hidden)).reshape(len(batches), -1),
            learning_rates=settings.learning_rate * rate_factors,
            embedding_rates=_EMBEDDING_RATE * rate_factors,
            weight_decays=settings.weight_decay * annealing,
            dropouts=settings.dropout * annealing,
            label_smoothings=(0 if self._fit_context.is_regression else settings.label_smoothing) * annealing,
            min_averaging_rate=min(1 / (_AVERAGED_FRACTION * step_count), 1.0),
        )

    def _take_steps(self, schedule: Schedule) -> None:
        self._completed_step_count += len(schedule.batches)
        optimizer, arguments, start = self._optimizer, (*self._kernel_arguments, schedule), 0
        while optimizer.next_refresh_step and optimizer.next_refresh_step <= self._completed_step_count:
            stop = 2 * (optimizer.next_refresh_step - schedule.first_step) + 1
            run_team(self._thread_count, run_phases, *arguments, (start, stop))
            optimizer.refresh_bases()
            start = stop
        run_team(self._thread_count, run_phases, *arguments, (start, 2 * len(schedule.batches)))


def _compute_annealing_factor(progress: float) -> float:
    """Return 1 while `progress` is below a half, and then a cosine that falls to nearly 0, but stays positive."""
    return 0.5 + 0.5 * math.cos(2 * math.pi * max(progress - 0.5, 0)) + 1e-9


def _find_nonbinary_columns(matrix: np.ndarray) -> np.ndarray:
    """Return the indices of the columns of `matrix` with more than two distinct values."""
    blocks = np.array_split(matrix, math.ceil(len(matrix) / _SCANNED_ROW_COUNT))
    bounds = np.concatenate(list(map_on_cores(lambda block: [block.min(0), block.max(0)], blocks, blocks[0].size)))
    low, high = bounds.min(0), bounds.max(0)
    masks = map_on_cores(lambda block: ((block > low) & (block < high)).any(0), blocks, blocks[0].size)
    return np.flatnonzero(np.any(list(masks), axis=0))
