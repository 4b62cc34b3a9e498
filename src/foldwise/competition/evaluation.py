"""Scoring out-of-fold predictions. A decision rule is never fitted on the rows that it is scored on."""

from dataclasses import dataclass

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.decision_rules import DecisionRule, create_default_decision_rule
from foldwise.competition.metrics import Metric, MetricContext, get_builtin_metric
from foldwise.competition.row_metadata import RowMetadata
from foldwise.competition.rule_fitters import fit_decision_rule
from foldwise.competition.split import Split
from foldwise.competition.window_splits import create_window_splits
from foldwise.errors import FoldwiseError
from foldwise.storage.columns import RowIndices, to_index_array, to_numpy_index

_UNDEFINED_SCORE_CAUSES: dict[str | None, str] = {
    "ranking": "no query has a row whose relevance is above 0",
    "survival": "no event is observed before another row's time",
}


@dataclass(eq=False)
class OutOfFoldPredictions:
    """Predictions for the held-out rows only, indexed as `oof[repeat, row_indices]`.

    Attributes:
        row_indices: For each repeat, the sorted table rows that have a prediction.
        values: For each repeat, the predictions for those rows, with shape (rows, outputs).
    """

    row_indices: list[RowIndices]
    values: list[np.ndarray]

    @classmethod
    def create_empty(cls, competition: Competition) -> "OutOfFoldPredictions":
        """Return NaN predictions for the held-out rows of `competition`."""
        row_indices = [competition.folds.get_oof_rows(repeat) for repeat in range(competition.folds.repeat_count)]
        output_count, dtype = len(competition.target.output_names), competition.target.prediction_dtype
        return cls(row_indices, [np.full((len(indices), output_count), np.nan, dtype) for indices in row_indices])

    def locate_rows(self, repeat: int, row_indices: RowIndices) -> np.ndarray | slice:
        """Return the positions of the table rows `row_indices` in the values of `repeat`."""
        oof_rows = self.row_indices[repeat]
        if not isinstance(oof_rows, range):
            return np.searchsorted(oof_rows, to_index_array(row_indices))
        if not isinstance(row_indices, range):
            return row_indices - oof_rows.start
        return slice(row_indices.start - oof_rows.start, row_indices.stop - oof_rows.start) if row_indices else slice(0)

    def __getitem__(self, index: tuple[int, RowIndices]) -> np.ndarray:
        return self.values[index[0]][self.locate_rows(*index)]

    def __setitem__(self, index: tuple[int, RowIndices], values: np.ndarray) -> None:
        self.values[index[0]][self.locate_rows(*index)] = values

    def concatenate_repeats(self, y_true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the held-out rows of `y_true` and their predictions, each concatenated over the repeats."""
        labels = [y_true[to_numpy_index(indices)] for indices in self.row_indices]
        return np.concatenate(labels), np.concatenate(self.values)


def compute_fold_scores(
    competition: Competition, oof: OutOfFoldPredictions, metric: Metric | None = None
) -> list[float]:
    """Return each fold's score of `oof` by `metric`, by default that of `competition`. An undefined score is NaN."""
    metric = metric or competition.metric
    return _score_folds(competition, metric, predict_oof_labels(competition, oof, metric))


def compute_fold_and_block_scores(
    competition: Competition, oof: OutOfFoldPredictions, rule_splits: list[Split] | None = None
) -> tuple[list[float], list[float]]:
    """Return the scores of `oof` on the folds of `competition`, and on its interval blocks averaged over repeats.

    `rule_splits` is as in `predict_oof_labels`.
    """
    metric = competition.metric
    y_pred = predict_oof_labels(competition, oof, metric, rule_splits)
    block_scores = []
    for repeat, blocks in enumerate(competition.folds.iter_interval_blocks(is_stratified=metric.needs_all_classes)):
        block_scores.append([_score_rows(competition, metric, block, y_pred[repeat, block]) for block in blocks])
    return _score_folds(competition, metric, y_pred), np.mean(block_scores, axis=0).tolist()


def score_held_out_rows(
    competition: Competition, y_true: np.ndarray, predictions: np.ndarray, metadata: RowMetadata
) -> float:
    """Return the score in `competition` of `predictions` for `y_true` and `metadata`, without a fitted rule."""
    metric = competition.metric.bind_classes(competition.target.classes)
    y_pred = create_default_decision_rule(metric, competition.target).predict_labels(predictions)
    return metric.compute_score(y_true, y_pred, metadata)


def resolve_extra_metric(competition: Competition, name: str) -> Metric:
    """Return the built-in metric `name` for the settings of `competition`. Raise if it cannot score its predictions."""
    metric = get_builtin_metric(name, "--metric", MetricContext.from_spec(competition.spec))
    problem_type, problem_name = competition.target.problem_type, competition.metric.problem_name
    # Any metric of values can score predicted relevances, but not risks or quantiles.
    is_same_problem = metric.problem_name == problem_name or (problem_name == "ranking" and not metric.problem_name)
    if metric.prediction_type not in problem_type.prediction_types or not is_same_problem:
        raise FoldwiseError(f"{metric.name} cannot score a {problem_type.name} target.")
    return metric


def replace_nan_with_none(scores: list[float]) -> list[float | None]:
    """Return `scores` with None for each non-finite value, which JSON cannot represent."""
    return [score if np.isfinite(score) else None for score in scores]


def predict_oof_labels(
    competition: Competition, oof: OutOfFoldPredictions, metric: Metric, rule_splits: list[Split] | None = None
) -> OutOfFoldPredictions:
    """Convert `oof` to the labels, probabilities or values that `metric` scores.

    If the rule of `competition` gives the same kind of result, it is cross-fitted and applied, as a submission's is.
    It is cross-fitted on `rule_splits`, by default the folds or the windows of time validation.
    """
    target, fitted_metric = competition.target, competition.metric
    default_rule = create_default_decision_rule(metric, target)
    y_pred = OutOfFoldPredictions(oof.row_indices, [default_rule.predict_labels(values) for values in oof.values])
    is_same_kind = metric.scores_labels == fitted_metric.scores_labels and metric.prediction_type != "ranking"
    if not fitted_metric.rule_type or not is_same_kind:
        return y_pred
    y_pred.values = [values.copy() for values in y_pred.values]
    if rule_splits is None:
        folds = competition.folds
        rule_splits = create_window_splits(folds) if folds.is_temporal else list(folds.create_oof_splits())
    for split in rule_splits:
        y_true, predictions = target.values[to_numpy_index(split.train_rows)], oof[split.repeat, split.train_rows]
        metadata = competition.get_row_metadata(split.train_rows)
        rule = fit_decision_rule(fitted_metric, target, y_true, predictions, metadata)
        y_pred[split.repeat, split.valid_rows] = rule.predict_labels(oof[split.repeat, split.valid_rows])
    return y_pred


def fit_final_decision_rule(competition: Competition, oof: OutOfFoldPredictions) -> DecisionRule:
    """Return the rule for the test rows of `competition`, fitted on all of `oof`."""
    metric, target = competition.metric, competition.target
    if not metric.rule_type:
        return create_default_decision_rule(metric, target)
    metadata = competition.get_row_metadata(np.concatenate([to_index_array(rows) for rows in oof.row_indices]))
    return fit_decision_rule(metric, target, *oof.concatenate_repeats(target.values), metadata)


def compute_mean_row_losses(competition: Competition, oof: OutOfFoldPredictions) -> tuple[np.ndarray, np.ndarray]:
    """Return the scored rows of `competition`, and each one's surrogate loss under `oof`, averaged over the repeats.

    The rows of a query share its loss, so a standard error must treat each query as one unit.
    """
    metric, row_count = competition.metric, len(competition.target.values)
    totals, counts = np.zeros(row_count), np.zeros(row_count, np.int16)
    for rows, values in zip(oof.row_indices, oof.values, strict=True):
        index, metadata = to_numpy_index(rows), competition.get_row_metadata(rows)
        y_true = competition.target.values[index]
        totals[index] += metric.compute_row_losses(y_true, metric.to_additive_scale(values), metadata)
        counts[index] += 1
    return np.flatnonzero(counts), totals[counts > 0] / counts[counts > 0]


def compute_standard_error(values: np.ndarray, queries: np.ndarray | None) -> float:
    """Return the standard error of the mean of the rows' `values`, with each of `queries`, if any, as one unit."""
    deviations = values - values.mean()
    unit_sums = deviations if queries is None else np.bincount(queries, deviations)
    return float(np.sqrt(unit_sums @ unit_sums) / len(values))


def _score_rows(competition: Competition, metric: Metric, row_indices: RowIndices, y_pred: np.ndarray) -> float:
    if not len(row_indices):
        return np.nan
    target = competition.target
    y_true, metadata = target.values[to_numpy_index(row_indices)], competition.get_row_metadata(row_indices, metric)
    return metric.bind_classes(target.classes).compute_score(y_true, y_pred, metadata)


def _score_folds(competition: Competition, metric: Metric, y_pred: OutOfFoldPredictions) -> list[float]:
    scores = []
    for split in competition.folds.splits:
        scores.append(_score_rows(competition, metric, split.valid_rows, y_pred[split.repeat, split.valid_rows]))
    if not np.isfinite(scores).any():
        cause = _UNDEFINED_SCORE_CAUSES.get(metric.problem_name, "the target is constant within each fold")
        if metric.scale_type:
            cause = "no series varies before the origin"
        raise FoldwiseError(f"No fold can be scored by {metric.name}: {cause}.")
    return scores
