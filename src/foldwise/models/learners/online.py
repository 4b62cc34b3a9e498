"""The base class of the learners that stream hashed rows."""

from collections.abc import Iterator
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from foldwise.features.steps.crosses import ColumnSets
from foldwise.features.views import HashedView, View
from foldwise.features.views.hashed import HashedChunk
from foldwise.models.learner import Examples, Job, Learner, Tasks
from foldwise.models.resource_estimates import DataShape
from foldwise.storage.columns import Frame


class OnlineLearner(Learner):
    """A binary classifier that reads one chunk of hashed rows at a time."""

    passes: int = Field(1, ge=1)
    """The number of epochs."""
    bits: int = Field(24, ge=4, le=30)
    """The size of the hash table is 2^bits. Crosses share weights, and so do values once they outnumber the slots."""
    crosses: ColumnSets | Literal["all"] = []
    """Feature crosses that are hashed on the fly, such as `[["a", "b"]]`, or "all" for every pair."""

    libraries = ("numba",)
    heeds_deadline = True
    tasks: ClassVar[Tasks] = ("binary",)

    def view(self, frame: Frame) -> View:
        return HashedView(self.bits, self.crosses)

    def estimate_memory(self, shape: DataShape) -> float:
        return shape.estimate_streaming_memory()

    def estimate_parallel_fraction(self, shape: DataShape) -> float:
        # Each row's update reads the weights that the previous row wrote.
        return 0.0


def iterate_training_chunks(
    train: Examples, fit_context: Job, epoch_count: int
) -> Iterator[tuple[HashedChunk, np.ndarray, np.ndarray]]:
    """Yield each chunk of `train` with its labels and sample weights, for `epoch_count` epochs.

    The rows are reshuffled for each epoch, unless `fit_context.in_time_order` is set.
    """
    rng = None if fit_context.in_time_order else np.random.default_rng(fit_context.seed)
    for _ in range(epoch_count):
        for row_indices, chunk in train.x.chunks(rng):
            fit_context.check_deadline()
            labels = train.y[row_indices].astype(np.float32)
            yield chunk, labels, np.ones_like(labels) if train.weights is None else train.weights[row_indices]
