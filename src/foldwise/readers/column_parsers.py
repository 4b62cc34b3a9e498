"""Parsing one column of one source, batch by batch. There is a class for each kind of role."""

import re
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.readers import cell_parser, time_parser
from foldwise.readers.cell_parser import MAX_WORD_COUNT, CellParseError, has_any_byte, try_parse_numbers
from foldwise.readers.schema import INSTANTS_SUFFIX, ColumnType
from foldwise.readers.typed_cells import convert_to_seconds, format_cells, is_elapsed_time_type, is_number_type
from foldwise.storage.column_chunks import to_arrow_strings

_MISSING_PHRASE_PATTERN = re.compile(r"#|un(known|specified|available)|missing|not? |n\.a")


class ColumnParser:
    """A parser of the column `name`, whose type is `column_type`. `missing_tokens` are the schema's.

    Attributes:
        revisions: The names of the rules that gave any cell so far another value than format 1 did.
    """

    def __init__(self, name: str, column_type: ColumnType, missing_tokens: list[str]) -> None:
        self.name, self.column_type, self._missing_tokens = name, column_type, missing_tokens
        self.revisions: set[str] = set()

    def parse_cells(self, cells: pa.Array) -> dict[str, Any]:
        """Return the values of `cells`, and of any hidden column, by name. Raise CellParseError for an invalid cell."""
        raise NotImplementedError

    def describe_expected_cell(self) -> str:
        """Return the noun phrase for a valid cell."""
        return "text"


class StringParser(ColumnParser):
    """A parser of categories and texts. It removes a text's padding if `trims_text`."""

    trims_text = False

    def parse_cells(self, cells: pa.Array) -> dict[str, Any]:
        if getattr(cells.type, "tz", None):
            self.revisions.add("time zone")
        if cells.type != pa.string() or cells.null_count:
            text = format_cells(cells)
            if self.trims_text and not (trimmed := text.str.strip_chars(" \t\r\n")).equals(text):
                self.revisions.add("padding")
                text = trimmed
            cells = to_arrow_strings(text)
        elif self.trims_text and not (trimmed_cells := pc.ascii_trim(cells, " \t\r\n")).equals(cells):
            self.revisions.add("padding")
            cells = trimmed_cells
        data = bytes(cells.buffers()[2] or b"")
        # macOS may write accented letters in decomposed form.
        if not self.column_type.verbatim and not data.isascii():
            cells = to_arrow_strings(pl.Series(cells).str.normalize("NFC"))
        # pandas writes an integer as 3.0 in a file where any value is missing, and as 3 in another.
        if self.column_type.role == "category" and b"." in data:
            cells = pc.replace_substring_regex(cells, r"^(-?\d+)\.0$", r"\1")
        return {self.name: cells}


class TimeParser(ColumnParser):
    """A parser of times, which keep their written hour."""

    def __init__(self, name: str, column_type: ColumnType, missing_tokens: list[str]) -> None:
        super().__init__(name, column_type, missing_tokens)
        self._time_format = column_type.time_format

    def parse_cells(self, cells: pa.Array) -> dict[str, Any]:
        try:
            times = self._parse_times(cells)
        except CellParseError:
            if not self._adopt_source_format(cells):
                raise
            self.revisions.add("time format")
            times = self._parse_times(cells)
        self.revisions |= times.revisions
        instants = {self.name + INSTANTS_SUFFIX: times.instants} if self.column_type.is_zoned else {}
        return {self.name: times.local} | instants

    def describe_expected_cell(self) -> str:
        is_default = self._time_format == time_parser.EPOCH_SECONDS
        return "a year-first date or a Unix time" if is_default else f"a time in format {self._time_format}"

    def _parse_times(self, cells: pa.Array) -> time_parser.ParsedTimes:
        first_year = self.column_type.first_year
        return time_parser.parse_zoned_times(cells, self._time_format, self._missing_tokens, first_year)

    def _adopt_source_format(self, cells: pa.Array) -> bool:
        """Switch to the format of `cells`, as when a spreadsheet saved this source. Return whether there is one."""
        if time_parser.has_day_month_order(self._time_format):
            return False
        text = format_cells(cells).str.strip_chars().unique(maintain_order=True)
        text = text.filter(~cell_parser.is_missing(text, self._missing_tokens))
        # pandas writes a monthly period without a day.
        is_monthly = text.str.contains(r"^\d{4}-\d\d$").all()
        source_format = time_parser.detect_time_format(text, self.name, "%Y-%m" if is_monthly else None)
        self._time_format = source_format or self._time_format
        return source_format is not None


class NumberParser(ColumnParser):
    """A parser of numbers.

    Attributes:
        decimal_separator: The source's decimal separator for this column.
        guessed_separator: The separator that the source's dialect suggests, which format 1 used.
        missing_words: The lowercase words that mean a missing number.
        learns_words: Whether further words are added to `missing_words`, and not errors.
        may_start_with_units: Whether the next cell is the first of a training file, where a row of units would be.
    """

    decimal_separator = guessed_separator = "."
    learns_words = may_start_with_units = False

    def __init__(self, name: str, column_type: ColumnType, missing_tokens: list[str]) -> None:
        super().__init__(name, column_type, missing_tokens)
        self.missing_words = set(column_type.missing_words)

    @property
    def settings_key(self) -> tuple:
        """A value that is equal for one source's parsers that give equal results, unless it needs a revision."""
        return self.decimal_separator, self.guessed_separator, self.column_type.is_float32

    def parse_cells(self, cells: pa.Array) -> dict[str, Any]:
        is_float32 = pa.types.is_float32(cells.type)
        if is_elapsed_time_type(cells.type):
            values = convert_to_seconds(cells)
        elif not is_number_type(cells.type):
            values = self._parse_text(format_cells(cells))
        elif is_float32 and not self.column_type.is_float32:
            series = pl.Series(cells)
            # The shortest decimal that identifies the float32 is the number that a text file would hold.
            values = self._record_revision(series.cast(pl.Float64), series.cast(pl.String).cast(pl.Float64), "float32")
        else:
            values = pl.Series(cells).cast(pl.Float64)
        if self._missing_tokens:
            missing_numbers = try_parse_numbers(pl.Series(self._missing_tokens), self.decimal_separator).drop_nulls()
            is_missing = values.is_in(missing_numbers.implode()).fill_null(False)
            values = self._record_revision(values, values.clone().set(is_missing, None), "missing")
        if self.column_type.is_float32 and not is_float32:
            rounded = values.cast(pl.Float32).cast(pl.Float64)
            values = self._record_revision(
                values, rounded.zip_with(rounded.is_finite().fill_null(True), values), "float32"
            )
        self.may_start_with_units = False
        return {self.name: values.to_numpy()}

    def describe_expected_cell(self) -> str:
        return "a number"

    def _parse_text(self, text: pl.Series) -> pl.Series:
        if self.decimal_separator != self.guessed_separator and has_any_byte(to_arrow_strings(text), b",."):
            self.revisions.add("decimal separator")
        values = try_parse_numbers(text, self.decimal_separator)
        if self._missing_tokens:
            values = values.set(text.is_in(self._missing_tokens), None)
        indices = cell_parser.find_invalid_cells(values, text, self._missing_tokens)
        if indices.is_empty():
            return values
        self.revisions.add("non-numbers")
        irregular_text = text.gather(indices).str.strip_chars()
        irregular_values = self._parse_irregular_text(irregular_text)
        remaining = cell_parser.find_invalid_cells(irregular_values, irregular_text, self._missing_tokens)
        self._require_words(irregular_text.gather(remaining), indices.gather(remaining))
        return values.scatter(indices, irregular_values)

    def _parse_irregular_text(self, text: pl.Series) -> pl.Series:
        values = try_parse_numbers(text, self.decimal_separator).fill_null(cell_parser.try_parse_booleans(text))
        if self.column_type.is_duration:
            values = values.fill_null(cell_parser.try_parse_durations(text))
        if self.column_type.verbatim:
            return values
        return values.fill_null(cell_parser.try_parse_bounds(text, self.decimal_separator))

    def _require_words(self, text: pl.Series, row_indices: pl.Series) -> None:
        """Raise unless each of `text`, which are at `row_indices` in the batch, is a word for a missing number."""
        words = text.str.to_lowercase()
        is_word = cell_parser.is_word(text)
        for index in words.arg_unique().sort():
            word = words[index]
            if word in self.missing_words:
                continue
            is_unit = self.may_start_with_units and row_indices[index] == 0 and (words == word).sum() == 1
            is_header = word == self.name.lower() or (is_unit and not _MISSING_PHRASE_PATTERN.match(word))
            if not self.learns_words or not is_word[index] or is_header or len(self.missing_words) >= MAX_WORD_COUNT:
                raise CellParseError(row_indices[index], text[index])
            self.missing_words.add(word)

    def _record_revision(self, values: pl.Series, revised_values: pl.Series, revision: str) -> pl.Series:
        if not revised_values.equals(values):
            self.revisions.add(revision)
        return revised_values
