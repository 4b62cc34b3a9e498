"""Finding the history and the side tables in a hidden data directory that differ from those that a bundle holds."""

from pathlib import Path

import polars as pl

from foldwise.competition.competition import Competition
from foldwise.competition.partition_files import open_partition_files
from foldwise.competition.relations.spec import inherit_read_settings
from foldwise.features.new_data import NewData
from foldwise.prediction.sources import InMemoryTable
from foldwise.readers.files import find_data_files, find_physical_file
from foldwise.readers.table_file import TableFile
from foldwise.storage.keys import compute_file_digest


def compute_input_digests(competition: Competition) -> list[str]:
    """Return the digest of each side table's file and, for a forecast, of each training file of `competition`."""
    paths = competition.files["train"] + competition.label_files if competition.spec.forecast else []
    for name, table in competition.spec.tables.items():
        for pattern in table.path + table.test:
            paths += competition.require_files(pattern, f"tables.{name}")
    return sorted({competition.store.compute_content_key(find_physical_file(path) or path) for path in paths})


def open_changed_inputs(competition: Competition, data_directory: Path, known_digests: list[str]) -> NewData:
    """Return the history and tables of `competition` in `data_directory` that have a file not in `known_digests`."""

    def find_files(patterns: list[str]) -> list[Path]:
        return [path for text in patterns for path in find_data_files(text, competition.directory, data_directory)]

    def has_changes(paths: list[Path]) -> bool:
        return any(compute_file_digest(find_physical_file(path) or path) not in known_digests for path in paths)

    spec, history, tables = competition.spec, None, {}
    if spec.forecast:
        train_paths, label_paths = find_files([spec.train]), find_files([spec.labels] if spec.labels else [])
        if train_paths and has_changes(train_paths + label_paths):
            history = _concatenate_files(open_partition_files(spec, "train", {"train": train_paths}, label_paths, None))
    for name, table in spec.tables.items():
        if has_changes(paths := find_files(table.test or table.path)):
            read_spec = inherit_read_settings(spec.read, table.read)
            tables[name] = _concatenate_files([TableFile(path, read_spec) for path in paths])
    return NewData(history, tables)


def _concatenate_files(files: list[TableFile]) -> TableFile:
    if len(files) == 1:
        return files[0]
    tables = [file.read_string_columns(file.column_names) for file in files]
    return InMemoryTable(pl.concat(tables, how="diagonal"), files[0].path.name)
