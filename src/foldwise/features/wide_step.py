"""Built-in steps that may add thousands of numeric columns. They are computed a few at a time, into one file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from foldwise.features.step import Outputs, Step, SupervisedStep
from foldwise.storage.columns import Frame
from foldwise.utils.threads import map_on_cores

T = TypeVar("T")

NamedColumns = Iterator[tuple[str, np.ndarray]]


def iter_columns_on_cores(function: Callable[[T], NamedColumns], items: Sequence[T], row_count: int) -> NamedColumns:
    """Yield the columns of `function(item)` for each of `items`, in order. Each has `row_count` rows."""
    for columns in map_on_cores(lambda item: list(function(item)), items, row_count):
        yield from columns


class WideStep(Step):
    """A step that implements `iter_outputs` in place of `transform`."""

    @property
    def is_wide(self) -> bool:
        """Whether to compute each output for all table rows at once. Otherwise `transform` receives chunks."""
        return True

    def iter_outputs(self, frame: Frame, state: Any) -> NamedColumns:
        """Yield the name and the float values of each output, for `frame` and `state` as `transform` takes them."""
        raise NotImplementedError

    def transform(self, frame: Frame, state: Any) -> Outputs:
        return dict(self.iter_outputs(frame, state))


@dataclass(frozen=True)
class CrossFitPlan:
    """Which labelled rows each row of a frame may be computed from. Every array is int32.

    Attributes:
        fit_rows: The frame's rows that the step was fitted on, in the order of its labels.
        blocks: Pairs of the positions in `fit_rows` to leave out, and the rows to compute without them. Each row of the
            frame that is read is computed once.
    """

    fit_rows: np.ndarray
    blocks: list[tuple[np.ndarray, np.ndarray]]


class WideSupervisedStep(WideStep, SupervisedStep):
    """A supervised step that derives its inner folds' fits from the fit on all training rows, so `fit` runs once."""

    def iter_cross_fitted_outputs(self, frame: Frame, state: Any, plan: CrossFitPlan) -> NamedColumns:
        """Yield what `iter_outputs` does, for a `frame` that has the rows of `state` too, as `plan` prescribes."""
        raise NotImplementedError
