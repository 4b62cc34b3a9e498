"""The Forecasts section: the best run's forecasts over the history, and its errors by horizon and by series."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import predict_oof_labels
from foldwise.competition.split import SplitId
from foldwise.config import Settings
from foldwise.models.runs import Run
from foldwise.report.elements import COLORS, Chart, ReportElement, Table
from foldwise.storage.columns import RowIndices, to_index_array

_MAX_HORIZON_BIN_COUNT = 40
_MAX_COMPARED_RUN_COUNT = 4
_MAX_LISTED_SERIES_COUNT = 12
_MAX_PLOTTED_PERIOD_COUNT = 1_500
_MAX_MARKED_POINT_COUNT = 8
_BASELINE_KINDS = ("naive", "seasonal_naive")


def build_forecast_section(competition: Competition, runs: dict[str, Run]) -> Iterator[ReportElement]:
    """Yield the section for the current `runs` of `competition`, best first, if it is a forecast of numbers."""
    if not competition.forecast or competition.target.classes or not runs:
        return
    best_name, *other_names = runs
    best = _RunForecasts(competition, runs[best_name])
    yield best.plot_history("Forecasts: the mean of all series" if competition.forecast.spec.series else "Forecasts")
    baseline_names = [name for name in other_names if runs[name].record.get("kind") in _BASELINE_KINDS][:1]
    compared_names = list(dict.fromkeys([*baseline_names, *other_names]))[: _MAX_COMPARED_RUN_COUNT - 1]
    compared = {name: _RunForecasts(competition, runs[name]) for name in compared_names}
    yield _plot_error_by_horizon(competition, {best_name: best} | compared)
    ranked_series = best.rank_series()
    if len(ranked_series) > 1:
        yield best.build_series_table(ranked_series[:_MAX_LISTED_SERIES_COUNT])
        index, median = competition.forecast.layout.index, len(ranked_series) // 2
        for description, series in {"the worst": ranked_series[0], "a typical": ranked_series[median]}.items():
            yield best.plot_history(f"Forecasts: {description} series, {index.format_series(series)}", series)


class _RunForecasts:
    """The held-out and test forecasts of `run`, in the forecast `competition`."""

    def __init__(self, competition: Competition, run: Run) -> None:
        assert competition.forecast
        self._competition, self._forecast, self._run = competition, competition.forecast, run
        self._oof = run.read_oof(competition)
        self._rows = to_index_array(self._oof.row_indices[0])
        self._y_true = competition.target.values[self._rows]
        self._y_pred = predict_oof_labels(competition, self._oof, competition.metric).values[0]
        self.metadata = competition.get_row_metadata(self._rows)
        self._series = self._forecast.series.read(self._rows)

    def score_rows(self, mask: np.ndarray) -> float:
        """Return the metric on the held-out rows that `mask` selects."""
        metadata = self.metadata.take_rows(np.flatnonzero(mask))
        with np.errstate(all="ignore"):
            return self._competition.metric.compute_score(self._y_true[mask], self._y_pred[mask], metadata)

    def rank_series(self) -> list[int]:
        """Return the scored series, from the greatest share of the loss to the least."""
        order = np.argsort(-self._loss_shares, kind="stable")
        return order[np.bincount(self._series)[order] > 0].tolist()

    def build_series_table(self, ranked_series: list[int]) -> Table:
        """Return a row of errors for each of `ranked_series`."""
        rows: list[Settings] = []
        for series in ranked_series:
            mask = self._series == series
            y_true, y_pred = self._y_true[mask, 0], self._y_pred[mask, self._output_index]
            rows.append(
                {
                    "series": self._forecast.layout.index.format_series(series),
                    "loss %": round(100 * float(self._loss_shares[series]), 1),
                    self._competition.metric.name: _round_significant(self.score_rows(mask)),
                    "mean actual": _round_significant(y_true.mean()),
                    "mean forecast": _round_significant(y_pred.mean()),
                }
            )
        return Table("Error by series", rows, "The series with the greatest share of the held-out loss.")

    def plot_history(self, title: str, series: int | None = None) -> Chart:
        """Plot the first target and its forecasts for `series`, or by default their means over all series."""
        competition, forecast, table = self._competition, self._forecast, self._competition.table
        caption = "Each held-out forecast uses only what was known at its origin. Double-click for the earlier history."
        chart = Chart(title, y_title=competition.target.names[0], caption=caption)
        chart.is_wide = True
        is_labeled = competition.target.labeled_mask
        periods, means = self._average_periods(
            range(table.labeled_row_count), competition.target.values[:, 0], series, is_labeled
        )
        first_origin = forecast.get_layout(SplitId("fold")).origins[slice(None) if series is None else series].min()
        is_shown = periods > min(
            periods[-1] - _MAX_PLOTTED_PERIOD_COUNT, first_origin - 2 * forecast.layout.max_horizon
        )
        self._add_line(chart, "actual", periods[is_shown], means[is_shown], line={"color": "#999", "width": 1})
        for split in competition.folds.splits:
            values = self._y_pred[self._oof.locate_rows(0, split.valid_rows), self._output_index]
            style: Settings = {"line": {"color": COLORS[1], "width": 1.5}, "legendgroup": "folds"}
            is_last = split.fold == competition.folds.fold_count - 1
            self._add_line(
                chart, "held out", *self._average_periods(split.valid_rows, values, series), showlegend=is_last, **style
            )
        if competition.has_test and not competition.is_quick:
            values = self._run.decision_rule.predict_labels(self._run.read_test_predictions())[:, self._output_index]
            line = {"color": COLORS[0], "width": 1.5}
            self._add_line(chart, "test", *self._average_periods(table.test_frame.rows, values, series), line=line)
        first_shown, last_shown = (
            first_origin - 2 * forecast.layout.max_horizon,
            int(forecast.periods.read(slice(None)).max()),
        )
        if first_shown > periods[0]:
            chart.update_layout(xaxis={"range": self._format_periods(np.array([first_shown, last_shown]))})
        return chart

    @property
    def _output_index(self) -> int:
        """The plotted column of the predictions: the first target, or its middle quantile."""
        return len(self._competition.target.quantiles) // 2

    @cached_property
    def _loss_shares(self) -> np.ndarray:
        losses = np.bincount(self._series, self._run.compute_mean_row_losses(self._competition)[1])
        return np.asarray(losses / (losses.sum() or 1))

    def _average_periods(
        self, row_indices: RowIndices, values: np.ndarray, series: int | None, mask: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the periods that `row_indices` have within `mask` and `series`, and the mean of `values` in each."""
        rows, mask = to_index_array(row_indices), np.ones(len(values), bool) if mask is None else mask
        if series is not None:
            mask = mask & (self._forecast.series.read(rows) == series)
        periods = self._forecast.periods.read(rows[mask])
        counts = np.bincount(periods)
        return np.flatnonzero(counts), np.bincount(periods, values[mask])[counts > 0] / counts[counts > 0]

    def _add_line(self, chart: Chart, name: str, periods: np.ndarray, values: np.ndarray, **attributes: object) -> None:
        mode = "lines" if len(periods) > _MAX_MARKED_POINT_COUNT else "lines+markers"
        chart.add_scatter(name, self._format_periods(periods), values, mode, **attributes)

    def _format_periods(self, periods: np.ndarray) -> list[str] | np.ndarray:
        calendar = self._forecast.calendar
        return list(map(calendar.format_period, periods)) if calendar.has_dates else calendar.get_times(periods)


def _plot_error_by_horizon(competition: Competition, forecasts: dict[str, _RunForecasts]) -> Chart:
    horizons = next(iter(forecasts.values())).metadata.horizons
    assert horizons is not None and competition.forecast
    bin_width = int(np.ptp(horizons)) // _MAX_HORIZON_BIN_COUNT + 1
    if bin_width > 1:
        # Whole weeks keep the pattern of the weekdays out of the curve.
        cycle = min(competition.forecast.calendar.frequency.cycles, default=1)
        bin_width += -bin_width % cycle
    bins = (horizons - horizons.min()) // bin_width
    masks = [bins == index for index in np.unique(bins)]
    caption = "The score of the held-out rows at each distance from their origin."
    chart = Chart("Error by horizon", "periods after the origin", competition.metric.name, caption)
    chart.is_wide = True
    for name, run_forecasts in forecasts.items():
        scores = list(map(run_forecasts.score_rows, masks))
        chart.add_scatter(name, [horizons[mask].mean() for mask in masks], scores, "lines+markers", marker={"size": 4})
    return chart


def _round_significant(value: float) -> float:
    return float(f"{value:.4g}")
