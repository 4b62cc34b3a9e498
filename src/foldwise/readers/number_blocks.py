"""Typing and parsing many columns of numbers at once, since a call for each short column costs more than its cells.

A block is the cells of several columns, end to end. Any column that is not plainly numeric is left to the code for one
column, so the results are the same as without blocks.
"""

from collections.abc import Hashable, Iterable, Iterator
from copy import copy
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl
import pyarrow as pa

from foldwise.readers import cell_parser
from foldwise.readers.column_parsers import NumberParser
from foldwise.readers.column_types import (
    CODE_PATTERN,
    MIN_DISTINCT_NUMBER_COUNT,
    MIN_IDENTIFIER_MEDIAN,
    MIN_IDENTIFIER_REPEAT_COUNT,
    has_identifier_name,
    has_time_name,
)
from foldwise.readers.schema import ColumnType
from foldwise.readers.typed_cells import format_cells, is_string_type
from foldwise.utils.threads import map_on_cores

T = TypeVar("T")

BLOCK_CELL_COUNT = 1 << 16
MIN_BLOCK_COLUMN_COUNT = 4
_MAX_NUMBER_BYTES = 32
_HEAD_ROW_COUNT = 64
_NUMBER_TYPES = {
    (is_float32, accepts_words): ColumnType("number", is_float32=is_float32, accepts_words=accepts_words)
    for is_float32 in (False, True)
    for accepts_words in (False, True)
}


def infer_plain_number_types(
    columns: dict[str, pa.Array], decimal_separator: str, missing_tokens: list[str]
) -> dict[str, ColumnType]:
    """Return what `infer_column_type` does for those of `columns` that have only unformatted numbers and missing cells.

    A column that may be a time or an identifier is omitted.
    """
    names = [name for name, cells in columns.items() if _may_be_plain(cells) and not has_time_name(name)]
    blocks = []
    for group in _group_items(names, ((columns[name].type, len(columns[name])) for name in names)):
        size = max(BLOCK_CELL_COUNT // max(len(columns[group[0]]), 1), MIN_BLOCK_COLUMN_COUNT)
        blocks += [group[start : start + size] for start in range(0, len(group), size)]
    infer_types = partial(_infer_block_types, columns, decimal_separator, missing_tokens)
    results = map_on_cores(infer_types, blocks, BLOCK_CELL_COUNT if len(blocks) > 2 else 0)
    return {name: column_type for types in results for name, column_type in types.items()}


def parse_plain_numbers(parsers: list[NumberParser], columns: dict[str, pa.Array]) -> dict[str, np.ndarray]:
    """Return the values that some of `parsers` give their `columns`, which have equal lengths, by name.

    A block is omitted if any of its cells is invalid, or would change the state of its column's parser.
    """
    parsers = [parser for parser in parsers if not parser.revisions and _may_be_plain(columns[parser.name])]
    values = {}
    for group in _group_items(parsers, ((columns[parser.name].type, parser.settings_key) for parser in parsers)):
        block_parser = copy(group[0])
        block_parser.revisions, block_parser.missing_words, block_parser.learns_words = set(), set(), False
        try:
            [block] = block_parser.parse_cells(pa.concat_arrays([columns[parser.name] for parser in group])).values()
        except cell_parser.CellParseError:
            continue
        if not block_parser.revisions:
            for parser, column_values in zip(group, block.reshape(len(group), -1), strict=True):
                values[parser.name], parser.may_start_with_units = column_values, False
    return values


def _may_be_plain(cells: pa.Array) -> bool:
    dtype = cells.type
    if is_string_type(dtype):
        return 0 < cells.get_total_buffer_size() <= _MAX_NUMBER_BYTES * len(cells) + 1024
    return bool(pa.types.is_float64(dtype) or pa.types.is_float32(dtype) or pa.types.is_integer(dtype))


def _group_items(items: list[T], keys: Iterable[Hashable]) -> Iterator[list[T]]:
    """Yield each set of `items` with equal `keys` that is large enough for a block."""
    groups: dict[Hashable, list[T]] = {}
    for item, key in zip(items, keys, strict=True):
        groups.setdefault(key, []).append(item)
    return (group for group in groups.values() if len(group) >= MIN_BLOCK_COLUMN_COUNT)


def _infer_block_types(
    columns: dict[str, pa.Array], decimal_separator: str, missing_tokens: list[str], names: list[str]
) -> dict[str, ColumnType]:
    cells = pa.concat_arrays([columns[name] for name in names])
    is_string, is_float32 = is_string_type(cells.type), pa.types.is_float32(cells.type)
    text = format_cells(cells) if is_string or missing_tokens else None
    if text is None:
        numbers = pl.Series(cells).cast(pl.Float64)
    else:
        numbers = cell_parser.parse_unformatted_numbers(text, decimal_separator if is_string else ".")
    values = numbers.to_numpy().reshape(len(names), -1)
    is_missing = np.isnan(values)
    is_plain = np.ones(len(names), bool)
    if text is not None:
        is_unparsed, is_missing = is_missing, _find_missing_cells(text, is_missing, missing_tokens)
        is_plain = ~(is_unparsed & ~is_missing).any(axis=1)
        values = np.where(is_missing, np.nan, values) if missing_tokens else values
    if is_string and cell_parser.has_any_byte(cells, b" \t\r\n"):
        is_plain &= ~format_cells(cells).str.contains(r"\s").to_numpy().reshape(values.shape).any(axis=1)

    is_integer = ~(values > np.floor(values)).any(axis=1)
    if (indices := np.flatnonzero(is_plain & is_integer)).size:
        # Beyond this, a typed number's text is not its exact value.
        is_plain[indices] = _are_quantities(values[indices], 1e7 if is_float32 else 1e15)
        is_plain[indices] &= [not has_identifier_name(names[index]) for index in indices]
        if is_string:
            is_plain[indices] &= ~_find_codes(format_cells(cells)).reshape(values.shape)[indices].any(axis=1)

    distinct_counts = _count_distinct_values(values[:, :_HEAD_ROW_COUNT])
    if (indices := np.flatnonzero(is_plain & (distinct_counts < MIN_DISTINCT_NUMBER_COUNT))).size:
        # Spellings are counted, so 1 and 1.0 are distinct, as are 0 and -0.
        keys = values.view(np.uint64) if text is None else text.hash().to_numpy().reshape(values.shape)
        has_missing = is_missing[indices].any(axis=1)
        distinct_counts[indices] = _count_distinct_values(np.where(is_missing, 1, keys)[indices]) - has_missing
    accepts_words = (distinct_counts >= MIN_DISTINCT_NUMBER_COUNT).tolist()
    return {names[index]: _NUMBER_TYPES[is_float32, accepts_words[index]] for index in np.flatnonzero(is_plain)}


def _find_missing_cells(text: pl.Series, is_unparsed: np.ndarray, missing_tokens: list[str]) -> np.ndarray:
    if missing_tokens:
        return cell_parser.is_missing(text, missing_tokens).to_numpy().reshape(is_unparsed.shape)
    is_missing = is_unparsed.copy()
    if is_unparsed.any():
        is_missing[is_unparsed] = cell_parser.is_missing(text.gather(np.flatnonzero(is_unparsed)), []).to_numpy()
    return is_missing


def _find_codes(text: pl.Series) -> np.ndarray:
    is_code = (text.str.len_bytes() > 3).to_numpy(writable=True)
    is_code[is_code] = text.gather(np.flatnonzero(is_code)).str.contains(CODE_PATTERN).to_numpy()
    return is_code


def _are_quantities(integers: np.ndarray, max_magnitude: float) -> np.ndarray:
    """Return whether each row of `integers` is mostly too small, or repeats too little, to be identifiers."""
    known_counts = np.count_nonzero(~np.isnan(integers), axis=1)
    is_quantity = 2 * np.count_nonzero(integers >= MIN_IDENTIFIER_MEDIAN, axis=1) < np.maximum(known_counts, 1)
    is_exact = ~(np.abs(integers) >= max_magnitude).any(axis=1)
    large = integers[is_exact & ~is_quantity]
    arbitrary = np.where(large % 10 != 0, large, np.nan)
    min_counts = MIN_IDENTIFIER_REPEAT_COUNT * _count_distinct_values(arbitrary)
    is_quantity[is_exact & ~is_quantity] = np.count_nonzero(~np.isnan(arbitrary), axis=1) < np.maximum(min_counts, 1)
    return is_quantity & is_exact


def _count_distinct_values(matrix: np.ndarray) -> np.ndarray:
    """Return the number of distinct values other than NaN in each row of `matrix`."""
    ordered = np.sort(matrix, axis=1)
    return np.count_nonzero(ordered[:, 1:] > ordered[:, :-1], axis=1) + (ordered[:, 0] == ordered[:, 0])
