"""The parameter `class_weight`, with scikit-learn's meaning."""

from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.competition.losses import multiply_weights
from foldwise.errors import FoldwiseError, format_names
from foldwise.models.learner import Examples, Job


def apply_class_weights(train: Examples, class_weight: Any, fit_context: Job) -> Examples:
    """Return `train` with each row's weight multiplied by that of its class, as `resolve_class_weights` gives it."""
    if not class_weight:
        return train
    factors = resolve_class_weights("class_weight", class_weight, train.y, fit_context)[train.y]
    return replace(train, weights=multiply_weights(train.weights, factors))


def resolve_class_weights(key: str, value: Any, y: np.ndarray, fit_context: Job) -> np.ndarray:
    """Return the weight of each class of the training labels `y`.

    Args:
        key: The parameter's name, for error messages.
        value: "balanced", a list with a weight for each class, or a table of weights by label or by class index.
        y: The class indices of the training rows.
        fit_context: The head's task and classes.
    """
    if fit_context.is_regression:
        raise FoldwiseError(f"params.{key}: the target has no classes. Remove this parameter.")
    if value == "balanced":
        return len(y) / (fit_context.classes * np.bincount(y, minlength=fit_context.classes))
    codes = dict(fit_context.class_codes) or {str(code): code for code in range(fit_context.classes)}
    if isinstance(value, list) and len(value) == len(codes):
        value = dict(zip(codes, value, strict=True))
    if isinstance(value, dict) and not value.keys() <= codes.keys():
        codes_by_index = {str(index): code for index, code in enumerate(codes.values())}
        codes = codes_by_index if value.keys() <= codes_by_index.keys() else codes
    if not isinstance(value, dict) or not value.keys() <= codes.keys():
        expected = f'"balanced", or a list or table of weights for the classes {format_names(codes)}'
        raise FoldwiseError(f"params.{key}: should be {expected}, not {value!r}.")
    weights = np.ones(fit_context.classes)
    for label, weight in value.items():
        if codes[label] >= 0:
            weights[codes[label]] = weight
    return weights
