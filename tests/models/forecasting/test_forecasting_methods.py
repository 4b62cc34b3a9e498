"""The forecasting methods on simulated arrays."""

import numpy as np
import pytest

from foldwise.models.forecasting.calendar_terms import find_earlier_periods
from foldwise.models.forecasting.history import Cells, History, Timeline
from foldwise.models.forecasting.new_series import impute_forecasts
from foldwise.models.forecasting.seasons import detect_season
from foldwise.models.learners import LEARNERS


def create_timeline(start, days, seasons):
    return Timeline(seasons, days, lambda periods: np.datetime64(start, "s") + periods * days * 86_400)


DAILY, WEEKLY = create_timeline("2015-01-01", 1, (7, 364)), create_timeline("2010-02-05", 7, (52,))


def compute_forecasts(kind, values, horizon, timeline=DAILY, groupings=(), covariates=None, statistic="mean", **params):
    """Fit all but the last `horizon` columns of `values`, and return the forecasts of those."""
    values = np.array(values, np.float32, ndmin=2)
    covariates = np.zeros((0, *values.shape), np.uint8) if covariates is None else covariates[None].astype(np.uint8)
    history = History(values[:, :-horizon].copy(), 0, timeline, list(groupings), covariates[:, :, :-horizon])
    series, periods = np.indices(values.shape)[:, :, -horizon:].reshape(2, -1)
    forecaster = LEARNERS[kind](**params).create_forecaster(history, statistic)
    return forecaster.forecast_cells(Cells(series, periods, covariates[:, series, periods])).reshape(-1, horizon)


def compute_log_error(forecasts, expected):
    return np.abs(np.log(forecasts / expected[:, -forecasts.shape[1] :])).mean()


@pytest.mark.parametrize(
    ("kind", "statistic", "expected"),
    [
        ("naive", "mean", [9, 9, 9]),
        ("drift", "mean", [11, 12, 13]),
        ("seasonal_naive", "mean", [4, 9, 4]),
        ("seasonal_median", "median", [3, 3, 3]),
        ("seasonal_median", "mean", [3, 4.2, 3]),
    ],
)
def test_benchmark_with_holes_matches_its_definition(kind, statistic, expected):
    values = [1, 2, 3, 3, 6, np.nan, 2, 4, 9, np.nan, 0, 0, 0]
    # The last observed value is at an even index, and the forecasts start at an even index too.
    actual = compute_forecasts(kind, values, 3, Timeline((2,)), statistic=statistic)[0]
    by_parity = expected if kind in ("naive", "drift") else [expected[1], expected[0], expected[1]]
    assert actual == pytest.approx(by_parity)


@pytest.mark.parametrize("kind", ["ets", "theta", "multiplicative", "low_rank"])
def test_method_with_growth_and_season_beats_the_seasonal_naive_forecast(kind):
    rng, periods = np.random.default_rng(0), np.arange(72)
    expected = rng.lognormal(4, 1, (20, 1)) * np.exp(0.01 * periods + rng.normal(0, 0.3, 12)[periods % 12])
    values = np.where(rng.random(expected.shape) < 0.05, np.nan, expected * rng.lognormal(0, 0.05, expected.shape))
    errors = [
        compute_log_error(compute_forecasts(name, values, 6, Timeline((12,))), expected)
        for name in (kind, "seasonal_naive")
    ]
    assert errors[0] < 0.5 * errors[1]


def test_multiplicative_with_noisy_counts_recovers_key_calendar_and_promotion_effects():
    rng, periods, items = np.random.default_rng(0), np.arange(3 * 365), np.arange(24) % 4
    is_promoted = rng.random((24, len(periods))) < 0.1
    is_christmas = DAILY.get_dates(periods).astype(str) == np.char.add(
        DAILY.get_dates(periods).astype("M8[Y]").astype(str), "-12-25"
    )
    yearly = 0.3 * np.sin(2 * np.pi * periods / 365.25 + items[:, None])
    weekly = rng.normal(0, 0.2, (4, 7))[items][:, periods % 7]
    expected = rng.uniform(30, 60, (24, 1)) * np.exp(yearly + weekly + 0.5 * is_promoted - is_christmas)
    actual = compute_forecasts(
        "multiplicative", rng.poisson(expected), 60, groupings=[items], covariates=is_promoted + 1
    )
    assert compute_log_error(actual, expected) < 0.03
    assert compute_log_error(actual[:, is_christmas[-60:]], expected[:, is_christmas]) < 0.15


def test_multiplicative_with_one_slump_does_not_repeat_it_a_year_later():
    values = 100 * np.random.default_rng(0).lognormal(0, 0.05, (10, 5 * 365))
    values[:, -640:-580] *= 0.6
    assert compute_forecasts("multiplicative", values, 365)[:, 90:150].mean() == pytest.approx(100, rel=0.04)


def test_multiplicative_after_a_level_shift_follows_the_new_level():
    values = 100 * np.random.default_rng(0).lognormal(0, 0.05, (10, 300))
    values[:5, 220:] *= 2
    assert (
        compute_log_error(compute_forecasts("multiplicative", values, 14), np.repeat([[200.0], [100.0]], 5, 0)) < 0.05
    )


def test_multiplicative_with_closed_days_forecasts_exactly_zero_on_them():
    rng = np.random.default_rng(0)
    is_open = rng.random((6, 120)) > 0.15
    actual = compute_forecasts("multiplicative", rng.poisson(100, is_open.shape) * is_open, 20, covariates=is_open + 1)
    assert (actual[~is_open[:, -20:]] == 0).all()
    assert actual[is_open[:, -20:]] == pytest.approx(100, rel=0.06)


@pytest.mark.parametrize("kind", ["ets", "theta", "multiplicative", "seasonal_median"])
def test_method_with_skewed_noise_estimates_the_requested_statistic(kind):
    values = 50 * np.random.default_rng(0).lognormal(0, 0.7, (30, 200))
    assert compute_forecasts(kind, values, 7, statistic="median").mean() == pytest.approx(50, rel=0.08)
    assert compute_forecasts(kind, values, 7, statistic="mean").mean() == pytest.approx(50 * np.exp(0.245), rel=0.08)


def test_low_rank_with_shared_profiles_removes_last_years_noise():
    rng, departments = np.random.default_rng(0), np.arange(80) % 2
    expected = rng.uniform(50, 150, (80, 1)) * rng.lognormal(0, 0.3, (2, 52))[departments][:, np.arange(80) % 52]
    values, timeline = expected * rng.lognormal(0, 0.1, expected.shape), Timeline((52,))
    error = compute_log_error(
        compute_forecasts("low_rank", values, 10, timeline, [np.arange(80) // 2, departments]), expected
    )
    assert error < 0.5 * compute_log_error(compute_forecasts("seasonal_naive", values, 10, timeline), expected)


@pytest.mark.parametrize(
    ("date", "expected_days"),
    [
        pytest.param("2011-11-25", 364, id="same weekday"),
        pytest.param("2011-12-30", 365, id="same date"),
        pytest.param("2011-04-22", 385, id="Good Friday"),
    ],
)
def test_find_earlier_periods_for_weeks_aligns_holidays(date, expected_days):
    periods = np.flatnonzero(WEEKLY.get_dates(np.arange(120)) == np.datetime64(date))
    earlier = find_earlier_periods(WEEKLY, periods, 52, np.ones(1, int))
    assert 7 * (periods - earlier) == pytest.approx([expected_days])


def test_impute_forecasts_for_a_new_combination_multiplies_its_key_factors():
    stores, items = np.indices((6, 6)).reshape(2, -1) + 1
    table = (stores * 10.0 * items)[:, None] * [1, 2]
    is_new = (stores == 5) & (items == 2)
    codes = np.array([stores, items])
    actual = impute_forecasts(table[~is_new], codes[:, ~is_new], np.array([[5, 5], [2, 2]]), np.arange(2))
    assert actual == pytest.approx([100, 200], rel=0.03)


def test_detect_season_finds_a_cycle_but_none_in_random_walks():
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(20, 150)).cumsum(axis=1).astype(np.float32)
    assert detect_season(walks) == detect_season(walks.cumsum(axis=1)) == ()
    assert detect_season(walks + rng.normal(0, 2, 9).astype(np.float32)[np.arange(150) % 9]) == (9,)


def test_multiplicative_with_one_year_of_history_keeps_the_season_that_series_share():
    expected = np.tile(100 * np.exp(0.3 * np.sin(2 * np.pi * np.arange(455) / 365.25)), (20, 1))
    values = np.random.default_rng(0).poisson(expected)
    assert compute_log_error(compute_forecasts("multiplicative", values, 90), expected) < 0.07
