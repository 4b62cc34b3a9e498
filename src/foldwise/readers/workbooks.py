"""Reading spreadsheets. A sheet is converted to CSV, so that titles, blank rows and totals are handled once."""

import csv
import datetime
import functools
import io
from pathlib import Path

from foldwise.errors import FoldwiseError, format_names, suggest_name
from foldwise.readers.archives import open_zip, validate_zip_member

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


class SheetCsvStream(io.BytesIO):
    """A converted sheet: UTF-8 with commas and decimal points, regardless of the read settings."""


# A command opens a file several times, and a sheet cannot be parsed incrementally.
@functools.lru_cache(3)
def convert_sheet_to_csv(content: bytes, path: Path, sheet_name: str | None) -> bytes:
    """Return a sheet as CSV.

    Args:
        content: The workbook's bytes.
        path: The workbook's path, for error messages.
        sheet_name: The sheet to convert, or None for the only visible sheet that is not empty.
    """
    from python_calamine import CalamineError, SheetVisibleEnum, load_workbook

    if content.startswith(b"PK"):
        with open_zip(io.BytesIO(content), path) as archive:
            for member in archive.infolist():
                validate_zip_member(member, path, len(content))
    try:
        workbook = load_workbook(io.BytesIO(content))
        if sheet_name and sheet_name not in workbook.sheet_names:
            hint = suggest_name(sheet_name, workbook.sheet_names)
            raise FoldwiseError(f"{path.name} has no sheet {sheet_name!r}. {hint}")
        visible_names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        names = [sheet_name] if sheet_name else visible_names
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except CalamineError as error:
        raise FoldwiseError(f"{path.name} cannot be read as a spreadsheet: {error}") from None
    sheets = [sheet for sheet in sheets if sheet.height]
    if len(sheets) > 1:
        choices = format_names(sheet.name for sheet in sheets)
        raise FoldwiseError(f"{path.name} has the sheets {choices}. Name one as {path.name}/SHEET.")
    text = io.StringIO()
    csv.writer(text).writerows(map(_normalize_cell, row) for sheet in sheets for row in sheet.to_python())
    return text.getvalue().encode()


def _normalize_cell(value: object) -> object:
    """Restore integers and midnights, which a sheet stores as floats and as dates."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e18:
        return int(value)
    return datetime.datetime.combine(value, datetime.time()) if type(value) is datetime.date else value
