import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from property_testing import deterministic, random_generators

from foldwise.competition import fold_assignment


def generate_arrays(max_value):
    return st.lists(st.integers(0, max_value), min_size=1, max_size=200).map(np.array)


@given(generate_arrays(5), st.integers(2, 10), random_generators)
@deterministic
def test_stratified_folds_are_balanced_overall_and_per_class(y_true, fold_count, rng):
    row_folds = fold_assignment.assign_stratified_folds(y_true[:, None], fold_count, rng)
    for selection in (slice(None), *(y_true == label for label in set(y_true))):
        assert np.ptp(np.bincount(row_folds[selection], minlength=fold_count)) <= 1


@given(generate_arrays(30), st.integers(2, 10), random_generators)
@deterministic
def test_group_folds_keep_groups_intact_and_differ_by_at_most_one_group(groups, fold_count, rng):
    row_folds = fold_assignment.assign_group_folds(groups, fold_count, rng)
    assert len(set(zip(groups, row_folds, strict=True))) == len(set(groups))
    assert np.ptp(np.bincount(row_folds, minlength=fold_count)) <= np.bincount(groups).max()


@given(generate_arrays(100), st.integers(1, 30), st.integers(1, 5))
@deterministic
def test_time_windows_and_blocks_are_monotonic_and_keep_equal_times_together(timestamps, window_length, fold_count):
    times = np.sort(timestamps).astype(float)
    windows = fold_assignment.assign_time_windows(times, times[-1], window_length, fold_count)
    for assignment in (windows, fold_assignment.assign_time_blocks(times, fold_count)):
        assert (np.diff(assignment) >= 0).all()
        assert not np.diff(assignment)[np.diff(times) == 0].any()


@given(generate_arrays(3), st.floats(0.05, 0.95), random_generators)
@deterministic
def test_holdout_takes_its_fraction_of_every_class(y_true, fraction, rng):
    is_held_out = fold_assignment.assign_holdout(y_true[:, None], fraction, rng) == 0
    for label, count in zip(*np.unique(y_true, return_counts=True), strict=True):
        assert abs(is_held_out[y_true == label].sum() - fraction * count) <= 1 + 1e-9
