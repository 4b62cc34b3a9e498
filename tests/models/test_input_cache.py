import pkgutil
from contextvars import copy_context

import numpy as np
import pytest

from foldwise.features.views import MatrixView, Table
from foldwise.models.input_cache import InputCache, enable_input_cache, lease_binned_data, open_cache_scope
from foldwise.models.learner import Examples, Job
from foldwise.models.learners.catboost import CatBoost
from foldwise.models.learners.lightgbm import LightGbm
from foldwise.models.learners.xgboost import XgBoost
from foldwise.models.view_encoding import encode_frames
from foldwise.storage.columns import Column, Frame


@pytest.fixture
def call_with_cache():
    context = copy_context()
    with open_cache_scope() as scope:
        context.run(enable_input_cache, scope)
        yield context.run


def test_cache_beyond_max_bytes_evicts_least_recently_used():
    cache = InputCache("scope", 10)
    cache.add_value("a", 1, 4)
    cache.add_value("b", 2, 4)
    cache.find_value("a")
    cache.add_value("c", 3, 4)
    cache.add_value("oversized", 4, 11)
    assert [cache.find_value(key) for key in ("a", "b", "c", "oversized")] == [1, None, 3, None]


def test_lease_reuses_only_idle_data_of_equal_inputs(call_with_cache):
    def lease_four_times():
        with lease_binned_data(np.zeros(3), object) as first, lease_binned_data(np.zeros(3), object) as concurrent:
            assert concurrent is not first
        with lease_binned_data(np.zeros(3), object) as later, lease_binned_data(np.ones(3), object) as different:
            assert later in (first, concurrent)
            assert different not in (first, concurrent)

    call_with_cache(lease_four_times)


def test_encode_frames_reuses_the_view_and_copies_its_output(call_with_cache):
    def encode_values(values, rows=range(4), scale=False):
        frame = Frame({"x": Column.from_numbers(values)}, rows)
        view, (matrix,) = call_with_cache(encode_frames, MatrixView(False, scale), frame, frame, [frame])
        return view, matrix

    first_view, matrix = encode_values(np.arange(5.0))
    matrix[:] = 0
    view, matrix = encode_values(np.arange(5.0))
    assert view is first_view
    assert matrix[:, 0].tolist() == [0, 1, 2, 3]
    assert encode_values(np.arange(5.0), range(1, 5))[1][0] == encode_values(np.arange(1.0, 6))[1][0] == 1
    assert encode_values(np.arange(5.0), scale=True)[1][0] < 0


def simulate_examples(seed, has_rare_feature):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(1_000, 4)).astype(np.float32)
    if has_rare_feature:
        matrix[:, 0] = np.arange(1_000) < 12
    return Examples(Table(matrix, []), matrix @ [5.0, 1, 1, 1] + rng.normal(size=1_000))


LEAF_SIZES = [{"min_data_in_leaf": size} for size in (5, 10, 7, 30, 60, 40, 6)]


@pytest.mark.parametrize(
    ("learner_class", "has_rare_feature", "trial_params", "constructor", "expected_count"),
    [
        (LightGbm, True, LEAF_SIZES, "lightgbm_datasets._create_datasets", 5),
        (LightGbm, False, [{}, {"max_bin": 7}, {"num_leaves": 3}], "lightgbm_datasets._create_datasets", 2),
        (XgBoost, False, [{}, {"max_bin": 7}, {"max_depth": 2}], "xgboost.XgBoost._create_training_dmatrix", 2),
        (CatBoost, False, [{}, {"max_bin": 7}, {"depth": 2}], "catboost._create_quantized_pool", 2),
    ],
)
def test_boosters_share_bins_and_predict_as_without_the_cache(
    call_with_cache, monkeypatch, learner_class, has_rare_feature, trial_params, constructor, expected_count
):
    train, valid = (simulate_examples(seed, has_rare_feature) for seed in (0, 1))

    def fit_trials():
        learners = [learner_class(rounds=8, **params) for params in trial_params]
        fits = [learner.fit_rounds(train, Job("regression", 0, "rmse", 3), 8, valid) for learner in learners]
        return [(fit.curve, fit.predict(valid.x).tolist()) for fit in fits]

    expected, calls = fit_trials(), []
    target = f"foldwise.models.learners.{constructor}"
    construct = pkgutil.resolve_name(target)
    monkeypatch.setattr(target, lambda *arguments: calls.append(None) or construct(*arguments))
    assert call_with_cache(fit_trials) == expected
    assert len(calls) == expected_count
