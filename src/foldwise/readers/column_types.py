"""Inferring a column's role from its name and cells. The target is never used."""

import logging
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from foldwise.errors import FoldwiseError
from foldwise.readers import cell_parser, time_parser
from foldwise.readers.decimal_separators import has_thousands_separators
from foldwise.readers.schema import ColumnType
from foldwise.readers.spec import ColumnRole, ReadSpec
from foldwise.readers.time_parser import EPOCH_SECONDS, SPREADSHEET_DAYS, TIME_FORMAT_HINT, detect_time_format
from foldwise.readers.typed_cells import (
    decode_cells,
    format_cells,
    is_datetime_type,
    is_elapsed_time_type,
    is_string_type,
)

logger = logging.getLogger(__name__)

_TIME_KEYWORDS = {"time", "timestamp", "date", "datetime", "hour", "day"}
_IDENTIFIER_KEYWORDS = {"id", "code", "zip", "zipcode", "postcode"}
_MAX_NON_NUMERIC_FRACTION = 0.002
# With fewer distinct numbers, a column that also has words is as well described by levels.
MIN_DISTINCT_NUMBER_COUNT = 18
MIN_IDENTIFIER_MEDIAN, MIN_IDENTIFIER_REPEAT_COUNT = 10_000, 3
# Leading zeros, or more digits than a float holds.
CODE_PATTERN = r"^0\d{3}|\d{17}"
_WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_DECIMAL_NUMBER_PATTERN = r"^[-+]?\d+[.,]\d+$"


def tokenize_column_name(name: str) -> list[str]:
    """Split `name`, in snake case or camel case, into lowercase words."""
    return [word.lower() for word in _WORD_PATTERN.findall(name)]


def has_time_name(name: str) -> bool:
    """Return whether the column `name` is named like a time."""
    return not _TIME_KEYWORDS.isdisjoint(tokenize_column_name(name))


def has_identifier_name(name: str) -> bool:
    """Return whether the column `name` is named like an identifier."""
    return not _IDENTIFIER_KEYWORDS.isdisjoint(tokenize_column_name(name)[-1:])


def infer_column_type(
    name: str,
    cells: pa.Array,
    decimal_separator: str,
    spec: ReadSpec,
    role: ColumnRole | None,
    tie_break_format: str | None = None,
) -> ColumnType:
    """Return the type of a column.

    Args:
        name: The column's name, whose words may suggest a time or an identifier.
        cells: A sample of the column.
        decimal_separator: The table's decimal separator.
        spec: The read settings, for missing tokens and the time format.
        role: The role that the user declared, if any. It is always kept.
        tie_break_format: A time format whose order of day and month applies if the cells allow both.
    """
    if role == "category":
        return ColumnType(role)
    is_categorical, cells = pa.types.is_dictionary(cells.type), decode_cells(cells)
    if is_datetime_type(cells.type) and role in (None, "time"):
        return ColumnType("time", is_zoned=bool(getattr(cells.type, "tz", None)))
    if is_elapsed_time_type(cells.type) and role in (None, "number"):
        return ColumnType("number", is_duration=True)
    is_string, written_text = is_string_type(cells.type), format_cells(cells)
    may_be_padded = is_string and cell_parser.has_any_byte(cells, b" \t\r\n")
    text = written_text.str.strip_chars(" \t\r\n") if may_be_padded else written_text
    is_padded = not text.equals(written_text)
    if role == "text":
        return ColumnType(role, is_trimmed=not is_padded)
    text = text.filter(~cell_parser.is_missing(text, spec.missing))
    unique_text = text.unique(maintain_order=True)
    # The text of a typed number has a point in every locale.
    separator = decimal_separator if is_string else "."
    values = cell_parser.try_parse_numbers(unique_text, separator)
    may_be_grouped = is_string and cell_parser.has_any_byte(cells, b"." if separator == "," else b",")
    number_type = ColumnType(
        "number",
        is_float32=pa.types.is_float32(cells.type),
        is_grouped=may_be_grouped and has_thousands_separators(unique_text, separator),
        accepts_words=_count_values(values) >= MIN_DISTINCT_NUMBER_COUNT,
    )
    if role == "number":
        return number_type

    column_type = _infer_time_type(name, unique_text, values, spec, role, tie_break_format)
    column_type = column_type or _infer_number_type(name, text, unique_text, values, separator, number_type)
    if column_type is None:
        is_free_text = _is_free_text(text, unique_text)
        return ColumnType("text", is_trimmed=not is_padded) if is_free_text else ColumnType("category")
    if is_categorical and column_type.role == "number":
        return ColumnType("category", revisions=["role"])
    return replace(column_type, revisions=["role"]) if is_padded and not role else column_type


def _infer_time_type(
    name: str, unique_text: pl.Series, values: pl.Series, spec: ReadSpec, role: str | None, tie_break_format: str | None
) -> ColumnType | None:
    is_numeric, time_format = values.null_count() == 0, None
    expects_time = role == "time" or has_time_name(name)
    if expects_time or not is_numeric:
        time_format = detect_time_format(unique_text, name, spec.time_format, tie_break_format)
    if not time_format and expects_time and is_numeric and len(unique_text):
        time_format = _detect_numeric_time_format(unique_text, values, name)
    if time_format:
        column_type = build_time_type(unique_text, time_format)
        has_mixed_formats = not time_parser.is_sole_format(unique_text, time_format)
        return replace(column_type, revisions=["role"]) if has_mixed_formats else column_type
    if role == "time" and not is_numeric:
        raise FoldwiseError(f"{name!r} has times in an unknown format, such as {unique_text[0]!r}. {TIME_FORMAT_HINT}")
    return ColumnType("time") if role == "time" else None


def build_time_type(text: pl.Series, time_format: str) -> ColumnType:
    """Return the type of a column whose sampled cells `text` are times in `time_format`."""
    first_year = time_parser.infer_first_year(text, time_format)
    return ColumnType("time", time_format, first_year=first_year, is_zoned=time_parser.has_utc_offsets(text))


def _infer_number_type(
    name: str, text: pl.Series, unique_text: pl.Series, values: pl.Series, separator: str, number_type: ColumnType
) -> ColumnType | None:
    """Return `number_type`, the type of an identifier, or None if the cells are not numbers."""
    non_numbers = unique_text.filter(values.is_null())
    if non_numbers.is_empty():
        return ColumnType("category") if _is_identifier_column(name, text, separator) else number_type
    # Parsing reads bounds and words, and reports any other invalid cell, which a category would hide.
    if _is_mostly_numeric(text, unique_text, non_numbers):
        return number_type
    if _count_values(values) >= MIN_DISTINCT_NUMBER_COUNT:
        others = non_numbers.filter(cell_parser.try_parse_bounds(non_numbers, separator).is_null())
        is_incidental = _count_values(values) >= 100 or text.is_in(others.implode()).sum() <= 0.05 * len(text)
        if len(others) <= cell_parser.MAX_WORD_COUNT and is_incidental:
            return replace(number_type, revisions=["role"])
    elif len(non_numbers) == 1 and len(text) >= 50 and (text == non_numbers[0]).sum() == 1:
        remedy = "If that cell is an error, correct it and give the column the role 'number'."
        logger.warning(f"{name!r} is a category because one cell, {non_numbers[0]!r}, is not a number. {remedy}")
    return None


def _detect_numeric_time_format(unique_text: pl.Series, values: pl.Series, name: str) -> str | None:
    if values.is_between(6e8, 4e9).all():
        return EPOCH_SECONDS
    if "date" in tokenize_column_name(name) and values.is_between(20_000, 70_000).all():
        return SPREADSHEET_DAYS
    if (unique_text.str.len_bytes() == 8).all():
        has_four_digit_years = unique_text.str.contains(r"^(19|20)\d\d(0[1-9]|1[0-2])").all()
        return detect_time_format(unique_text, name, "%Y%m%d" if has_four_digit_years else "%y%m%d%H")
    return None


def _is_identifier_column(name: str, text: pl.Series, decimal_separator: str) -> bool:
    """Return whether the numbers in `text` are identifiers rather than quantities."""
    # pandas writes integers as 3.0 if any value is missing.
    text = text.str.strip_suffix(f"{decimal_separator}0")
    if text.is_empty() or not text.str.contains(r"^-?\d+$").all():
        return False
    if has_identifier_name(name) or text.str.contains(CODE_PATTERN).any():
        return True
    values, counts = np.unique(cell_parser.try_parse_numbers(text, decimal_separator).to_numpy(), return_counts=True)
    is_large = np.median(np.repeat(values, counts)) >= MIN_IDENTIFIER_MEDIAN
    # A quantity repeats its round values. An identifier repeats arbitrary values, with skewed frequencies.
    counts = counts[values % 10 != 0]
    has_arbitrary_values = counts.sum() >= 0.25 * len(text)
    is_repeated = is_large and has_arbitrary_values and counts.mean() >= MIN_IDENTIFIER_REPEAT_COUNT
    return bool(is_repeated and counts.std() >= 1.5 * counts.mean())


def _is_mostly_numeric(text: pl.Series, unique_text: pl.Series, non_numbers: pl.Series) -> bool:
    """Return whether the distinct `non_numbers` in `text` are rare, or numbers with the other decimal separator."""
    are_rare = len(non_numbers) <= 2 or text.is_in(non_numbers.implode()).sum() < _MAX_NON_NUMERIC_FRACTION * len(text)
    has_many_numbers = len(unique_text) - len(non_numbers) >= MIN_DISTINCT_NUMBER_COUNT
    return (are_rare and has_many_numbers) or non_numbers.str.contains(_DECIMAL_NUMBER_PATTERN).all()


def _is_free_text(text: pl.Series, unique_text: pl.Series) -> bool:
    mean_word_count = np.mean(unique_text.str.count_matches(r"\S+").to_numpy())
    is_long = mean_word_count >= 3 or np.mean(unique_text.str.len_bytes().to_numpy()) >= 45
    return bool(is_long and has_many_distinct_values(text, unique_text))


def has_many_distinct_values(text: pl.Series, unique_text: pl.Series) -> bool:
    """Return whether the cells `text`, whose distinct values are `unique_text`, repeat less than a category's do."""
    return len(unique_text) > max(0.3 * len(text), 20)


def _count_values(values: pl.Series) -> int:
    return len(values) - values.null_count()
