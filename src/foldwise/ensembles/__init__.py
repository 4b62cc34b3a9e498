"""Ensemble methods, which combine runs. Each is scored on rows that it was not fitted on."""

from foldwise.config.registry import Registry

METHODS = Registry(
    __name__,
    mean="averages.Mean",
    vote="averages.Vote",
    hill_climb="hill_climb.HillClimb",
    weights="weights.OptimizedWeights",
    forecast_weights="forecast_weights.ForecastWeights",
    pool="log_linear_pool.LogLinearPool",
    stack="stack.Stack",
)
