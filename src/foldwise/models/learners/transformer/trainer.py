"""The loop of fine-tuning, with a linear warm-up and decay of the rates."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from foldwise.models.learners.transformer import batches
from foldwise.models.learners.transformer.dropout import register_dropout_hooks, use_dropout
from foldwise.models.learners.transformer.network import Network
from foldwise.models.learners.transformer.objectives import HeadObjective
from foldwise.models.learners.transformer.optimizer import Gradients, Optimizer
from foldwise.models.learners.transformer.settings import TransformerSettings
from foldwise.models.learners.transformer.shard_runner import ShardRunner
from foldwise.models.learners.transformer.tokenization import RandomCrop, TokenizedRows

_HEAD_WEIGHT_STD = 0.02
# This bounds a GPU's memory for any batch size.
_MAX_GPU_SHARD_TOKENS = 8_192


class Trainer:
    """Trains `network` in place. Every random draw depends only on `seed` and the step, so no generator is saved.

    Args:
        settings: The rates and the schedule.
        network: The pretrained encoder, with a new output layer.
        segments: The text of every training row, for each segment.
        objective: Their targets and loss.
        runner: Computes each batch's shards.
        seed: The seed of the output layer, the batches and dropout.
    """

    def __init__(
        self,
        settings: TransformerSettings,
        network: Network,
        segments: list[list[str]],
        objective: HeadObjective,
        runner: ShardRunner,
        seed: int,
    ) -> None:
        self._settings, self._network, self._segments, self._objective = settings, network, segments, objective
        self._runner, self._seed = runner, seed
        self._tokenizer = network.pretrained.get_tokenizer(settings.max_length)
        whole_rows = self._tokenizer.tokenize_rows(segments)
        self._rows = self._crop_rows(epoch_index=0) or whole_rows
        self._lengths = self._rows.lengths
        self._step_count = batches.count_batches(len(self._lengths), settings.batch_size, settings.epochs)
        self._step_index = 0
        weight = np.random.default_rng([seed, 3]).normal(0, _HEAD_WEIGHT_STD, network.head["weight"].shape)
        network.head["weight"].copy_(torch.from_numpy(weight))
        network.head["bias"].copy_(torch.from_numpy(objective.initial_bias))
        if settings.dropout:
            register_dropout_hooks(network.encoder)
        token_ids = np.union1d(whole_rows.token_ids, [whole_rows.padding_id])
        self._optimizer = Optimizer(settings, network, token_ids, runner)

    def run_steps(self) -> Iterator[None]:
        """Run the remaining updates, yielding after each."""
        batch_size = self._settings.batch_size
        all_batches = batches.iterate_batches(self._lengths, batch_size, self._seed)
        steps_per_epoch, tokenized_epoch_index = batches.count_batches(len(self._lengths), batch_size, 1), 0
        for row_indices in itertools.islice(all_batches, self._step_index, self._step_count):
            epoch_index = self._step_index // steps_per_epoch
            if epoch_index != tokenized_epoch_index:
                self._rows, tokenized_epoch_index = self._crop_rows(epoch_index) or self._rows, epoch_index
            self._run_step(row_indices)
            self._step_index += 1
            yield

    def get_state(self) -> dict[str, Any]:
        """Return everything that the remaining updates depend on."""
        return {"step_index": self._step_index, "optimizer": self._optimizer.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        """Continue from the `state` that `get_state` returned."""
        self._step_index = state["step_index"]
        self._optimizer.set_state(state["optimizer"])

    def _crop_rows(self, epoch_index: int) -> TokenizedRows | None:
        """Return the spans that the epoch `epoch_index` trains on, or None if `crop_length` is not set."""
        if not (length := self._settings.crop_length):
            return None
        crop = RandomCrop(length, np.random.default_rng([self._seed, 2, epoch_index]))
        return self._tokenizer.tokenize_rows(self._segments, crop)

    def _run_step(self, row_indices: np.ndarray) -> None:
        if self._settings.uses_gpu:
            shards = batches.shard_by_size(row_indices, self._lengths, _MAX_GPU_SHARD_TOKENS)
        else:
            shards = batches.shard_for_threads(row_indices, self._lengths)
        gradients = self._runner.map_shards(self._compute_gradients, enumerate(shards))
        rate_factor = compute_rate_factor(self._step_index, self._step_count, self._settings.warmup)
        self._optimizer.update_parameters(gradients, rate_factor)

    def _compute_gradients(self, shard: tuple[int, np.ndarray]) -> Gradients:
        shard_index, row_indices = shard
        dropout_seed = [self._seed, 1, self._step_index, shard_index]
        with self._runner.device.use_mixed_precision(), use_dropout(self._settings.dropout, dropout_seed):
            scores = self._network.compute_scores(self._rows, row_indices)
        loss = self._objective.compute_loss(scores, row_indices) / self._settings.batch_size
        return self._optimizer.compute_gradients(loss)


def compute_rate_factor(step_index: int, step_count: int, warmup: float) -> float:
    """Return the fraction of the peak rate at `step_index` of `step_count`, of which a fraction `warmup` rise to it."""
    warmup_count = warmup * step_count
    return min((step_index + 1) / max(warmup_count, 1), (step_count - step_index) / (step_count - warmup_count), 1)
