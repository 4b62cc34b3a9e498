"""Choosing the `SubmissionFormat` that a sample submission shows."""

from dataclasses import replace

from foldwise.competition.competition import Competition
from foldwise.competition.id_spelling import have_same_ids
from foldwise.errors import FoldwiseError, format_names
from foldwise.submissions.formats import LongFormat, SubmissionFormat, WideFormat
from foldwise.submissions.label_rows_format import RankedLabelRowsFormat
from foldwise.submissions.period_columns_format import PeriodColumnsFormat
from foldwise.submissions.ranked_formats import (
    RankColumnFormat,
    RankedListFormat,
    RankedRowsFormat,
    TopRankedRowsFormat,
)
from foldwise.submissions.row_key import ColumnKey, JoinedKey, read_test_columns
from foldwise.submissions.sample import SampleSubmission, load_sample
from foldwise.submissions.sample_excerpt import ExcerptFormat, is_excerpt


def create_submission_format(competition: Competition) -> SubmissionFormat:
    """Return the format of the sample submission of `competition`, or a wide one if it has none."""
    sample, spec = load_sample(competition), competition.spec
    if competition.sample_file is None:
        return WideFormat(competition, sample)
    if spec.submission.period_columns and competition.has_test:
        return PeriodColumnsFormat(competition, sample)
    if isinstance(sample.key, JoinedKey) and competition.has_test:
        sample = replace(sample, key=sample.key.bind_date_formats(sample.table[sample.key.name], competition))
    if sample.output_column or spec.submission.has_output_field:
        return LongFormat(competition, sample)
    if spec.query and competition.has_test:
        if _has_row_per_query(competition, sample, spec.query):
            return RankedListFormat(competition, sample)
        if len(sample.key.column_names) > 1 and len(sample.table) < len(competition.table.test_frame):
            top_format = TopRankedRowsFormat(competition, sample)
            if top_format.has_only_ids_and_ranks():
                return top_format
        if not sample.value_columns:
            return RankedRowsFormat(competition, sample)
        rank_format = RankColumnFormat(competition, sample)
        if len(sample.value_columns) == 1 and rank_format.has_sample_ranks():
            return rank_format
    if _has_label_rows(competition, sample):
        return RankedLabelRowsFormat(competition, sample)
    if competition.has_test and len(sample.table) < len(competition.table.test_frame):
        _require_row_per_test_row(competition, sample)
        if is_excerpt(len(sample.table), len(competition.table.test_frame)):
            return ExcerptFormat(competition, sample)
    return WideFormat(competition, sample)


def _has_label_rows(competition: Competition, sample: SampleSubmission) -> bool:
    """Return whether each of a test row's ranked classes has a row of its own."""
    metric, id_names = competition.metric, sample.key.column_names
    if metric.prediction_type != "ranking" or not id_names or len(sample.value_columns) != 1:
        return False
    cells, classes = sample.table[sample.value_columns[0]], competition.target.classes
    if cells.is_empty() or (cells.str.contains(" ") & ~cells.is_in(classes)).any():
        return False
    if competition.has_test and len(sample.table) != len(competition.table.test_frame):
        return len(sample.table) > len(competition.table.test_frame)
    # One class for each id fits both layouts. Kaggle takes rows under NDCG, and lists under MAP.
    return metric.name.startswith("ndcg")


def _require_row_per_test_row(competition: Competition, sample: SampleSubmission) -> None:
    """Raise if each row of `sample` stands for several test rows."""
    if not isinstance(sample.key, ColumnKey):
        return
    test_ids = read_test_columns(competition, sample.key.input_names)
    if test_ids.n_unique() == len(sample.table):
        names, test_name = format_names(test_ids.columns), competition.files["test"][0].name
        raise FoldwiseError(
            f"{sample.name} has one row for each {names} ({len(sample.table):,}), but {test_name} has several "
            f"({len(test_ids):,} in all). Aggregate train and test to one row for each {names}, or set `query` "
            "if the sample ranks its rows."
        )


def _has_row_per_query(competition: Competition, sample: SampleSubmission, query: str) -> bool:
    table = sample.table
    if table.width != 2 or len(table) >= len(competition.table.test_frame) or not table.to_series().is_unique().all():
        return False
    return have_same_ids(table.to_series(), read_test_columns(competition, [query]).to_series())
