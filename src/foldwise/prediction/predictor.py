"""Predicting new rows in batches, in the submission's format."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from foldwise.competition.raw_columns import PARTITION_COLUMN
from foldwise.errors import FoldwiseError, format_names
from foldwise.features.inference import FittedStepCache, InferenceBatch
from foldwise.features.new_data import NewData
from foldwise.readers.source_parser import SourceParser
from foldwise.readers.table_file import TableFile
from foldwise.storage.column_chunks import ColumnChunk
from foldwise.storage.column_concatenation import concatenate_batches
from foldwise.utils.threads import prefetch_items

if TYPE_CHECKING:
    from foldwise.engine.builder import Builder

_MAX_BATCH_CELLS = 1 << 24
_MAX_BATCH_ROWS = 250_000
_CELLS_PER_SPARSE_COLUMN = 300
_VERBATIM_PREFIX = "\0"

# A batch's row count, and its columns by name.
_ParsedBatch = tuple[int, dict[str, ColumnChunk]]
# A batch's id columns, and its predictions.
_PredictedBatch = tuple[pl.DataFrame, np.ndarray]


class BatchPredictor:
    """Predicts new rows with the models and ensembles `run_names`. `builder` builds any that has no stored run.

    Attributes:
        decision_rules: The decision rule of each run, by name.
        columns: The stored columns that the runs read.
        step_cache: The steps that the runs require.
        submission_format: The layout of the tables of predictions.
        input_column_names: The raw columns that the runs require, in the order of the training file.
    """

    def __init__(self, builder: "Builder", run_names: Sequence[str]) -> None:
        # A bundle unpickles its predictor, and so never imports the training code.
        from foldwise.prediction.pipeline_loader import load_pipeline

        self.competition = builder.competition
        self._pipelines = {name: load_pipeline(builder, name) for name in run_names}
        self.decision_rules = {name: builder.require_run(name).decision_rule for name in run_names}
        self.submission_format = builder.submissions.submission_format
        columns = {column.key: column for pipeline in self._pipelines.values() for column in pipeline.columns}.values()
        self.columns = list(columns)
        self.step_cache = FittedStepCache(self.competition, builder.datasets)
        # Building the datasets has added the id, or any other omitted column, if a side table joins on it.
        raw_columns = self.competition.raw_columns
        self.step_cache.raw_names |= {column.key: name for name, column in raw_columns.columns.items()}
        self.step_cache.retain_ancestors(columns)
        self._schema = raw_columns.schema
        self._parsed_names = self._schema.select_source_names(set(self.step_cache.raw_names.values()))
        self.input_column_names = [name for name in self._parsed_names if name != PARTITION_COLUMN]
        cells_per_row = len(columns) + _CELLS_PER_SPARSE_COLUMN * sum(column.role == "sparse" for column in columns)
        self._batch_size = min(_MAX_BATCH_ROWS, _MAX_BATCH_CELLS // (cells_per_row + 1))
        has_cross_row_pipeline = any(pipeline.requires_all_rows for pipeline in self._pipelines.values())
        self._requires_all_rows = self.step_cache.has_cross_row_step or has_cross_row_pipeline

    def apply_new_data(self, new_data: NewData) -> None:
        """Make later predictions use the newer history and the side rows in `new_data`. Nothing is refitted."""
        # A file that is declared under several names gets its new rows under all of them.
        specs, files = self.competition.spec.tables, new_data.tables
        shared = {name: files[other] for other in files for name in specs if specs[name].has_same_rows(specs[other])}
        new_data = NewData(new_data.history, shared | files)
        is_empty = new_data.history is None and not new_data.tables
        # A side table that gets no rows must know it, to report new keys that it lacks.
        if not is_empty or self.competition.spec.tables:
            self.step_cache.apply_new_data(new_data)
        if is_empty:
            return
        for pipeline in self._pipelines.values():
            pipeline.apply_new_data(new_data)

    def load_fitted_objects(self) -> set[str]:
        """Load the fitted models and step states, and return the keys of the stored columns whose values are read."""
        for pipeline in self._pipelines.values():
            pipeline.load_models()
        return self.step_cache.load_states()

    def predict_batches(
        self, source: TableFile, id_names: Sequence[str] = ()
    ) -> Iterator[tuple[list[pl.Series], dict[str, np.ndarray]]]:
        """For each batch of `source`, yield those of the columns `id_names` that it has, and each run's predictions."""
        if missing_columns := [name for name in self.input_column_names if not source.find_column(name)]:
            raise FoldwiseError(f"{source.path.name} lacks the columns {format_names(missing_columns, 20)}.")
        verbatim_columns = {
            _VERBATIM_PREFIX + name: column for name in id_names if (column := source.find_column(name))
        }
        parsed_batches = SourceParser(source, self._schema, self._parsed_names).iter_chunks(verbatim_columns)
        batches = self._coalesce_batches(parsed_batches)
        # A file's next batch is parsed while this one is predicted.
        for row_count, chunks in prefetch_items(batches) if source.is_on_disk else batches:
            batch = InferenceBatch(self.step_cache, row_count, chunks)
            ids = [pl.Series(name.removeprefix(_VERBATIM_PREFIX), chunks[name].values) for name in verbatim_columns]
            yield ids, {name: pipeline.predict(batch) for name, pipeline in self._pipelines.items()}

    def format_predictions(self, run_name: str, predictions: np.ndarray) -> dict[str, pl.Series]:
        """Return the submission's prediction columns for `predictions`, using the decision rule of `run_name`."""
        return self.submission_format.format_predictions(predictions, self.decision_rules[run_name])

    def iter_prediction_tables(self, source: TableFile) -> Iterator[pl.DataFrame]:
        """Yield the first run's predictions for each batch of `source`, in the submission's format."""
        submission_format, run_name, row_count = self.submission_format, next(iter(self._pipelines)), 0
        results = self.predict_batches(source, submission_format.input_columns)
        batches: Iterable[_PredictedBatch] = ((pl.DataFrame(ids), values[run_name]) for ids, values in results)
        for ids, values in _merge_predicted_batches(batches) if submission_format.needs_all_rows else batches:
            row_indices = np.arange(row_count, row_count + len(values))
            yield submission_format.build_inference_table(self.format_predictions(run_name, values), ids, row_indices)
            row_count += len(values)
        if not row_count:
            raise FoldwiseError(f"{source.path.name} has no rows.")

    def _coalesce_batches(self, batches: Iterator[_ParsedBatch]) -> Iterator[_ParsedBatch]:
        """Merge the reader's small batches, to amortize each model's per-call overhead."""
        pending, pending_row_count = [], 0
        for row_count, chunks in batches:
            pending.append(chunks)
            pending_row_count += row_count
            if pending_row_count >= self._batch_size and not self._requires_all_rows:
                yield pending_row_count, concatenate_batches(pending)
                pending, pending_row_count = [], 0
        if pending_row_count:
            yield pending_row_count, concatenate_batches(pending)


def _merge_predicted_batches(batches: Iterable[_PredictedBatch]) -> list[_PredictedBatch]:
    parts = list(batches)
    return [(pl.concat(ids for ids, _ in parts), np.concatenate([values for _, values in parts]))] if parts else []
