import numpy as np
import pytest
from helpers import simulate_table
from scipy import stats

from foldwise.competition.evaluation import OutOfFoldPredictions, compute_fold_and_block_scores
from foldwise.competition.significance import ScoreDifference, compute_t_critical_value
from foldwise.storage.columns import to_numpy_index


@pytest.mark.parametrize(
    ("metric", "validation"),
    [("logloss", {"repeats": 2}), ("auc", {}), ("rmse", {"scheme": "group", "column": "shop"})],
)
def test_interval_for_equal_models_excludes_zero_in_five_percent_of_trials(project, metric, validation):
    frame = simulate_table(1_000).assign(shop=np.arange(1_000) // 10)
    competition = project.write_competition(frame, 0, metric=metric, validation=validation).create_builder().competition
    row_indices = OutOfFoldPredictions.create_empty(competition).row_indices
    rng = np.random.default_rng(0)

    def score_simulated_model():
        # With the `group` scheme, the rows of one shop share their noise.
        noise = rng.normal(size=100).repeat(10) if "column" in validation else rng.normal(size=1_000)
        probabilities = 1 / (1 + np.exp(-(frame["x"].to_numpy() + noise)))[:, None]
        oof = OutOfFoldPredictions(row_indices, [probabilities[to_numpy_index(rows)] for rows in row_indices])
        fold_scores, block_scores = compute_fold_and_block_scores(competition, oof)
        return np.mean(fold_scores), block_scores

    is_significant = []
    for _ in range(300):
        first_score, first_blocks = score_simulated_model()
        second_score, second_blocks = score_simulated_model()
        difference = ScoreDifference.from_block_scores(first_score - second_score, first_blocks, second_blocks)
        is_significant.append(difference.is_clear)
    assert 0.02 <= np.mean(is_significant) <= 0.085


@pytest.mark.parametrize("degrees_of_freedom", [3, 4, 19])
def test_t_critical_value_matches_scipy(degrees_of_freedom):
    expected = stats.t.ppf(0.975, degrees_of_freedom)
    assert compute_t_critical_value(degrees_of_freedom) == pytest.approx(expected, rel=2e-3)
