"""A table whose target is noise, on which any correlation of out-of-fold predictions with the target is a leak."""

import numpy as np
import pandas as pd

TRAIN_ROW_COUNT = 400
# Four standard errors of a correlation over the training rows.
CHANCE_CORRELATION = 0.2


def write_noise_competition(project, **settings):
    """Write 400 training and 400 test rows in 80 levels of `key`, and a model "base" of each level's mean."""
    rng, row_count = np.random.default_rng(0), 2 * TRAIN_ROW_COUNT
    frame = pd.DataFrame({"id": range(row_count), "key": [f"k{row % 80}" for row in rng.permutation(row_count)]})
    frame = frame.assign(a=rng.normal(size=row_count), b=rng.normal(size=row_count), y=rng.normal(size=row_count))
    settings = {"metric": "rmse", "validation": {"scheme": "kfold", "folds": 4}} | settings
    project.write_competition(frame, TRAIN_ROW_COUNT, **settings)
    project.write_model("base", "ridge", params={"alpha": 0.01})
    return frame


def compute_oof_correlation(project, name, frame):
    return np.corrcoef(project.oof(name)["y"], frame["y"][:TRAIN_ROW_COUNT])[0, 1]
