"""The learner `transformer`, and its estimates of time and memory."""

import json
from dataclasses import dataclass
from typing import ClassVar

from foldwise.competition.losses import NativeLoss
from foldwise.features.views import View
from foldwise.features.views.text import TextView
from foldwise.models.learner import Examples, Job, Predictor
from foldwise.models.learners.transformer.batches import count_batches
from foldwise.models.learners.transformer.settings import DEFAULT_MAX_LENGTH, TransformerSettings
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame

_CHARACTERS_PER_TOKEN = 4.5
_SPECIAL_TOKEN_COUNT = 3
_TOKENS_PER_OTHER_COLUMN = 7
_FORWARD_NS_PER_WEIGHT = 0.036
_UPDATE_NS_PER_WEIGHT = 5.0
_TOKENIZING_NS_PER_TOKEN = 2_000
_SETUP_NS = 1e9
_LIBRARY_BYTES = 400e6


@dataclass(frozen=True)
class _EncoderSize:
    """The dimensions of an encoder. The defaults are those of all-MiniLM-L6-v2."""

    hidden_size: int = 384
    layer_count: int = 6
    vocabulary_size: int = 30_522

    @property
    def weights_per_layer(self) -> int:
        return 12 * self.hidden_size**2

    def estimate_layer_nanoseconds(self, length: float) -> float:
        """Return the duration of one layer's forward pass over a row of `length` tokens."""
        return _FORWARD_NS_PER_WEIGHT * length * (self.weights_per_layer + 3 * length * self.hidden_size)


class Transformer(TransformerSettings):
    """A pretrained Hugging Face encoder, fine-tuned on raw text. Requires the `transformer` extra."""

    libraries = ("torch", "transformers")
    extra = "transformer"
    expected_files = ("config.json", "tokenizer_config.json")
    heeds_deadline = True
    fits_heads_jointly = True
    writes_checkpoints = True
    # Fits use no global generator, so they can share a process, and with it the pretrained tensors and the tokens.
    needs_own_process: ClassVar[bool] = False
    search_space = {
        "params.learning_rate": {"low": 1e-5, "high": 5e-4, "log": True},
        "params.batch_size": [8, 16, 32],
        "params.embedding_rate_factor": {"low": 0.3, "high": 50.0, "log": True},
        "params.layer_rate_decay": {"low": 0.7, "high": 1.0},
        "params.dropout": [0.0, 0.1],
    }

    @property
    def native_losses(self) -> tuple[NativeLoss, ...]:
        return ("quantile",)

    @property
    def supports_initial_scores(self) -> bool:
        return True

    def view(self, frame: Frame) -> View:
        return TextView(self.columns, self.other_columns)

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        return self.fit_heads([train], [fit_context])[0]

    def fit_heads(self, train_sets: list[Examples], fit_contexts: list[Job]) -> list[Predictor]:
        from foldwise.models.learners.transformer.fine_tuning import fine_tune_encoder

        return fine_tune_encoder(self, train_sets, fit_contexts)

    def estimate_memory(self, shape: DataShape) -> float:
        size, length = self._read_encoder_size(), self._estimate_row_length(shape)
        trained_layer_count = self._count_layers(size)[1]
        embedding_count = size.vocabulary_size * size.hidden_size
        pretrained_count = embedding_count + size.layer_count * size.weights_per_layer
        # A trained weight has a copy, two moments and the gradients of a few shards.
        trained_count = 7 * trained_layer_count * size.weights_per_layer + 4 * embedding_count
        activation_count = 20 * size.hidden_size * trained_layer_count * min(self.batch_size * length, 2_048)
        text_bytes = shape.total_row_count * (300 + 20 * length)
        return _LIBRARY_BYTES + 4 * (pretrained_count + trained_count + activation_count) + text_bytes

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        """Return the whole duration as `fixed_seconds`, for all the targets together."""
        size, length = self._read_encoder_size(), self._estimate_row_length(shape)
        layer_count, trained_layer_count = self._count_layers(size)
        # A backward pass costs two forward passes.
        pass_count = self.epochs * shape.train_row_count * (layer_count + 2 * trained_layer_count)
        training_ns = pass_count * size.estimate_layer_nanoseconds(min(length, self.crop_length or length))
        step_count = count_batches(round(shape.train_row_count), self.batch_size, self.epochs)
        update_ns = _UPDATE_NS_PER_WEIGHT * step_count * trained_layer_count * size.weights_per_layer
        prediction_ns = shape.prediction_row_count * layer_count * size.estimate_layer_nanoseconds(length)
        setup_ns = _SETUP_NS + _TOKENIZING_NS_PER_TOKEN * shape.total_row_count * length
        return RuntimeEstimate.from_nanoseconds(setup_ns + training_ns + update_ns + prediction_ns)

    def _count_layers(self, size: _EncoderSize) -> tuple[int, int]:
        """Return the number of layers that run, and the number that are trained."""
        layer_count = self.layers or size.layer_count
        return layer_count, max(layer_count - self.frozen_layers, 0)

    def _estimate_row_length(self, shape: DataShape) -> float:
        token_count = _SPECIAL_TOKEN_COUNT + shape.text_length / _CHARACTERS_PER_TOKEN
        if self.other_columns or not shape.text_length:
            token_count += _TOKENS_PER_OTHER_COLUMN * shape.column_count
        return min(token_count, self.max_length or DEFAULT_MAX_LENGTH)

    def _read_encoder_size(self) -> _EncoderSize:
        """Return the encoder's size, or that of the default model if it has not been downloaded."""
        default = _EncoderSize()
        if not (directory := self.find_cached_directory("regression")):
            return default
        try:
            config = json.loads((directory / "config.json").read_bytes())
        except (OSError, ValueError):
            # The fit reports the invalid file.
            return default
        # DistilBERT has its own names.
        return _EncoderSize(
            config.get("hidden_size", config.get("dim", default.hidden_size)),
            config.get("num_hidden_layers", config.get("n_layers", default.layer_count)),
            config.get("vocab_size", default.vocabulary_size),
        )
