import numpy as np
import pytest

from foldwise.auto.stepwise_screen import StepwiseScreener

ROW_COUNT = 1_000


def create_noise_columns(rng, count, cluster_size=1):
    shape = (count, ROW_COUNT // cluster_size)
    codes = np.where(rng.random(shape) < rng.random((count, 1)) ** 3, rng.integers(2, 17, shape), 1).astype(np.uint8)
    return {f"noise_{index}": np.repeat(column, cluster_size) for index, column in enumerate(codes)}


def screen_columns(target, candidates, clusterings=(), known_columns=()):
    screener = StepwiseScreener((target - target.mean())[:, None], list(clusterings))
    return screener.screen_columns([candidates], dict(known_columns), max_selected=20)


@pytest.mark.parametrize("distribution", ["normal", "rare_class", "heavy_tail"])
def test_screen_of_noise_columns_selects_none(distribution):
    rng = np.random.default_rng(0)
    normal = rng.normal(size=ROW_COUNT)
    target = {"normal": normal, "rare_class": 1.0 * (normal > 2), "heavy_tail": np.exp(2 * normal)}[distribution]
    result = screen_columns(target, create_noise_columns(rng, 1_000))
    assert not result.z_scores and not result.selected_names


def test_screen_of_clustered_noise_selects_none_only_with_clusters():
    rng = np.random.default_rng(0)
    target, candidates = np.repeat(rng.normal(size=100), 10), create_noise_columns(rng, 300, cluster_size=10)
    assert not screen_columns(target, candidates, [np.arange(ROW_COUNT) // 10]).z_scores
    assert len(screen_columns(target, candidates).z_scores) > 10


def test_screen_selects_one_of_each_redundant_pair_and_no_copy_of_known_column():
    rng = np.random.default_rng(0)
    linear, curved, known = rng.integers(1, 17, (3, ROW_COUNT)).astype(np.uint8)
    target = linear + np.abs(curved - 8.5) + known + 4 * rng.normal(size=ROW_COUNT)
    signals = {"linear": linear, "coarse": (linear + 7) // 8, "curved": curved, "copy": known}
    result = screen_columns(target, signals | create_noise_columns(rng, 200), known_columns={"known": known})
    assert result.selected_names == ["linear", "curved"]
    assert set(result.z_scores) == set(signals)
