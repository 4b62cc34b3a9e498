"""The settings of `realmlp`, and the sizes that follow from them."""

import bisect
import math
from typing import Annotated

from pydantic import Field

from foldwise.models.learner import StagedLearner

_MAX_PRECONDITIONED_INPUTS = 256
# The row counts at which the default batch size doubles. SOAP's steps cost more, and it gains more from large batches.
_BATCH_THRESHOLDS, _PRECONDITIONED_BATCH_THRESHOLDS = (2_000, 8_000, 60_000), (0, 0, 16_000)
_MIN_DEFAULT_ROWS_PER_MEMBER = 16


class RealMlpSettings(StagedLearner):
    rounds: int = Field(32, ge=1)
    """The number of epochs that the schedule spans. Early stopping may end it sooner."""
    patience: int = Field(12, ge=0)
    """The minimum number of epochs without improvement before stopping early. With 0, exactly `rounds` are run."""
    hidden: list[Annotated[int, Field(ge=1)]] = Field([128, 64], min_length=1)
    """The number of units in each hidden layer."""
    learning_rate: float = Field(0.1, gt=0)
    """The peak learning rate, in the neural tangent parametrization."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Like `weight_decay` and `label_smoothing`, it falls to 0 over the second half of the schedule."""
    weight_decay: float = Field(0.02, ge=0)
    scale_rate: float = Field(6.0, gt=0)
    """The multiplier of the input scales' learning rate and decay. Higher values suppress weak inputs sooner."""
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    """The weight of the uniform distribution in a classifier's targets."""
    batch_size: int | None = Field(None, ge=2)
    """By default 64 to 512, increasing with the row count, and at least 256 with `precondition`."""
    frequencies: int = Field(16, ge=0)
    """The number of cosines in the periodic embedding of each numeric column, or 0 for no embedding."""
    frequency_scale: float = Field(0.3, gt=0)
    """The standard deviation of the initial frequencies, in cycles per standard deviation of the column."""
    embedding_size: int = Field(8, ge=1)
    """The embedding size of each sparse block, and of each category with over 32 levels."""
    members: int = Field(1, ge=1, le=32)
    """The number of ensemble members, which share all weights but the input scales and the output layer, as in TabM
    (Gorishniy et al., 2025). They divide each batch among them, so only prediction takes longer."""
    precondition: bool = False
    """Whether to train the hidden layers with SOAP (Vyas et al., 2024) instead of AdamW. It suits targets with
    little noise. A layer with over 256 inputs keeps AdamW."""

    def compute_batch_size(self, row_count: float) -> int:
        """Return the batch size for `row_count` training rows, which is a multiple of `members`."""
        thresholds = _PRECONDITIONED_BATCH_THRESHOLDS if self.precondition else _BATCH_THRESHOLDS
        default = max(64 * 2 ** bisect.bisect(thresholds, row_count), _MIN_DEFAULT_ROWS_PER_MEMBER * self.members)
        return self.members * math.ceil(min(self.batch_size or default, max(row_count, 1)) / self.members)

    def is_preconditioned(self, input_size: float) -> bool:
        """Return whether SOAP trains a hidden layer of `input_size` inputs. Its cost is cubic in that size."""
        return self.precondition and input_size <= _MAX_PRECONDITIONED_INPUTS
