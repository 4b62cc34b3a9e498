"""Metrics. Defining a `Metric` subclass with a `name` in this package makes it available to `competition.toml`."""

from foldwise.competition.metrics import correlation, labels, probabilities, ranking, regression, scaled, survival
from foldwise.competition.metrics.base import METRICS, Metric, MetricContext
from foldwise.competition.metrics.custom import CustomMetric, CustomMetricSpec
from foldwise.competition.metrics.labels import ConfusionMetric
from foldwise.competition.metrics.lookup import get_builtin_metric, resolve_metric

__all__ = [
    "METRICS",
    "ConfusionMetric",
    "CustomMetric",
    "CustomMetricSpec",
    "Metric",
    "MetricContext",
    "correlation",
    "get_builtin_metric",
    "labels",
    "probabilities",
    "ranking",
    "regression",
    "resolve_metric",
    "scaled",
    "survival",
]
