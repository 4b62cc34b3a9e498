import numpy as np
import pandas as pd


def test_neighbor_targets_of_duplicate_rows_sorted_by_target_estimate_their_mean(project):
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 2, 1_000)
    frame = pd.DataFrame({"x": levels, "y": (rng.random(1_000) < 0.3 + 0.4 * levels).astype(int)}).sort_values("y")
    frame.insert(0, "id", np.arange(1_000))
    step = {"use": "neighbor_targets", "k": [50], "steps": 0}
    dataset = project.write_competition(frame, test_row_count=0).build_dataset(step)
    np.testing.assert_allclose(dataset.groupby("x")["neighbors_50"].mean(), [0.3, 0.7], atol=0.12)
