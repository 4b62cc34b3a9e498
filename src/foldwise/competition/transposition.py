"""Recognizing a table whose rows are features and whose columns are samples, as gene expression tables often are."""

from collections.abc import Collection

from foldwise.readers.column_types import tokenize_column_name
from foldwise.readers.table_file import TableFile, cast_to_strings

_FEATURE_WORDS = {"gene", "genes", "probe", "probes", "feature", "features"}


def describe_transposition(file: TableFile, target_names: Collection[str] = (), row_ids: Collection[str] = ()) -> str:
    """Return a sentence to append to an error if `file` looks transposed, or else "".

    Args:
        file: The training file.
        target_names: Names of which one in the first column would show that the target is a row.
        row_ids: Ids that should identify rows, so that finding them in the header shows that samples are columns.
    """
    first_name = file.column_names[0]
    if file.sample_batch[first_name].type.num_fields:
        return ""
    head = cast_to_strings(file.sample_batch[first_name])
    # This also avoids reading the whole column of an ordinary table.
    if head.n_unique() < 0.9 * len(head):
        return ""
    is_transposed = bool(_FEATURE_WORDS.intersection(tokenize_column_name(first_name)))
    is_transposed |= bool(row_ids) and set(row_ids) <= set(file.column_names)
    if not is_transposed and target_names and head.str.contains("[A-Za-z]").all():
        row_names = file.read_string_columns([first_name]).to_series().str.to_lowercase()
        is_transposed = row_names.is_in([name.lower() for name in target_names]).any()
    if not is_transposed:
        return ""
    return f" If each column of {file.path.name} is a sample, transpose it: a sample must be a row."
