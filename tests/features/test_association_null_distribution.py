import numpy as np
import pytest

from foldwise.features.association import compute_group_residual_z_score


@pytest.mark.parametrize("group_count", [2, 16, 1_000])
def test_group_residual_z_score_on_noise_is_about_standard_normal(group_count):
    rng = np.random.default_rng(0)
    z_scores = [
        compute_group_residual_z_score(rng.integers(0, group_count, 2_000), rng.standard_t(5, (2_000, 1)))
        for _ in range(400)
    ]
    assert abs(np.mean(z_scores)) < 0.2
    assert 0.85 < np.std(z_scores) < 1.15
