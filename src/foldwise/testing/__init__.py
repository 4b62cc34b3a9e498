"""Contract tests for learners and steps, built-in or user-defined. A violation raises AssertionError."""

from foldwise.testing.forecasts import check_forecast_model
from foldwise.testing.learners import check_learner
from foldwise.testing.steps import check_step

__all__ = ["check_forecast_model", "check_learner", "check_step"]
