import numpy as np
import pytest


@pytest.mark.parametrize(("settings", "leaks"), [({}, False), ({"cross_fit": False}, True)])
def test_leaf_indices_of_training_rows_do_not_reveal_random_labels(project, frame, settings, leaks):
    frame["y"] = np.random.default_rng(1).integers(0, 2, len(frame))
    project.write_competition(frame, 10).write_recipe(
        "leaves", {"use": "leaf_indices", "columns": ["x", "z"], **settings}
    )
    dataset = project.dataset("leaves")
    labels = frame["y"][dataset.index]
    # The label's correlation with the mean label of the other rows in the same leaves.
    groups = [labels.groupby(dataset[name]) for name in dataset.filter(like="leaf_")]
    means = sum((group.transform("sum") - labels + 0.5) / group.transform("count") for group in groups)
    assert (means.corr(labels) > 0.12) == leaks
