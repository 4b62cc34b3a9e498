"""A 95% prediction interval for a run's score on the test rows.

The test score differs from the cross-validation score by the sampling error of each, and by the gain from averaging
the fold models. The first two come from the run's block scores, so no predictions are read.
"""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.metrics import Metric
from foldwise.competition.significance import compute_t_critical_value
from foldwise.models.runs import Run
from foldwise.storage.keys import compute_key

_MIN_BLOCK_COUNT = 4
# Folds train on each other's rows, so their errors correlate (Bates, Hastie and Tibshirani, 2023). The variance of a
# cross-validation score is from 1 times the naive one, for a stable model, to 2 times, on random labels.
_FOLD_CORRELATION_FACTOR = 1.25
_MAX_AUTOCORRELATION = 0.8
# Without a measured gain, the loss is taken to fall as the training row count to this power, give or take as much.
_LEARNING_CURVE_EXPONENT = 0.1
_MEASURED_GAIN_RELATIVE_ERROR = 0.5
# With normal scores, noise raises 1 - AUC by about twice the fraction by which it raises the Brier score.
_AUC_ELASTICITY = 2.0
# A shock after an origin moves the errors of all series and horizons together, which blocks of the held-out rows cannot
# show. It is taken to change the loss by this fraction, on evidence worth this many origins.
_ORIGIN_SHOCK = 0.1
_PRIOR_ORIGIN_COUNT = 3


@dataclass(frozen=True)
class ScoreInterval:
    """The `expected` test score, its `standard_error`, and the bounds `low` and `high` of its 95% interval."""

    expected: float
    standard_error: float
    low: float
    high: float


def estimate_standard_error(block_scores: np.ndarray, size_ratio: float) -> float:
    """Return the standard error of the difference between a test score and a cross-validation score.

    Args:
        block_scores: The scores of independent blocks of the held-out rows.
        size_ratio: The number of held-out rows over the number of test rows.
    """
    return math.sqrt(block_scores.var(ddof=1) / len(block_scores) * (_FOLD_CORRELATION_FACTOR + size_ratio))


def estimate_temporal_standard_error(block_scores: np.ndarray, fold_scores: np.ndarray, size_ratio: float) -> float:
    """Return the standard error of the difference between the next window's score and the mean of `fold_scores`.

    `block_scores` and `size_ratio` are as for `estimate_standard_error`, but the blocks are consecutive in time.
    """
    deviations, block_count = block_scores - block_scores.mean(), len(block_scores)
    # The sample autocorrelation is too low by about (1 + 3 rho) / n (Marriott and Pope, 1954).
    autocorrelation = deviations[1:] @ deviations[:-1] / (deviations @ deviations or 1)
    autocorrelation = np.clip(autocorrelation + (1 + 3 * autocorrelation) / block_count, 0, _MAX_AUTOCORRELATION)
    variance = block_scores.var(ddof=1) / block_count * (1 + autocorrelation) / (1 - autocorrelation)
    # However many rows the test period has, it is only one more window.
    variance *= 1 + max(size_ratio, len(fold_scores))
    if len(fold_scores) > 1:
        variance = max(variance, fold_scores.var(ddof=1) * (1 + 1 / len(fold_scores)))
    return math.sqrt(variance)


def estimate_forecast_margin(loss: float, standard_error: float, origin_count: int) -> float:
    """Return the 95% margin for the next origin, given the mean `loss` at `origin_count` and its `standard_error`."""
    shock_error = _ORIGIN_SHOCK * loss / math.sqrt(origin_count)
    return compute_t_critical_value(origin_count + _PRIOR_ORIGIN_COUNT) * math.hypot(standard_error, shock_error)


def compute_log_scale_bounds(loss: float, margin: float) -> tuple[float, float]:
    """Return `loss` minus and plus `margin` on the log scale, since a loss is positive and skewed to the right."""
    if loss <= 0:
        return 0.0, margin
    # The inverse hyperbolic sine is the identity for a small margin, and keeps the interval's width for a large one.
    factor = math.exp(math.asinh(margin / loss))
    return loss / factor, loss * factor


class ScoreIntervalEstimator:
    """Estimates the test scores of the current runs of `competition`."""

    def __init__(self, competition: Competition) -> None:
        self._competition = competition
        self._size_ratio: float | None = None

    def estimate_interval(self, run: Run) -> ScoreInterval | None:
        """Return the interval for `run`, or None if there are no test rows or too few blocks have a score."""
        competition, metric = self._competition, self._competition.metric
        block_scores, fold_scores = (_drop_missing(run.record[key]) for key in ("block_scores", "fold_scores"))
        if competition.is_quick or not competition.has_test or len(block_scores) < _MIN_BLOCK_COUNT:
            return None
        if not (size_ratio := self._get_size_ratio(run)):
            return None
        if competition.folds.is_temporal:
            sampling_error = estimate_temporal_standard_error(block_scores, fold_scores, size_ratio)
        else:
            sampling_error = estimate_standard_error(block_scores, size_ratio)
        gain = _convert_gain(metric, run.score, run.record.get("expected_gain", self._default_gain))
        gain_error = gain * (_MEASURED_GAIN_RELATIVE_ERROR if "expected_gain" in run.record else 1)
        expected = run.score + (gain if metric.higher_is_better else -gain)
        standard_error = math.hypot(sampling_error, gain_error)
        margin = compute_t_critical_value(len(block_scores) - 1) * standard_error
        if competition.forecast:
            margin = estimate_forecast_margin(_compute_shortfall(metric, run.score), standard_error, len(fold_scores))
        low, high = expected - margin, expected + margin
        if not metric.user_code:
            low, high = (low, min(high, 1.0)) if metric.higher_is_better else compute_log_scale_bounds(expected, margin)
        if competition.forecast:
            # The error of a random walk grows as the square root of the horizon.
            growth = (math.sqrt(self._horizon_ratio) - 1) * _compute_shortfall(metric, run.score)
            low, high = (low - growth, high) if metric.higher_is_better else (low, high + growth)
        return ScoreInterval(expected, standard_error, low, high)

    @cached_property
    def _horizon_ratio(self) -> float:
        """A forecast's greatest horizon over the greatest that a fold scores. It is cached, as the row counts are."""
        competition, forecast = self._competition, self._competition.forecast
        assert forecast

        def write_entry(directory: Path) -> None:
            ratio = forecast.layout.max_horizon / forecast.get_scored_horizon()
            (directory / "ratio.json").write_text(json.dumps(ratio), "utf-8")

        key = compute_key(competition.folds_key, "horizon ratio")
        directory = competition.store.get_or_create_cache_entry("row_counts", key, write_entry)
        return float(json.loads((directory / "ratio.json").read_bytes()))

    @cached_property
    def _default_gain(self) -> float:
        """The relative fall in loss from also training on the held-out rows. The next window has no more history."""
        folds = self._competition.folds
        if folds.is_temporal:
            return 0.0
        held_out_fraction = 1 / folds.fold_count
        if not folds.is_cross_validated:
            held_out_fraction = len(folds.get_oof_rows(0)) / int(folds.scored_mask.sum())
        return 1 - (1 - held_out_fraction) ** _LEARNING_CURVE_EXPONENT

    def _get_size_ratio(self, run: Run) -> float:
        """Return the number of held-out rows over the number of test rows, or 0 if there are no test rows."""

        def write_entry(directory: Path) -> None:
            (directory / "counts.json").write_text(json.dumps(run.count_predicted_rows()), "utf-8")

        # All current runs have the same counts. They are cached, since reading them imports polars.
        if self._size_ratio is None:
            key = compute_key(self._competition.key, "row counts")
            directory = self._competition.store.get_or_create_cache_entry("row_counts", key, write_entry)
            held_out_count, test_count = json.loads((directory / "counts.json").read_bytes())
            self._size_ratio = held_out_count / test_count if test_count else 0.0
        return self._size_ratio


def _drop_missing(scores: list[float | None]) -> np.ndarray:
    return np.array([score for score in scores if score is not None])


def _compute_shortfall(metric: Metric, score: float) -> float:
    """Return the distance of `score` from a perfect one by `metric`."""
    if not metric.higher_is_better:
        return abs(score)
    return min(abs(1 - score), abs(score)) if metric.user_code else 1 - score


def _convert_gain(metric: Metric, score: float, relative_gain: float) -> float:
    """Return the improvement of `score` by `metric` when the log loss or squared error falls by `relative_gain`."""
    if metric.higher_is_better:
        return _compute_shortfall(metric, score) * min(
            relative_gain * (_AUC_ELASTICITY if metric.loss == "auc" else 1), 1
        )
    return abs(score) * (relative_gain if metric.loss == "logloss" else 1 - math.sqrt(1 - relative_gain))
