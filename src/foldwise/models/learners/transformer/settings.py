"""The settings of the learner `transformer`."""

from typing import Literal

from pydantic import Field

from foldwise.config import NameList, Settings
from foldwise.models.torch_learner import PretrainedLearner

Pooling = Literal["mean", "first"]

DEFAULT_MAX_LENGTH = 256
# The default rate is 2e-4 at the size of all-MiniLM-L6-v2, 3.5e-5 at that of BERT base, and 1e-5 at that of BERT large.
_REFERENCE_LEARNING_RATE = 2e-4
_REFERENCE_SIZE = 384 * 6
_SIZE_EXPONENT = 1.25
_MAX_DEFAULT_LEARNING_RATE = 5e-4


class TransformerSettings(PretrainedLearner):
    """The input, the encoder and the training schedule."""

    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The Hugging Face name of the encoder. The default supports English only."""
    columns: NameList = []
    """The columns to read, each as one segment: names, globs or roles. By default, every text column."""
    other_columns: NameList = []
    """Columns to add as a last segment, as `name: value` pairs: names, globs or roles. `"*"` adds all the others."""
    max_length: int | None = Field(None, ge=4)
    """The maximum number of tokens in a row: by default 256, or the encoder's limit if that is lower."""
    crop_length: int | None = Field(None, ge=4)
    """Train on a random span of this many tokens of each row, drawn anew in each epoch. Prediction reads whole rows."""
    pooling: Pooling = "mean"
    """Whether the output layer reads the mean of the tokens' vectors, or the first token's."""
    layers: int | None = Field(None, ge=1)
    """Keep only this many of the encoder's layers, counted from its input."""
    frozen_layers: int = Field(0, ge=0)
    """The number of layers, counted from the input, that are not trained. Any frozen layer freezes the embeddings."""
    epochs: float = Field(3, gt=0)
    """The number of passes over the training rows, which may be fractional."""
    batch_size: int = Field(32, ge=1)
    """The number of rows in each update."""
    learning_rate: float | None = Field(None, gt=0)
    """The peak rate of AdamW. The default decreases with the encoder's size, from 0.0002 for the default model."""
    head_rate_factor: float = Field(10, gt=0)
    """The multiplier of `learning_rate` for the output layer."""
    embedding_rate_factor: float = Field(1, ge=0)
    """The multiplier of `learning_rate` for the token embeddings. With 0, they are frozen."""
    layer_rate_decay: float = Field(1, gt=0, le=1)
    """The ratio of each layer's rate to that of the layer above it."""
    warmup: float = Field(0.1, ge=0, lt=1)
    """The fraction of the updates over which the rate rises. It then falls linearly to 0."""
    weight_decay: float = Field(0.01, ge=0)
    """The decoupled weight decay of the layers' matrices."""
    dropout: float = Field(0, ge=0, le=0.9)
    """The dropout rate of the hidden states, in place of the encoder's own."""
    checkpoint_interval: float = Field(120, ge=0)
    """The number of seconds between checkpoints. It does not affect the result, and is not part of the run's key."""

    def dump_key_settings(self, include: set[str] | None = None) -> Settings:
        settings = super().dump_key_settings(include)
        return {name: value for name, value in settings.items() if name != "checkpoint_interval"}

    def compute_learning_rate(self, hidden_size: int, layer_count: int) -> float:
        """Return the peak rate for an encoder with `layer_count` layers of width `hidden_size`."""
        default = _REFERENCE_LEARNING_RATE * (_REFERENCE_SIZE / (hidden_size * layer_count)) ** _SIZE_EXPONENT
        return self.learning_rate or min(default, _MAX_DEFAULT_LEARNING_RATE)
