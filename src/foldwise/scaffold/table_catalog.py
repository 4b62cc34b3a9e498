"""The columns and sizes of the tables that may belong to a competition."""

from functools import cache
from pathlib import Path

from foldwise.config import Settings
from foldwise.errors import FoldwiseError
from foldwise.readers.files import find_data_files
from foldwise.readers.spec import ReadSpec
from foldwise.readers.table_file import TableFile, cast_to_strings


class TableCatalog:
    """Opens each table at most once. One that cannot be read, such as a README.txt, has no columns and no rows.

    The methods take a path or a glob, and whether it is an auxiliary file, to which most read settings do not apply.

    Args:
        settings: The user's settings, for `read` and `target`.

    Attributes:
        target_names: The targets in `settings`, case-folded.
    """

    def __init__(self, settings: Settings) -> None:
        self._read_spec = parse_read_spec(settings)
        self._targets = list_setting_names(settings, "target")
        self.target_names = set(map(str.casefold, self._targets))
        self.open_file = cache(self._open_file)
        self.count_rows = cache(self._count_rows)

    def get_columns(self, path: Path, is_auxiliary: bool = False) -> set[str]:
        """Return the case-folded names of the columns of `path`."""
        file = self.open_file(path, is_auxiliary)
        return set(map(str.casefold, file.column_names)) if file else set()

    def get_last_column(self, sample_path: Path) -> set[str]:
        """Return the case-folded name of the last column of the auxiliary file `sample_path`, if it can be read."""
        file = self.open_file(sample_path, True)
        return {file.column_names[-1].casefold()} if file else set()

    def compute_rows_per_value(self, path: Path, name: str, is_auxiliary: bool = False) -> float:
        """Return the mean number of the first rows of `path` that share a value of `name`, or 0 if there are none."""
        file = self.open_file(path, is_auxiliary)
        if not file or not (file_name := file.find_column(name)):
            return 0
        try:
            values = cast_to_strings(file.sample_batch[file_name])
        except FoldwiseError:
            return 0
        return len(values) / values.n_unique()

    def _open_file(self, path: Path, is_auxiliary: bool = False) -> TableFile | None:
        read_spec = self._read_spec.auxiliary_file_spec if is_auxiliary else self._read_spec
        try:
            return TableFile(find_first_file(path), read_spec, self._targets)
        except FoldwiseError:
            return None

    def _count_rows(self, path: Path, is_auxiliary: bool = False) -> int:
        file = self.open_file(path, is_auxiliary)
        try:
            return file.count_rows() if file else 0
        except FoldwiseError:
            return 0


def find_first_file(pattern: Path) -> Path:
    """Return the first file that the path or glob `pattern` matches."""
    paths = find_data_files(str(pattern), Path())
    if not paths:
        raise FoldwiseError(f"There is no file {pattern}.")
    return paths[0]


def parse_read_spec(settings: Settings) -> ReadSpec:
    """Return the `read` table of `settings`, which `init` was given."""
    return ReadSpec.parse_settings(settings.get("read", {}), "init", "read")


def list_setting_names(settings: Settings, key: str) -> list[str]:
    """Return the column names under `key` in `settings`, where there may be none, one or a list."""
    names = settings.get(key) or []
    return list(map(str, names)) if isinstance(names, list) else [str(names)]
