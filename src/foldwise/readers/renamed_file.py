"""A file whose columns are read under the names that the training file gives them."""

import re
from collections.abc import Generator, Iterable

from foldwise.errors import FoldwiseError
from foldwise.readers.table_file import Batch, TableFile, TableFileView


class RenamedTableFile(TableFileView):
    """`file` with its columns renamed.

    Args:
        file: The file to read.
        new_names: The new name of some columns, by their names in `file`.
        expected_names: A column that differs from one of these only in case, spaces and punctuation is renamed to it.
    """

    def __init__(self, file: TableFile, new_names: dict[str, str], expected_names: Iterable[str]) -> None:
        self._stored_names: dict[str, str] = {}
        for old_name, new_name in new_names.items():
            if not (stored_name := file.find_column(old_name)):
                raise FoldwiseError(f"rename: {file.describe_missing_column(old_name)}")
            self._stored_names[new_name] = stored_name
        used_names = set(self._stored_names.values())
        unused_names = [name for name in file.column_names if name not in used_names]
        expected_names = [name for name in expected_names if name not in self._stored_names]
        names_by_letters: dict[str, list[str]] = {}
        for name in set(unused_names).difference(expected_names):
            names_by_letters.setdefault(_remove_punctuation(name), []).append(name)
        for name in set(expected_names).difference(unused_names):
            if len(matches := names_by_letters.get(_remove_punctuation(name), [])) == 1:
                self._stored_names[name] = matches[0]
        renamed = set(self._stored_names.values())
        self._stored_names = {name: name for name in file.column_names if name not in renamed} | self._stored_names
        super().__init__(file, list(self._stored_names))

    def iter_batches(self, column_names: list[str]) -> Generator[Batch]:
        stored_names = {name: self._stored_names.get(name, name) for name in column_names}
        for batch in self._file.iter_batches(list(dict.fromkeys(stored_names.values()))):
            yield {name: batch[stored_name] for name, stored_name in stored_names.items()}


def _remove_punctuation(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()
