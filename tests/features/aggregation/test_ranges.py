"""The sliding kernels agree with a reference that summarizes each range separately."""

import numpy as np
from aggregation_reference import compute_statistic
from hypothesis import given, settings
from hypothesis import strategies as st
from property_testing import deterministic, random_generators

from foldwise.features.aggregation.ranges import NO_VALUES, Ranges, RangeSummary

STATS = ["count", "sum", "mean", "min", "max", "range", "std", "skew", "trend", "first", "last", "mode", "distinct"]


def draw_ranges(rng, row_count):
    bounds = np.sort(rng.integers(0, row_count + 1, (2, rng.integers(1, 12))), axis=1)
    return Ranges(bounds.min(axis=0), bounds.max(axis=0))


@settings(deterministic, max_examples=40)
@given(random_generators, st.integers(0, 40), st.booleans())
def test_summary_of_overlapping_ranges_matches_reference(rng, row_count, is_weighted):
    values, times = rng.integers(-4, 5, row_count) / 3, np.sort(rng.integers(0, 20, row_count)).astype(float)
    weights = rng.integers(1, 4 if is_weighted else 2, row_count)
    ranges = draw_ranges(rng, row_count)
    summary = RangeSummary(ranges, values, weights.astype(float) if is_weighted else NO_VALUES, times, (0.1, 0.5))
    with np.errstate(all="ignore"):
        results = {stat: getattr(summary, f"compute_{stat}")() for stat in STATS}
    results |= {"q10": summary.compute_quantile(0.1), "median": summary.compute_quantile(0.5)}
    for stat, actual in results.items():
        windows = map(slice, *ranges.bounds)
        expected = [compute_statistic(stat, values[rows], weights[rows], times[rows]) for rows in windows]
        np.testing.assert_allclose(actual, expected, atol=1e-9, err_msg=stat)


def test_std_after_huge_value_leaves_window_is_exact():
    values = np.array([1e15, 1e9 + 1, 1e9 + 2, 1e9 + 3, 0.1, 0.1, 0.1])
    summary = RangeSummary(Ranges(np.arange(5), np.arange(5) + 3), values, NO_VALUES, NO_VALUES)
    assert summary.compute_std()[[1, 4]].tolist() == [1, 0]


@deterministic
@given(random_generators, st.integers(0, 30))
def test_find_first_occurrences_gives_each_range_its_distinct_codes(rng, row_count):
    codes, ranges = rng.integers(0, 5, row_count), draw_ranges(rng, row_count)
    queries = ranges.find_first_occurrences(codes)
    assert (queries.lengths >= 0).all()
    for query, rows in enumerate(map(slice, *ranges.bounds)):
        assert sorted(codes[(queries.starts <= query) & (query < queries.stops)]) == sorted(set(codes[rows]))
