"""Giving the columns of a table's several files the same names."""

from collections.abc import Iterable

from foldwise.readers.renamed_file import RenamedTableFile
from foldwise.readers.table_file import TableFile


def align_column_names(files: list[TableFile], known_names: Iterable[str] = ()) -> list[TableFile]:
    """Return `files` with each column spelled as in `known_names`, or else as in the first file that has it."""
    names, aligned_files = dict.fromkeys(known_names), []
    for file in files:
        renamed_file = RenamedTableFile(file, {}, names)
        renamed_file.is_on_disk = file.is_on_disk
        aligned_files.append(file if set(renamed_file.column_names) == set(file.column_names) else renamed_file)
        names |= dict.fromkeys(renamed_file.column_names)
    return aligned_files
