"""The values of a model's `target_transform`."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _compute_signed_log(values: np.ndarray) -> np.ndarray:
    logs: np.ndarray = np.copysign(np.log1p(np.abs(values)), values)
    return logs


# Each transform's function and its inverse.
TARGET_TRANSFORMS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "none": (np.asarray, np.asarray),
    "log1p": (np.log1p, np.expm1),
    "signed_log1p": (_compute_signed_log, lambda logs: np.copysign(np.expm1(np.abs(logs)), logs)),
    "sqrt": (np.sqrt, lambda roots: np.square(np.maximum(roots, 0))),
}
# The transforms that are undefined for a negative value.
NONNEGATIVE_TRANSFORMS = ("log1p", "sqrt")
