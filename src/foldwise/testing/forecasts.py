"""The leak tests of forecasts: changing any value after an origin changes no feature or forecast made from it."""

import functools
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from foldwise.competition.split import SplitId
from foldwise.config import Settings
from foldwise.config.toml_files import format_toml, read_toml
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
from foldwise.models.cross_validation import run_model
from foldwise.storage.columns import Frame, select_rows
from foldwise.storage.temporary_files import create_temporary_directory
from foldwise.testing.edge_case_panel import write_edge_case_panel
from foldwise.testing.frames import are_frames_equal, read_test_file_as_new_rows

_RECIPE_NAME = "checked"
# The origin of the training rows that are checked. Later periods have other values in one workspace.
_TRAINING_ORIGIN = 45
_FOLD, _INNER, _REFIT = SplitId("fold"), SplitId("inner"), SplitId("refit")

_shared_directories = ExitStack()


def check_forecast_step(steps: list[Settings], folder: str | Path | None = None) -> None:
    """Test the last of `steps`, which is a forecast step. `check_step` calls this, and describes `folder`."""
    for has_shared_origin in (True, False):
        original, after_fold, after_training = _open_workspaces(has_shared_origin, folder)
        forecast, folds = original.competition.forecast, original.competition.folds
        assert forecast
        for split_id in (_FOLD, _INNER):
            rows = folds.get_visible_rows(split_id)
            expected, actual = (_build_frame(builder, steps, split_id, rows) for builder in (original, after_fold))
            assert are_frames_equal(expected, actual), "The step's output depends on values after the fold's origin."
        assert expected.columns.keys() != original.competition.table.features.keys(), "The step adds no column."

        rows = folds.get_split(_REFIT).train_rows
        rows = select_rows(rows, forecast.get_rows(_REFIT, rows).origins <= _TRAINING_ORIGIN)
        expected, actual = (_build_frame(builder, steps, _REFIT, rows) for builder in (original, after_training))
        assert are_frames_equal(expected, actual), "A training row's output depends on values after the row's origin."

        expected = _build_frame(original, steps, _REFIT, original.competition.table.test_frame.rows)
        actual = read_test_file_as_new_rows(original, expected.columns)
        assert are_frames_equal(expected, actual), "The step's state does not reproduce its output on the test file."


def check_forecast_model(
    model: Settings, steps: list[Settings] | None = None, folder: str | Path | None = None
) -> None:
    """Raise AssertionError if a fold's forecasts depend on a target or a past-only value after the fold's origin.

    The panel has the keys `date`, `store` and `item`, the target `sales`, the static `family`, the known `promotion`
    and the past-only `customers`. Its series have their own origins.

    Args:
        model: The settings of a model file, without `features`.
        steps: The `[[step]]` tables of its recipe.
        folder: The directory of any Python or data files that `model` or `steps` name.
    """
    forecasts = []
    for builder in _open_workspaces(False, folder)[:2]:
        loader = builder.catalog.create_model_loader({_RECIPE_NAME: {"step": steps or []}})
        definition = loader.create_model("checked", model | {"features": _RECIPE_NAME})
        run = run_model(definition, builder.competition, builder.datasets, builder.executor)
        valid_rows = builder.competition.folds.get_split(_FOLD).valid_rows
        forecasts.append(run.read_oof(builder.competition)[0, valid_rows])
    expected, actual = forecasts
    assert np.allclose(expected, actual, rtol=1e-6, atol=0), "The forecasts depend on values after their origin."


def _open_workspaces(has_shared_origin: bool, folder: str | Path | None) -> list[Builder]:
    """Return the original panel, one that differs after the fold's origins, and one after `_TRAINING_ORIGIN`."""
    roots = _get_shared_workspaces(has_shared_origin)
    for root in roots:
        for name in (".cache/steps", "runs/results", "features", "models"):
            shutil.rmtree(root / name, ignore_errors=True)
        if folder:
            for name in ("features", "models", "competition"):
                shutil.copytree(folder, root / name, dirs_exist_ok=True)
    return [Builder(Catalog(root)) for root in roots]


@functools.cache
def _get_shared_workspaces(has_shared_origin: bool) -> list[Path]:
    """Return workspaces that last as long as the process, so that their files are parsed once for all checks."""
    return list(_write_workspaces(_shared_directories.enter_context(create_temporary_directory()), has_shared_origin))


def _write_workspaces(directory: Path, has_shared_origin: bool) -> Iterator[Path]:
    train = _write_panel(directory / "original", has_shared_origin)
    yield directory / "original"
    forecast = Catalog(directory / "original").competition.forecast
    assert forecast
    rows = forecast.get_rows(_FOLD, range(len(train)))
    origins = {"after_fold": forecast.get_layout(_FOLD).origins[rows.series], "after_training": _TRAINING_ORIGIN}
    for name, origin in origins.items():
        _write_panel(directory / name, has_shared_origin)
        values = pl.col("sales", "customers")
        # Zeros become nonzero, and some other values become zero.
        changed = pl.when(values % 4 == 1).then(values * 0).otherwise(3 * values.abs() + 100)
        perturbed = train.with_columns(pl.when(pl.Series(rows.periods > origin)).then(changed).otherwise(values))
        perturbed.write_csv(directory / name / "competition/train.csv")
        yield directory / name


def _write_panel(root: Path, has_shared_origin: bool) -> pl.DataFrame:
    """Write a panel with one fold under `root`, and return its training rows."""
    write_edge_case_panel(root)
    path = root / "competition/competition.toml"
    path.write_text(format_toml(read_toml(path, path.name) | {"validation": {"folds": 1}}), "utf-8")
    train, test = (pl.read_csv(root / f"competition/{name}.csv", try_parse_dates=True) for name in ("train", "test"))
    if not has_shared_origin:
        # One store ends ten days before the others.
        is_early, date, shift = pl.col("store") == 1, pl.col("date"), pl.duration(days=10)
        train = train.filter(~is_early | (date <= date.max() - shift))
        test.with_columns(pl.when(is_early).then(date - shift).otherwise(date)).write_csv(root / "competition/test.csv")
        train.write_csv(root / "competition/train.csv")
    return train


def _build_frame(builder: Builder, steps: list[Settings], split_id: SplitId, rows: np.ndarray | range) -> Frame:
    recipe = builder.catalog.create_recipe_loader({_RECIPE_NAME: {"step": steps}}).get_recipe(_RECIPE_NAME)
    return builder.datasets.get_dataset(recipe, split_id).get_frame(rows)
