"""Detecting the dialect of a delimited text file from its first lines."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from foldwise.errors import FoldwiseError
from foldwise.readers.spec import SETTING_LOCATION_HINT, ReadSpec
from foldwise.utils.limits import MAX_ROW_BYTES

_SEPARATORS = ",\t;|"
_UNIT_SEPARATOR = "\x1f"
_SAMPLE_ROWS = 200
_MAX_HEADER_CELL_LINE_COUNT = 5
_MIN_SECOND_HEADER_ROW_COUNT = 10
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# A field quoted as in RFC 4180, between any of the separators. A stray quote, such as an inch mark, does not match.
_QUOTED_FIELD_PATTERN = re.compile(rf'"(?<![^{_SEPARATORS}\r\n ]")(?:[^"]++|"")*+"(?= *(?:[{_SEPARATORS}\r\n]|\Z))')

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))


@dataclass(frozen=True)
class Dialect:
    """The layout of a delimited text file.

    Attributes:
        separator: The delimiter. A space stands for any run of spaces.
        decimal_separator: A point or a comma.
        header: The header's cells, or None if the first row is data.
        column_count: The number of fields in each row.
        data_line_offset: The number of lines before the first data row.
        data_byte_offset: The length of those lines in UTF-8.
        quoting: Whether quotes enclose cells. If None, they do unless they would swallow rows.
        uses_csv_module: Whether the file needs what Arrow lacks: runs of spaces, `::`, or quotes after padding.
        has_trailing_separator: Whether every row ends in a separator, so that the last field is not a column.
    """

    separator: str
    decimal_separator: str
    header: list[str] | None
    column_count: int
    data_line_offset: int
    data_byte_offset: int
    quoting: bool | None
    uses_csv_module: bool
    has_trailing_separator: bool


def detect_dialect(text: str, is_complete: bool, spec: ReadSpec, file_name: str) -> Dialect:
    """Return a file's dialect.

    Args:
        text: The start of the file.
        is_complete: Whether `text` is the entire file.
        spec: The read settings, which override detection.
        file_name: The name for error messages.
    """
    has_quoting = spec.quoting is not False
    separator = spec.separator or _detect_separator(text if has_quoting else text.replace('"', "'"), is_complete)
    rows_by_line = _parse_sample_rows(text, separator, is_complete, has_quoting)
    line_numbers = [number for number in rows_by_line if number > (spec.skip_rows or 0)]
    if not line_numbers:
        raise FoldwiseError(f"{file_name} is empty.")
    if spec.skip_rows is None:
        line_numbers = line_numbers[_count_title_rows(list(rows_by_line.values()), spec) :]
    if (
        spec.skip_rows is None
        and spec.header is None
        and _has_second_header([rows_by_line[number] for number in line_numbers])
    ):
        upper_row, lower_row = (rows_by_line[number] for number in line_numbers[:2])
        # A spreadsheet writes a heading that spans several columns into the first of them.
        if all(upper_row[1:]) or not all(lower_row) or len(set(lower_row)) < len(lower_row):
            problem = f"Line {line_numbers[1]:,} of {file_name} has words above numbers, like units or a second header."
            raise FoldwiseError(
                f"{problem} Remove it or, if it is data, set read.header to true {SETTING_LOCATION_HINT}."
            )
        line_numbers = line_numbers[1:]
    first_row, *body_rows = (rows_by_line[number] for number in line_numbers)
    has_header = _is_header(first_row, body_rows) if spec.header is None else spec.header
    if has_header and not spec.quoting and any(cell.count("\n") >= _MAX_HEADER_CELL_LINE_COUNT for cell in first_row):
        remedy = f"Close the quote, or set read.quoting {SETTING_LOCATION_HINT}."
        raise FoldwiseError(f"A quote in the header of {file_name} runs to line {line_numbers[0]:,}. {remedy}")
    if has_header and separator == "\t" and _has_unnamed_row_names(first_row, body_rows):
        first_row = ["", *first_row]
    # Only blank lines lie between the titles and a first row of data, which may itself span lines.
    title_line_count = max((number for number in rows_by_line if number < line_numbers[0]), default=0)
    skipped_line_count = line_numbers[0] if has_header else max(title_line_count, spec.skip_rows or 0)
    skipped_text = "".join(itertools.islice(io.StringIO(text, newline=""), skipped_line_count))
    if skipped_text.endswith("\r") and text.startswith("\r\n", len(skipped_text)):
        skipped_text += "\r\n"

    numbers = (cell for row in body_rows for cell in row if _NUMBER_PATTERN.fullmatch(cell))
    has_decimal_commas = separator == ";" and any("," in number for number in numbers)
    return Dialect(
        separator=separator,
        decimal_separator=spec.decimal or ("," if has_decimal_commas else "."),
        header=first_row if has_header else None,
        column_count=len(first_row),
        data_line_offset=skipped_line_count,
        data_byte_offset=len(skipped_text.encode()),
        quoting=False if separator == "::" else spec.quoting,
        uses_csv_module=separator in (" ", "::") or (has_quoting and _has_padded_quotes(text, separator)),
        has_trailing_separator=has_header and not any(row[-1] for row in (first_row, *body_rows)),
    )


def create_csv_reader(lines: Iterable[str], separator: str, has_quoting: bool) -> Any:
    """Return a `csv.reader` that splits `lines` at `separator`, which may be `::` or a space."""
    if separator == "::":
        translated_lines = (line.replace("::", _UNIT_SEPARATOR) for line in lines)
        return csv.reader(translated_lines, delimiter=_UNIT_SEPARATOR, quoting=csv.QUOTE_NONE)
    stripped_lines = (line.strip() if separator == " " else line.lstrip(" ") for line in lines)
    if has_quoting:
        return csv.reader(stripped_lines, delimiter=separator, skipinitialspace=True)
    return csv.reader(stripped_lines, delimiter=separator, skipinitialspace=True, quoting=csv.QUOTE_NONE)


def _detect_separator(text: str, is_complete: bool) -> str:
    # A wrong candidate would miss the quotes, and count the separators and line breaks inside them.
    masked_text = _QUOTED_FIELD_PATTERN.sub("x", text)
    scores = {separator: _score_separator(masked_text, separator, is_complete) for separator in _SEPARATORS}
    best_separator = max(scores, key=scores.__getitem__)
    _, best_row_count, _ = scores[best_separator]
    # `::` and spaces also occur within cells, so they are chosen only if they give every row the same width.
    for separator, max_rival_fraction in (("::", 1), (" ", 0.5)):
        rows = list(_parse_sample_rows(text, separator, is_complete).values()) if separator in text else []
        is_rectangular = len(rows) > 1 and len(set(map(len, rows))) == 1 and len(rows[0]) > 1
        # Spaces separate numbers and codes. Words with spaces between them are one cell.
        is_plausible = separator == "::" or all(any(map(_NUMBER_PATTERN.fullmatch, row)) for row in rows[1:])
        if is_rectangular and is_plausible and best_row_count < max_rival_fraction * len(rows):
            return separator
    return best_separator


def _score_separator(text: str, separator: str, is_complete: bool) -> tuple[bool, int, int]:
    """Return a sort key: whether the header fits, the number of rows of the modal width, and that width.

    The header fits if the first row has the modal width and no row is left unsplit. The second condition excludes a
    title that happens to contain `separator`. In a file with a title, the row counts decide.
    """
    widths = list(map(len, _parse_sample_rows(text, separator, is_complete).values())) if separator in text else []
    row_count, modal_width = max(((widths.count(width), width) for width in set(widths) - {1}), default=(0, 0))
    return widths[:1] == [modal_width] and 1 not in widths, row_count, modal_width


def _parse_sample_rows(text: str, separator: str, is_complete: bool, has_quoting: bool = True) -> dict[int, list[str]]:
    """Return the first non-blank rows, by the number of each one's last line."""
    reader = create_csv_reader(io.StringIO(text, newline=""), separator, has_quoting)
    stripped_rows = ([cell.strip() for cell in row] for row in reader)
    rows = list(itertools.islice(((reader.line_num, row) for row in stripped_rows if any(row)), _SAMPLE_ROWS + 1))
    # The last row of a partial sample may be truncated.
    return dict(rows if (is_complete and len(rows) <= _SAMPLE_ROWS) or len(rows) == 1 else rows[:-1])


def _count_title_rows(rows: list[list[str]], spec: ReadSpec) -> int:
    """Count the titles and notes above the table, which spreadsheets pad with empty cells."""
    width = Counter(map(len, rows)).most_common(1)[0][0]
    for index, row in enumerate(rows[:-1]):
        is_short = len(row) < width - 1 or len(row) == 1 < width
        is_padded = bool(row[0]) and not any(row[1:]) and width > 1 and spec.header is not False
        if not (is_short or is_padded):
            return index
    return 0


def _has_second_header(rows: list[list[str]]) -> bool:
    """Return whether the second of `rows` has no number, and distinct words above several numeric columns."""
    if len(rows) < _MIN_SECOND_HEADER_ROW_COUNT or any(map(_NUMBER_PATTERN.fullmatch, rows[1])):
        return False
    columns = zip(*(row for row in rows[2:] if len(row) == len(rows[1])), strict=True)
    words = {
        cell.casefold()
        for cell, column in zip(rows[1], columns, strict=False)
        if re.search(r"[^\W\d]", cell) and all(map(_NUMBER_PATTERN.fullmatch, column))
    }
    return len(words - {"na", "n/a", "nan", "null", "none"}) > 1


def _is_header(first_row: list[str], body_rows: list[list[str]]) -> bool:
    """Return False if `first_row` has numbers and no word above a numeric column, unless it numbers the columns."""
    numbers = [cell for cell in first_row if _NUMBER_PATTERN.fullmatch(cell)]
    are_integers = len(numbers) > 1 and all(map(str.isdigit, numbers))
    are_consecutive = are_integers and numbers == [str(int(numbers[0]) + offset) for offset in range(len(numbers))]
    if not numbers or (are_consecutive and first_row[-1] not in numbers):
        return True
    for index, cell in enumerate(first_row):
        column = [row[index] for row in body_rows if len(row) == len(first_row) and row[index]]
        if column and all(map(_NUMBER_PATTERN.fullmatch, column)) and cell and not _NUMBER_PATTERN.fullmatch(cell):
            return True
    if are_consecutive and len(numbers) == len(first_row):
        return len(numbers) > 3
    return are_consecutive and _has_numbered_header(first_row, body_rows, len(numbers))


def _has_unnamed_row_names(header: list[str], body_rows: list[list[str]]) -> bool:
    """Return whether each of `body_rows` starts with a distinct name that has no cell in `header`, as R writes them.

    This is safe only for tabs: any other separator may be an unquoted character of a cell in every row.
    """
    if any(len(row) != len(header) + 1 for row in body_rows) or not any(row[-1] for row in body_rows):
        return False
    return len({row[0] for row in body_rows}) == len(body_rows) > 1


def _has_numbered_header(first_row: list[str], body_rows: list[list[str]], number_count: int) -> bool:
    """Return whether `first_row`, which has `number_count` consecutive integers, is a header such as `id,0,1,2`."""
    if number_count > 4:
        return True
    # Unlike an id, a name has no digit. Unlike a category, it does not recur in its column.
    rows = [row for row in body_rows if len(row) == len(first_row)]
    for index, name in enumerate(first_row[:-number_count]):
        if re.search(r"\d", name) or any(row[index] == name for row in rows):
            return False
    return first_row[-number_count] in ("0", "1")


def _has_padded_quotes(text: str, separator: str) -> bool:
    """Return whether spaces stand between `separator` and an opening quote."""
    pattern = re.compile(re.escape(separator) + ' +"')
    # Removing the quoted text is the slow part, and most files have no match to rule out.
    return bool(pattern.search(text) and pattern.search(re.sub(r'"[^"]*"', '""', text)))
