"""The user's objectives and evaluation metrics, in the signatures of LightGBM's and XGBoost's two interfaces."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from foldwise.errors import FoldwiseError

# A function of the predictions and the library's dataset, as `lightgbm.train` and `xgboost.train` take it.
NativeFunction = Callable[[np.ndarray, Any], Any]

_DATASET_PATTERN = r"data|matrix|train|valid|^dval|^dtest|eval|set$|^ds$"
_PREDICTION_PATTERN = r"pred|hat|score|margin|logit|prob|output|^raw|^p$|^z$"
_LABEL_PATTERN = r"true|truth|label|target|actual|^y$|^t$"


def convert_to_native_function(function: Callable) -> NativeFunction:
    """Return `function` in the native signature. It may have scikit-learn's, `(y_true, y_pred[, weight])`."""
    if _has_native_signature(function):
        return function
    parameter_names = list(inspect.signature(function).parameters)[2:]
    weight_name = next((name for name in parameter_names if re.fullmatch(r"w|(sample_)?weights?", name)), None)

    def call_with_labels(predictions: np.ndarray, dataset: Any) -> Any:
        keywords = dict.fromkeys({"group"}.intersection(parameter_names))
        if weight_name:
            # Without weights, XGBoost gives an empty array and LightGBM gives None.
            weights = dataset.get_weight()
            keywords[weight_name] = weights if weights is not None and len(weights) else None
        return function(dataset.get_label(), predictions, **keywords)

    return call_with_labels


class CustomMetric:
    """Converts the result of the user's evaluation metric to a loss.

    Args:
        function: Returns a score, `(name, score)`, `(name, score, is_higher_better)` or a list of such tuples.
        is_maximized: Whether a higher score is better. If neither this nor the result says, it is measured.
        list_index: The element that counts if the result is a list.
    """

    def __init__(self, function: Callable, is_maximized: bool | None, list_index: int) -> None:
        self._name = getattr(function, "__name__", type(function).__name__)
        self._function = convert_to_native_function(function)
        self._is_maximized, self._list_index = is_maximized, list_index

    def compute_loss(self, predictions: np.ndarray, dataset: Any) -> float:
        """Return the score of `predictions` for the library's `dataset`, negated if higher is better."""
        score, is_higher_better = self._compute_score(predictions, dataset)
        if self._is_maximized is None:
            is_declared = is_higher_better is not None
            self._is_maximized = is_higher_better if is_declared else self._detect_direction(predictions, dataset)
        return -score if self._is_maximized else score

    def _compute_score(self, predictions: np.ndarray, dataset: Any) -> tuple[float, bool | None]:
        result = self._function(predictions, dataset)
        result = result[self._list_index] if isinstance(result, list) else result
        if not isinstance(result, tuple):
            return float(result), None
        return float(result[1]), bool(result[2]) if len(result) > 2 else None

    def _detect_direction(self, predictions: np.ndarray, dataset: Any) -> bool:
        """Return whether the labels, shaped like `predictions`, score higher than the labels in a random order."""
        labels = np.array(dataset.get_label())
        if predictions.ndim == 2:
            labels = np.eye(predictions.shape[1])[labels.astype(np.int64)]
        if np.isin(labels, (0, 1)).all():
            # The metric may take the logarithm of a probability.
            labels = np.where(labels, 1 - 1e-6, 1e-6 / max(labels[0].size - 1, 1))
        best_score = self._compute_score(labels, dataset)[0]
        random_score = self._compute_score(np.random.default_rng(0).permutation(labels), dataset)[0]
        if best_score == random_score or np.isnan([best_score, random_score]).any():
            raise FoldwiseError(f"{self._name} does not show whether higher is better. Set params.maximize.")
        return best_score > random_score


def _has_native_signature(function: Callable) -> bool:
    """Return whether `function` takes `(predictions, dataset)`, as opposed to `(y_true, y_pred)`."""
    if "get_label" in getattr(getattr(function, "__code__", None), "co_names", ()):
        return True
    names = [name.lower() for name in inspect.signature(function).parameters]
    first_name, second_name = [*names, "", ""][:2]
    if re.search(_PREDICTION_PATTERN, second_name) or re.search(_LABEL_PATTERN, first_name):
        return bool(re.search(_DATASET_PATTERN, second_name)) and not re.search(_PREDICTION_PATTERN, second_name)
    if re.search(_DATASET_PATTERN, second_name) or (second_name and re.search(_PREDICTION_PATTERN, first_name)):
        return True
    raise FoldwiseError(
        f"the parameters {names} of {getattr(function, '__name__', function)} do not show which is the prediction. "
        "Name them (y_true, y_pred) or (predictions, dataset)."
    )
