"""Parsing cells as numbers, and recognizing the cells that stand for a missing value."""

import polars as pl
import pyarrow as pa

from foldwise.utils.time_units import SECONDS_PER_DAY

# The number of distinct words that a column of numbers may have for a missing value.
MAX_WORD_COUNT = 5

_MISSING_TOKENS = ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?", ".", "-", "\\n"]
_BOUND_PATTERN = r"(?i)^(?:(<=|>=|[<>\u2264\u2265]|under|over|less than|more than)\s*(.*\d.*)|(.*\d)\s*(\+))$"
_BOUND_SIGNS = {"<": -1, "under": -1, "less than": -1, ">": 1, "over": 1, "more than": 1, "+": 1}
_DURATION_PATTERN = r"^(?:(-?\d+) days?,? \+?)?(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?$|^(-?\d+) days?$"
_NO_INDICES = pl.Series(dtype=pl.UInt32)
_WORD_PATTERN = r"^[^\d]+$|^#DIV/0!$"


class CellParseError(Exception):
    """The cell `text`, at `row_index` within its batch, is neither a missing value nor of the column's type."""

    def __init__(self, row_index: int, text: str) -> None:
        self.row_index, self.text = row_index, text


def is_missing(text: pl.Series, missing_tokens: list[str]) -> pl.Series:
    """Return a mask of the cells of `text` that are a standard missing token or in `missing_tokens`, in any case."""
    return text.str.to_lowercase().is_in(_MISSING_TOKENS + [token.lower() for token in missing_tokens])


def try_parse_numbers(text: pl.Series, decimal_separator: str) -> pl.Series:
    """Parse `text` as floats with `decimal_separator`. A cell that is not a number becomes null."""
    values = parse_unformatted_numbers(text, decimal_separator)
    if not values.null_count():
        return values
    unparsed = values.is_null() & (text != "")
    if not unparsed.any():
        return values
    return values.scatter(unparsed.arg_true(), _parse_formatted_numbers(text.filter(unparsed), decimal_separator))


def try_parse_bounds(text: pl.Series, decimal_separator: str) -> pl.Series:
    """Parse bounds such as `>20`, `<0.1` and `3+`. A strict bound is moved by half a unit of its last digit."""
    prefixes, prefixed_numbers, suffixed_numbers, suffixes = text.str.extract_groups(_BOUND_PATTERN).struct.unnest()
    numbers = prefixed_numbers.fill_null(suffixed_numbers)
    signs = prefixes.fill_null(suffixes).str.to_lowercase().replace_strict(_BOUND_SIGNS, default=0)
    digit_counts = numbers.str.extract(rf"[{decimal_separator}](\d+)").str.len_bytes().fill_null(0).cast(pl.Float64)
    digit_counts += 2 * numbers.str.ends_with("%").cast(pl.Float64)
    return try_parse_numbers(numbers, decimal_separator) + 0.5 * signs / 10.0**digit_counts


def try_parse_booleans(text: pl.Series) -> pl.Series:
    """Parse `true` and `false`, in any case, as 1 and 0. Any other cell becomes null."""
    return text.str.to_lowercase().replace_strict({"false": 0.0, "true": 1.0}, default=None)


def try_parse_durations(text: pl.Series) -> pl.Series:
    """Parse `H:MM:SS`, optionally after `N days` as pandas writes it, as seconds. Any other cell becomes null."""
    parts = text.str.extract_groups(_DURATION_PATTERN).struct.unnest().cast(pl.Float64).fill_null(0)
    days, hours, minutes, seconds, whole_days = parts
    total_seconds = (days + whole_days) * SECONDS_PER_DAY + hours * 3600 + minutes * 60 + seconds
    return total_seconds.set(~text.str.contains(_DURATION_PATTERN), None)


def is_word(text: pl.Series) -> pl.Series:
    """Return a mask of the cells of `text` that have no digit, and so are not a mistyped number."""
    return text.str.contains(_WORD_PATTERN)


def find_invalid_cells(values: pl.Series, text: pl.Series, missing_tokens: list[str]) -> pl.Series:
    """Return the indices at which `values` is null although `text`, from which it was parsed, is not missing."""
    if not values.null_count():
        return _NO_INDICES
    null_indices = values.is_null().arg_true()
    return null_indices.filter(~is_missing(text.gather(null_indices), missing_tokens))


def read_cell_bytes(cells: pa.Array) -> bytes:
    """Return the buffer of the strings `cells`, for tests that are far cheaper than visiting each cell."""
    cells = cells.cast(pa.large_string()) if pa.types.is_string_view(cells.type) else cells
    return bytes(cells.buffers()[2] or b"")


def has_any_byte(cells: pa.Array, characters: bytes) -> bool:
    """Return whether the buffer of the strings `cells` has any of `characters`."""
    data = read_cell_bytes(cells)
    return any(character in data for character in characters)


def parse_unformatted_numbers(text: pl.Series, decimal_separator: str) -> pl.Series:
    """Parse `text` as floats with `decimal_separator` and no other mark. Any other cell becomes null."""
    if decimal_separator == ",":
        text = text.str.replace_many([",", "."], [".", "_"])
    return text.cast(pl.Float64, strict=False)


def _parse_formatted_numbers(text: pl.Series, decimal_separator: str) -> pl.Series:
    """Parse spreadsheet formats: thousands separators, accounting negatives, currency symbols and percent signs."""
    group_separators = "[' \u00a0\u202f" + ("." if decimal_separator == "," else ",") + "]"
    signed = text.str.replace(r"^\((.*)\)$", "-$1").str.replace(r"^(.*\d)-$", "-$1").str.replace("\u2212", "-")
    unitless = signed.str.replace(r"\s?[$€£¥%]\s?", "")
    is_grouped = unitless.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({group_separators}\d{{3}})+([{decimal_separator}]\d+)?$")
    ungrouped = unitless.str.replace_all(group_separators, "").zip_with(is_grouped, unitless)
    values = parse_unformatted_numbers(ungrouped, decimal_separator)
    return (values / 100).zip_with(text.str.ends_with("%"), values)
