"""Which stored scores release 0.1.0 computed with a wrong definition of the metric."""

import json
from pathlib import Path

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import compute_fold_and_block_scores, replace_nan_with_none
from foldwise.competition.metrics.labels import QuadraticWeightedKappa
from foldwise.models.runs import Run
from foldwise.storage.columns import to_numpy_index
from foldwise.storage.keys import compute_key

_CORRECTED_METRICS = ("f1", "precision", "recall", "qwk")
_SCORES_FILE_NAME = "scores.json"


def has_wrong_scores(run: Run, competition: Competition) -> bool:
    """Return whether the corrected metric of `competition` changes a fold's score of `run`, which outdates it."""
    if not (scores := _load_corrected_scores(run, competition)):
        return False
    stored, corrected = (np.array(source["fold_scores"], np.float64) for source in (run.record, scores))
    return not np.allclose(stored, corrected, equal_nan=True)


def correct_block_scores(run: Run, competition: Competition) -> None:
    """Give the loaded record of `run` the block scores of the corrected metric of `competition`.

    They affect only confidence intervals, so a run whose fold scores were right needs no new fit.
    """
    if scores := _load_corrected_scores(run, competition):
        run.record["block_scores"] = scores["block_scores"]


def _load_corrected_scores(run: Run, competition: Competition) -> dict[str, list[float | None]]:
    """Return the fold and block scores of `run`, or nothing if no correction can affect them."""
    metric = competition.metric
    if metric.user_code or metric.name not in _CORRECTED_METRICS:
        return {}
    # Only a later release records this field of the decision rule.
    if "levels" in run.record["decision"] or len(run.record["target"]["classes"]) <= 2:
        return {}

    def write_scores(directory: Path) -> None:
        scores = {}
        if _can_scores_differ(competition):
            # With the release's splits for the decision rule, only the metric's definition can change a score.
            oof, rule_splits = run.read_oof(competition), list(competition.folds.create_oof_splits())
            fold_scores, block_scores = compute_fold_and_block_scores(competition, oof, rule_splits)
            scores["fold_scores"] = replace_nan_with_none(fold_scores)
            scores["block_scores"] = replace_nan_with_none(block_scores)
        (directory / _SCORES_FILE_NAME).write_text(json.dumps(scores), "utf-8")

    # The cache spares a command with nothing to do from reading labels and predictions.
    directory = competition.store.get_or_create_cache_entry("verdicts", compute_key(run.key, "scores"), write_scores)
    return json.loads((directory / _SCORES_FILE_NAME).read_bytes())


def _can_scores_differ(competition: Competition) -> bool:
    metric, target, folds = competition.metric, competition.target, competition.folds
    if isinstance(metric, QuadraticWeightedKappa):
        return metric.bind_classes(target.classes).get_uneven_ratings() is not None
    # Rows that held, and were predicted as, only the first two classes were scored as a binary target.
    row_sets = [split.valid_rows for split in folds.splits]
    row_sets += [block for blocks in folds.iter_interval_blocks(is_stratified=False) for block in blocks]
    return any(len(rows) and target.values[to_numpy_index(rows)].max() < 2 for rows in row_sets)
