"""Samples of a competition's files, from which `init` infers settings."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import polars as pl
import pyarrow as pa

from foldwise.config import Settings
from foldwise.readers.schema_inference import infer_schema
from foldwise.readers.spec import ReadSpec
from foldwise.readers.table_file import TableFile, cast_to_strings
from foldwise.readers.type_sample import sample_for_type_inference
from foldwise.readers.typed_cells import is_number_type, is_string_type
from foldwise.scaffold.phrase_columns import find_phrase_columns
from foldwise.scaffold.ratings import detect_user_item_columns, select_user_item_candidates
from foldwise.utils.threads import map_on_cores

_BLANK_CELLS = ["", "NA", "NaN", "nan", "?"]
_EXPECTED_ROW_COUNT = 100


class FilePreviews:
    """The first rows of each of a competition's files, and whole columns on request.

    Args:
        files: Each of "train", "test" and "sample" that exists.
        read_spec: The `[read]` settings.
    """

    def __init__(self, files: dict[str, TableFile], read_spec: ReadSpec) -> None:
        self._read_spec = read_spec
        self._files = files
        self.train_file = files["train"]
        self.test_file = files.get("test")
        self.sample_header = files["sample"].column_names if "sample" in files else []
        # Parsing releases the GIL, so a wide file's first rows load while the kernels that `init` needs next do.
        loaders: list[Callable[[], object]] = [partial(getattr, file, "sample_batch") for file in files.values()]
        cell_count = _EXPECTED_ROW_COUNT * len(self.train_file.column_names)
        list(map_on_cores(lambda load: load(), [*loaders, _load_kernels], cell_count))
        self._first_rows = {role: file.sample_batch for role, file in files.items()}
        # A column that is blank in the first rows may have values later in the file.
        data_files = {role: file for role, file in files.items() if role != "sample"}
        self._samples = {role: sample_for_type_inference([data_files[role]], read_spec.missing) for role in data_files}
        self.read_column = cache(self._read_column)
        self._is_train_only = cache(self._check_train_only)

    def get_head(self, file_role: str, name: str) -> pl.Series:
        """Return the first rows of the column `name` of the file `file_role`, as strings."""
        return cast_to_strings(self._first_rows[file_role][name]).alias(name)

    def get_first_cell(self, file_role: str, name: str) -> str:
        """Return the first cell of the column `name` of the file `file_role` if it is text or a number, or else ""."""
        return _format_first_cell(self._first_rows[file_role][name])

    def list_train_values(self, name: str) -> list[str]:
        """Return the distinct, non-empty strings in a sample of the training column `name`."""
        values = pl.concat([self.get_head("train", name), cast_to_strings(self._samples["train"][name])])
        return [value for value in values.unique(maintain_order=True) if value]

    def has_numbers(self, name: str) -> bool:
        """Return whether the training column `name` holds quantities."""
        return self.infer_column_roles([name], {})[name] == "number"

    def list_scalar_columns(self, file_role: str) -> list[str]:
        """Return the columns of the file `file_role` whose cells are not lists or structures."""
        return [name for name, cells in self._first_rows[file_role].items() if not cells.type.num_fields]

    def find_train_only_columns(self) -> list[str]:
        """Return the training columns that are missing or entirely blank in the test file."""
        return [name for name in self.train_file.column_names if self._is_train_only(name)]

    def infer_entity_roles(self, id_name: str | None, target: str) -> dict[str, str]:
        """Return the roles of the user and item columns, other than `id_name`, if `target` holds ratings."""
        names = [name for name in self.list_scalar_columns("train") if name != id_name]
        if target not in names:
            return {}
        names.remove(target)
        columns = {name: self.get_head("train", name) for name in select_user_item_candidates(names)}
        return detect_user_item_columns(columns, self.get_head("train", target), len(names))

    def infer_column_roles(self, names: list[str], overrides: Settings) -> dict[str, str]:
        """Return the role of each of `names`: the one in `overrides`, or else the inferred one."""
        roles = dict.fromkeys(name for name in names if name not in overrides)
        other_files = [self.test_file] if self.test_file else []
        types = infer_schema([self.train_file], other_files, roles, self._read_spec, self._samples["train"]).types
        return {name: overrides.get(name) or types[name].role for name in names}

    def find_phrase_columns(self, roles: dict[str, str], excluded_names: set[str | None]) -> list[str]:
        """Return the columns of phrases among those that `roles` makes categories, other than `excluded_names`."""
        # A file that stores a column as a dictionary, or declares its levels, has said that it is a category.
        cells = self._first_rows["train"]
        names = [name for name, role in roles.items() if role != "number" and is_string_type(cells[name].type)]
        texts = {name: self.get_head("train", name) for name in names if roles[name] == "text"}
        excluded_names = excluded_names.union(self.train_file.declared_roles)
        names = [name for name in names if roles[name] == "category" and name not in excluded_names]
        return find_phrase_columns({name: self.get_head("train", name) for name in names}, texts)

    def _read_column(self, file_role: str, name: str) -> pl.Series:
        return self._files[file_role].read_string_columns([name]).to_series()

    def _check_train_only(self, name: str) -> bool:
        if not self.test_file:
            return False
        test_name = self.test_file.find_column(name)
        return not test_name or (self._is_blank("test", test_name) and not self._is_blank("train", name))

    def _is_blank(self, file_role: str, name: str) -> bool:
        cells = self._samples[file_role][name]
        # The first cell settles most columns.
        return _format_first_cell(cells) in _BLANK_CELLS and cast_to_strings(cells).is_in(_BLANK_CELLS).all()


def _load_kernels() -> None:
    from foldwise.storage.vocabulary import Vocabulary

    Vocabulary.from_keys(np.ones(1, np.uint64))


def _format_first_cell(cells: pa.Array) -> str:
    cell = cells[0].as_py() if len(cells) and (is_string_type(cells.type) or is_number_type(cells.type)) else None
    return "" if cell is None else str(cell)
