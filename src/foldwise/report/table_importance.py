"""Measuring each side table's permutation importance (Breiman, 2001) for a fitted model, on held-out rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from foldwise.competition.evaluation import replace_nan_with_none, score_held_out_rows
from foldwise.competition.relations.spec import list_ancestry
from foldwise.competition.significance import ScoreDifference
from foldwise.competition.split import Split
from foldwise.engine.builder import Builder
from foldwise.features.steps.table_aggregates import AggregateTable
from foldwise.features.steps.table_join import TableJoin
from foldwise.models.fit_inputs import format_fit_name, get_per_column
from foldwise.models.group_predictions import predict_with_group_models
from foldwise.models.runs import FITS_DIRECTORY, Run
from foldwise.models.spec import Model
from foldwise.storage.columns import Column, Frame, sample_evenly, take_rows, to_index_array
from foldwise.storage.pickles import load_objects

_MAX_SPLIT_COUNT = 2
_MAX_ROWS_PER_SPLIT = 5_000
_BLOCKS_PER_SPLIT = 5


def find_table_run(builder: Builder, runs: dict[str, Run]) -> str | None:
    """Return the name of the first model of `runs` that reads a side table, and whose fitted models are stored."""
    split = builder.competition.folds.splits[-1]
    for name, run in runs.items():
        if builder.catalog.is_model(name) and (run.directory / FITS_DIRECTORY).is_dir():
            model = builder.catalog.models.get_model(name)
            if _get_fit_path(model, run, split).is_file() and _group_columns(builder, model, split):
                return name
    return None


def measure_table_importance(builder: Builder, name: str, run: Run) -> dict[str, tuple[int, ScoreDifference]]:
    """Return, by table, its number of features in the model `name`, and the error that shuffling them adds to `run`."""
    model, metric = builder.catalog.models.get_model(name), builder.competition.metric
    # This imports the user's code, whose classes the pickles may refer to.
    model.learner_factory.create_learner().prepare()
    splits = builder.competition.folds.splits[-_MAX_SPLIT_COUNT:]
    groups = _group_columns(builder, model, splits[-1])
    scores = np.array([_score_split(builder, model, run, split, list(groups)) for split in splits])
    errors = np.vectorize(metric.convert_to_error)(scores)
    importance = {}
    for index, table_name in enumerate(groups, 1):
        block_errors = (replace_nan_with_none(errors[:, row, 1:].ravel().tolist()) for row in (index, 0))
        value = float(np.mean(errors[:, index, 0] - errors[:, 0, 0]))
        importance[table_name] = len(groups[table_name]), ScoreDifference.from_block_scores(value, *block_errors)
    return importance


def _get_fit_path(model: Model, run: Run, split: Split) -> Path:
    return run.directory / FITS_DIRECTORY / f"{format_fit_name(split, model.spec.seed)}.model"


def _score_split(builder: Builder, model: Model, run: Run, split: Split, table_names: list[str]) -> list[list[float]]:
    """Return scores with nothing shuffled, and then with each table. Each is of all rows, and then of each block."""
    competition, row_count = builder.competition, len(split.valid_rows)
    # A query's rows must stay together.
    positions = range(_MAX_ROWS_PER_SPLIT) if competition.spec.query else sample_evenly(row_count, _MAX_ROWS_PER_SPLIT)
    rows = to_index_array(take_rows(split.valid_rows, positions))
    frame = builder.datasets.get_dataset(model.recipe, split).get_frame(rows).in_memory()
    frame = frame.select(name for name in frame.columns if name != competition.spec.query)
    fit, per_column = load_objects(_get_fit_path(model, run, split)), get_per_column(model, builder.datasets, split)
    groups, order = _group_columns(builder, model, split), np.random.default_rng(0).permutation(len(rows))
    blocks = [np.arange(len(rows)), *np.array_split(np.arange(len(rows)), min(_BLOCKS_PER_SPLIT, len(rows)))]
    scores = []
    for names in ([], *(groups.get(table_name, []) for table_name in table_names)):
        shuffled = {name: replace(frame.columns[name], data=frame.columns[name].data[order]) for name in names}
        group_codes = per_column.read(rows) if per_column else None
        predictions = predict_with_group_models(fit, Frame(frame.columns | shuffled, frame.rows), group_codes)
        scores.append([_score_rows(builder, rows[block], predictions[block]) for block in blocks])
    return scores


def _score_rows(builder: Builder, rows: np.ndarray, predictions: np.ndarray) -> float:
    competition = builder.competition
    return score_held_out_rows(
        competition, competition.target.values[rows], predictions, competition.get_row_metadata(rows)
    )


def _group_columns(builder: Builder, model: Model, split: Split) -> dict[str, list[str]]:
    """Return the features of `model` on `split` that each table is needed for."""
    specs = builder.competition.spec.tables
    groups: dict[str, list[str]] = {name: [] for name in specs}
    for name, column in builder.datasets.get_dataset(model.recipe, split).columns.items():
        for table_name in {item for source in _find_tables(builder, column) for item in list_ancestry(source, specs)}:
            groups[table_name].append(name)
    return {table_name: names for table_name, names in groups.items() if names}


def _find_tables(builder: Builder, column: Column) -> set[str]:
    """Return the declared tables whose values `column` is computed from."""
    lineage = builder.datasets.column_lineages.get(column.key)
    if lineage is None:
        return set()
    step, output_name = lineage.runner.step, lineage.output_name
    if isinstance(step, TableJoin):
        return set(step.table_names)
    if isinstance(step, AggregateTable):
        return {step.table, *(name for name in builder.competition.spec.tables if f"_{name}." in output_name)}
    # A step with many inputs names each output after those that it depends on.
    inputs = lineage.runner.inputs
    named_inputs = [inputs[name] for name in inputs if name.removeprefix("\0") in output_name]
    return set().union(*(_find_tables(builder, source) for source in named_inputs or inputs.values()))
