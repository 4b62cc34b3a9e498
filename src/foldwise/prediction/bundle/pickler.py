"""Pickling a predictor for a bundle, and finding the files that it needs there."""

import operator
import pickle
import sys
import types
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import IO, Any

import cloudpickle
import polars as pl

from foldwise.competition.competition import Competition
from foldwise.config.user_code import UserCode, find_loaded_code
from foldwise.features.dataset import Dataset
from foldwise.prediction.bundle.detached_competition import DetachedCompetition
from foldwise.pretrained.weights import Weights
from foldwise.storage.columns import Column
from foldwise.storage.keys import compute_key


@dataclass(frozen=True)
class ColumnUsage:
    """What prediction reads of the stored columns. By default that is a column's labels, but not its values.

    Attributes:
        value_keys: The keys of the columns whose values are read.
        unindexed_keys: The keys of the text columns whose labels, the training texts, are not read either.
    """

    value_keys: frozenset[str]
    unindexed_keys: frozenset[str]


@dataclass(frozen=True)
class _BundlePath:
    """A path that is loaded relative to the bundle's model directory."""

    relative_path: str


class BundlePickler(cloudpickle.Pickler):
    """Writes to `file` a pickle that refers neither to the workspace of `competition` nor to its rows.

    Attributes:
        files: The source of each file to copy, by its path relative to the model directory.
        user_paths: The files that the user's code reads, within or outside the workspace.
        user_code: The user's code that must be executed before the pickle is loaded.
        has_bytecode: Whether a function was pickled by value, which ties the pickle to this version of Python.
    """

    def __init__(self, file: IO[bytes], competition: Competition, usage: ColumnUsage) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.files: dict[str, Path] = {}
        self.user_paths: set[Path] = set()
        self.user_code: list[UserCode] = []
        self.has_bytecode = False
        self._root, self._usage = competition.store.root, usage
        self._detached_competition = DetachedCompetition(competition)
        self._raw_keys = {column.key for column in competition.raw_columns.columns.values()}

    def persistent_id(self, value: object) -> str | None:
        if isinstance(value, Path) and value.is_relative_to(self._root):
            return self._relocate_path(value).relative_path
        return value.relative_path if isinstance(value, _BundlePath) else None

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Competition:
            return operator.getitem, ([self._detached_competition], 0)
        if isinstance(value, Dataset):
            # A step runner keeps its dataset only to filter training rows.
            return Dataset, ({},)
        if isinstance(value, Column):
            return _reduce_dataclass(self._detach_column(value))
        if isinstance(value, Weights):
            return _reduce_dataclass(value, directory=self._add_weights(value), repository=None)
        if isinstance(value, UserCode):
            return _reduce_dataclass(value, **self._detach_code(value))
        if isinstance(value, types.CodeType):
            self.has_bytecode = True
        elif isinstance(value, type | types.FunctionType | types.ModuleType):
            self._record_user_code(value)
        return super().reducer_override(value)

    def _relocate_path(self, path: Path) -> _BundlePath:
        if path.is_relative_to(self._root):
            # Kaggle's upload omits hidden directories.
            parts = ["cache" if part == ".cache" else part for part in path.relative_to(self._root).parts]
            return _BundlePath("/".join(parts))
        directory, name = (path, "") if path.is_dir() else (path.parent, path.name)
        return _BundlePath(f"external/{compute_key(str(directory))}/{name}")

    def _add_file(self, path: Path) -> _BundlePath:
        bundle_path = self._relocate_path(path)
        self.files[bundle_path.relative_path] = path
        return bundle_path

    def _add_weights(self, weights: Weights) -> _BundlePath:
        """Record the files of `weights` under its version, so that all folds, models and steps share one copy."""
        source_directory, relative_path = weights.find_directory(), f"weights/{weights.version}"
        self.files |= {f"{relative_path}/{name}": source_directory / name for name in weights.file_names}
        return _BundlePath(relative_path)

    def _detach_column(self, column: Column) -> Column:
        if not isinstance(column.data, Path):
            return column
        if column.key in self._usage.unindexed_keys:
            return replace(column, size=1, label_source=pl.Series([None], dtype=pl.String))
        is_main_column = column.key in self._raw_keys or column.data.is_relative_to(self._root / ".cache" / "steps")
        if column.key in self._usage.value_keys or not is_main_column:
            self._add_file(column.data)
        for path in (column.label_source, column.data.with_suffix(".keys")):
            if isinstance(path, Path) and path.exists():
                self._add_file(path)
        return column

    def _detach_code(self, code: UserCode) -> dict[str, Any]:
        """Record the files of `code`, and return its fields that differ in the bundle."""
        tracker = code.create_tracker()
        paths = [path for path in tracker.list_files() if path.is_file()] if tracker else []
        self.user_paths.update(paths, code.source_files)
        for path in paths:
            if path.is_relative_to(self._root):
                self._add_file(path)
        return {
            "path": self._relocate_path(code.path),
            "search_directories": tuple(map(self._relocate_path, code.search_directories)),
            "source_files": tuple(map(self._add_file, code.source_files)),
            "tracking_key": None,
        }

    def _record_user_code(self, value: type | types.FunctionType | types.ModuleType) -> None:
        module = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
        if file_name := module and vars(module).get("__file__"):
            code = find_loaded_code(Path(file_name), self._root)
            if code and code not in self.user_code:
                self.user_code.append(code)


def _reduce_dataclass(value: Any, **changes: Any) -> tuple[type, tuple]:
    return type(value), tuple(changes.get(field.name, getattr(value, field.name)) for field in fields(value))
