"""Scoring a submission file against a file of answers."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from foldwise.competition.competition import Competition
from foldwise.competition.metrics import Metric, MetricContext, get_builtin_metric
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.row_metadata import RowMetadata
from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.cell_parser import try_parse_numbers
from foldwise.readers.table_file import TableFile
from foldwise.storage.store import Store
from foldwise.submissions.format_selection import create_submission_format
from foldwise.submissions.formats import SubmissionFormat
from foldwise.submissions.label_scoring import LabelScorer
from foldwise.submissions.quantile_columns import find_quantile_columns, parse_quantile_names
from foldwise.submissions.ranked_formats import RankedListFormat
from foldwise.submissions.score_metadata import ScoreMetadataReader
from foldwise.submissions.score_tables import METADATA_COLUMNS, ScoreTables, pair_tables


def score_in_workspace(root: Path, submission_path: Path, answers_path: Path, metric_name: str | None) -> float:
    """Return the score of a submission.

    Args:
        root: A directory. If it is a workspace, its read settings, classes, layout and metadata columns apply.
        submission_path: The submission. Unless it has the workspace's layout, its first columns are the id.
        answers_path: The true labels, with the same id.
        metric_name: A built-in metric, or None for the workspace's.
    """
    competition = Competition(Store(root.resolve())) if (root / COMPETITION_FILE).is_file() else None
    if not competition and not metric_name:
        raise FoldwiseError(f"{root.resolve()} is not a workspace, so name the metric with --metric.")
    read_spec = competition.spec.read.auxiliary_file_spec if competition else None
    scorer = _FileScorer(TableFile(submission_path, read_spec), TableFile(answers_path, read_spec), competition)
    metric = scorer.resolve_metric(metric_name)
    score = scorer.compute_score(metric)
    if not np.isfinite(score):
        raise FoldwiseError(f"{metric.name} is undefined, because {answers_path.name} has only one distinct value.")
    return score


def parse_finite_numbers(frame: pl.DataFrame, decimal_separator: str, source_name: str) -> np.ndarray:
    """Parse the strings in `frame` with `decimal_separator`. Raise, naming `source_name`, unless all are finite."""
    values = np.column_stack([try_parse_numbers(column, decimal_separator).to_numpy() for column in frame])
    if not np.isfinite(values).all():
        row_index, column_index = np.argwhere(~np.isfinite(values))[0].tolist()
        cell, column_name = frame[row_index, column_index], frame.columns[column_index]
        raise FoldwiseError(f"{source_name}: {cell!r} in the column {column_name!r} is not a finite number.")
    return values


class _FileScorer:
    """Scores the file `submission` against the file `answers`, with what `competition`, if any, says about them."""

    def __init__(self, submission: TableFile, answers: TableFile, competition: Competition | None) -> None:
        self._submission = submission
        self._answers = answers
        self._competition = competition
        self._spec = competition.spec if competition else None
        self._classes = [str(label) for label in competition.spec.classes or []] if competition else []
        self._format: SubmissionFormat | None = None
        # Scoring needs only the two files, so the workspace's data may be absent.
        with suppress(FoldwiseError):
            if competition:
                self._classes = competition.target.classes
                submission_format = create_submission_format(competition)
                if submission_format.has_columns(submission.column_names):
                    self._format = submission_format
        self._tables: ScoreTables = pair_tables(submission, answers, self._format)

    def resolve_metric(self, name: str | None) -> Metric:
        """Return the built-in metric `name`, or the workspace's, adapted to what the files hold."""
        spec, tables = self._spec, self._tables
        context = MetricContext.from_spec(spec) if spec else MetricContext()
        # With a set of relevant items for each query, a list is scored like a row's ranked labels.
        has_answer_sets = isinstance(self._format, RankedListFormat) and tables.ids.width == 1
        if name is None and self._competition:
            metric = self._competition.metric
            if metric.user_code or not has_answer_sets:
                return metric
            name = metric.name
        context = replace(
            context,
            has_queries=not has_answer_sets and (context.has_queries or METADATA_COLUMNS["queries"] in tables.answers),
            has_events=context.has_events or METADATA_COLUMNS["events"] in tables.answers,
            quantiles=context.quantiles or tuple(sorted(parse_quantile_names(tables.predictions.columns) or [])),
        )
        return get_builtin_metric(str(name), "--metric", context)

    def compute_score(self, metric: Metric) -> float:
        """Return the submission's score by `metric`."""
        y_pred, submission_name = self._tables.predictions, self._submission.path.name
        y_true = self._tables.select_true_columns(self._spec, submission_name)
        metadata = ScoreMetadataReader(self._tables, self._answers, self._spec, self._format).read_metadata(metric)
        if not metric.has_classes:
            return self._score_values(metric, y_true, y_pred, metadata)
        is_multilabel = bool(self._format and self._spec and len(self._spec.target) > 1)
        submitted_labels = self._format.submitted_labels if self._format else []
        scorer = LabelScorer(metric, metadata, self._classes, submitted_labels, is_multilabel)
        if not metric.scores_labels:
            values = parse_finite_numbers(y_pred, self._submission.decimal_separator, submission_name)
            return scorer.score_probabilities(y_true, values, y_pred.columns)
        has_lists = metric.prediction_type == "ranking" or is_multilabel or metric.name.endswith("_samples")
        if has_lists and y_pred.width == 1:
            return scorer.score_label_lists(y_true, y_pred.to_series())
        if self._format:
            y_true, y_pred = self._format.decode_labels(y_true), self._format.decode_labels(y_pred)
        self._require_same_width(y_true, y_pred)
        return scorer.score_labels(y_true, y_pred)

    def _score_values(self, metric: Metric, y_true: pl.DataFrame, y_pred: pl.DataFrame, metadata: RowMetadata) -> float:
        if len(metric.quantiles) > 1:
            indices = find_quantile_columns(y_pred.columns, metric.quantiles)
            if len(indices) != len(metric.quantiles):
                problem = f"has the columns {format_names(y_pred.columns)}"
                raise FoldwiseError(
                    f"{self._submission.path.name} {problem}; expected {format_names(metric.quantiles)}."
                )
            y_true, y_pred = y_true[:, :1], y_pred[sorted(indices, key=indices.__getitem__)]
        else:
            self._require_same_width(y_true, y_pred)
        true_values, values = (
            parse_finite_numbers(frame, file.decimal_separator, file.path.name)
            for frame, file in ((y_true, self._answers), (y_pred, self._submission))
        )
        return metric.compute_score(true_values, values, metadata)

    def _require_same_width(self, y_true: pl.DataFrame, y_pred: pl.DataFrame) -> None:
        if y_true.width != y_pred.width:
            actual, expected = format_names(y_pred.columns), format_names(y_true.columns)
            raise FoldwiseError(f"{self._submission.path.name} has the columns {actual}; expected {expected}.")
