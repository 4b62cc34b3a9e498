"""Converting the typed columns of Parquet files and data frames to the few types that the cell parsers read."""

import re

import polars as pl
import pyarrow as pa

from foldwise.errors import FoldwiseError

_FIXED_OFFSET_PATTERN = re.compile(r"([-+])(\d\d):?(\d\d)")


def is_string_type(dtype: pa.DataType) -> bool:
    """Return whether `dtype` is one of Arrow's three string types."""
    return bool(pa.types.is_string(dtype) or pa.types.is_large_string(dtype) or pa.types.is_string_view(dtype))


def is_number_type(dtype: pa.DataType) -> bool:
    """Return whether `dtype` is an integer, a float, a decimal or a boolean."""
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(is_type(dtype) for is_type in tests)


def is_datetime_type(dtype: pa.DataType) -> bool:
    """Return whether `dtype` is a date or a timestamp, and not a duration or a time of day."""
    return bool(pa.types.is_timestamp(dtype) or pa.types.is_date(dtype))


def is_elapsed_time_type(dtype: pa.DataType) -> bool:
    """Return whether `dtype` is a duration or a time of day, both of which are read as seconds."""
    return bool(pa.types.is_duration(dtype) or pa.types.is_time(dtype))


def is_interval_type(dtype: pa.DataType) -> bool:
    """Return whether `dtype` is pandas' interval type, as `pd.cut` makes it."""
    dtype = getattr(dtype, "storage_type", dtype)
    return bool(pa.types.is_struct(dtype)) and [field.name for field in dtype] == ["left", "right"]


def decode_cells(cells: pa.Array) -> pa.Array:
    """Return `cells` without dictionary encoding or an extension type. Intervals and lists of strings become text."""
    if is_string_type(cells.type):
        return cells
    if pa.types.is_dictionary(cells.type):
        return decode_cells(cells.dictionary).take(cells.indices)
    if is_interval_type(cells.type):
        return _format_intervals(cells)
    if isinstance(cells, pa.ExtensionArray):
        return decode_cells(cells.storage)
    is_list = pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type)
    if is_list and is_string_type(cells.type.value_type):
        return pl.Series(cells).list.join(" ").to_arrow(compat_level=pl.CompatLevel.oldest())
    return cells


def require_supported_type(name: str, cells: pa.Array) -> None:
    """Raise if the decoded `cells` of the column `name` are neither text, numbers, booleans nor times."""
    if not _is_supported(cells.type):
        remedy = "Convert it to numbers or text, or list it under `exclude`."
        raise FoldwiseError(f"The column {name!r} has dtype={cells.type}, which is not supported. {remedy}")


def format_cells(cells: pa.Array) -> pl.Series:
    """Return `cells` of any type as strings, with "" for missing values. Integer-valued floats lose their ".0"."""
    if is_string_type(cells.type):
        return pl.Series(cells).fill_null("") if cells.null_count else pl.Series(cells)
    cells = decode_cells(cells)
    if not _is_supported(cells.type):
        return pl.Series(["" if value is None else str(value) for value in cells.to_pylist()], dtype=pl.String)
    if pa.types.is_duration(cells.type):
        series = convert_to_seconds(cells)
    else:
        series = convert_to_local_times(cells) if pa.types.is_timestamp(cells.type) else pl.Series(cells)
    if series.dtype.is_float():
        series = series.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return series.cast(pl.String).fill_null("")


def convert_to_seconds(cells: pa.Array) -> pl.Series:
    """Return the durations or times of day `cells` as seconds."""
    series = pl.Series(cells)
    if series.dtype == pl.Time:
        return series.to_physical() / 1e9
    return series.dt.total_microseconds() / 1e6


def convert_to_local_times(cells: pa.Array) -> pl.Series:
    """Return the timestamps `cells` as they are written in their own time zone, without that zone."""
    zone = cells.type.tz
    # polars has no zone for an offset such as +05:30.
    if zone and (match := _FIXED_OFFSET_PATTERN.fullmatch(zone)):
        offset = f"{match[1].strip('+')}{int(match[2])}h{int(match[3])}m"
        return pl.Series(cells.view(pa.timestamp(cells.type.unit))).dt.offset_by(offset)
    return pl.Series(cells).dt.replace_time_zone(None)


def _is_supported(dtype: pa.DataType) -> bool:
    return not (pa.types.is_nested(dtype) or pa.types.is_interval(dtype) or pa.types.is_fixed_size_binary(dtype))


def _format_intervals(cells: pa.Array) -> pa.Array:
    closed = getattr(cells.type, "closed", "right")
    opening, closing = "[" if closed in ("left", "both") else "(", "]" if closed in ("right", "both") else ")"
    left, right = (pl.Series(bounds).cast(pl.String) for bounds in getattr(cells, "storage", cells).flatten())
    return (opening + left + ", " + right + closing).to_arrow(compat_level=pl.CompatLevel.oldest())
