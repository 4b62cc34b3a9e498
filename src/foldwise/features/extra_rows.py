"""Labelled rows from a file that one model or step reads. They are not part of the competition's table or its key."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.expressions import parse_sql_expression, translate_polars_errors
from foldwise.competition.split import Split
from foldwise.errors import FoldwiseError, format_names
from foldwise.storage.columns import Column, to_numpy_index
from foldwise.storage.keys import compute_key

if TYPE_CHECKING:
    from foldwise.features.dataset import DatasetBuilder
    from foldwise.features.extra_overlap import ExtraOverlap
    from foldwise.readers.table_file import TableFile
    from foldwise.storage.column_chunks import ColumnChunk

logger = logging.getLogger(__name__)

# Increment this when the same file would give other rows.
_REVISION = 1


@dataclass(frozen=True)
class ExtraSource:
    """The `paths` of extra rows, the `new_names` of their columns, and the `key` of both."""

    paths: list[Path]
    new_names: dict[str, str]
    key: str

    @classmethod
    def from_pattern(
        cls, competition: Competition, pattern: str, new_names: dict[str, str], location: str
    ) -> "ExtraSource":
        """Find and hash the files of `competition` that match `pattern`. An error starts with `location`."""
        paths = competition.require_files(pattern, location)
        return cls(paths, new_names, compute_key(_REVISION, list(map(competition.compute_file_key, paths)), new_names))


def load_extra_rows(source: ExtraSource, datasets: "DatasetBuilder") -> "ExtraRows":
    """Return the rows of `source`, which are parsed once for each `datasets`."""
    return datasets.get_shared_value(source.key, lambda: ExtraRows(source, datasets))


class ExtraRows:
    """The rows of `source`, read through the competition's schema. The steps of `datasets` transform them as new rows.

    Attributes:
        raw_frame: The table's columns on these rows. Levels that the table lacks have codes after its last.
        y_true: The labels, encoded as the competition's.
        missing_features: The features that no file of `source` has.
    """

    def __init__(self, source: ExtraSource, datasets: "DatasetBuilder") -> None:
        from foldwise.competition.target_parser import read_target_values
        from foldwise.features.inference import FittedStepCache, InferenceBatch

        self._competition = competition = datasets.competition
        self._name, table = source.paths[0].name, competition.table
        self._files = files = [_open_file(path, source.new_names, competition) for path in source.paths]
        self.missing_features = [name for name in table.features if not any(file.find_column(name) for file in files)]
        self._unused_names = [name for name in files[0].column_names if name not in table.columns]
        row_count, self._raw_values = self._parse_columns(list(competition.schema.types))
        self._step_cache = FittedStepCache(competition, datasets)
        self._batch = InferenceBatch(self._step_cache, row_count, self._raw_values)
        self.raw_frame = self._batch.build_frame(table.columns)
        self.y_true, self._labeled_mask = read_target_values(
            competition.spec, competition.target.classes, self.raw_frame
        )
        self._validate_labels()
        self._has_checked_features = False

    def compute_columns(self, stored_columns: dict[str, Column]) -> dict[str, Column]:
        """Return the values of `stored_columns` for these rows, from the fitted states of the steps behind them."""
        # A side table may join on a column that the table omits, such as the id.
        raw_columns = dict(self._competition.raw_columns.columns)
        if names := [name for name in raw_columns if name not in self._raw_values]:
            self._raw_values.update(self._parse_columns(names)[1])
        self._step_cache.raw_names |= {column.key: name for name, column in raw_columns.items()}
        return self._batch.build_frame(stored_columns).columns

    def require_features(self) -> None:
        """Raise if the file lacks most features, and warn once if it lacks some."""
        if not self.missing_features or self._has_checked_features:
            return
        problem = f"{self._name} lacks the columns {format_names(self.missing_features)}"
        remedy = f" It has {format_names(self._unused_names)}: see `rename`." if self._unused_names else ""
        if 2 * len(self.missing_features) > len(self._competition.table.features):
            raise FoldwiseError(f"{problem}, which are most of the features.{remedy}")
        logger.warning(f"{problem}, so its rows have missing values there.{remedy}")
        self._has_checked_features = True

    def select_training_rows(self, split: Split) -> np.ndarray:
        """Return the labelled rows that reveal nothing about any labelled table row that `split` does not train on."""
        is_held_out = self._competition.target.labeled_mask.copy()
        is_held_out[to_numpy_index(split.train_rows)] = False
        return np.flatnonzero(self._labeled_mask & self.overlap.mask_independent_rows(is_held_out, is_held_out))

    def select_independent_rows(self) -> np.ndarray:
        """Return the labelled rows that are linked to no labelled table row, and precede every time fold."""
        is_labeled = self._competition.target.labeled_mask
        is_held_out = is_labeled & (self._competition.folds.fold_assignment[0] >= 0)
        return np.flatnonzero(self._labeled_mask & self.overlap.mask_independent_rows(is_labeled, is_held_out))

    def mask_matching_rows(self, condition: str, location: str) -> np.ndarray:
        """Return whether each row meets the SQL `condition`. An error starts with `location`."""
        from foldwise.competition.row_filters import find_matching_positions

        expression, mask = parse_sql_expression(condition, location), np.zeros(len(self.raw_frame), bool)
        with translate_polars_errors(location):
            frame = self.raw_frame.select(dict.fromkeys(expression.meta.root_names()))
            mask[to_numpy_index(find_matching_positions(frame, expression))] = True
        return mask

    @cached_property
    def overlap(self) -> "ExtraOverlap":
        from foldwise.features.extra_overlap import ExtraOverlap

        return ExtraOverlap(self._competition, self.raw_frame, self.y_true, self._labeled_mask, self.missing_features)

    def _parse_columns(self, names: list[str]) -> tuple[int, dict[str, "ColumnChunk"]]:
        from foldwise.readers.source_parser import SourceParser
        from foldwise.storage.column_concatenation import concatenate_batches

        schema = self._competition.raw_columns.schema
        batches = [batch for file in self._files for batch in SourceParser(file, schema, names).iter_chunks()]
        if not batches:
            raise FoldwiseError(f"{self._name} has no rows.")
        return sum(row_count for row_count, _ in batches), concatenate_batches([chunks for _, chunks in batches])

    def _validate_labels(self) -> None:
        classes, metric = self._competition.target.classes, self._competition.metric
        expected = f"one of the classes {format_names(classes)}" if classes else "a number"
        if not self._labeled_mask.any():
            raise FoldwiseError(f"no row of {self._name} has a target that is {expected}.")
        if unlabeled_count := np.count_nonzero(~self._labeled_mask):
            logger.warning(f"Ignoring {unlabeled_count:,} rows of {self._name} whose target is not {expected}.")
        is_invalid = (np.isinf(self.y_true) | ((self.y_true < 0) & metric.uses_log_scale)).any(axis=1)
        if is_invalid.any():
            location = f"{self._name}, data row {is_invalid.argmax() + 1:,}"
            raise FoldwiseError(f"{location}: {metric.name} cannot score the target {self.y_true[is_invalid][0, 0]}.")


def _open_file(path: Path, new_names: dict[str, str], competition: Competition) -> "TableFile":
    from foldwise.competition.column_plan import get_target_source_columns
    from foldwise.readers.renamed_file import RenamedTableFile
    from foldwise.readers.table_file import TableFile

    file = RenamedTableFile(TableFile(path, competition.spec.read), new_names, competition.schema.types)
    for name in get_target_source_columns(competition.spec):
        if not file.find_column(name):
            raise FoldwiseError(f"{file.describe_missing_column(name)} If the target has another name, set `rename`.")
    return file
