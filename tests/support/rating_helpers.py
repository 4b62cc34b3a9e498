"""Simulated ratings, as a table, as a learner's input and as a competition."""

import numpy as np
import pandas as pd

from foldwise.features.views.ratings import RatingField, Ratings
from foldwise.models import Examples

USER_COUNT, ITEM_COUNT = 40, 30


def simulate_ratings(row_count=700):
    """Return half-star ratings that follow an item bias and rank-2 factors."""
    rng = np.random.default_rng(0)
    users, items = np.divmod(rng.permutation(USER_COUNT * ITEM_COUNT)[:row_count], ITEM_COUNT)
    user_factors, item_factors = rng.normal(size=(USER_COUNT, 2)), rng.normal(size=(ITEM_COUNT, 2))
    interactions = (user_factors[users] * item_factors[items]).sum(1)
    signal = 3 + 0.5 * item_factors[items, 0] + 0.7 * interactions + rng.normal(0, 0.3, row_count)
    ratings, timestamps = (np.round(2 * signal) / 2).clip(0.5, 5), rng.integers(1.0e9, 1.001e9, row_count)
    return pd.DataFrame({"userId": users, "movieId": items, "rating": ratings, "timestamp": timestamps})


def convert_to_examples(frame, noise_std=0.0):
    codes = frame[["userId", "movieId"]].to_numpy(np.uint32).T.copy()
    x = Ratings(codes, [RatingField(USER_COUNT + 1, []), RatingField(ITEM_COUNT + 1, [])])
    return Examples(x, frame["rating"].to_numpy() + noise_std * np.random.default_rng(0).normal(size=len(frame)))


def write_ratings_competition(project):
    columns = {"userId": "user", "movieId": "item", "timestamp": "time"}
    return project.write_competition(
        simulate_ratings(), 60, id=None, target="rating", metric="rmse", columns=columns, validation={"folds": 3}
    )
