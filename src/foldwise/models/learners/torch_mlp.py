"""The multilayer perceptron, trained with PyTorch so that it can use a GPU. Prediction needs neither."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import Field

from foldwise.models.learner import Job, Objective
from foldwise.models.learners.mlp import Mlp, TrainingState, WeightSnapshot
from foldwise.models.torch_learner import TorchLearner


class TorchMlp(TorchLearner, Mlp):
    """`mlp`, trained with PyTorch. Requires the `torch` extra."""

    batch_size: int | None = Field(None, ge=2)
    """By default 32 to 512, or to 4,096 on a GPU, increasing with the row count."""

    libraries = ("torch", *Mlp.libraries)
    extra = "torch"

    @property
    def max_default_batch_size(self) -> int:
        return 4_096 if self.uses_gpu else super().max_default_batch_size

    def run_epochs(self, state: TrainingState, fit_context: Job) -> Iterator[WeightSnapshot]:
        # Mixed precision is not used: these steps are limited by kernel launches, not by arithmetic.
        with self.use_device(fit_context) as device:
            yield from self._train_epochs(state, fit_context, device.name)

    def _train_epochs(self, state: TrainingState, fit_context: Job, device_name: str) -> Iterator[WeightSnapshot]:
        import torch

        network = _TorchNetwork(state, device_name, self.dropout, fit_context.seed)
        layers, embeddings = network.layer_parameters, network.embeddings
        adam = torch.optim.AdamW([layers], self.learning_rate, (0.9, 0.99), weight_decay=self.weight_decay)
        adagrad_rate = self.embedding_rate / self.embedding_size**0.5
        adagrad = torch.optim.Adagrad([embeddings], adagrad_rate, initial_accumulator_value=1e-8)
        average, step_numbers = layers.detach().clone(), itertools.count(1)
        for epoch, batches in enumerate(state.epoch_batches):
            network.x = self.drop_bag_entries(state.x, fit_context.seed, epoch)
            for row_indices in batches:
                adam.zero_grad()
                adagrad.zero_grad()
                network.compute_loss(row_indices, fit_context.objective).backward()
                with torch.sparse.check_sparse_tensor_invariants(False):
                    adam.step()
                    adagrad.step()
                average.lerp_(layers.detach(), max(state.min_averaging_rate, 4 / (next(step_numbers) + 3)))
            yield average.cpu().numpy(), embeddings.detach().cpu().numpy()


class _TorchNetwork:
    """The forward pass. The layer parameters are one flat tensor, in the layout that the numba kernels read."""

    def __init__(self, state: TrainingState, device: str, dropout: float, seed: int) -> None:
        import torch

        self.x, self._state, self._device, self._dropout = state.x, state, device, dropout
        self._rng = torch.Generator(device).manual_seed(seed)
        self._dense_features = self._to_tensor(state.x.dense)
        self._targets = self._to_tensor(state.targets)
        self._sample_weights = self._to_tensor(state.sample_weights)
        self.layer_parameters = self._to_tensor(state.layer_parameters).requires_grad_()
        self.embeddings = self._to_tensor(state.embeddings).requires_grad_()

    def compute_loss(self, row_indices: np.ndarray, objective: Objective) -> Any:
        """Return the weighted mean of `objective` over the training rows at `row_indices`."""
        from torch.nn import functional

        index_tensor = self._to_tensor(row_indices)
        scores = self._compute_scores(self._build_inputs(row_indices, self._dense_features[index_tensor]))
        targets = self._targets[index_tensor]
        if objective == "softmax":
            losses = functional.cross_entropy(scores, targets.long(), reduction="none")
        elif objective == "logistic":
            losses = functional.binary_cross_entropy_with_logits(scores[:, 0], targets, reduction="none")
        else:
            residuals = scores[:, 0] - targets
            losses = residuals.abs() if objective == "absolute" else residuals.square() / 2
        return (losses * self._sample_weights[index_tensor]).mean()

    def _build_inputs(self, row_indices: np.ndarray, dense_features: Any) -> Any:
        import torch

        x = self.x
        if not len(x.bag_of):
            return dense_features
        nonzeros, bag_count = x.bags[row_indices].tocoo(), int(x.bag_of[-1]) + 1
        vectors = torch.nn.functional.embedding(self._to_tensor(nonzeros.col), self.embeddings, sparse=True)
        bag_indices = self._to_tensor(nonzeros.row.astype(np.int64) * bag_count + x.bag_of[nonzeros.col])
        bag_sums = vectors.new_zeros(len(row_indices) * bag_count, vectors.shape[1])
        bag_sums = bag_sums.index_add(0, bag_indices, vectors * self._to_tensor(nonzeros.data)[:, None])
        return torch.cat([dense_features, bag_sums.reshape(len(row_indices), -1)], 1)

    def _compute_scores(self, activations: Any) -> Any:
        import torch

        shapes = list(itertools.pairwise(self._state.layer_sizes.tolist()))
        tensors = self.layer_parameters.split([size for shape in shapes for size in (math.prod(shape), shape[1])])
        for layer, (shape, matrix, biases) in enumerate(zip(shapes, tensors[::2], tensors[1::2], strict=True), 1):
            activations = torch.addmm(biases, activations, matrix.view(shape))
            if layer < len(shapes):
                keep_mask = torch.rand(activations.shape, generator=self._rng, device=self._device) >= self._dropout
                activations = activations.relu() * keep_mask / (1 - self._dropout)
        return activations

    def _to_tensor(self, values: np.ndarray) -> Any:
        import torch

        return torch.as_tensor(values, device=self._device)
