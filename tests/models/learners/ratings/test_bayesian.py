"""The Bayesian factorization machine."""

import numpy as np
import pandas as pd
from rating_helpers import ITEM_COUNT, USER_COUNT, convert_to_examples, simulate_ratings
from scipy import sparse

from foldwise.features.views.ratings import RatingField
from foldwise.models.kernels.gibbs import sample_field_weights
from foldwise.models.learners.ratings.bayesian import _FieldSampler


def test_gibbs_sweep_with_side_features_draws_from_exact_conditionals():
    rng, train = np.random.default_rng(0), convert_to_examples(simulate_ratings(300))
    users, items = train.x.codes
    side_features = sparse.random(USER_COUNT + 1, 6, 0.5, "csr", np.float32, rng=0)
    user_sampler = _FieldSampler(RatingField(USER_COUNT + 1, [side_features]), users, 2, rng)
    item_sampler = _FieldSampler(RatingField(ITEM_COUNT + 1, []), items, 2, rng)
    design = np.hstack([np.eye(USER_COUNT + 1)[users], side_features.toarray()[users], np.eye(ITEM_COUNT + 1)[items]])

    def compute_residuals(weights):
        interactions = np.square(design @ weights[1:].T).sum(1) - np.square(design) @ np.square(weights[1:]).sum(0)
        return design @ weights[0] + interactions / 2 - train.y

    expected = np.hstack([user_sampler._weights, item_sampler._weights]).astype(float)
    noise = rng.normal(size=user_sampler._weights.shape).astype(np.float32)
    residuals = compute_residuals(expected).astype(np.float32)
    prior_mean, prior_precision, noise_precision = 0.1, 5.0, 2.0
    for index in np.ndindex(noise.shape):
        expected[index] = 1
        residuals_at_one = compute_residuals(expected)
        expected[index] = 0
        residuals_at_zero = compute_residuals(expected)
        gradient = residuals_at_one - residuals_at_zero
        variance = 1 / (noise_precision * np.square(gradient).sum() + prior_precision)
        mean = variance * (prior_precision * prior_mean - noise_precision * gradient @ residuals_at_zero)
        expected[index] = mean + noise[index] * np.sqrt(variance)

    factor_sums = user_sampler.embeddings.take(users, 1) + item_sampler.embeddings.take(items, 1)
    priors = np.full((3, 2), prior_mean), np.full((3, 2), prior_precision)
    arrays = user_sampler._field_arrays, user_sampler._weights, user_sampler.embeddings
    sample_field_weights(*arrays, priors, noise, noise_precision, residuals, factor_sums)
    np.testing.assert_allclose(user_sampler._weights, expected[:, : noise.shape[1]], atol=1e-3)
    np.testing.assert_allclose(residuals, compute_residuals(expected), atol=1e-3)


def test_bayesian_fm_with_side_features_predicts_unrated_items(project):
    rng = np.random.default_rng(0)
    genres, items, users = rng.integers(0, 2, 900), rng.permutation(900), rng.integers(0, 9, 900)
    ratings = 2 + 2 * genres[items] + rng.normal(0, 0.2, 900)
    frame = pd.DataFrame({"u": users, "i": items, "v": ratings, "id": range(900)})
    project.write_competition(frame, target="v", metric="rmse", columns={"u": "user", "i": "item"})
    project.write_file("competition/films.csv", pd.DataFrame({"i": range(900), "tags": np.where(genres, "a|b", "b|c")}))
    steps = {"use": "join", "file": "films.csv", "on": "i"}, {"use": "tfidf", "columns": "films_tags"}
    project.write_recipe("tags", *steps)
    project.write_model("m", "bayesian_fm", features="tags", params={"passes": 60})
    assert project.read_run_record("m")["score"] < 0.4

    submission, test_path = project.read_submission("m").astype(float), project.root / "competition/test.csv"
    pd.testing.assert_frame_equal(project.predict("m", test_path).astype(float), submission, rtol=1e-6, atol=1e-7)
    single_prediction = project.predict("m", pd.read_csv(test_path)[7:8])
    np.testing.assert_allclose(single_prediction.astype(float), submission[7:8], rtol=1e-4, atol=1e-5)
