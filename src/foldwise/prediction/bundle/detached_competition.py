"""The part of a competition that a bundle keeps: its settings, schema, metric and classes, but no rows."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from foldwise.competition.competition import Competition
from foldwise.competition.sample_rows import SampleRowsFile
from foldwise.competition.table import CompetitionTable
from foldwise.prediction.sources import InMemoryTable, open_file
from foldwise.readers.files import find_data_files
from foldwise.readers.table_file import TableFile, cast_to_strings


class DetachedCompetition(Competition):
    """A copy of `competition` without files. `attach_test_files` gives it those of a hidden test set."""

    def __init__(self, competition: Competition) -> None:
        self.store, self.directory, self.is_quick = competition.store, competition.directory, False
        self.spec, self.metric, self.schema = competition.spec, competition.metric, competition.schema
        target = competition.target
        self.target = replace(target, values=target.values[:0].copy(), labeled_mask=target.labeled_mask[:0].copy())
        features = competition.table.features
        features = {name: replace(column, data=None, label_source=None) for name, column in features.items()}
        self.table = CompetitionTable(features, features, 0, 0, 0)
        self.files, self.sample_file = {"test": []}, None
        self._id_examples = _read_id_examples(competition)

    def attach_test_files(self, data_directory: Path) -> None:
        """Use the test and sample files in `data_directory`, which have the names of the original ones."""
        test_pattern, sample_pattern = self.spec.test or "test", self.spec.sample
        self.files = {"test": find_data_files(test_pattern, self.directory, data_directory)}
        sample_paths = find_data_files(sample_pattern, self.directory, data_directory) if sample_pattern else []
        self.sample_file = next(iter(sample_paths), None)

    def set_test_row_count(self, row_count: int) -> None:
        """Record that the test files have `row_count` rows, which a submission format compares with its sample."""
        self.table = replace(self.table, row_count=row_count)

    def open_files(self, partition: str) -> list[TableFile]:
        train_file = InMemoryTable(self._id_examples, "The training data")
        if partition != "test":
            return [train_file]
        spec, paths = self.spec, self.files["test"]
        if paths == [self.sample_file] and (spec.submission.id_format or len(spec.id_columns) > 1):
            sample = TableFile(paths[0], spec.read.auxiliary_file_spec)
            return [SampleRowsFile(sample, train_file, spec.id_columns, spec.submission.id_format)]
        return [open_file(path, self) for path in paths]


def _read_id_examples(competition: Competition) -> pl.DataFrame:
    """Return some values of the id's parts, if they are needed to split the ids of a sample that is the test file."""
    spec = competition.spec
    if not (spec.test and spec.test == spec.sample):
        return pl.DataFrame()
    file = competition.open_files("train")[0]
    names = {name: file.find_column(name) for name in [*spec.id_columns, *spec.submission.id_format_columns]}
    return pl.DataFrame({name: cast_to_strings(file.sample_batch[column]) for name, column in names.items() if column})
