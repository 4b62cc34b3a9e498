"""Checking that imported test predictions are on the scale of their out-of-fold predictions.

Test rows may differ from training rows, so a different distribution alone is accepted. It is rejected if a common
transform makes the two agree, or if the two differ by an order of magnitude.
"""

import numpy as np

from foldwise.errors import FoldwiseError
from foldwise.utils.activations import compute_sigmoid

_MIN_DISTANCE = 0.3
# The coefficient of the Kolmogorov-Smirnov test's critical value at the 1% level.
_CRITICAL_COEFFICIENT = 1.63
_MIN_SCALE_FACTOR = 1.8
_MIN_MAGNITUDE_RATIO = 10
_MAX_VALUE_COUNT = 20_000
_MIN_CONSTANT_ROW_COUNT = 10


def validate_test_scale(oof: np.ndarray, test: np.ndarray, names: list[str], may_trend: bool, source: str) -> None:
    """Raise if a column of `test` is on another scale than the same column of `oof`.

    Args:
        oof: The out-of-fold predictions, with shape (rows, outputs).
        test: The test predictions.
        names: The name of each output.
        may_trend: Whether the test rows come later, so that the target's level may have changed by a factor.
        source: The name of the test predictions, for the error message.
    """
    for name, oof_column, test_column in zip(names, oof.T, test.T, strict=True):
        expected, actual = _select_sorted_values(oof_column), _select_sorted_values(test_column)
        if cause := _describe_scale(expected, actual, may_trend):
            raise FoldwiseError(
                f"In {source}, the predictions for {name!r} are on another scale than the out-of-fold ones: they range "
                f"from {actual[0]:.4g} to {actual[-1]:.4g}, against {expected[0]:.4g} to {expected[-1]:.4g}, and look "
                f"like {cause}. Apply the same transform to both."
            )


def _select_sorted_values(values: np.ndarray) -> np.ndarray:
    return np.sort(values.astype(np.float64))[:: len(values) // _MAX_VALUE_COUNT + 1]


def _describe_scale(oof: np.ndarray, test: np.ndarray, may_trend: bool) -> str | None:
    """Return what the sorted `test` looks like, if it is not on the scale of the sorted `oof`."""
    distance = _compute_ks_distance(oof, test)
    critical_distance = _CRITICAL_COEFFICIENT * np.sqrt(1 / len(oof) + 1 / len(test))
    if distance > critical_distance and _are_ranks(test):
        return "ranks"
    # Clipping or thresholding may rightly leave one value, but it ties many out-of-fold rows too.
    if len(test) >= _MIN_CONSTANT_ROW_COUNT and test[0] == test[-1] and _has_few_ties(oof):
        return "a constant"
    if distance < _MIN_DISTANCE:
        return None
    with np.errstate(all="ignore"):
        factor = np.abs(test).mean() / np.abs(oof).mean()
        ratio = max(factor, 1 / factor)
        candidates = [
            ("logarithms", np.expm1(test)),
            ("logarithms", np.exp(test)),
            ("exponentials", np.log1p(test)),
            ("exponentials", np.log(test)),
            ("logits", compute_sigmoid(test)),
            ("complements", 1 - test),
            ("negations", -test),
        ]
        if abs(test.mean()) < 0.25 * test.std() < abs(oof.mean()):
            candidates.append(("standardized values", (test - test.mean()) / test.std() * oof.std() + oof.mean()))
        if ratio > (_MIN_MAGNITUDE_RATIO if may_trend else _MIN_SCALE_FACTOR):
            candidates.append((f"{factor:.3g} times as much", test / factor))
    for description, values in candidates:
        new_distance = _compute_ks_distance(oof, np.sort(values)) if np.isfinite(values).all() else 1
        if new_distance < distance / 3 and distance - new_distance > critical_distance:
            return description
    is_disjoint = test[-1] < oof[0] or test[0] > oof[-1]
    return "another unit" if is_disjoint and ratio > _MIN_MAGNITUDE_RATIO else None


def _has_few_ties(values: np.ndarray) -> bool:
    return len(np.unique(values)) > len(values) / 2


def _are_ranks(values: np.ndarray) -> bool:
    """Return whether the sorted `values` are evenly spaced."""
    even_values = np.linspace(values[0], values[-1], len(values))
    return bool(np.abs(values - even_values).max() < 0.002 * (values[-1] - values[0]) and values[0] <= 1)


def _compute_ks_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the largest difference between the empirical distribution functions of two sorted samples."""
    points = np.concatenate([first, second])
    first_cdf, second_cdf = (np.searchsorted(values, points, "right") / len(values) for values in (first, second))
    return float(np.abs(first_cdf - second_cdf).max())
