"""The network of `realmlp`: embedding bags, followed by a list of layers."""

from dataclasses import dataclass

import numpy as np

from foldwise.models.kernels import realmlp_passes as kernels
from foldwise.models.kernels.realmlp_passes import Architecture, Buffers
from foldwise.models.learners.dense_networks import map_row_blocks
from foldwise.models.learners.realmlp.layers import Dropout, HiddenLayer, Layer, OutputLayer, PeriodicLayer
from foldwise.utils.thread_team import run_team

_PREDICTION_BATCH_SIZE = 512


@dataclass
class Network:
    """The weights of a network.

    Attributes:
        embeddings: One row for each embedded level or sparse feature.
        input_size: The number of dense inputs, plus the sizes of the embedding bags.
        member_count: The number of ensemble members, which divides the size of every batch.
        layers: The periodic layer, the scale layer, the hidden layers and, once it is initialized, the output layer.
    """

    embeddings: np.ndarray
    input_size: int
    member_count: int
    layers: list[Layer]

    @property
    def _score_count(self) -> int:
        last_layer = self.layers[-1]
        return len(last_layer.weights[0]) // self.member_count if isinstance(last_layer, OutputLayer) else 0

    def list_weights(self) -> list[np.ndarray]:
        """Return the arrays of all layers, in the order in which the kernels read them."""
        return [array for layer in self.layers for array in layer.weights]

    def describe_architecture(self) -> Architecture:
        """Return the shape of the network, for the kernels."""
        periodic_layer, scale_layer = self.layers[:2]
        assert isinstance(periodic_layer, PeriodicLayer)
        hidden_sizes = [len(layer.weights[0]) for layer in self.layers if isinstance(layer, HiddenLayer)]
        return Architecture(
            weight_starts=np.cumsum([0, *(array.size for array in self.list_weights())]),
            unit_starts=np.cumsum([0, len(scale_layer.weights[0]) // self.member_count, *hidden_sizes]),
            columns=periodic_layer.columns,
            wave_count=periodic_layer.weights[0].shape[1],
            member_count=self.member_count,
        )

    def create_buffers(self, architecture: Architecture, batch_size: int) -> Buffers:
        """Return uninitialized buffers for `batch_size` rows. `architecture` is this network's."""
        unit_starts = architecture.unit_starts
        unit_counts = len(architecture.columns), unit_starts[1], *[unit_starts[-1]] * 4
        shapes = [(batch_size, self.input_size), *((count, batch_size) for count in unit_counts)]
        return Buffers(*(np.empty(shape, np.float32) for shape in [*shapes, (batch_size, self._score_count)]))

    def compute_last_units(self, input_arrays: tuple, row_indices: np.ndarray, dropout: Dropout) -> np.ndarray:
        """Return the outputs of the last layer before the output layer, with shape (units, len(row_indices))."""
        architecture, weights = self.describe_architecture(), np.concatenate(self.list_weights(), axis=None)
        buffers, unit_starts = self.create_buffers(architecture, len(row_indices)), architecture.unit_starts
        mask = np.ones(len(dropout.uniforms), np.float32), dropout.draw_offsets(unit_starts[-1] - unit_starts[1])
        arguments = architecture, weights, buffers, self.embeddings, input_arrays, row_indices, *mask
        run_team(1, kernels.run_hidden_layers, *arguments)
        return buffers.values[unit_starts[-2] :]

    def compute_scores(self, input_arrays: tuple) -> np.ndarray:
        """Return each member's scores for every row of `input_arrays`, with shape (members, rows, scores)."""
        architecture, weights = self.describe_architecture(), np.concatenate(self.list_weights(), axis=None)
        chunk_size = max(_PREDICTION_BATCH_SIZE // self.member_count, 32)

        def compute_block_scores(row_indices: np.ndarray) -> np.ndarray:
            scores = np.empty((self.member_count, len(row_indices), self._score_count))
            buffers = self.create_buffers(architecture, self.member_count * min(chunk_size, len(row_indices)))
            batch_size = len(buffers.scores)
            mask = np.ones(batch_size, np.float32), np.zeros(len(buffers.values), np.uint64)
            for start in range(0, len(row_indices), chunk_size):
                rows = row_indices[start : start + chunk_size]
                batch = np.tile(np.resize(rows, batch_size // self.member_count), self.member_count)
                arguments = architecture, weights, buffers
                run_team(1, kernels.run_hidden_layers, *arguments, self.embeddings, input_arrays, batch, *mask)
                kernels.run_output_layer(*arguments, 0, batch_size)
                by_member = buffers.scores.reshape(self.member_count, -1, self._score_count)
                scores[:, start : start + chunk_size] = by_member[:, : len(rows)]
            return scores

        blocks = map_row_blocks(compute_block_scores, len(input_arrays[0]), len(weights))
        return np.concatenate(blocks, axis=1)
