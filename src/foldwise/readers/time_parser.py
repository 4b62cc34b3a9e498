"""Detecting time formats, and parsing cells as times."""

import functools
import itertools
import re
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa

from foldwise.errors import FoldwiseError
from foldwise.readers.cell_parser import CellParseError, find_invalid_cells, has_any_byte
from foldwise.readers.spec import SETTING_LOCATION_HINT
from foldwise.readers.typed_cells import convert_to_local_times, format_cells, is_datetime_type, is_string_type
from foldwise.storage.columns import convert_to_datetimes
from foldwise.utils.time_units import SECONDS_PER_DAY

EPOCH_SECONDS = "%s"
SPREADSHEET_DAYS = "days since 1900"
TIME_FORMAT_HINT = f"Set read.time_format {SETTING_LOCATION_HINT}."
# Dates in which the order of day and month, or the century, can be told only from the whole column.
AMBIGUOUS_DATE_PATTERN = r"^\d{1,2}[-/]\d{1,2}[-/]\d|^\d{1,2}-[A-Za-z]{3}-\d\d\b"

SPREADSHEET_EPOCH_OFFSET_DAYS = 25_569
_MONTH_NAME_FORMATS = ["%d-%b-%y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"]
_AMBIGUOUS_FORMATS = ["%d/%m/%y", "%m/%d/%y", "%d-%m-%y", "%m-%d-%y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"]
_YEAR_FIRST_FORMATS = ["%Y-%m-%d", "%Y/%m/%d"]
_DATE_FORMATS = [*_YEAR_FIRST_FORMATS, "%d.%m.%Y", *_MONTH_NAME_FORMATS, *_AMBIGUOUS_FORMATS]
_TIME_OF_DAY_FORMATS = ["", " %H:%M:%S%.f", " %H:%M", "T%H:%M:%S%.f", "T%H:%M", "T%H:%M:%S%.f%#z", " %H:%M:%S%.f%#z"]
_TIME_OF_DAY_FORMATS += [" %H:%M:%S%.f UTC", " %I:%M:%S %p", " %I:%M %p"]
_DATETIME_FORMATS = [date + time_of_day for date in _DATE_FORMATS for time_of_day in _TIME_OF_DAY_FORMATS]
_OTHER_ZONED_FORMATS = [" %H:%M:%S%.f %#z", "T%H:%M%#z", " %H:%M%#z"]
_DATE_PATTERN = r"\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|^[A-Za-z]{3,9} \d{1,2}, \d{4}"
_OFFSET_PATTERN = r"(?:\d:\d\d(?:\.\d+)?\s*(?:GMT|UTC)?|\d{4}|\s)([-+])(\d\d)(?::?(\d\d))?(?:\s|$)"
_MIN_TIMESTAMP = -1.2e10  # A time before about 1600 is a two-digit year parsed as %Y.
_YEAR_100_TIMESTAMP = -5.9e10
_MIN_PARSED_FRACTION = 0.9
# A column of two-digit years is in this century only if it starts and ends by these years.
_LATEST_FIRST_YEAR, _LATEST_LAST_YEAR = 2035, 2060
DEFAULT_FIRST_YEAR = 1969


@dataclass
class ParsedTimes:
    """Times as epoch seconds.

    Attributes:
        local: The times as they are written, ignoring any UTC offset.
        instants: The times in UTC, which order rows from different zones.
        revisions: The names of the rules that gave another value than format 1 did.
    """

    local: np.ndarray
    instants: np.ndarray
    revisions: set[str] = field(default_factory=set)


def parse_times(cells: pa.Array, time_format: str, missing_tokens: list[str]) -> np.ndarray:
    """Parse `cells` in `time_format` as epoch seconds, and `missing_tokens` as NaN, or raise CellParseError."""
    return parse_zoned_times(cells, time_format, missing_tokens).local


def parse_zoned_times(
    cells: pa.Array, time_format: str, missing_tokens: list[str], first_year: int = DEFAULT_FIRST_YEAR
) -> ParsedTimes:
    """Like `parse_times`, but also return the instants. Two-digit years are in the century from `first_year`."""
    if is_datetime_type(cells.type):
        if not getattr(cells.type, "tz", None):
            instants = _to_epoch_seconds(pl.Series(cells)).to_numpy()
            return ParsedTimes(instants, instants)
        instants = _to_epoch_seconds(pl.Series(cells.view(pa.timestamp(cells.type.unit)))).to_numpy()
        local = _to_epoch_seconds(convert_to_local_times(cells)).to_numpy()
        return ParsedTimes(local, instants, set() if np.array_equal(local, instants, equal_nan=True) else {"time zone"})
    if pa.types.is_null(cells.type):
        cells = cells.cast(pa.string())
    # Logs repeat their times, so each distinct value is parsed once.
    encoded = cells.dictionary_encode(null_encoding="encode")
    text, codes = format_cells(encoded.dictionary), np.from_dlpack(encoded.indices).astype(np.intp)
    if is_string_type(cells.type) and has_any_byte(encoded.dictionary, b" \t"):
        text = text.str.strip_chars()
    timestamps, offsets, revisions = _parse_in_related_formats(text, time_format, first_year)
    if len(invalid_indices := find_invalid_cells(timestamps, text, missing_tokens)):
        raise CellParseError(int((codes == invalid_indices[0]).argmax()), text[invalid_indices[0]])
    instants = timestamps.to_numpy()[codes]
    if offsets.any():
        return ParsedTimes(instants + offsets[codes], instants, revisions | {"time zone"})
    return ParsedTimes(instants, instants, revisions)


def detect_time_format(
    text: pl.Series, column_name: str, preferred_format: str | None, tie_break_format: str | None = None
) -> str | None:
    """Return the format that parses the most cells, if it parses nearly all. Raise if two formats tie and disagree.

    Args:
        text: The column's distinct, non-missing cells.
        column_name: The name for error messages.
        preferred_format: A format to try before the standard ones.
        tie_break_format: A format whose order of day and month applies if the cells allow both.
    """
    if preferred_format and is_sole_format(text, preferred_format):
        return preferred_format
    head = text.head(100)
    if head.is_empty() or (head.str.contains(_DATE_PATTERN).sum() or 0) < _MIN_PARSED_FRACTION * len(head):
        return None
    candidates = _find_formats(text.head(5))
    fractions = {candidate: _compute_parsed_fraction(_try_parse_times(text, candidate)) for candidate in candidates}
    if max(fractions.values(), default=0) < _MIN_PARSED_FRACTION:
        # Some cells may have a time of day and others none.
        for candidate in filter(fractions.get, candidates):
            fractions[candidate] = _compute_parsed_fraction(_parse_in_related_formats(text, candidate)[0])
    best_fraction = max(fractions.values(), default=0)
    if best_fraction < _MIN_PARSED_FRACTION:
        return None
    best_formats = [candidate for candidate in fractions if fractions[candidate] == best_fraction]
    agreeing_formats = [candidate for candidate in best_formats if candidate[:2] == (tie_break_format or "")[:2]]
    best_format, *tied_formats = agreeing_formats or best_formats
    for tied_format in tied_formats:
        differs = _parse_in_related_formats(text, best_format)[0] != _parse_in_related_formats(text, tied_format)[0]
        if differs.any():
            subject = f"The dates in {column_name!r}, such as {text.filter(differs)[0]!r},"
            raise FoldwiseError(f"{subject} could be {best_format} or {tied_format}. {TIME_FORMAT_HINT}")
    return best_format


def is_sole_format(text: pl.Series, time_format: str) -> bool:
    """Return whether `time_format` parses nearly all of `text` without the help of related formats."""
    return _compute_parsed_fraction(_try_parse_times(text, time_format)) >= _MIN_PARSED_FRACTION


def has_day_month_order(time_format: str) -> bool:
    """Return whether `time_format` starts with a day or a month, so that a date in the other order could be misread."""
    return time_format.startswith(("%d", "%m"))


def has_utc_offsets(text: pl.Series) -> bool:
    """Return whether any of the times `text` states an offset from UTC."""
    return bool(text.str.contains(_OFFSET_PATTERN).any())


def infer_first_year(text: pl.Series, time_format: str) -> int:
    """Return the start of the hundred years in which the two-digit years of `text` are closest together."""
    if "%y" not in time_format:
        return DEFAULT_FIRST_YEAR
    years = np.unique(_get_years(_parse_in_related_formats(text, time_format)[0]).drop_nulls().to_numpy() % 100)
    if not len(years):
        return DEFAULT_FIRST_YEAR
    gaps = np.diff(years, prepend=years[-1] - 100)
    first_year, gap = 2000 + int(years[gaps.argmax()]), int(gaps.max())
    if first_year > _LATEST_FIRST_YEAR or first_year + 100 - gap > _LATEST_LAST_YEAR:
        first_year -= 100
    # New rows may fall on either side, so the century starts in the middle of the gap.
    return first_year - (gap - 1) // 2


def _parse_in_related_formats(
    text: pl.Series, time_format: str, first_year: int = DEFAULT_FIRST_YEAR
) -> tuple[pl.Series, np.ndarray, set[str]]:
    """Return the instants of `text`, their UTC offsets in seconds, and the revisions."""
    timestamps, offsets, revisions = _parse_in_format(text, time_format, first_year)
    if not timestamps.null_count():
        return timestamps, offsets, revisions
    indices = (timestamps.is_null() & text.str.contains(r"\d")).arg_true()
    for related_format in _list_related_formats(time_format):
        if indices.is_empty():
            break
        cells = text.gather(indices)
        if related_format.startswith("%Y"):
            cells = cells.str.extract(r"^(\d{4}[-/].*)")
            if cells.null_count() == len(cells):
                continue
        values, offsets[indices.to_numpy()], new_revisions = _parse_in_format(cells, related_format, first_year)
        timestamps, revisions = timestamps.scatter(indices, values), revisions | new_revisions
        if values.null_count() < len(values) and not _is_standard_year_first(related_format):
            revisions.add("time format")
        indices = indices.filter(values.is_null())
    return timestamps, offsets, revisions


def _parse_in_format(text: pl.Series, time_format: str, first_year: int) -> tuple[pl.Series, np.ndarray, set[str]]:
    parsed = timestamps = _try_parse_times(text, time_format)
    seconds = parsed.to_numpy()
    if "%Y" in time_format and (seconds < _YEAR_100_TIMESTAMP).any():
        # These years have two digits, and are left to the related format, unless they are written as in 0001.
        has_short_year = (parsed < _YEAR_100_TIMESTAMP) & ~text.str.contains(r"\d{4}")
        timestamps = parsed.clone().set(has_short_year.fill_null(False), None)
    elif "%y" in time_format:
        start, end = (np.datetime64(str(year), "s").astype(np.int64) for year in (first_year, first_year + 100))
        if ((seconds < start) | (seconds >= end)).any():
            timestamps = _move_to_century(parsed, first_year)
    offsets = _extract_offsets(text) if re.search("%[#:]*z", time_format) else np.zeros(len(text))
    return timestamps, offsets, set() if timestamps.equals(parsed) else {"century"}


@functools.cache
def _list_related_formats(time_format: str) -> list[str]:
    """Return the other formats that cannot be confused with `time_format`: other times of day, and year-first."""
    dates = [date for date in _DATE_FORMATS if time_format.startswith(date) and date not in _YEAR_FIRST_FORMATS]
    dates += [re.sub("%[yY]", lambda match: match[0].swapcase(), date) for date in dates]
    times_of_day = _TIME_OF_DAY_FORMATS + _OTHER_ZONED_FORMATS
    related_formats = [date + time_of_day for date in [*_YEAR_FIRST_FORMATS, *dates] for time_of_day in times_of_day]
    return [related_format for related_format in related_formats if related_format != time_format]


def _is_standard_year_first(time_format: str) -> bool:
    return time_format.startswith("%Y") and time_format in _DATETIME_FORMATS


def _extract_offsets(text: pl.Series) -> np.ndarray:
    signs, hours, minutes = text.str.extract_groups(_OFFSET_PATTERN).struct.unnest()
    seconds = hours.cast(pl.Int64).fill_null(0) * 3600 + minutes.cast(pl.Int64).fill_null(0) * 60
    return seconds.to_numpy() * np.where(signs.eq_missing("-").to_numpy(), -1.0, 1.0)


def _get_years(timestamps: pl.Series) -> pl.Series:
    return convert_to_datetimes(timestamps).dt.year()


def _move_to_century(timestamps: pl.Series, first_year: int) -> pl.Series:
    shifts = (_get_years(timestamps) - first_year) // 100 * -100
    return _to_epoch_seconds(convert_to_datetimes(timestamps).dt.offset_by(shifts.cast(pl.String) + "y"))


def _find_formats(text: pl.Series) -> list[str]:
    """Return the standard formats that parse any cell. One query tries all, since its overhead dominates."""
    parsed_counts = text.to_frame().select_seq(_build_format_count_expressions()).row(0)
    return list(itertools.compress(_DATETIME_FORMATS, parsed_counts))


@functools.cache
def _build_format_count_expressions() -> list[pl.Expr]:
    parse = functools.partial(pl.first().str.to_datetime, time_unit="us", strict=False)
    return [parse(_to_polars_format(time_format)).count().alias(time_format) for time_format in _DATETIME_FORMATS]


def _compute_parsed_fraction(timestamps: pl.Series) -> float:
    return int((timestamps > _MIN_TIMESTAMP).sum()) / max(len(timestamps), 1)


def _try_parse_times(text: pl.Series, time_format: str) -> pl.Series:
    if time_format == EPOCH_SECONDS:
        return text.cast(pl.Float64, strict=False)
    if time_format == SPREADSHEET_DAYS:
        days = text.str.replace(",", ".").cast(pl.Float64, strict=False)
        return ((days - SPREADSHEET_EPOCH_OFFSET_DAYS) * SECONDS_PER_DAY).round()
    if "%H" in time_format and "%M" not in time_format:
        # polars rejects a format with hours but no minutes.
        text, time_format = text + " 00", time_format + " %M"
    try:
        # The cells are distinct, so polars' cache of parsed values would only cost time.
        datetimes = text.str.to_datetime(_to_polars_format(time_format), time_unit="us", strict=False, cache=False)
        return _to_epoch_seconds(datetimes)
    except pl.exceptions.PolarsError as error:
        raise FoldwiseError(f"{time_format!r} is not a valid time format: {error}") from None


def _to_polars_format(time_format: str) -> str:
    # The fast parser of polars 1.35 panics on a short month name under %B. %n, optional white space, bypasses it.
    return time_format + "%n" if "%B" in time_format else time_format


def _to_epoch_seconds(datetimes: pl.Series) -> pl.Series:
    return datetimes.dt.epoch("us") / 1e6
