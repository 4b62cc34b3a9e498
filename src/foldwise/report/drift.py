"""The Validation section: the folds, and the drift between the training and test rows."""

from collections.abc import Iterator

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.losses import compute_auc
from foldwise.competition.problem_types import Binary
from foldwise.config import Settings
from foldwise.errors import format_names
from foldwise.features.levels import count_levels
from foldwise.models.fitted_model import FitPlan, FittedModel
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.models.learner import Job
from foldwise.models.learners.boost import Boost
from foldwise.models.spec import FitOptions
from foldwise.report.elements import COLORS, Chart, Finding, ReportElement, Table
from foldwise.report.plots import plot_ranked_bars
from foldwise.report.sample import DataSample
from foldwise.scaffold.leak_detection import DRIFT_AUC_THRESHOLD, detect_drift, sample_train_and_test
from foldwise.storage.columns import convert_to_series, mask_to_indices, sample_evenly, to_index_array, to_numpy_index

_MIN_ROWS = 50
_FOLD_CHART_SAMPLE_SIZE = 150


def build_validation_section(sample: DataSample) -> Iterator[ReportElement]:
    """Yield the folds, the target over time and the drift checks for the competition of `sample`."""
    yield _plot_folds(sample.competition)
    for name in sample.train.names("time")[:2]:
        yield from _plot_target_over_time(sample, name)
    # The test rows of a forecast differ from train by design.
    if min(len(sample.train), len(sample.test)) >= _MIN_ROWS and not sample.competition.forecast:
        yield from _run_adversarial_validation(sample.competition)
        yield from _build_drift_table(sample)


def _plot_folds(competition: Competition) -> Chart:
    folds, table = competition.folds, competition.table
    column_name = folds.splitter.spec.column
    row_indices = to_index_array(sample_evenly(table.labeled_row_count, 20_000))
    x_title = "rows in file order"
    if folds.is_temporal or (column_name and table.columns[column_name].role in ("time", "number")):
        values = (
            folds.get_times(row_indices) if folds.is_temporal else table.columns[str(column_name)].read(row_indices)
        )
        row_indices = row_indices[np.argsort(values, kind="stable")]
        x_title = f"rows sorted by {column_name or 'time'}"
    row_indices = row_indices[to_numpy_index(sample_evenly(len(row_indices), _FOLD_CHART_SAMPLE_SIZE))]
    assignment = folds.fold_assignment[0, row_indices]
    fold_indices = np.arange(min(folds.fold_count, 20))[:, None]
    # 0 is unused, 1 is training and 2 is validation.
    usage = np.where(assignment == fold_indices, 2, (assignment < fold_indices) | (not folds.is_temporal))
    if competition.spec.validation.is_external or competition.forecast:
        for fold, split in enumerate(folds.splits[: len(usage)]):
            usage[fold] = np.where(usage[fold] == 2, 2, np.isin(row_indices, to_index_array(split.train_rows)))
    repeats = f", repeat 1 of {folds.repeat_count}" if folds.repeat_count > 1 else ""
    caption = f"Scheme: {folds.splitter.name}{repeats}. Sampled rows are blue for training and orange for validation."
    chart = Chart("The folds", x_title, caption=caption)
    colors = [[0, "#f3f3f3"], [0.5, "#b9d7ea"], [1, COLORS[1]]]
    chart.add_trace("heatmap", z=usage, zmin=0, zmax=2, colorscale=colors, showscale=False, ygap=3, hoverinfo="skip")
    chart.set_y_categories(f"fold {index + 1}" for index in range(len(usage)))
    chart.update_layout(xaxis={"showticklabels": False, "ticks": ""})
    return chart


def _plot_target_over_time(sample: DataSample, column_name: str) -> Iterator[Chart]:
    times = sample.train.values(column_name)
    row_indices = np.flatnonzero(np.isfinite(times))
    if len(row_indices) < _MIN_ROWS:
        return
    # Periods have about equal row counts, and rows with the same time stay in one period.
    _, time_codes = np.unique(times[row_indices], return_inverse=True)
    ranks = (np.cumsum(np.bincount(time_codes)) - 1)[time_codes]
    periods = ranks * min(60, len(row_indices) // 25) // len(row_indices)
    groups = [row_indices[periods == period] for period in np.unique(periods)]
    mean_times = convert_to_series(np.array([times[group].mean() for group in groups]), "time").cast(str).to_list()
    target_means = np.array([sample.y_true[group].mean(0) for group in groups])
    chart = Chart(f"The target over {column_name}", y_title=sample.target_axis_title)
    for name, means in zip(sample.output_names, target_means.T, strict=True):
        chart.add_scatter(name, mean_times, means, showlegend=len(sample.output_names) > 1)
    yield chart


def _run_adversarial_validation(competition: Competition) -> Iterator[ReportElement]:
    """Fit a small boosted model to classify rows as train or test, and report its holdout AUC."""
    frame, is_test = sample_train_and_test(competition)
    frame = frame.select(frame.names("number", "category", "time"))
    if not frame.columns:
        return
    dataset = LabeledFrame(frame.in_memory(), is_test.astype(np.int8)[:, None])
    is_held_out = np.random.default_rng(0).random(len(frame)) < 0.3
    learner = Boost(rounds=40, patience=0, learning_rate=0.2, bins=32)
    plan = FitPlan(learner.model_copy, FitOptions(), Binary(), 1, False, Job("binary", 2, "auc", 0))
    model = FittedModel(plan, dataset.take_rows(mask_to_indices(~is_held_out)))
    holdout = dataset.take_rows(mask_to_indices(is_held_out))
    auc = compute_auc(holdout.y_true, model.predict(holdout.frame))
    title = f"Adversarial validation: AUC {auc:.2f}"
    if auc < 0.6:
        yield Table(title, [], "A classifier can barely separate test from train. 0.5 is random.", is_wide=False)
        return
    importances = model.compute_importances()
    caption = "The feature importance of a classifier that separates test from train. An AUC of 0.5 is random."
    plotted_importances = {name: gain for name, gain in importances.items() if gain > 0.005}
    yield plot_ranked_bars(title, plotted_importances, "fraction of total gain", caption)
    if auc >= DRIFT_AUC_THRESHOLD and competition.folds.splitter.has_independent_rows:
        top_columns = format_names(sorted(importances, key=lambda name: -importances[name])[:2])
        problem = f"Test differs from train (adversarial AUC {auc:.2f}), mostly in {top_columns}."
        yield Finding(8, f"{problem} Random folds do not reflect that: drop the cause, or validate by time or group.")


def _build_drift_table(sample: DataSample) -> Iterator[Table]:
    table = sample.competition.table
    aucs = detect_drift(sample.competition, min_auc=0.0)
    rows = []
    for name in sorted(aucs, key=lambda name: -aucs[name])[:200]:
        row: Settings = {"column": name, "drift AUC": round(aucs[name], 2), "unseen in test %": None}
        if table.features[name].role == "category":
            is_unseen = count_levels(table.labeled_frame, name)[sample.test.values(name)] == 0
            row["unseen in test %"] = round(100 * float(is_unseen.mean()), 1)
        for file_role, frame in (("train", sample.train), ("test", sample.test)):
            row[f"missing in {file_role} %"] = round(100 * frame.series(name).null_count() / len(frame), 1)
        rows.append(row)
    if rows:
        caption = "Drift is the adversarial AUC of the column alone. An unseen category does not occur in train."
        yield Table("Train against test", rows, caption)
