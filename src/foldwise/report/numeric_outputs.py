"""Diagnostics of predictions that are not estimates of the target: ranking scores, risks and quantiles."""

from collections.abc import Callable

import numpy as np
import polars as pl

from foldwise.competition.competition import Competition
from foldwise.competition.row_metadata import RowMetadata
from foldwise.competition.target_encoders import KaplanMeierEncoder
from foldwise.report.elements import Chart

_MAX_POSITIONS = 20
_RISK_GROUP_NAMES = ("lowest risk", "second", "third", "highest risk")
_TIME_POINT_COUNT = 100


def _plot_relevance_by_position(_: Competition, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata) -> Chart:
    rows = pl.DataFrame({"query": metadata.queries, "relevance": y_true, "predicted": y_pred[:, 0]})
    caption = "The mean relevance at each position of a query, in the predicted and in the ideal order."
    chart = Chart("Relevance by position", "position", "mean relevance", caption)
    for name, column in {"predicted": "predicted", "ideal": "relevance"}.items():
        # Ties are broken at random, so that the order of the file does not help.
        position = pl.col(column).rank("random", descending=True, seed=0).over("query")
        means = rows.group_by(position.alias("position")).agg(pl.col("relevance").mean())
        means = means.sort("position").head(_MAX_POSITIONS)
        chart.add_scatter(name, means["position"].to_numpy(), means["relevance"].to_numpy(), "lines+markers")
    return chart


def _plot_survival_by_risk(_: Competition, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata) -> Chart:
    caption = "Kaplan-Meier curves for the quartiles of predicted risk. A good model keeps them far apart."
    chart = Chart("Survival by predicted risk", "time", "fraction without an event", caption)
    groups = np.array_split(np.argsort(y_pred[:, 0]), len(_RISK_GROUP_NAMES))
    for name, rows in zip(_RISK_GROUP_NAMES, groups, strict=True):
        if len(rows):
            times = np.linspace(0, y_true[rows].max(), _TIME_POINT_COUNT)
            survival = KaplanMeierEncoder(y_true[rows], metadata.take_rows(rows)).compute_survival(times)
            chart.add_scatter(name, times, survival, line={"shape": "hv"})
    return chart


def _plot_quantile_coverage(competition: Competition, y_true: np.ndarray, y_pred: np.ndarray, _: RowMetadata) -> Chart:
    caption = "The fraction of targets at or below each predicted quantile. Calibrated quantiles lie on the diagonal."
    chart = Chart("Coverage of the quantiles", "quantile", "observed fraction", caption)
    coverage = (y_true[:, None] <= y_pred).mean(axis=0)
    chart.add_scatter("", competition.metric.quantiles, coverage, "markers", marker={"size": 9}, showlegend=False)
    chart.add_reference_line()
    return chart


OUTPUT_PLOTTERS: dict[str, Callable[[Competition, np.ndarray, np.ndarray, RowMetadata], Chart]] = {
    "ranking": _plot_relevance_by_position,
    "survival": _plot_survival_by_risk,
    "quantile": _plot_quantile_coverage,
}
"""By problem type, a function of the competition, the 1-D target, the predictions and the rows' metadata."""
