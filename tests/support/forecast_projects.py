"""Workspaces of forecasts whose values are given by a formula."""

import numpy as np
import pandas as pd


def create_panel(values, start="2021-01-01", frequency="D"):
    """Return a row for each finite entry of `values`, with shape (series, periods). A store has two items."""
    series, periods = np.nonzero(np.isfinite(values))
    dates = pd.date_range(start, periods=values.shape[1], freq=frequency)[periods]
    frame = pd.DataFrame({"date": dates, "store": series // 2, "item": series % 2, "sales": values[series, periods]})
    return frame.sort_values(["date", "store", "item"], ignore_index=True)


def write_forecast(project, frame, horizon, past=(), **settings):
    """Write `frame` with its last `horizon` dates as the test rows, and return those rows with their targets."""
    is_test = frame["date"].isin(frame["date"].drop_duplicates().nlargest(horizon))
    settings = {"train": "train.csv", "test": "test.csv", "target": "sales", "metric": "rmse"} | settings
    settings = {"forecast": {"time": "date", "series": ["store", "item"]}, "validation": {"folds": 1}} | settings
    project.write_file("competition/train.csv", frame[~is_test])
    project.write_file("competition/test.csv", frame[is_test].drop(columns=[*np.ravel(settings["target"]), *past]))
    project.write_file("competition/competition.toml", settings)
    return frame[is_test].reset_index(drop=True)


def build_features(project, *steps):
    """Return the refit's features of `steps` on every table row, with each row's `origin` as a date."""
    project.write_recipe("made", *steps)
    builder = project.create_builder()
    forecast, rows = builder.competition.forecast, range(builder.competition.table.row_count)
    split_id = builder.competition.folds.refit_id
    dataset = builder.datasets.get_dataset(builder.catalog.recipes.get_recipe("made"), split_id)
    origins = pd.to_datetime(forecast.calendar.get_times(forecast.get_rows(split_id, rows).origins), unit="s")
    return dataset.get_frame(rows).to_polars().to_pandas().assign(origin=origins)
