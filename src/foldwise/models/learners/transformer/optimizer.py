"""The update of fine-tuning: gradient clipping, AdamW (Loshchilov and Hutter, 2019), and lazy Adam for the tokens."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch

from foldwise.errors import FoldwiseError
from foldwise.models.learners.transformer.network import Network
from foldwise.models.learners.transformer.settings import TransformerSettings
from foldwise.models.learners.transformer.shard_runner import ShardRunner

_MAX_GRADIENT_NORM = 1.0

Gradients = dict[torch.Tensor, torch.Tensor | None]


class Optimizer:
    """Makes the parameters of `network` that `settings` select trainable, and updates them.

    On the CPU each layer has its own PyTorch optimizer, so that the threads of `runner` share the update.

    Args:
        settings: The rates, and what is frozen.
        network: The encoder and the output layer.
        token_ids: The sorted, distinct tokens of the training rows.
        runner: The device and its threads.

    Attributes:
        parameters: The trainable tensors.
    """

    def __init__(
        self, settings: TransformerSettings, network: Network, token_ids: np.ndarray, runner: ShardRunner
    ) -> None:
        if settings.frozen_layers > network.layer_count:
            problem = f"frozen_layers={settings.frozen_layers}"
            raise FoldwiseError(f"{problem}, but the encoder has {network.layer_count} separate layers.")
        config = network.encoder.config
        rate = settings.compute_learning_rate(config.hidden_size, config.num_hidden_layers)
        self._optimizers = _create_dense_optimizers(settings, network, rate)
        if settings.embedding_rate_factor and not settings.frozen_layers:
            embeddings = network.restrict_vocabulary(token_ids)
            group = {"params": [embeddings], "peak_rate": rate * settings.embedding_rate_factor}
            self._optimizers.append(torch.optim.SparseAdam([group]))
        self.parameters = [tensor for optimizer in self._optimizers for tensor in _list_parameters(optimizer)]
        for parameter in self.parameters:
            network.make_trainable(parameter)
        self._runner, self._scaler = runner, runner.device.create_gradient_scaler()

    def compute_gradients(self, loss: torch.Tensor) -> Gradients:
        """Return the gradient of `loss` for each parameter. Several threads may call this at once."""
        gradients = torch.autograd.grad(self._scaler.scale(loss), self.parameters, allow_unused=True)
        return dict(zip(self.parameters, gradients, strict=True))

    def update_parameters(self, shard_gradients: Iterable[Gradients], rate_factor: float) -> None:
        """Take one step along the sum of `shard_gradients`, at `rate_factor` times the peak rates."""
        # The last shard is added by every thread, and the others while later shards are still being computed.
        last_gradients: Gradients = {}
        for gradients in shard_gradients:
            _add_gradients(self.parameters, last_gradients)
            last_gradients = gradients
        norms = list(self._runner.map_shards(partial(self._complete_gradients, last_gradients), self._optimizers))
        total_norm = torch.nn.utils.get_total_norm(norms)
        list(self._runner.map_shards(partial(self._step_optimizer, total_norm, rate_factor), self._optimizers))
        self._scaler.update()

    def get_state(self) -> dict[str, Any]:
        """Return everything that the next updates depend on."""
        return {
            "parameters": [parameter.detach() for parameter in self.parameters],
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "scaler": self._scaler.state_dict(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Continue from the `state` that `get_state` returned."""
        for parameter, values in zip(self.parameters, state["parameters"], strict=True):
            parameter.detach().copy_(values)
        for optimizer, optimizer_state in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
        self._scaler.load_state_dict(state["scaler"])

    def _complete_gradients(self, last_gradients: Gradients, optimizer: torch.optim.Optimizer) -> torch.Tensor:
        """Add `last_gradients` to those of `optimizer`, and return the norm of the dense ones."""
        _add_gradients(_list_parameters(optimizer), last_gradients)
        self._scaler.unscale_(optimizer)
        return torch.nn.utils.get_total_norm([tensor.grad for tensor in _list_dense_parameters(optimizer)])

    def _step_optimizer(self, total_norm: torch.Tensor, rate_factor: float, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups:
            group["lr"] = group["peak_rate"] * rate_factor
        torch.nn.utils.clip_grads_with_norm_(_list_dense_parameters(optimizer), _MAX_GRADIENT_NORM, total_norm)
        self._scaler.step(optimizer)
        optimizer.zero_grad()


def _create_dense_optimizers(
    settings: TransformerSettings, network: Network, rate: float
) -> list[torch.optim.Optimizer]:
    """Return the optimizers of all but the token embeddings of `network`, with `settings` and the peak `rate`."""
    # By optimizer, and then by peak rate and weight decay.
    groups: dict[int, dict[tuple[float, float], list[torch.Tensor]]] = {}
    groups[0] = {(rate * settings.head_rate_factor, 0): list(network.head.values())}
    embeddings = network.encoder.get_input_embeddings().weight
    for parameter, depth in network.list_parameters():
        if parameter is not embeddings and (depth > settings.frozen_layers or not settings.frozen_layers):
            layer_rate = rate * settings.layer_rate_decay ** (network.layer_count - depth)
            # After an overflow in float16, the gradient scaler must skip all the layers together.
            optimizer_groups = groups.setdefault(0 if settings.uses_gpu else depth, {})
            weight_decay = settings.weight_decay if parameter.ndim > 1 else 0
            optimizer_groups.setdefault((layer_rate, weight_decay), []).append(parameter)
    optimizers: list[torch.optim.Optimizer] = []
    for optimizer_groups in groups.values():
        param_groups = [
            {"params": parameters, "peak_rate": peak_rate, "weight_decay": weight_decay}
            for (peak_rate, weight_decay), parameters in optimizer_groups.items()
        ]
        optimizers.append(torch.optim.AdamW(param_groups, fused=True))
    return optimizers


def _list_parameters(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


def _list_dense_parameters(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [tensor for tensor in _list_parameters(optimizer) if tensor.grad is not None and not tensor.grad.is_sparse]


def _add_gradients(parameters: list[torch.Tensor], gradients: Gradients) -> None:
    for parameter in parameters:
        if (gradient := gradients.get(parameter)) is not None:
            parameter.grad = gradient if parameter.grad is None else parameter.grad.add_(gradient)
