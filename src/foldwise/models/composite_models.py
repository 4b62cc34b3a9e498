"""Fitted models that wrap other fitted models. A stack stores these."""

from dataclasses import dataclass

import numpy as np

from foldwise.competition.losses import compute_weighted_median
from foldwise.models.calibration import Calibrator
from foldwise.models.fitted_model import FittedModel
from foldwise.storage.columns import Frame


@dataclass
class CalibratedModel:
    """A fitted model followed by its calibrator, if it has one."""

    _model: FittedModel
    _calibrator: Calibrator | None

    def predict(self, frame: Frame) -> np.ndarray:
        """Return predictions for `frame`, with shape (rows, outputs)."""
        predictions = self._model.predict(frame)
        return self._calibrator.calibrate_predictions(predictions) if self._calibrator else predictions


@dataclass
class AveragedModel:
    """Several models whose predictions are combined by `average_predictions`."""

    _models: list[CalibratedModel]
    _uses_log_scale: bool
    _uses_median: bool = False

    def predict(self, frame: Frame) -> np.ndarray:
        """Return predictions for `frame`, with shape (rows, outputs)."""
        predictions = [model.predict(frame) for model in self._models]
        return average_predictions(predictions, self._uses_log_scale, self._uses_median)


def average_predictions(predictions: list[np.ndarray], uses_log_scale: bool, uses_median: bool = False) -> np.ndarray:
    """Return the mean of `predictions`, taken as log1p values if `uses_log_scale`, or their median if `uses_median`."""
    if len(predictions) == 1:
        return predictions[0]
    if uses_median:
        return compute_weighted_median(np.array(predictions))
    if uses_log_scale:
        return np.expm1(np.maximum(np.mean(np.log1p(predictions), axis=0), 0))
    return np.mean(predictions, axis=0)
