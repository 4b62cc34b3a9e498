"""Error analysis of the best run: its worst slices and rows, and the words that move its predictions."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from foldwise.competition.competition import Competition
from foldwise.competition.target import Target
from foldwise.features.slices import iter_slices, select_slice_columns
from foldwise.models.runs import Run
from foldwise.report.elements import Chart, ReportElement, Table
from foldwise.report.plots import plot_ranked_bars
from foldwise.report.sample import DataSample
from foldwise.storage.columns import Frame, sample_evenly, to_numpy_index

_MAX_SLICE_CELLS = 5_000_000
_MAX_DISPLAYED_ITEMS = 12
_MAX_TEXT_ROWS = 20_000


def build_error_analysis(sample: DataSample, run: Run) -> Iterator[ReportElement]:
    """Yield the error analysis of `run`, which was fitted on the competition of `sample`."""
    competition = sample.competition
    row_indices, losses = run.compute_mean_row_losses(competition)
    subset = to_numpy_index(sample_evenly(len(row_indices), _MAX_SLICE_CELLS // len(competition.table.features)))
    yield from _build_worst_slices_table(competition, row_indices[subset], losses[subset])
    # A query's rows share one loss, so none of them stands out.
    if competition.spec.query is None:
        yield _build_worst_rows_table(sample, run)
    if text_columns := sample.train.names("text"):
        yield from _plot_top_words(competition, run, text_columns[0])


def _build_worst_slices_table(competition: Competition, row_indices: np.ndarray, losses: np.ndarray) -> Iterator[Table]:
    mean_loss = losses.mean() or 1
    ranked_rows = []
    for name, mask in iter_slices(select_slice_columns(competition, row_indices, losses)):
        row_count = np.count_nonzero(mask)
        if 20 <= row_count < len(row_indices):
            loss_ratio = float(losses[mask].mean() / mean_loss)
            row = {"slice": name, "rows %": round(100 * row_count / len(row_indices), 1), "loss": round(loss_ratio, 2)}
            # A z-score, if the losses' standard deviation is about their mean.
            ranked_rows.append(((loss_ratio - 1) * np.sqrt(row_count), row))
    ranked_rows.sort(key=lambda item: -item[0])
    if rows := [row for z_score, row in ranked_rows[:_MAX_DISPLAYED_ITEMS] if z_score > 2]:
        caption = "Loss is a multiple of the overall mean loss. The most significant slices come first."
        yield Table("The worst slices", rows, caption, is_wide=False)


def _build_worst_rows_table(sample: DataSample, run: Run) -> Table:
    competition, target, metric = sample.competition, sample.competition.target, sample.competition.metric
    row_indices, mean_predictions = _average_repeats(competition, run)
    metadata = competition.get_row_metadata(row_indices)
    losses = metric.compute_row_losses(target.values[row_indices], mean_predictions, metadata)
    order = np.argsort(-losses, kind="stable")[:_MAX_DISPLAYED_ITEMS]
    worst_rows = row_indices[order]
    y_true, y_pred = target.values[worst_rows], metric.from_additive_scale(mean_predictions[order])
    ids = competition.load_ids("train").gather(worst_rows)
    column_names = [*sample.train.names("text")[:1], *sample.explained_variance_ratios][:5]
    features = Frame(competition.table.features, worst_rows).select(column_names).to_polars().cast(pl.String)
    rows = []
    for index, cells in enumerate(features.to_dicts()):
        # A trailing space keeps the user's column names from colliding with "true", "predicted" and "loss".
        row = {
            f"{ids.name} ": ids[index],
            "true": ", ".join(target.classes[value] if target.classes else f"{value:.5g}" for value in y_true[index]),
            "predicted": _format_prediction(target, y_pred[index]),
            "loss": round(float(losses[order[index]]), 3),
        }
        rows.append(row | {f"{name} ": re.sub(r"\.0+$", "", text or "")[:160] for name, text in cells.items()})
    caption = "The rows whose out-of-fold prediction, averaged over the repeats, has the highest loss."
    return Table("The worst rows", rows, f"{caption} Check them for label errors.")


def _average_repeats(competition: Competition, run: Run) -> tuple[np.ndarray, np.ndarray]:
    """Return the scored rows, and each one's mean prediction by `run` on the metric's additive scale."""
    oof = run.read_oof(competition)
    totals = np.zeros((competition.table.labeled_row_count, oof.values[0].shape[1]))
    counts = np.zeros(len(totals))
    for rows, predictions in zip(oof.row_indices, oof.values, strict=True):
        totals[to_numpy_index(rows)] += competition.metric.to_additive_scale(predictions)
        counts[to_numpy_index(rows)] += 1
    row_indices = np.flatnonzero(counts)
    return row_indices, totals[row_indices] / counts[row_indices, None]


def _format_prediction(target: Target, outputs: np.ndarray) -> str:
    if target.problem_type.has_class_outputs:
        return f"{target.classes[outputs.argmax()]} ({outputs.max():.0%})"
    return ", ".join(f"{value:.4g}" for value in target.to_label_scale(outputs))


def _plot_top_words(competition: Competition, run: Run, column_name: str) -> Iterator[Chart]:
    """Plot the words whose rows have the highest mean prediction, discounting words that occur in few rows."""
    oof, target = run.read_oof(competition), competition.target
    subset = sample_evenly(len(oof.row_indices[0]), _MAX_TEXT_ROWS)
    texts = Frame(competition.table.features, oof.row_indices[0]).take(subset).series(column_name)
    word_lists = texts.str.to_lowercase().str.extract_all(r"\w+").list.unique()
    words = word_lists.to_frame("word").with_row_index().explode("word").drop_nulls()
    y_pred = competition.metric.to_additive_scale(oof.values[0][to_numpy_index(subset)])
    outputs = dict(zip(target.output_names[:6], y_pred.T, strict=False))
    if len(outputs) == 1:
        low, high = "a lower value", "a higher value"
        if target.problem_type.predicts_probabilities:
            low, high = target.classes
        outputs = {high: y_pred[:, 0], low: -y_pred[:, 0]}
    for name, values in outputs.items():
        occurrences = words.with_columns(lift=(values - values.mean())[words["index"].to_numpy()])
        lifts = occurrences.group_by("word").agg(pl.col("lift").mean(), pl.len()).filter(pl.col("len") >= 5)
        strength = pl.col("lift") * pl.col("len").clip(0, 200).sqrt()
        top_words = lifts.sort(-strength, "word").head(_MAX_DISPLAYED_ITEMS)
        if len(top_words):
            caption = f"The mean prediction of rows with the word in {column_name}, minus the overall mean."
            yield plot_ranked_bars(f"Top words for {name}", dict(top_words["word", "lift"].rows()), "lift", caption)
