"""A sample submission that shows only its header, or a few example rows."""

from dataclasses import replace

import numpy as np
import polars as pl

from foldwise.competition.competition import Competition
from foldwise.errors import FoldwiseError, format_names
from foldwise.submissions.formats import WideFormat
from foldwise.submissions.row_key import JoinedKey, RowNumberKey, read_test_columns
from foldwise.submissions.sample import SampleSubmission

_MAX_EXCERPT_ROW_COUNT = 20
# A sample with more of the test rows than this is a mismatch to report.
_MAX_EXCERPT_FRACTION = 0.1


def is_excerpt(sample_row_count: int, test_row_count: int) -> bool:
    """Return whether a sample of `sample_row_count` rows only illustrates a submission of `test_row_count`."""
    return sample_row_count <= min(_MAX_EXCERPT_ROW_COUNT, _MAX_EXCERPT_FRACTION * test_row_count)


class ExcerptFormat(WideFormat):
    """A wide format with the header and label spelling of `sample`, and the ids and row order of the test file."""

    description = "a row for each test row, in the test file's order, since the sample has only examples"

    def __init__(self, competition: Competition, sample: SampleSubmission) -> None:
        _require_known_ids(competition, sample)
        row_indices = np.arange(len(competition.table.test_frame))
        input_names = sample.key.input_names
        inputs = read_test_columns(competition, input_names) if input_names else pl.DataFrame()
        ids = sample.key.build_columns(inputs, row_indices)
        if isinstance(sample.key, JoinedKey):
            _require_same_spelling(sample, sample.table[sample.key.name], ids[sample.key.name])
        examples = sample.table if len(sample.table) else sample.table.clear(1).fill_null("")
        table = examples[row_indices % len(examples)].with_columns(
            cells.cast(pl.String).alias(name) for name, cells in ids.items()
        )
        super().__init__(competition, replace(sample, table=table))


def _require_same_spelling(sample: SampleSubmission, example_ids: pl.Series, ids: pl.Series) -> None:
    if unknown_ids := format_names(example_ids.filter(~example_ids.is_in(ids.implode()))):
        raise FoldwiseError(f"{sample.name} has the ids {unknown_ids}, but `id_format` gives ids such as {ids[0]!r}.")


def _require_known_ids(competition: Competition, sample: SampleSubmission) -> None:
    """Raise if a column of `sample` holds ids, and nothing shows those of the rows that it lacks."""
    test_file = competition.open_files("test")[0]
    unknown_names = [name for name in sample.value_columns[:-1] if test_file.find_column(name)]
    if isinstance(sample.key, RowNumberKey):
        numbers = sample.table[sample.key.name].cast(pl.Int64, strict=False).to_list()
        if numbers not in (list(range(len(numbers))), list(range(1, len(numbers) + 1))) or not numbers:
            unknown_names.append(sample.key.name)
    if unknown_names := [name for name in unknown_names if name not in competition.target.names]:
        raise FoldwiseError(
            f"{sample.name} has only {len(sample.table)} rows, which do not show how to fill "
            f"{format_names(unknown_names)}. Set `id` to the id columns of {test_file.path.name}, or "
            "`submission.id_format`, such as '{store}_{item}', if the ids are joined from its columns."
        )
