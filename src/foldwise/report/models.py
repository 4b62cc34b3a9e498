"""The Models section: the leaderboard, training times, learning curves and feature importance."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import compute_fold_and_block_scores, replace_nan_with_none
from foldwise.competition.significance import ScoreDifference
from foldwise.config import Settings
from foldwise.engine.catalog import Catalog
from foldwise.errors import format_names
from foldwise.models.baseline import compute_baseline_predictions
from foldwise.models.runs import Run
from foldwise.report.elements import MAX_SERIES, Chart, Finding, ReportElement, Table, format_label
from foldwise.report.plots import plot_ranked_bars
from foldwise.storage.columns import sample_evenly, to_index_array

_MAX_PLOTTED_RUNS = 20
_MAX_LEARNING_CURVE_CHARTS = 3


def load_current_runs(catalog: Catalog) -> dict[str, Run]:
    """Return the current run of each model and ensemble in `catalog`, best first."""
    runs = [(name, run) for name in catalog.names if (run := catalog.find_run(name))]
    return dict(sorted(runs, key=lambda item: catalog.competition.metric.convert_to_error(item[1].score)))


def describe_lead(runs: dict[str, Run]) -> str:
    """Return a sentence on whether the first of `runs`, sorted best first, is significantly ahead of the second."""
    if len(runs) < 2:
        return ""
    (best_name, best_run), (second_name, second_run), *_ = runs.items()
    gap = best_run.compute_score_difference(second_run)
    lead = f"The lead of {best_name} over {second_name}, {abs(gap.value):.2g},"
    if math.isinf(gap.margin):
        return f"{lead} cannot be tested on so few rows."
    if gap.is_clear:
        return f"{lead} is real: sampling noise accounts for at most {gap.margin:.2g}."
    return f"{lead} may be chance: sampling noise accounts for up to {gap.margin:.2g}."


def build_models_section(catalog: Catalog, runs: dict[str, Run]) -> Iterator[ReportElement]:
    """Yield comparisons of `runs`, which is sorted best first, and findings on the other definitions in `catalog`."""
    if error_messages := list(catalog.failures.messages.values()):
        yield Finding(6, f"Some files have errors: {' '.join(error_messages[:2])}")
    if pending_names := [name for name in catalog.names if name not in runs and not catalog.get_failure(name)]:
        remedy = "Run `foldwise blend`, or `foldwise status` for the reason."
        yield Finding(3, f"There is no current run of {format_names(pending_names)}. {remedy}")
    if not runs:
        return
    yield from _summarize_leaderboard(catalog.competition, runs)
    yield _plot_score_against_duration(catalog, runs)
    iterative_names = [name for name, run in runs.items() if (run.directory / "curves.json").exists()]
    for name in iterative_names[:_MAX_LEARNING_CURVE_CHARTS]:
        yield from _plot_learning_curves(name, runs[name])
    for name, run in runs.items():
        if importances := run.record.get("importances"):
            yield plot_ranked_bars(f"Feature importance: {name}", importances, "fraction of total gain")
            break


def _summarize_leaderboard(competition: Competition, runs: dict[str, Run]) -> Iterator[ReportElement]:
    metric = competition.metric
    best_name, best_run = next(iter(runs.items()))
    rows = [_create_leaderboard_row(name, run.record, best_run, metric.name) for name, run in runs.items()]
    rows[0]["verdict"] = "best"
    fold_scores, block_scores = compute_fold_and_block_scores(competition, compute_baseline_predictions(competition))
    baseline_score = float(np.nanmean(fold_scores))
    baseline_record = {"kind": "", "score": baseline_score, "block_scores": replace_nan_with_none(block_scores)}
    baseline = _create_leaderboard_row("(the constant baseline)", baseline_record, best_run, metric.name)
    if metric.convert_to_error(baseline["gap to best"]) < -baseline["gap ±"]:
        baseline["verdict"] = "better"
    caption = f"{describe_lead(runs)} ± is a 95% confidence interval, paired for the gap. Click a heading to sort."
    yield Table("The board", [*rows, baseline], caption.strip())
    if metric.convert_to_error(baseline["gap to best"]) <= baseline["gap ±"] < np.inf:
        yield Finding(8, f"The best run, {best_name}, is not significantly better than a constant prediction.")

    rows = [rows[0], *(row for row in rows[1:_MAX_PLOTTED_RUNS] if row["kind"] != "constant")]
    caption = "A run whose error bar crosses the line is not significantly worse than the best."
    chart = Chart("The best runs", metric.name, caption=f"{caption} The constant baseline is {baseline_score:.5f}.")
    scores = [row[metric.name] for row in rows]
    error_bars = {"type": "data", "array": [row["gap ±"] for row in rows], "thickness": 1.2}
    chart.add_scatter("", scores, range(len(rows)), "markers", hoverinfo="x", error_x=error_bars)
    chart.add_reference_line([best_run.score] * 2, [-0.5, len(rows) - 0.5])
    chart.set_y_categories(row["name"] for row in rows)
    chart.update_layout(showlegend=False, height=max(300, 70 + 20 * len(rows)))
    yield chart


def _create_leaderboard_row(name: str, record: Mapping[str, Any], best_run: Run, metric_name: str) -> Settings:
    score, block_scores = record["score"], record["block_scores"]
    gap = ScoreDifference.from_block_scores(score - best_run.score, block_scores, best_run.record["block_scores"])
    return {
        "name": name,
        "kind": record["kind"],
        metric_name: score,
        "±": ScoreDifference.from_block_scores(score, block_scores, [0.0] * len(block_scores)).margin,
        "gap to best": gap.value,
        "gap ±": gap.margin,
        "verdict": "worse" if gap.is_clear else "tied",
        "seconds": round(record["seconds"], 1) if "seconds" in record else None,
    }


def _plot_score_against_duration(catalog: Catalog, runs: dict[str, Run]) -> Chart:
    runs = {name: run for name, run in runs.items() if catalog.is_model(name) and run.record["kind"] != "constant"}
    durations = {name: max(run.record["seconds"], 0.01) for name, run in runs.items()}
    names_by_kind: dict[str, list[str]] = {}
    for name, run in runs.items():
        kind = run.record["kind"]
        has_color = kind in names_by_kind or len(names_by_kind) < MAX_SERIES - 1
        names_by_kind.setdefault(kind if has_color else "others", []).append(name)
    chart = Chart("Score against time", "seconds", catalog.competition.metric.name)
    for kind, names in names_by_kind.items():
        x, y = [durations[name] for name in names], [runs[name].score for name in names]
        labels = [format_label(name, 60) for name in names]
        chart.add_scatter(kind, x, y, "markers", marker={"size": 9, "opacity": 0.8}, hovertext=labels)
    uses_log_axis = durations and max(durations.values()) > 10 * min(durations.values())
    x_axis = {"type": "log", "dtick": "D2", "tickformat": "~g"} if uses_log_axis else {"rangemode": "tozero"}
    chart.update_layout(xaxis=x_axis, showlegend=True)
    return chart


def _plot_learning_curves(name: str, run: Run) -> Iterator[Chart]:
    curves_by_fit = json.loads((run.directory / "curves.json").read_bytes())
    curves = [head_curves[0] for head_curves in curves_by_fit.values() if head_curves[0]][:5]
    if not curves:
        return
    stopping_rounds = [str(head_rounds[0]) for head_rounds in run.record["rounds"].values()][: len(curves)]
    caption = f"Stopped at rounds {', '.join(stopping_rounds)}. Each fold's round is chosen without that fold."
    # AUC is stored negated, so that lower is always better.
    y_title = "validation AUC" if curves[0][0] < 0 else "validation loss"
    chart = Chart(f"Learning curves: {name}", "round", y_title, caption)
    for fold_number, curve in enumerate(curves, 1):
        rounds = to_index_array(sample_evenly(len(curve), 150))
        chart.add_scatter(f"fold {fold_number}", rounds + 1, np.abs(curve)[rounds])
    yield chart
