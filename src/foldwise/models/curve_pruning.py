"""Stopping a trial's boosted fit once its loss curve is not expected to reach the loss that the trial needs."""

import math
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass

_MIN_ROUND_COUNT = 16
# In rounds times the learning rate: where pruning begins, and the point to which a curve is extrapolated.
_MIN_STEP_SIZE, _HORIZON_STEP_SIZE = 1, 250
# The mean gain of each remaining doubling of the rounds, relative to that of the last doubling.
_GAIN_RATIO = 0.5


@dataclass
class LossThreshold:
    """The highest loss with which a trial continues. It falls as earlier trials report their losses.

    A fit on a thread sees it fall, and a fit in another process has a copy. A higher value only stops a fit later.
    """

    value: float = math.inf


class CurvePruner:
    """Extrapolates the curve of one fit with `learning_rate`, optimistically, and compares it with `threshold`.

    The extrapolation is linear in the logarithm of the rounds. A comparison with other trials at the same round would
    prune small trees, which learn slowly and often end best.
    """

    def __init__(self, threshold: LossThreshold, learning_rate: float) -> None:
        self._threshold, self._learning_rate = threshold, learning_rate
        self._best_losses: list[float] = []

    def should_prune(self, loss: float) -> bool:
        """Record the latest round's `loss`, and return whether the curve is expected to stay above the threshold."""
        best_losses = self._best_losses
        best_losses.append(min(best_losses[-1], loss) if best_losses else loss)
        round_count = len(best_losses)
        step_size = round_count * self._learning_rate
        if best_losses[-1] <= self._threshold.value or round_count < _MIN_ROUND_COUNT or step_size < _MIN_STEP_SIZE:
            return False
        quarter, half, latest = best_losses[round_count // 4 - 1], best_losses[round_count // 2 - 1], best_losses[-1]
        gain = half - latest
        remaining_gain = gain * max(_GAIN_RATIO * math.log2(_HORIZON_STEP_SIZE / step_size), 1)
        # While the gain of a doubling still grows, it bounds nothing.
        return gain <= quarter - half and latest - remaining_gain > self._threshold.value


_pruner_factory: ContextVar[Callable[[], CurvePruner] | None] = ContextVar("pruner_factory", default=None)


def find_pruned_loss(curve: Iterable[float], learning_rate: float, threshold: float) -> float | None:
    """Return the lowest loss of `curve` up to where `threshold` prunes a fit with `learning_rate`, if it does."""
    pruner, losses = CurvePruner(LossThreshold(threshold), learning_rate), []
    for loss in curve:
        losses.append(loss)
        if pruner.should_prune(loss):
            return min(losses)
    return None


def set_pruner_factory(create_pruner: Callable[[], CurvePruner] | None) -> None:
    """Make early stopping in the current context use the result of `create_pruner`, or no pruner if it is None."""
    _pruner_factory.set(create_pruner)


def create_curve_pruner() -> CurvePruner | None:
    """Return a pruner for a fit in the current context, if that may be pruned."""
    return create_pruner() if (create_pruner := _pruner_factory.get()) else None
