"""Inferring what identifies a test row, from the sample submission or else from the columns' names."""

import re
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from foldwise.competition.id_alignment import encode_ids
from foldwise.competition.id_format import split_ids
from foldwise.competition.id_spelling import have_same_ids, normalize_ids
from foldwise.competition.periods import parse_periods
from foldwise.competition.submission_spec import OUTPUT_FIELD, SubmissionSpec
from foldwise.readers.column_types import tokenize_column_name
from foldwise.scaffold.id_format_inference import infer_id_format
from foldwise.scaffold.previews import FilePreviews
from foldwise.submissions.sample_excerpt import is_excerpt

_MAX_ID_PART_LENGTH = 100
# A first cell like this rules out a column of measurements without converting the others.
_FRACTION_PATTERN = re.compile(r"-?\d+\.\d{2,}[1-9]0*")
# A code such as "GSM1042" or "TCGA-A1-0042": one short word with a digit. Names, phrases and sequences are features.
_CODE_PATTERN = r"^[A-Za-z][\w.-]{0,30}\d[\w.-]{0,30}$"
# Among fewer rows, the levels of a feature could be unique by chance.
_MIN_UNIQUE_ROW_COUNT = 20


@dataclass(frozen=True)
class SampleLayout:
    """How the sample submission refers to test rows.

    Attributes:
        id_columns: The test columns that identify a row.
        id_format: The template that joins them, if any.
        query: The test column that groups the rows, if the sample shows that they are ranked.
        value_columns: The sample's columns that receive predictions.
        long_outputs: In the long layout, the names of the classes, targets or quantiles that have rows.
    """

    id_columns: list[str] = field(default_factory=list)
    id_format: str | None = None
    query: str | None = None
    value_columns: list[str] = field(default_factory=list)
    long_outputs: list[str] = field(default_factory=list)


def infer_sample_layout(previews: FilePreviews, id_columns: list[str], id_format: str | None) -> SampleLayout:
    """Return the layout of the sample in `previews`, keeping the user's `id_columns` and `id_format`, if any."""
    header = previews.sample_header
    if not previews.test_file or len(header) < 2:
        id_columns = id_columns or _find_named_id(previews) or _find_unique_first_column(previews)
        return SampleLayout(id_columns, id_format, value_columns=_list_value_columns(previews))
    copied = {} if id_format else _find_copied_columns(previews)
    if not copied and not id_format:
        id_format = _infer_joined_format(previews)
    if id_format:
        return _describe_joined_layout(previews, id_columns, id_format)
    if not copied:
        # The sample may show only a few rows. Any other mismatch is reported when the rows are compared.
        same_names = _find_same_named_ids(previews)
        value_columns = [name for name in header if name not in same_names]
        return SampleLayout(
            id_columns or list(same_names.values()),
            value_columns=value_columns if same_names else _list_value_columns(previews),
        )
    return _describe_copied_layout(previews, id_columns, copied)


def _find_same_named_ids(previews: FilePreviews) -> dict[str, str]:
    """Return the test column that each id column of the sample is named after, whatever their values."""
    assert previews.test_file
    header, train_only_names = previews.sample_header, previews.find_train_only_columns()
    test_cells = previews.test_file.sample_batch[previews.test_file.column_names[0]]
    if not is_excerpt(len(previews.get_head("sample", header[0])), len(test_cells)):
        header = header[:1]
    same_names = {
        name: test_name
        for name in header
        if (test_name := previews.test_file.find_column(name)) and test_name not in train_only_names
    }
    # One column must be left for the predictions.
    return dict(list(same_names.items())[: len(previews.sample_header) - 1])


def _list_value_columns(previews: FilePreviews) -> list[str]:
    """Return the sample's columns after the first, or all of them if the first holds a placeholder and not ids."""
    header = previews.sample_header
    if len(header) < 2:
        return header
    first_cells = previews.get_head("sample", header[0])
    return header if first_cells.n_unique() == 1 < len(first_cells) else header[1:]


def _find_named_id(previews: FilePreviews) -> list[str]:
    """Return the first nearly unique column that is named like an id, if any."""
    role, file = ("test", previews.test_file) if previews.test_file else ("train", previews.train_file)
    for index, name in enumerate(file.column_names):
        words = tokenize_column_name(name)
        is_unnamed_index = index == 0 and file.has_header and (name == "column_1" or words == ["unnamed"])
        if is_unnamed_index or words[-1:] in (["id"], ["index"]):
            values = previews.get_head(role, name)
            if values.n_unique() > 0.95 * len(values):
                return [name]
    return []


def _find_unique_first_column(previews: FilePreviews) -> list[str]:
    """Return the first column if there is no sample, and it has another code in every row of train and test."""
    name, *other_names = previews.train_file.column_names
    if previews.sample_header or len(other_names) < 2 or name not in previews.list_scalar_columns("train"):
        return []
    head = previews.get_head("train", name)
    if not _are_unique_codes(head):
        return []
    is_time = previews.infer_column_roles([name], {})[name] == "time" or np.isfinite(parse_periods(head)).all()
    if is_time or name in previews.find_train_only_columns():
        return []
    codes = previews.read_column("train", name)
    if previews.test_file:
        codes = pl.concat([codes, previews.read_column("test", str(previews.test_file.find_column(name)))])
    return [name] if len(codes) >= _MIN_UNIQUE_ROW_COUNT and _are_unique_codes(codes) else []


def _are_unique_codes(cells: pl.Series) -> bool:
    return cells.fill_null("").str.contains(_CODE_PATTERN).all() and cells.is_unique().all()


def _find_copied_columns(previews: FilePreviews) -> dict[str, str]:
    """Return the test column of each of the sample's columns that has the same values, under any name."""
    assert previews.test_file
    header, copied = previews.sample_header, {}
    train_only_names = set(map(str.casefold, previews.find_train_only_columns()))
    for name in header:
        same_name = previews.test_file.find_column(name)
        is_constant = previews.get_head("sample", name).n_unique() == 1
        if (name != header[0] and name.casefold() in train_only_names) or (is_constant and not same_name):
            continue
        cells = previews.read_column("sample", name).unique()
        if name == header[-1] and len(cells) <= (1 if same_name else 2):
            continue
        if same_name and have_same_ids(cells, previews.read_column("test", same_name)):
            copied[name] = same_name
            continue
        # Under another name, a column is an id only if those before it are ids that still repeat.
        previous_ids = pl.DataFrame([previews.read_column("sample", column) for column in copied])
        is_needed = name == header[0] or (header.index(name) == len(copied) and previous_ids.is_duplicated().any())
        if is_needed and (test_name := _find_test_column(previews, cells, list(copied.values()))):
            copied[name] = test_name
    if (
        list(copied) == header[:1]
        and len(header) in (2, 3)
        and (item_name := _find_item_column(previews, copied[header[0]]))
    ):
        copied[header[1]] = item_name
    return copied


def _find_item_column(previews: FilePreviews, query: str) -> str | None:
    """Return the test column from which the sample's second column draws a few rows of each `query`, if any."""
    header, queries = previews.sample_header, previews.read_column("test", query)
    sample_row_count = len(previews.read_column("sample", header[0]))
    if sample_row_count >= len(queries) or sample_row_count <= queries.n_unique():
        return None
    pairs = pl.DataFrame([previews.read_column("sample", name) for name in header[:2]])
    if pairs.is_duplicated().any():
        return None
    for name in previews.list_scalar_columns("test"):
        if name != query and previews.get_head("test", name).is_in(pairs.to_series(1).implode()).any():
            test_pairs = pl.DataFrame([queries, previews.read_column("test", name)])
            if np.isin(*encode_ids(pairs, test_pairs)).all():
                return name
    return None


def _find_test_column(previews: FilePreviews, ids: pl.Series, used_names: list[str]) -> str | None:
    """Return the first test column, other than `used_names`, that has the distinct `ids`."""
    known_ids, has_no_fractions = set(normalize_ids(ids)), not ids.str.contains("[.,eE]").any()
    for name in previews.list_scalar_columns("test"):
        if has_no_fractions and _FRACTION_PATTERN.fullmatch(previews.get_first_cell("test", name)):
            continue
        is_candidate = name not in used_names and known_ids.issuperset(
            normalize_ids(previews.get_head("test", name)[:20])
        )
        if is_candidate and have_same_ids(ids, previews.read_column("test", name)):
            return name
    return None


def _infer_joined_format(previews: FilePreviews) -> str | None:
    assert previews.test_file
    ids = previews.read_column("sample", previews.sample_header[0]).unique(maintain_order=True)
    if ids.str.contains(r"^\d+$").all():
        return None
    names = []
    for name in previews.list_scalar_columns("test"):
        if _FRACTION_PATTERN.fullmatch(previews.get_first_cell("test", name)):
            continue
        head = previews.get_head("test", name)
        is_short = (head.str.len_chars() <= _MAX_ID_PART_LENGTH).all()
        if is_short and not head.str.contains(r"^-?\d+\.\d{3,}$|^$").any() and not {"{", "}", ":", "!"} & set(name):
            names.append(name)
    return infer_id_format(ids, previews.test_file.read_string_columns(names)) if names else None


def _describe_joined_layout(previews: FilePreviews, id_columns: list[str], id_format: str) -> SampleLayout:
    spec = SubmissionSpec.parse_settings({"id_format": id_format}, "init", "submission")
    header, fields = previews.sample_header, spec.id_format_columns
    ids = previews.read_column("sample", header[0])
    if spec.has_output_field:
        names = [name for name in fields if name in previews.list_scalar_columns("test")]
        examples = pl.DataFrame([previews.get_head("test", name) for name in names])
        outputs = split_ids(id_format, ids, examples, "The sample")[OUTPUT_FIELD].unique(maintain_order=True).to_list()
    else:
        outputs = [] if ids.is_unique().all() else _list_long_outputs(previews, header[1:])
    return SampleLayout(id_columns or fields, id_format, None, header[1:], outputs)


def _describe_copied_layout(previews: FilePreviews, id_columns: list[str], copied: dict[str, str]) -> SampleLayout:
    value_columns = [name for name in previews.sample_header if name not in copied]
    test_ids = pl.DataFrame([previews.read_column("test", name) for name in copied.values()])
    sample_row_count = len(previews.read_column("sample", next(iter(copied))))
    first_name = test_ids.columns[0]
    if len(previews.sample_header) == 2 and sample_row_count == test_ids[first_name].n_unique() < len(test_ids):
        return SampleLayout(id_columns, query=first_name, value_columns=previews.sample_header[1:])
    if not value_columns:
        return SampleLayout(id_columns or test_ids.columns, query=min(test_ids, key=pl.Series.n_unique).name)
    # A column that is unique by itself needs no others, which then stay features anyway.
    unique_names = [column.name for column in test_ids if column.is_unique().all()]
    outputs = _list_long_outputs(previews, value_columns) if sample_row_count > len(test_ids) else []
    return SampleLayout(id_columns or unique_names[:1] or test_ids.columns, None, None, value_columns, outputs)


def _list_long_outputs(previews: FilePreviews, value_columns: list[str]) -> list[str]:
    if len(value_columns) < 2:
        return []
    return previews.read_column("sample", value_columns[0]).unique(maintain_order=True).to_list()
