"""Competitions built straight from frames, without the rest of `init`."""

import numpy as np
import pandas as pd

from foldwise.competition.competition import Competition
from foldwise.competition.spec import CompetitionSpec
from foldwise.storage.store import Store


def simulate_noise(row_count, column_count=2, seed=0):
    """Return independent normal features `x0`, `x1`, ... and an independent numeric target `y`."""
    values = np.random.default_rng(seed).normal(size=(row_count, column_count + 1)).round(4)
    return pd.DataFrame(values, columns=[*(f"x{index}" for index in range(column_count)), "y"])


def create_competition(root, train, test=None, extra=None, **settings):
    """Write the frames under `root` and return their competition, whose target is `y`."""
    settings = {"target": "y", "metric": "rmse"} | settings
    (root / "competition").mkdir(parents=True, exist_ok=True)
    test = None if test is None else test.drop(columns="y")
    for partition, frame in {"train": train, "test": test, "extra": extra}.items():
        if frame is not None:
            frame.to_csv(root / f"competition/{partition}.csv", index=False)
            settings[partition] = f"{partition}.csv"
    return Competition(Store(root), spec=CompetitionSpec.parse_settings(settings, "test"))
