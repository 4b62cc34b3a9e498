"""Diagnostics of the best run's out-of-fold predictions: ROC, calibration and confusion, or residuals."""

from collections.abc import Iterator

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import OutOfFoldPredictions, predict_oof_labels
from foldwise.competition.losses import encode_one_hot
from foldwise.competition.metrics import ConfusionMetric, get_builtin_metric
from foldwise.errors import format_names
from foldwise.experiments.leaderboard import compute_per_class_metrics
from foldwise.models.runs import Run
from foldwise.report.elements import COLORS, MAX_SERIES, Chart, Finding, ReportElement, Table
from foldwise.report.numeric_outputs import OUTPUT_PLOTTERS
from foldwise.report.plots import SEQUENTIAL_COLOR_SCALE, add_heatmap, add_histogram
from foldwise.report.sample import select_most_frequent
from foldwise.storage.columns import sample_evenly, to_index_array, to_numpy_index

_CURVE_POINT_COUNT = 150
_MAX_CONFUSION_MATRIX_CLASSES = 25

# The 0/1 labels and the predicted probabilities behind each curve, by legend entry.
_CurveInputs = dict[str, tuple[np.ndarray, np.ndarray]]


def build_prediction_diagnostics(competition: Competition, runs: dict[str, Run]) -> Iterator[ReportElement]:
    """Yield diagnostics of the first of `runs` on `competition`, and the effect of calibration on up to two runs."""
    best_name, best_run = next(iter(runs.items()))
    target, oof = competition.target, best_run.read_oof(competition)
    y_true, y_pred = target.values[to_numpy_index(oof.row_indices[0])], oof.values[0]
    if target.problem_type.predicts_probabilities:
        one_hot = encode_one_hot(y_true, len(target.output_names))
        indices = [index for index in select_most_frequent(one_hot.mean(0), MAX_SERIES) if one_hot[:, index].any()]
        curves = {target.output_names[index]: (one_hot[:, index], y_pred[:, index]) for index in indices}
        yield from _plot_roc_and_precision_recall(curves)
        yield _plot_reliability_diagram("Calibration", curves, "Calibrated probabilities lie on the diagonal.")
        calibrated_names = [name for name, run in runs.items() if "calibrators" in run.record]
        for name in calibrated_names[:2]:
            yield _plot_calibration_effect(competition, name, runs[name])
    elif plot_outputs := OUTPUT_PLOTTERS.get(target.problem_type.name):
        yield plot_outputs(competition, y_true[:, 0], y_pred, competition.get_row_metadata(oof.row_indices[0]))
    else:
        yield from _plot_residuals(competition, y_true[:, 0], y_pred[:, 0])
    if target.classes:
        yield from _build_classification_report(competition, best_name, oof)


def _plot_roc_and_precision_recall(curves: _CurveInputs) -> list[Chart]:
    roc = Chart("ROC", "false positive rate", "true positive rate")
    precision_recall = Chart("Precision and recall", "recall", "precision")
    for color, (name, (y_true, probabilities)) in zip(COLORS, curves.items(), strict=False):
        true_positives, predicted_positives = _count_positives_by_threshold(y_true, probabilities)
        false_positives = predicted_positives - true_positives
        false_positive_rate = false_positives / max(false_positives[-1], 1)
        recall = true_positives / true_positives[-1]
        style: dict = {"showlegend": len(curves) > 1, "line": {"color": color}}
        roc.add_scatter(name, np.append(0, false_positive_rate), np.append(0, recall), **style)
        precision_recall.add_scatter(name, recall, true_positives / predicted_positives, **style)
    roc.add_reference_line()
    precision_recall.update_layout(yaxis={"range": [0, 1.03]})
    return [roc, precision_recall]


def _count_positives_by_threshold(y_true: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the true and the predicted positives at descending thresholds, evenly spaced in recall and in rank."""
    order = np.argsort(-probabilities)
    # A threshold cannot separate tied rows.
    tie_ends = np.flatnonzero(np.diff(probabilities[order], append=-1) != 0)
    true_positives = np.cumsum(y_true[order], dtype=np.int64)[tie_ends]
    recall_indices = np.searchsorted(true_positives, np.linspace(0, true_positives[-1], _CURVE_POINT_COUNT))
    indices = np.union1d(recall_indices, to_index_array(sample_evenly(len(tie_ends), _CURVE_POINT_COUNT)))
    return true_positives[indices], tie_ends[indices] + 1


def _plot_reliability_diagram(title: str, curves: _CurveInputs, caption: str) -> Chart:
    chart = Chart(title, "predicted probability", "observed frequency", caption)
    for name, (y_true, probabilities) in curves.items():
        bins = np.minimum(probabilities * 10, 9).astype(np.intp)
        counts = np.bincount(bins)
        is_plotted = counts >= min(15, counts.max())
        x, y = (np.bincount(bins, values)[is_plotted] / counts[is_plotted] for values in (probabilities, y_true))
        chart.add_scatter(name, x, y, "lines+markers", marker={"size": 5}, showlegend=len(curves) > 1)
    chart.add_reference_line()
    return chart


def _plot_calibration_effect(competition: Competition, name: str, run: Run) -> Chart:
    target, oof = competition.target, run.read_oof(competition)
    uncalibrated = run.read_oof(competition, uncalibrated=True).values[0]
    caption = ""
    if next(iter(run.record["calibrators"].values()))["from_margins"]:
        uncalibrated = target.problem_type.apply_inverse_link(uncalibrated)
        caption = "The uncalibrated decision scores are interpreted as log-odds."
    y_true = encode_one_hot(target.values[to_numpy_index(oof.row_indices[0])], uncalibrated.shape[1]).ravel()
    curves = {"before": (y_true, uncalibrated.ravel()), "after": (y_true, oof.values[0].ravel())}
    return _plot_reliability_diagram(f"Calibration of {name}", curves, caption)


def _build_classification_report(
    competition: Competition, run_name: str, oof: OutOfFoldPredictions
) -> Iterator[ReportElement]:
    target = competition.target
    oof_labels = predict_oof_labels(competition, oof, get_builtin_metric("recall"))
    y_true, y_pred = oof_labels.concatenate_repeats(target.values)
    rows = compute_per_class_metrics(target, y_true, y_pred)
    missed_classes = [row["class"] for row in rows if row["precision"] is None and row["share"] > 0.02]
    if missed_classes and isinstance(competition.metric, ConfusionMetric):
        yield Finding(5, f"{run_name} never predicts {format_names(missed_classes)}.")
    if len(target.names) == 1:
        yield _plot_confusion_matrix(target.classes, y_true[:, 0], y_pred[:, 0])
        rows = [{key: value for key, value in row.items() if key != "target"} for row in rows]
    rows = [{key: round(value, 3) if isinstance(value, float) else value for key, value in row.items()} for row in rows]
    yield Table("By class", rows, is_wide=False)


def _plot_confusion_matrix(classes: list[str], y_true: np.ndarray, y_pred: np.ndarray) -> Chart:
    size = len(classes)
    counts = np.bincount(y_true.astype(np.intp) * size + y_pred, minlength=size**2).reshape(size, size)
    indices = select_most_frequent(counts.sum(1), _MAX_CONFUSION_MATRIX_CLASSES)
    matrix = (counts / np.maximum(counts.sum(1, keepdims=True), 1))[np.ix_(indices, indices)]
    chart = Chart("Confusion", "predicted", "true", "Each row is normalized by the count of its true class.")
    add_heatmap(chart, matrix, [classes[index] for index in indices], colorscale=SEQUENTIAL_COLOR_SCALE, zmin=0, zmax=1)
    return chart


def _plot_residuals(competition: Competition, y_true: np.ndarray, y_pred: np.ndarray) -> list[Chart]:
    metric, target = competition.metric, competition.target
    y_true, y_pred = (metric.to_additive_scale(target.to_label_scale(values)) for values in (y_true, y_pred))
    residuals = y_true - y_pred
    scale = " (log1p)" if metric.uses_log_scale else ""
    caption = "A residual is true minus predicted. A mean away from zero shows bias."
    scatter = Chart(f"Residuals of {target.names[0]}", f"predicted{scale}", f"residual{scale}", caption)
    subset = np.random.default_rng(0).permutation(len(residuals))[:2_000]
    scatter.add_scatter("rows", y_pred[subset], residuals[subset], "markers", marker={"size": 4, "opacity": 0.3})
    bins = np.array_split(np.argsort(y_pred), min(20, 1 + len(residuals) // 30))
    scatter.add_scatter("mean", [y_pred[rows].mean() for rows in bins], [residuals[rows].mean() for rows in bins])
    scatter.add_reference_line([y_pred.min(), y_pred.max()], [0, 0])
    histogram = Chart("Spread of the residuals", f"residual{scale}", "rows")
    add_histogram(histogram, residuals)
    return [scatter, histogram]
