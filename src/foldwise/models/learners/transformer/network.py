"""An encoder with a linear output layer, and its difference from the pretrained weights."""

import copy
from dataclasses import dataclass

import numpy as np
import torch

from foldwise.errors import FoldwiseError
from foldwise.models.learners.transformer.pretrained_encoder import PretrainedEncoder
from foldwise.models.learners.transformer.settings import Pooling
from foldwise.models.learners.transformer.tokenization import TokenizedRows
from foldwise.pretrained.encoder_checks import is_pooler_parameter


@dataclass(frozen=True)
class Architecture:
    """What `Network` adds to or removes from an encoder: `layer_count` layers, or all, then `pooling` and outputs."""

    layer_count: int | None
    pooling: Pooling
    output_count: int


@dataclass(frozen=True)
class ParameterDelta:
    """The change `values` of the rows `row_indices` of a pretrained parameter. The other rows are unchanged.

    Changes are small, so float16 holds them to about the precision of the weights themselves.
    """

    row_indices: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class TrainedWeights:
    """The result of training: the `deltas` of the encoder's parameters by name, and the output layer."""

    deltas: dict[str, ParameterDelta]
    head: dict[str, np.ndarray]


class Network:
    """The `pretrained` encoder with `architecture`, on the device `device_name`.

    On the CPU, a parameter shares its memory with the pretrained one until `make_trainable` or `load_weights`.

    Attributes:
        pretrained: The shared encoder and tokenizer.
        encoder: A copy of the library's model.
        head: The output layer's `weight` and `bias`.
    """

    def __init__(self, pretrained: PretrainedEncoder, architecture: Architecture, device_name: str) -> None:
        self.pretrained, self._pooling, self._device_name = pretrained, architecture.pooling, device_name
        module = pretrained.module
        aliases = {id(tensor): torch.nn.Parameter(tensor.data, requires_grad=False) for tensor in module.parameters()}
        self.encoder = copy.deepcopy(module, aliases)
        self._layers = _find_layers(self.encoder)
        if layer_count := architecture.layer_count:
            if layer_count > len(self._layers):
                raise FoldwiseError(f"layers={layer_count}, but the encoder has {len(self._layers)} separate layers.")
            del self._layers[layer_count:]
        self.encoder.to(device_name)
        # The rows of the pretrained matrix that a parameter holds, unless it holds all.
        self._kept_rows: dict[torch.Tensor, torch.Tensor] = {}
        shapes = {"weight": (architecture.output_count, module.config.hidden_size), "bias": architecture.output_count}
        self.head = {name: torch.zeros(shape, device=device_name) for name, shape in shapes.items()}

    @property
    def layer_count(self) -> int:
        return len(self._layers)

    def list_parameters(self) -> list[tuple[torch.nn.Parameter, int]]:
        """Return each parameter that affects the output, with its depth: 0 for embeddings, or its layer number."""
        depths = {id(tensor): depth for depth, layer in enumerate(self._layers, 1) for tensor in layer.parameters()}
        parameters, depth = [], 0
        for name, parameter in self.encoder.named_parameters():
            depth = depths.get(id(parameter), depth)
            if not is_pooler_parameter(name):
                parameters.append((parameter, depth))
        return parameters

    def restrict_vocabulary(self, token_ids: np.ndarray) -> torch.nn.Parameter:
        """Keep only the embeddings of the sorted `token_ids`, and return them. Their gradient is sparse.

        The whole matrix is often most of an encoder, and a fit would hold, checkpoint and compare three copies of it.
        """
        embeddings, kept_ids = self.encoder.get_input_embeddings(), torch.tensor(token_ids, device=self._device_name)
        embeddings.weight, embeddings.sparse = torch.nn.Parameter(embeddings.weight[kept_ids]), True
        if embeddings.padding_idx is not None:
            is_kept = embeddings.padding_idx in token_ids
            embeddings.padding_idx = int(token_ids.searchsorted(embeddings.padding_idx)) if is_kept else None
        embeddings.register_forward_pre_hook(lambda _, inputs: torch.searchsorted(kept_ids, inputs[0]))
        self._kept_rows[embeddings.weight] = kept_ids.cpu()
        return embeddings.weight

    def make_trainable(self, parameter: torch.Tensor) -> None:
        """Give `parameter` its own memory, and a gradient."""
        parameter.data = parameter.data.clone()
        parameter.requires_grad_()

    def compute_scores(self, rows: TokenizedRows, row_indices: np.ndarray) -> torch.Tensor:
        """Return the float32 outputs for the `rows` at `row_indices`, with shape (rows, outputs)."""
        arrays = rows.pad_rows(row_indices)
        token_ids, segment_types, mask = (torch.from_numpy(array).long().to(self._device_name) for array in arrays)
        inputs = {"token_type_ids": segment_types} if self.pretrained.uses_segment_types else {}
        states = self.encoder(input_ids=token_ids, attention_mask=mask, **inputs).last_hidden_state
        with torch.autocast(self._device_name, enabled=False):
            return torch.nn.functional.linear(_POOLERS[self._pooling](states.float(), mask), **self.head)

    def extract_weights(self) -> TrainedWeights:
        """Return what training has changed."""
        deltas = {}
        for name, parameter in self.encoder.named_parameters():
            if parameter.requires_grad:
                rows = self._kept_rows.get(parameter, torch.arange(len(parameter)))
                delta = (parameter.detach().cpu() - self.pretrained.module.get_parameter(name)[rows]).half()
                deltas[name] = ParameterDelta(rows.int().numpy(), delta.numpy())
        return TrainedWeights(deltas, {name: tensor.detach().cpu().numpy() for name, tensor in self.head.items()})

    def load_weights(self, weights: TrainedWeights) -> None:
        """Add the `weights` from `extract_weights` to the pretrained ones."""
        for name, delta in weights.deltas.items():
            parameter = self.encoder.get_parameter(name)
            row_indices = torch.tensor(delta.row_indices, device=self._device_name)
            values = torch.tensor(delta.values, device=self._device_name).float()
            parameter.data = parameter.data.index_add(0, row_indices, values)
        self.head = {name: torch.tensor(values, device=self._device_name) for name, values in weights.head.items()}


def _find_layers(encoder: torch.nn.Module) -> torch.nn.ModuleList:
    """Return the list of the layers of `encoder`. It is empty if they share their weights, as ALBERT's do."""
    layer_lists = (module for module in encoder.modules() if isinstance(module, torch.nn.ModuleList))
    layer_count = encoder.config.num_hidden_layers
    return next((layers for layers in layer_lists if len(layers) == layer_count), torch.nn.ModuleList())


def _pool_mean(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return (states * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True)


def _pool_first(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return states[:, 0]


_POOLERS = {"mean": _pool_mean, "first": _pool_first}
