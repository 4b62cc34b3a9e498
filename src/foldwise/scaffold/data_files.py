"""Finding a competition's train, label, test and sample submission files, by their names and then by their columns."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from foldwise.config import Settings
from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.column_types import tokenize_column_name
from foldwise.readers.files import find_data_files, get_table_stem, is_archive, is_workbook, list_table_files
from foldwise.scaffold.sample_ids import infer_sample_id_settings
from foldwise.scaffold.table_catalog import TableCatalog

T = TypeVar("T")

_FILE_ROLES = ("train", "labels", "test", "sample")
_LABEL_WORDS = {"label", "labels", "target", "targets", "outcome", "outcomes", "y"}
# The fraction of a test file's columns that its training file has, and, if no name marks it, the reverse.
_MIN_SHARED_FRACTION = 0.6
# With fewer training rows for each labelled id, the repeats are more likely to be mistakes.
_MIN_ROWS_PER_ENTITY = 1.2


def find_competition_files(data_path: Path, overrides: Settings) -> dict[str, Path]:
    """Return the path of each of "train", "labels", "test" and "sample" that exists. Raise if one is ambiguous.

    If the test rows exist only as the sample's ids, "test" is the sample.

    Args:
        data_path: A directory, an archive or a single table.
        overrides: The user's settings. Their paths are relative to the data directory.
    """
    is_single_table = data_path.is_file() and not is_archive(data_path)
    data_directory = data_path.parent if is_single_table else data_path
    configured_files = {role: data_directory / overrides[role] for role in _FILE_ROLES if role in overrides}
    files = _FileFinder(data_path, configured_files, overrides).find_files()
    return {role: files[role] for role in _FILE_ROLES if role in files}


def format_path_setting(path: Path, workspace: Path) -> str:
    """Format `path` for competition.toml: relative if it is inside `workspace`, and otherwise absolute."""
    path, workspace = Path(os.path.abspath(path)), Path(os.path.abspath(workspace))  # noqa: PTH100 (keeps symlinks)
    return Path(os.path.relpath(path, workspace / "competition") if path.is_relative_to(workspace) else path).as_posix()


class _FileFinder:
    def __init__(self, data_path: Path, configured_files: dict[str, Path], overrides: Settings) -> None:
        self._data_path, self._files, self._overrides = data_path, dict(configured_files), overrides
        self._all_tables = list_table_files(data_path)
        used_paths = [path for pattern in configured_files.values() for path in find_data_files(str(pattern), Path())]
        self._tables = [path for path in self._all_tables if path not in used_paths]
        self._catalog = TableCatalog(overrides)

    def find_files(self) -> dict[str, Path]:
        if len(self._all_tables) == 1:
            return {"train": self._all_tables[0]} | self._files
        self._assign_file("sample", self._find_sample())
        self._find_train_and_test()
        if "labels" not in self._files:
            self._assign_file("labels", self._find_labels())
        if self._has_labels_per_entity():
            # The files of features become a child table of the labelled entities.
            return {"train": self._files["labels"], "test": self._files["sample"], "sample": self._files["sample"]}
        if "test" not in self._files and (self._has_sample_rows(self._files["train"]) or self._has_only_ids()):
            self._files["test"] = self._files["sample"]
        return self._files

    def _has_labels_per_entity(self) -> bool:
        """Return whether train has several rows for each id that the labels and the sample have one row for."""
        if not {"labels", "sample"} <= self._files.keys() or {"train", "test"} & self._overrides.keys():
            return False
        sample_file = self._catalog.open_file(self._files["sample"], True)
        if not sample_file:
            return False
        train_ratio, label_ratio, sample_ratio = (
            self._catalog.compute_rows_per_value(self._files[role], sample_file.column_names[0], role != "train")
            for role in ("train", "labels", "sample")
        )
        return train_ratio > _MIN_ROWS_PER_ENTITY and label_ratio == sample_ratio == 1

    def _has_only_ids(self) -> bool:
        """Return whether train has no feature, so that side tables describe its ids and those of the sample."""
        if "sample" not in self._files or "labels" in self._files or not self._tables:
            return False
        train, sample = (
            self._catalog.open_file(self._files["train"]),
            self._catalog.open_file(self._files["sample"], True),
        )
        if not train or not sample or not train.find_column(sample.column_names[0]):
            return False
        return len(train.column_names) == 2 or all(map(sample.find_column, train.column_names))

    def _assign_file(self, role: str, candidates: list[Path]) -> None:
        if len(candidates) > 1 or (not candidates and role == "train"):
            names = format_names(path.name for path in candidates or self._all_tables) or "no data files"
            raise FoldwiseError(f"Cannot infer the {role} file: {self._data_path} has {names}. Pass --set {role}=FILE.")
        if candidates:
            self._files[role] = candidates[0]
            self._tables = [path for path in self._tables if path != candidates[0]]

    def _list_named_files(self, role: str) -> list[Path]:
        """Return the file that the user gave for `role`, or else those whose names suggest it most."""
        if role in self._files:
            return [self._files[role]]
        paths = [path for path in self._tables if role in _infer_file_roles(get_table_stem(path))]
        return _select_best(paths, lambda path: (get_table_stem(path).lower() == role, not _has_label_name(path)))

    def _find_sample(self) -> list[Path]:
        paths = self._list_named_files("sample")
        return _select_best(paths, lambda path: {"sample", "submission"} <= set(tokenize_column_name(path.name)))

    def _find_train_and_test(self) -> None:
        train_paths, test_paths = self._list_named_files("train"), self._list_named_files("test")
        train_paths = train_paths or [path for path in self._tables if get_table_stem(path).lower() == "ratings"]
        if len(train_paths) != 1 or len(test_paths) != 1:
            # A competition in stages has a sample for each.
            other_paths = [
                path
                for path in self._tables
                if path not in train_paths + test_paths and "submission" not in path.name.lower()
            ]
            pairs = [
                (train_path, test_path)
                for train_path in train_paths or other_paths
                for test_path in test_paths or other_paths
                if train_path != test_path and self._is_pair(train_path, test_path, bool(test_paths))
            ]
            if pairs := _select_best(pairs, lambda pair: self._score_pair(*pair)):
                train_paths, test_paths = (list(dict.fromkeys(paths)) for paths in zip(*pairs, strict=True))
            elif len(train_paths) != 1:
                train_paths = self._find_train_without_test(train_paths or other_paths) or train_paths
        self._assign_file("train", train_paths)
        self._assign_file("test", test_paths)

    def _is_pair(self, train_path: Path, test_path: Path, is_named_test: bool) -> bool:
        train_columns, test_columns = self._catalog.get_columns(train_path), self._catalog.get_columns(test_path)
        shared_count = len(train_columns & test_columns)
        if is_named_test:
            return shared_count > _MIN_SHARED_FRACTION * len(test_columns)
        # A side table has columns of its own, and another labelled table has no fewer than train.
        if not test_columns - self._get_sample_columns() <= train_columns:
            return False
        if train_columns <= test_columns and not self._has_label_file(train_path):
            return False
        if shared_count < max(2, _MIN_SHARED_FRACTION * len(train_columns)) or self._has_target(test_path):
            return False
        sample_path = self._files.get("sample")
        return not sample_path or self._catalog.count_rows(test_path) == self._catalog.count_rows(sample_path, True)

    def _has_label_file(self, train_path: Path) -> bool:
        """Return whether another table has the target, and as many rows as `train_path`."""
        paths = [path for path in self._tables if path != train_path and self._has_target(path)]
        return any(self._catalog.count_rows(path) == self._catalog.count_rows(train_path) for path in paths)

    def _score_pair(self, train_path: Path, test_path: Path) -> tuple[bool, bool, bool, int]:
        train_columns, test_columns = self._catalog.get_columns(train_path), self._catalog.get_columns(test_path)
        train_only_columns = train_columns - test_columns
        has_target = bool(train_only_columns & (self._catalog.target_names or self._get_sample_columns()))
        has_sample_id = bool(test_columns & self._get_sample_columns())
        return has_target, bool(train_only_columns), has_sample_id, len(train_columns & test_columns)

    def _find_train_without_test(self, paths: list[Path]) -> list[Path]:
        if labeled_paths := list(filter(self._has_target, paths)):
            return _select_best(labeled_paths, self._has_sample_rows)
        if joined_paths := list(filter(self._has_sample_rows, paths)):
            return joined_paths
        # A workbook beside the only other table is probably its data dictionary.
        paths = [path for path in paths if not is_workbook(path) and not _has_label_name(path)]
        return paths if len(paths) == 1 else []

    def _find_labels(self) -> list[Path]:
        train_path, catalog = self._files["train"], self._catalog
        paths = [path for path in self._tables if "test" not in _infer_file_roles(get_table_stem(path))]
        if not paths or self._has_target(train_path):
            return []
        if labeled_paths := list(filter(self._has_target, paths)):
            keyed_paths = [
                path for path in labeled_paths if catalog.get_columns(path) & catalog.get_columns(train_path)
            ]
            if paths := _select_best(keyed_paths or list(filter(_has_label_name, labeled_paths)), _has_label_name):
                return paths
        # The target has another name than the sample's columns, as when these are classes.
        test_path = self._files.get("test")
        if test_path and catalog.get_columns(train_path) - catalog.get_columns(test_path):
            return []
        if not test_path and catalog.get_columns(train_path) & _LABEL_WORDS:
            return []
        named_paths = list(filter(_has_label_name, paths))
        if paths := [path for path in named_paths if catalog.count_rows(path) == catalog.count_rows(train_path)]:
            return paths
        # Joining reports why the rows do not match, such as several training rows for each label.
        id_names = catalog.get_columns(train_path) & self._get_sample_columns()
        return [
            path
            for path in named_paths
            if catalog.get_columns(path) & id_names or "train" in _infer_file_roles(get_table_stem(path))
        ]

    def _has_target(self, path: Path) -> bool:
        """Return whether `path` has a target that the user named or, failing that, the sample's last column."""
        names = self._catalog.target_names
        if not names and "sample" in self._files:
            names = self._catalog.get_last_column(self._files["sample"])
        return bool(names & self._catalog.get_columns(path))

    def _has_sample_rows(self, train_path: Path) -> bool:
        """Return whether the sample's ids consist of several columns of `train_path`."""
        if "sample" not in self._files:
            return False
        if self._overrides.get("submission", {}).get("id_format"):
            return True
        train_file, sample_file = (
            self._catalog.open_file(train_path),
            self._catalog.open_file(self._files["sample"], True),
        )
        return bool(train_file and sample_file and infer_sample_id_settings(sample_file, train_file))

    def _get_sample_columns(self) -> set[str]:
        return self._catalog.get_columns(self._files["sample"], True) if "sample" in self._files else set()


def _select_best(candidates: list[T], score: Callable[[T], Any]) -> list[T]:
    """Return the `candidates` that tie for the highest `score`. A single candidate is not scored."""
    if len(candidates) < 2:
        return candidates
    scores = list(map(score, candidates))
    best_score = max(scores)
    return [candidate for candidate, value in zip(candidates, scores, strict=True) if value == best_score]


def _has_label_name(path: Path) -> bool:
    words = tokenize_column_name(get_table_stem(path))
    return any(word.removeprefix("train") in _LABEL_WORDS or word in ("ytrain", "ytest") for word in words)


def _infer_file_roles(stem: str) -> list[str]:
    if "submission" in stem.lower():
        return ["sample"]
    words = tokenize_column_name(stem)
    roles = [role for role in ("train", "test") if any(word.startswith(role) or word[1:] == role for word in words)]
    return ["sample"] if not roles and "sample" in stem.lower() else roles
