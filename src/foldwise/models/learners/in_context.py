"""The predictor of an in-context estimator, which predicts from training rows with weights that never change."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from foldwise.config import Settings
from foldwise.errors import FoldwiseError
from foldwise.models.learner import Examples, Job
from foldwise.models.learners.context_selection import select_context_columns, select_context_rows

# Each batch encodes the context again, so a batch has at least as many rows as the context.
MIN_BATCH_ROW_COUNT = 5_000


@dataclass(frozen=True)
class ContextLimits:
    """The most rows, columns and classes that an estimator takes. None is no limit."""

    row_count: int | None = None
    column_count: int | None = None
    class_count: int | None = None


class InContextPredictor:
    """Stores the context. It creates and fits the estimator on first use, so no weights are ever pickled.

    Args:
        create_estimator: Returns an unfitted estimator with scikit-learn's interface. It is pickled.
        train: The training rows, whose `x` is a pandas frame or a dense matrix.
        fit_context: The task and the seed.
        limits: The size of the context.
        predict_arguments: Further arguments for a regressor's `predict`.
    """

    def __init__(
        self,
        create_estimator: Callable[[], Any],
        train: Examples,
        fit_context: Job,
        limits: ContextLimits,
        predict_arguments: Settings | None = None,
    ) -> None:
        if train.weights is not None:
            raise FoldwiseError("an in-context estimator takes no row weights, but the competition sets `weight`.")
        self._create_estimator, self._predict_arguments = create_estimator, predict_arguments or {}
        self._task, is_regression = fit_context.task, fit_context.is_regression
        y = train.y if is_regression else train.y.astype(np.int64)
        rows = select_context_rows(y, limits.row_count or len(y), fit_context)
        x, self._y = train.x.take(rows, axis=0), y[rows]
        self._columns = select_context_columns(x, self._y, limits.column_count or x.shape[1], is_regression)
        self._x = x.take(self._columns, axis=1)
        if not is_regression:
            self._class_groups = _group_classes(len(np.bincount(y)), limits.class_count)
            # By Bayes' rule, this undoes the change in the classes' frequencies.
            self._prior_ratios = np.bincount(y) / np.bincount(self._y)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_estimators"}

    def predict(self, x: Any) -> np.ndarray:
        batch_count = math.ceil(len(x) / max(len(self._y), MIN_BATCH_ROW_COUNT))
        x, batches = x.take(self._columns, axis=1), np.array_split(np.arange(len(x)), batch_count)
        return np.concatenate([self._predict_batch(x.take(rows, axis=0)) for rows in batches])

    @cached_property
    def _estimators(self) -> list[Any]:
        if self._task == "regression":
            targets = [self._y]
        else:
            # The classes outside a group share the last label.
            targets = [
                np.where(np.isin(self._y, group), self._y - group.start, len(group)) for group in self._class_groups
            ]
        estimators = [self._create_estimator() for _ in targets]
        for estimator, y in zip(estimators, targets, strict=True):
            estimator.fit(self._x.copy(), y)
        return estimators

    def _predict_batch(self, x: Any) -> np.ndarray:
        if self._task == "regression":
            return np.asarray(self._estimators[0].predict(x, **self._predict_arguments), np.float64).reshape(len(x))
        pairs = zip(self._estimators, self._class_groups, strict=True)
        odds = np.hstack([np.asarray(estimator.predict_proba(x))[:, : len(group)] for estimator, group in pairs])
        odds = np.maximum(odds * self._prior_ratios, 1e-30)
        probabilities = odds / odds.sum(axis=1, keepdims=True)
        return probabilities[:, 1] if self._task == "binary" else probabilities


def _group_classes(class_count: int, max_class_count: int | None) -> list[range]:
    """Divide `class_count` classes into the fewest groups that stay within `max_class_count` beside one other class."""
    if not max_class_count or class_count <= max_class_count:
        return [range(class_count)]
    group_count = math.ceil(class_count / (max_class_count - 1))
    bounds = [index * class_count // group_count for index in range(group_count + 1)]
    return list(itertools.starmap(range, itertools.pairwise(bounds)))
