"""Changing any value after an origin changes no feature or forecast made from it."""

import pytest

from foldwise.testing import check_forecast_model, check_step

HISTORY_STEPS = [
    {"use": "series_lag", "lags": [1, 2, 3, 7, 14]},
    {"use": "seasonal_lag"},
    {"use": "last_values"},
    {"use": "rolling", "windows": [1, 5], "stats": ["mean", "sum", "std", "min", "max", "median", "nonzero", "slope"]},
    {"use": "seasonal_rolling"},
    {"use": "ewm"},
    {"use": "lag_window", "lags": [3, 14]},
    {"use": "since_nonzero"},
]
MODEL_STEPS = [
    {"use": "series_lag", "columns": ["target", "past"]},
    {"use": "rolling"},
    {"use": "rolling", "by": "family", "windows": [3]},
    {"use": "horizon"},
]
LEAKING_CODE = """
import numpy as np
import pandas as pd
from pathlib import Path
from foldwise.features import Feature, ForecastStep

class NextValue(Feature):
    def __init__(self, column, distance):
        self.column, self.distance = column, distance

    def compute_values(self, history, rows):
        return history.columns[self.column].panel.read_values(rows.series, rows.origins + self.distance)

class AfterOrigin(ForecastStep):
    distance: int

    def define_features(self, history):
        return {"value": NextValue(self.columns[0], self.distance)}

def read_labels(frame):
    train = pd.read_csv(Path(__file__).parent / "../competition/train.csv")
    return {"leak": train["sales"].reindex(frame.index)}
"""


@pytest.mark.parametrize("by", [None, ["store"], ["family"], ["store", "family"], []], ids=str)
def test_history_steps_at_each_level_ignore_values_after_the_origin(by):
    level = {} if by is None else {"by": by}
    check_step([step | level | {"columns": ["target", "past"]} for step in HISTORY_STEPS])


def test_leads_and_windows_of_known_column_pass_contract():
    check_step(
        [{"use": "rolling", "columns": "promotion"}, {"use": "series_lag", "columns": "promotion", "leads": [1]}]
    )


@pytest.mark.parametrize("column", ["sales", "customers"])
def test_check_step_with_step_that_reads_one_period_too_far_fails(tmp_path, column):
    (tmp_path / "custom.py").write_text(LEAKING_CODE)
    check_step({"use": "custom.py:AfterOrigin", "columns": column, "distance": 0}, tmp_path)
    with pytest.raises(AssertionError, match="training row's output depends on values after"):
        check_step({"use": "custom.py:AfterOrigin", "columns": column, "distance": 1}, tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"series_transform": ["ratio", "seasonal_difference", "trend"]},
        {"series_transform": ["log", "level"]},
        {"recursive": True, "series_transform": "difference"},
    ],
    ids=str,
)
def test_boosted_forecasts_ignore_values_after_the_origin(options):
    check_forecast_model({"kind": "boost", "params": {"rounds": 15, "learning_rate": 0.3}, **options}, MODEL_STEPS)


def test_check_forecast_model_with_step_that_reads_labels_fails(tmp_path):
    (tmp_path / "custom.py").write_text(LEAKING_CODE)
    with pytest.raises(AssertionError, match="forecasts depend on values after their origin"):
        check_forecast_model({"kind": "ridge"}, [{"use": "custom.py:read_labels"}], tmp_path)
