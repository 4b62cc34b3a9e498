import polars as pl
from hypothesis import given
from hypothesis import strategies as st
from property_testing import deterministic

from foldwise.readers.cell_parser import try_parse_numbers
from foldwise.readers.time_parser import detect_time_format, parse_times
from foldwise.storage.column_chunks import to_arrow_strings


@given(st.lists(st.floats(allow_nan=False), min_size=1), st.sampled_from(".,"))
@deterministic
def test_parse_numbers_with_either_decimal_separator_round_trips(values, decimal_separator):
    text = pl.Series([repr(value).replace(".", decimal_separator) for value in values])
    assert try_parse_numbers(text, decimal_separator).to_list() == values


@given(st.lists(st.integers(0, 2 * 10**9), min_size=1), st.sampled_from(["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M:%S"]))
@deterministic
def test_parse_times_with_detected_format_round_trips(timestamps, time_format):
    text = pl.from_epoch(pl.Series(timestamps), "s").dt.strftime(time_format)
    detected_format = detect_time_format(text, "t", None)
    assert parse_times(to_arrow_strings(text), detected_format, []).tolist() == timestamps
