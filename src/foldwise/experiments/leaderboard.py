"""The leaderboard: every current run, best first."""

import itertools
import logging
from collections.abc import Sequence

import numpy as np

from foldwise.competition.evaluation import compute_fold_scores, predict_oof_labels, resolve_extra_metric
from foldwise.competition.metrics import get_builtin_metric
from foldwise.competition.target import Target
from foldwise.engine.catalog import Catalog, Row
from foldwise.errors import FoldwiseError, format_names
from foldwise.models.runs import Run
from foldwise.models.score_interval import ScoreIntervalEstimator

logger = logging.getLogger(__name__)

LEADERBOARD_COLUMNS = [
    "name",
    "kind",
    "score",
    "std",
    "test_low",
    "test_high",
    "seconds",
    "tried",
    "tied",
    "metric",
    "key",
]


def build_leaderboard(catalog: Catalog, names: Sequence[str] = (), metric_names: Sequence[str] = ()) -> list[Row]:
    """Rank the runs of `names`, or of all of `catalog`, with a column for each of `metric_names`.

    Only runs that match the current definitions and data are listed, so all of them share the same folds.
    """
    runs = {name: catalog.find_run(name) for name in names or catalog.names}
    if missing_names := [name for name, run in runs.items() if not run]:
        logger.info(f"Omitted from the leaderboard, with no current run: {format_names(missing_names)}.")
    return _rank_runs(catalog, {name: run for name, run in runs.items() if run}, metric_names)


def build_quick_leaderboard(catalog: Catalog) -> list[Row]:
    """Rank the quick screens of `catalog`, which share one fold and are comparable only with each other."""
    quick_catalog = catalog.create_quick_catalog()
    if not catalog.competition.store.get_result_directory("folds", quick_catalog.competition.folds_key).is_dir():
        return []
    valid_names = [name for name in catalog.model_names if not catalog.get_failure(name)]
    return _rank_runs(quick_catalog, {name: run for name in valid_names if (run := quick_catalog.find_run(name))}, ())


def build_per_class_leaderboard(catalog: Catalog) -> list[Row]:
    """Return the out-of-fold precision and recall of each current run of `catalog` for each class, best run first."""
    competition, target = catalog.competition, catalog.competition.target
    if not target.classes:
        raise FoldwiseError(f"A {target.problem_type.name} target has no classes, so it has no precision or recall.")
    rows = []
    for name in (row["name"] for row in build_leaderboard(catalog)):
        run = catalog.find_run(name)
        assert run
        labels = predict_oof_labels(competition, run.read_oof(competition), get_builtin_metric("recall"))
        y_true, y_pred = labels.concatenate_repeats(target.values)
        rows += [{"name": name} | row for row in compute_per_class_metrics(target, y_true, y_pred)]
    return rows


def compute_per_class_metrics(target: Target, y_true: np.ndarray, y_pred: np.ndarray) -> list[Row]:
    """Return the frequency, precision and recall of each class of `target`.

    `y_true` and `y_pred` hold class indices, one column for each target. A class that is never predicted has a
    precision of None.
    """
    rows = []
    for (column, name), (class_index, label) in itertools.product(enumerate(target.names), enumerate(target.classes)):
        actual, predicted = y_true[:, column] == class_index, y_pred[:, column] == class_index
        precision = float(actual[predicted].mean()) if predicted.any() else None
        recall = float(predicted[actual].mean()) if actual.any() else None
        row = {"target": name, "class": label, "share": float(actual.mean()), "precision": precision, "recall": recall}
        rows.append(row)
    return rows


def _rank_runs(catalog: Catalog, runs: dict[str, Run], metric_names: Sequence[str]) -> list[Row]:
    """Return a row for each run, best first. `tied` marks the best run and those not significantly worse."""
    competition, rows = catalog.competition, []
    names = sorted(runs, key=lambda name: competition.metric.convert_to_error(runs[name].score))
    estimator = ScoreIntervalEstimator(competition)
    for name in names:
        run = runs[name]
        candidate_count = catalog.get_cached_model(name).spec.tried if catalog.is_model(name) else 0
        is_tied = not run.compute_score_difference(runs[names[0]]).is_clear
        record = run.record | {"name": name, "tried": candidate_count, "tied": is_tied, "key": run.key}
        interval = estimator.estimate_interval(run)
        record |= {"test_low": interval and interval.low, "test_high": interval and interval.high}
        row = {column: record[column] for column in LEADERBOARD_COLUMNS}
        for metric in (resolve_extra_metric(competition, metric_name) for metric_name in metric_names):
            row[metric.name] = float(np.nanmean(compute_fold_scores(competition, run.read_oof(competition), metric)))
        rows.append(row)
    return rows
