"""`boost` on categories that have more levels than a byte, or many small ones."""

import numpy as np
import pytest

from foldwise.competition.row_metadata import NO_METADATA, RowMetadata
from foldwise.models import Examples, Job
from foldwise.models.learners.boost import Boost
from foldwise.models.learners.boost_categories import assign_parts, fit_level_statistics, merge_noisy_levels
from foldwise.storage.columns import Column, Frame

LEVEL_COUNT = 1_500


def create_frame(levels):
    columns = {"noise": Column.from_numbers(np.random.default_rng(1).random(len(levels)))}
    columns["shop"] = Column("category", "", levels.astype(np.int32), "int32", LEVEL_COUNT + 1)
    return Frame(columns, range(len(levels)))


def test_boost_learns_the_levels_after_the_most_frequent_255():
    rng = np.random.default_rng(0)
    effects, levels = rng.normal(size=LEVEL_COUNT + 1), rng.integers(1, LEVEL_COUNT + 1, 30_000)
    learner, frame = Boost(rounds=40, leaves=8, learning_rate=0.2), create_frame(levels)
    view = learner.view(frame)
    view.fit(frame)
    train = Examples(view.apply(frame), effects[levels] + rng.normal(size=len(levels)))
    model = learner.fit(train, Job("regression", 0, "rmse", 0))
    predictions = model.predict(view.apply(create_frame(np.arange(1, LEVEL_COUNT + 10))))[:, 0]
    assert np.std(predictions[:LEVEL_COUNT] - effects[1:]) < 0.35
    assert np.abs(predictions[LEVEL_COUNT:]).max() < 0.5
    assert model.importances().shape == (2,)
    assert model.importances()[0] > 0.95 * model.importances().sum()


@pytest.mark.parametrize("level_count", [200, 1_000])
def test_boost_does_not_fit_the_noise_of_small_levels(level_count):
    rng = np.random.default_rng(0)
    learner, frame = Boost(rounds=20, leaves=4, learning_rate=0.2), create_frame(rng.integers(1, level_count, 5_000))
    view = learner.view(frame)
    view.fit(frame)
    model = learner.fit(Examples(view.apply(frame), rng.normal(size=len(frame))), Job("regression", 0, "rmse", 0))
    assert model.predict(view.apply(frame)).std() < 0.1


@pytest.mark.parametrize(("effect_scale", "expected_kept_count"), [(0, 1), (0.2, 1), (1, 99)])
def test_merge_noisy_levels_keeps_large_levels_and_those_with_strong_effects(effect_scale, expected_kept_count):
    rng = np.random.default_rng(0)
    codes = np.repeat(np.arange(1, 100), [100] + [20] * 98).astype(np.uint8)
    targets = effect_scale * rng.normal(size=(100, 1))[codes] + rng.normal(size=(len(codes), 1))
    merged_codes = merge_noisy_levels(codes, 100, codes.astype(np.int32), targets - targets.mean())
    assert merged_codes[1] == 1
    assert np.count_nonzero(merged_codes) == expected_kept_count


def test_level_statistic_of_a_training_row_does_not_reveal_its_label():
    rng = np.random.default_rng(0)
    levels, noise = rng.integers(1, LEVEL_COUNT, 10_000).astype(np.int32), rng.normal(size=(10_000, 1))
    [(statistic, codes)] = fit_level_statistics(0, levels, noise, assign_parts(NO_METADATA, 10_000, rng), 128)
    assert abs(np.corrcoef(codes, noise[:, 0])[0, 1]) < 0.05
    assert np.corrcoef(statistic.codes[levels], noise[:, 0])[0, 1] > 0.3


@pytest.mark.parametrize("name", ["groups", "times"])
def test_parts_keep_a_group_or_a_time_whole(name):
    values = np.random.default_rng(0).integers(0, 200, 2_000)
    parts = assign_parts(RowMetadata.from_arrays(**{name: values}), 2_000, np.random.default_rng(0))
    assert len(set(parts)) == 10
    assert len(set(zip(values, parts, strict=True))) == len(set(values))
