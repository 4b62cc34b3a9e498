"""The view for learners and steps that measure distances between rows."""

import numpy as np

from foldwise.features.views.base import View
from foldwise.features.views.matrix import MatrixView
from foldwise.features.views.network import NetworkView
from foldwise.storage.columns import Frame


class DistanceView(View):
    """Produces a dense float32 matrix of robustly scaled numbers, in which no outlier dominates, and one-hot levels."""

    is_cacheable = True
    takes_sparse = False

    def fit(self, frame: Frame) -> None:
        self._numeric_names, self._category_names = frame.names("number", "time"), frame.names("category")
        self._numeric_view, self._category_view = NetworkView(0), MatrixView(takes_sparse=False)
        self._numeric_view.fit(frame.select(self._numeric_names))
        self._category_view.fit(frame.select(self._category_names))

    def apply(self, frame: Frame) -> np.ndarray:
        numbers = self._numeric_view.apply(frame.select(self._numeric_names)).dense
        return np.hstack([numbers, self._category_view.apply(frame.select(self._category_names))])
