import numpy as np

from foldwise.models import score_interval


def test_forecast_margin_covers_a_shock_that_all_rows_of_an_origin_share():
    rng, hits, row_level_hits = np.random.default_rng(0), [], []
    for _ in range(500):
        fold_level, test_loss = rng.lognormal(0, 0.12, 2)
        blocks = fold_level * rng.gamma(400, 1 / 400, 20)
        loss = blocks.mean()
        standard_error = score_interval.estimate_temporal_standard_error(blocks, np.array([loss]), 1)
        margin = score_interval.estimate_forecast_margin(loss, standard_error, 1)
        low, high = score_interval.compute_log_scale_bounds(loss, margin)
        hits.append(low < test_loss < high)
        row_level_hits.append(abs(test_loss - loss) < 2.093 * standard_error)
    assert np.mean(hits) > 0.85 and np.mean(row_level_hits) < 0.5
