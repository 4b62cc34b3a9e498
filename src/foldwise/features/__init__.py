"""Feature engineering: recipes, their steps, and the views that convert columns into a learner's input."""

from foldwise.features.forecast.feature import Feature
from foldwise.features.forecast.step import ForecastStep
from foldwise.features.step import FittedStep, HistoryStep, Labels, Step, SupervisedStep, coded
from foldwise.storage.columns import Frame

__all__ = ["Feature", "FittedStep", "ForecastStep", "Frame", "HistoryStep", "Labels", "Step", "SupervisedStep", "coded"]
