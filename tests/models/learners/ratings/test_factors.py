"""Matrix factorization against a naive reference."""

import numpy as np
from rating_helpers import ITEM_COUNT, USER_COUNT, convert_to_examples, simulate_ratings

from foldwise.models.kernels.ratings import run_sgd_epoch
from foldwise.models.learners.ratings.base import RatingIndex


def test_svdpp_epoch_with_deferred_updates_equals_updating_every_implicit_vector():
    by_user, rng = RatingIndex(convert_to_examples(simulate_ratings(200))).by_user, np.random.default_rng(0)
    shapes = [USER_COUNT + 1, ITEM_COUNT + 1, (USER_COUNT + 1, 3), (ITEM_COUNT + 1, 3), (ITEM_COUNT + 1, 3)]
    weights = tuple(rng.normal(0, 0.1, shape).astype(np.float32) for shape in shapes)
    expected_weights = [array.astype(float) for array in weights]
    user_biases, item_biases, user_factors, item_factors, implicit_factors = expected_weights
    rate, l2 = 0.02, 0.1
    for user in range(USER_COUNT):
        items, ratings = (array[by_user[0][user] : by_user[0][user + 1]] for array in by_user[1:])
        for item, rating in zip(items, ratings, strict=True):
            user_vector = user_factors[user] + implicit_factors[items].sum(0) / np.sqrt(len(items))
            item_vector = item_factors[item].copy()
            error = rating - user_biases[user] - item_biases[item] - item_vector @ user_vector
            user_biases[user] += rate * (error - l2 * user_biases[user])
            item_biases[item] += rate * (error - l2 * item_biases[item])
            user_factors[user] += rate * (error * item_vector - l2 * user_factors[user])
            item_factors[item] += rate * (error * user_vector - l2 * item_vector)
            implicit_factors[items] += rate * (error * item_vector / np.sqrt(len(items)) - l2 * implicit_factors[items])

    run_sgd_epoch(by_user, np.arange(USER_COUNT + 1), weights, np.float32(rate), np.float32(l2))
    for actual, expected in zip(weights, expected_weights, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
