"""Pairing the rows and columns of a submission with those of a file of answers."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from foldwise.competition.id_alignment import align_ids, encode_ids, find_id_indices
from foldwise.competition.spec import CompetitionSpec
from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.table_file import TableFile
from foldwise.submissions.formats import LongFormat, SubmissionFormat
from foldwise.submissions.label_rows_format import RankedLabelRowsFormat
from foldwise.submissions.period_columns_format import PeriodColumnsFormat
from foldwise.submissions.ranked_formats import RankedFormat, RankedListFormat

# The columns of the answers that hold a metric's other inputs, whatever the competition calls them.
METADATA_COLUMNS = {"score_weights": "_weight", "queries": "_group", "events": "_event"}


@dataclass(frozen=True)
class ScoreTables:
    """The strings to score, with a row for each answer.

    Attributes:
        ids: The ids, under the submission's column names.
        predictions: The submission's prediction columns.
        answers: The answers' columns other than the ids.
    """

    ids: pl.DataFrame
    predictions: pl.DataFrame
    answers: pl.DataFrame

    def select_true_columns(self, spec: CompetitionSpec | None, submission_name: str) -> pl.DataFrame:
        """Return the answers' columns of true values. `spec` may name them, and errors cite `submission_name`."""
        for names in (self.predictions.columns, spec.target if spec else []):
            columns = [column for name in names if (column := find_column(self.answers, name)) is not None]
            if names and len(columns) == len(names):
                return pl.DataFrame(columns)
        reserved = {*METADATA_COLUMNS.values(), "Usage", *([spec.query, spec.event, spec.score_weight] if spec else [])}
        names = [name for name in self.answers.columns if name not in reserved]
        if len(names) != 1:
            actual = format_names(self.predictions.columns)
            raise FoldwiseError(f"{submission_name} has the columns {actual}; expected {format_names(names)}.")
        return pl.DataFrame(self.answers[names[0]])


def find_column(table: pl.DataFrame, name: str) -> pl.Series | None:
    """Return the column of `table` called `name`, in any case."""
    matches = [column for column in table if column.name.casefold() == name.casefold()]
    return table[name] if name in table.columns else next(iter(matches), None)


def pair_tables(submission: TableFile, answers: TableFile, submission_format: SubmissionFormat | None) -> ScoreTables:
    """Return the rows of `submission` in the order of `answers`. Without `submission_format`, the layout is wide."""
    sources = answers.path.name, submission.path.name
    predicted, true = (_read_table(file, submission_format) for file in (submission, answers))
    if isinstance(submission_format, PeriodColumnsFormat):
        true, predicted = map(submission_format.convert_to_rows, (true, predicted), sources)
    minimum_width = 1 if submission_format and not submission_format.sample.key.column_names else 2
    if min(predicted.width, true.width) < minimum_width or true.is_empty():
        raise FoldwiseError(f"{sources[1]} and {sources[0]} each need rows, an id column and a value column.")
    if isinstance(submission_format, RankedFormat):
        has_answer_sets = isinstance(submission_format, RankedListFormat) and true.to_series().is_unique().all()
        if not has_answer_sets:
            return _pair_ranked_rows(predicted, true, submission_format, *sources)
        ids, predictions = predicted[:, :1], predicted[:, 1:]
    elif isinstance(submission_format, LongFormat):
        if set(predicted.columns) <= set(true.columns):
            true = submission_format.convert_answers(true, sources[0])
        ids, predictions = submission_format.convert_to_wide(predicted, sources[1])
    elif submission_format:
        if isinstance(submission_format, RankedLabelRowsFormat):
            predicted = submission_format.convert_to_lists(predicted)
        names = submission_format.sample.key.column_names
        ids = predicted.select(names[:1] + [name for name in names[1:] if find_column(true, name) is not None])
        predictions = predicted.select(submission_format.prediction_column_names)
    else:
        id_count = _count_id_columns(predicted, true)
        ids, predictions = predicted[:, :id_count], predicted[:, id_count:]
    if not ids.width:
        if len(predictions) != len(true):
            raise FoldwiseError(f"{sources[1]} has {len(predictions):,} rows, and {sources[0]} has {len(true):,}.")
        return ScoreTables(pl.int_range(len(true), eager=True).to_frame(), predictions, true)
    true_ids = _select_answer_ids(true, ids.columns, {})
    order = align_ids(true_ids, ids, *sources)
    return ScoreTables(ids[order], predictions[order], true.drop(true_ids.columns))


def _read_table(file: TableFile, submission_format: SubmissionFormat | None) -> pl.DataFrame:
    """Return the strings of `file`, with the columns in the sample's order if they are the sample's."""
    table = file.read_string_columns(file.column_names)
    if submission_format and submission_format.has_columns(table.columns):
        return pl.DataFrame([table[name] for name in submission_format.header])
    return table


def _count_id_columns(predicted: pl.DataFrame, true: pl.DataFrame) -> int:
    """Return how many of the submission's first columns it takes to identify a row of the answers."""
    for count in range(1, predicted.width):
        if count > 1 and find_column(true, predicted.columns[count - 1]) is None:
            break
        if _select_answer_ids(true, predicted.columns[:count], {}).is_unique().all():
            return count
    return 1


def _select_answer_ids(true: pl.DataFrame, names: list[str], input_names: dict[str, str]) -> pl.DataFrame:
    """Return the answers' columns called `names` or their `input_names`, or else those in the same positions."""
    columns = []
    for index, name in enumerate(names):
        matches = (find_column(true, name), find_column(true, input_names.get(name, name)))
        columns.append(next((column for column in matches if column is not None), true.to_series(index)))
    return pl.DataFrame(columns)


def _pair_ranked_rows(
    predicted: pl.DataFrame, true: pl.DataFrame, ranked_format: RankedFormat, answers_name: str, submission_name: str
) -> ScoreTables:
    ids, scores = ranked_format.convert_to_scores(predicted)
    true_ids = _select_answer_ids(true, ids.columns, ranked_format.copied_columns)
    if not ranked_format.lists_every_row:
        # A row that is not listed ranks last, and a listed item that the answers lack has no row to score.
        find_id_indices(true_ids.to_series(), predicted.to_series().unique(), answers_name, submission_name)
        true_codes, codes = encode_ids(true_ids, ids)
        scores_by_code = np.full(len(true_codes) + len(codes), -len(codes) - 1.0)
        scores_by_code[codes] = scores.to_numpy()
        scores = pl.Series(scores_by_code[true_codes])
    else:
        scores = scores.gather(align_ids(true_ids, ids, answers_name, submission_name))
    named_ids = true_ids.rename(dict(zip(true_ids.columns, ids.columns, strict=True)))
    return ScoreTables(named_ids, scores.cast(pl.String).fill_null("").to_frame("\0"), true.drop(true_ids.columns))
