"""A fine-tuned encoder as it is stored, and the predictor of each of its heads."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from foldwise.competition.problem_types import PROBLEM_TYPES, SingleTask
from foldwise.features.views.text import TextRows
from foldwise.models.learners.transformer.batches import shard_by_size
from foldwise.models.learners.transformer.network import Architecture, Network, TrainedWeights
from foldwise.models.learners.transformer.pretrained_encoder import load_encoder
from foldwise.models.learners.transformer.shard_runner import open_shard_runner
from foldwise.models.learners.transformer.tokenization import TokenizedRows
from foldwise.pretrained.weights import Weights
from foldwise.utils.gpu import Device
from foldwise.utils.system_resources import get_cpu_count
from foldwise.utils.torch_device import select_prediction_device

_SHARD_TOKENS = {"cpu": 768, "cuda": 16_384}


@dataclass(eq=False)
class FineTunedEncoder:
    """Refers to the `pretrained` weights, and stores only what training changed.

    Attributes:
        pretrained: The files of the encoder and the tokenizer.
        architecture: The layers, the pooling and the number of outputs.
        trained: The changes and the output layer.
        max_length: The learner's setting.
        device: The training device, which also predicts if this machine has it.
        thread_count: The threads of the fit, which also predicts. A loaded model has None, and uses every core.
        deadline: The deadline of the fit. A loaded model has none.
    """

    pretrained: Weights
    architecture: Architecture
    trained: TrainedWeights
    max_length: int | None
    device: Device
    thread_count: int | None
    deadline: float | None

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"thread_count": None, "deadline": None}
        state.pop("network", None)
        return state

    @cached_property
    def network(self) -> Network:
        network = Network(load_encoder(self.pretrained), self.architecture, select_prediction_device(self.device))
        network.load_weights(self.trained)
        return network

    def compute_scores(self, x: TextRows) -> np.ndarray:
        """Return the outputs of every head for `x`, with shape (rows, outputs)."""
        device_name = select_prediction_device(self.device)
        device: Device = "cpu" if device_name == "cpu" else "gpu"
        scores = np.empty((len(x), self.architecture.output_count))
        with open_shard_runner(device, self.thread_count or get_cpu_count(), self.deadline) as runner:
            rows = self.network.pretrained.get_tokenizer(self.max_length).tokenize_rows(x.segments)
            shards = shard_by_size(np.argsort(rows.lengths, kind="stable"), rows.lengths, _SHARD_TOKENS[device_name])
            results = runner.map_shards(partial(_compute_shard_scores, self.network, rows), shards)
            for row_indices, shard_scores in zip(shards, results, strict=True):
                scores[row_indices] = shard_scores
        return scores


@dataclass(frozen=True)
class HeadPredictor:
    """The `outputs` of `encoder` that solve one `task`. A classifier has `target_mean` 0 and `target_std` 1."""

    encoder: FineTunedEncoder
    outputs: slice
    task: SingleTask
    target_mean: float
    target_std: float

    def predict(self, x: TextRows) -> np.ndarray:
        if self.encoder not in x.cached_scores:
            x.cached_scores[self.encoder] = self.encoder.compute_scores(x)
        scores = x.cached_scores[self.encoder][:, self.outputs]
        return PROBLEM_TYPES[self.task].apply_inverse_link(self.target_mean + self.target_std * scores)

    def set_thread_count(self, thread_count: int) -> None:
        """Ignore `thread_count`, which is 1 for a few rows: even they are worth every core."""


def _compute_shard_scores(network: Network, rows: TokenizedRows, row_indices: np.ndarray) -> np.ndarray:
    with torch.inference_mode():
        return network.compute_scores(rows, row_indices).cpu().numpy()
