"""The contract test for steps."""

import functools
import itertools
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from foldwise.config import Settings
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
from foldwise.features.forecast.step import ForecastStep
from foldwise.features.step import HistoryStep
from foldwise.storage.columns import Frame, to_index_array
from foldwise.storage.temporary_files import create_temporary_directory
from foldwise.testing.forecasts import check_forecast_step
from foldwise.testing.frames import are_frames_equal, read_test_file_as_new_rows
from foldwise.testing.tables import TARGET_COLUMNS, TARGETS, create_edge_case_table, write_workspace

_VALIDATIONS: dict[str, Settings] = {
    "time": {"scheme": "time", "column": "when", "window": "4d", "folds": 2},
    "kfold": {"scheme": "kfold", "folds": 3},
}
_RECIPE_NAME = "checked"

_shared_directories = ExitStack()


def check_step(step: Settings | list[Settings], folder: str | Path | None = None) -> None:
    """Test a step on edge-case data, for every problem type, under time and k-fold validation.

    Raise AssertionError unless the step changes the dataset, is deterministic, ignores held-out labels and rows after
    a time fold, and reproduces its output when the test file is read as new rows.

    A forecast step is tested on the panel that `check_forecast_model` describes. No row's output may depend on a value
    after the row's origin, whether the row is held out or trained on.

    Args:
        step: A `[[step]]` table on the columns of `foldwise.testing.tables.create_edge_case_table`, or a list of them
            in which the step under test is last.
        folder: The directory of any Python, data or model files that `step` names.
    """
    steps = step if isinstance(step, list) else [step]
    recipes = {_RECIPE_NAME: {"step": steps}}

    for problem_type, validation_name in itertools.product(TARGETS, _VALIDATIONS):
        with create_temporary_directory() as directory:
            if folder:
                roots = _write_workspaces(directory, problem_type, validation_name)
                for root, name in itertools.product(roots, ("features", "competition", "models")):
                    shutil.copytree(folder, root / name, dirs_exist_ok=True)
            else:
                roots = _get_shared_workspaces(problem_type, validation_name)
            builders = [_open_workspace(root, recipes) for root in roots]
            if isinstance(builders[0].catalog.recipes.get_recipe(_RECIPE_NAME).steps[-1].create_step(), ForecastStep):
                check_forecast_step(steps, folder)
                return
            _check_outputs(*builders)


@functools.cache
def _get_shared_workspaces(problem_type: str, validation_name: str) -> list[Path]:
    """Return workspaces that last as long as the process, so that their files are parsed once for all steps."""
    directory = _shared_directories.enter_context(create_temporary_directory())
    return _write_workspaces(directory, problem_type, validation_name)


def _write_workspaces(directory: Path, problem_type: str, validation_name: str) -> list[Path]:
    """Write a workspace, a copy of it, and one in which the first fold's step must see nothing different."""
    table, validation = create_edge_case_table(), _VALIDATIONS[validation_name]
    roots = [directory / name for name in ("original", "copy", "perturbed")]
    folds = write_workspace(roots[0], table, problem_type, validation).competition.folds
    write_workspace(roots[1], table, problem_type, validation)

    # Reverse the held-out labels. Under time validation, also shift the rows after the fold.
    row_order, valid_rows = np.arange(len(table)), to_index_array(folds.splits[0].valid_rows)
    row_order[valid_rows] = valid_rows[::-1]
    perturbed = table.with_columns(table.select(TARGET_COLUMNS)[row_order])
    if folds.is_temporal:
        is_future = pl.int_range(pl.len()) >= len(folds.get_visible_rows(folds.splits[0]))
        columns = pl.exclude("id", "when", "grade")
        perturbed = perturbed.with_columns(pl.when(is_future).then(columns.shift(29)).otherwise(columns))
    write_workspace(roots[2], perturbed, problem_type, validation)
    return roots


def _open_workspace(root: Path, recipes: dict[str, Settings]) -> Builder:
    shutil.rmtree(root / ".cache" / "steps", ignore_errors=True)
    builder = Builder(Catalog(root))
    builder.catalog.recipes = builder.catalog.create_recipe_loader(recipes)
    return builder


def _check_outputs(builder: Builder, copy_builder: Builder, perturbed_builder: Builder) -> None:
    folds, step = builder.competition.folds, builder.catalog.recipes.get_recipe(_RECIPE_NAME).steps[-1].create_step()
    if isinstance(step, HistoryStep) and not folds.is_temporal:
        return
    expected = _build_first_fold(builder)
    raw = Frame(builder.competition.table.features, expected.rows)
    assert not are_frames_equal(expected, raw), "The step changes nothing with these settings, so they cannot test it."
    assert are_frames_equal(expected, _build_first_fold(copy_builder)), "The step is not deterministic."
    actual = _build_first_fold(perturbed_builder)
    assert are_frames_equal(expected, actual), (
        "The step's output depends on held-out labels, or on rows after the fold."
    )
    _check_inference(builder)


def _check_inference(builder: Builder) -> None:
    competition = builder.competition
    split = competition.folds.refit_split or competition.folds.splits[0]
    dataset = builder.datasets.get_dataset(builder.catalog.recipes.get_recipe(_RECIPE_NAME), split)
    expected = dataset.get_frame(competition.table.test_frame.rows)
    actual = read_test_file_as_new_rows(builder, dataset.columns)
    assert are_frames_equal(expected, actual), "The step's stored state does not reproduce its output on the test file."


def _build_first_fold(builder: Builder) -> Frame:
    """Return the columns and row filters of the first fold's dataset, on its visible rows."""
    folds = builder.competition.folds
    dataset = builder.datasets.get_dataset(builder.catalog.recipes.get_recipe(_RECIPE_NAME), folds.splits[0])
    filters = {f"filter {index}": row_filter for index, row_filter in enumerate(dataset.filters)}
    return Frame(dataset.columns | filters, folds.get_visible_rows(folds.splits[0]))
