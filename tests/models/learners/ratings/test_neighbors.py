"""The neighborhood methods against dense references."""

import numpy as np
import pytest
from rating_helpers import ITEM_COUNT, USER_COUNT, convert_to_examples, simulate_ratings, write_ratings_competition

from foldwise.models import Job
from foldwise.models.kernels import ratings as kernels
from foldwise.models.learners import LEARNERS
from foldwise.models.learners.ratings.base import RatingIndex

FIT_CONTEXT = Job("regression", 0, "rmse", 0)


def convert_to_matrix(examples):
    matrix = np.full((USER_COUNT, ITEM_COUNT), np.nan)
    matrix[examples.x.users, examples.x.items] = examples.y
    return matrix


def compute_reference_similarity(a, b, measure):
    """Return the similarity of two rows of a rating matrix, and the number of ratings that they have in common."""
    common_mask = ~np.isnan(a) & ~np.isnan(b)
    if measure == "jaccard":
        return common_mask.sum() / (~np.isnan(a) | ~np.isnan(b)).sum(), common_mask.sum()
    a, b = a[common_mask], b[common_mask]
    if len(a) < 2:
        return 0, 1
    if measure == "pearson":
        a, b = a - a.mean(), b - b.mean()
    return (1 / (1 + np.square(a - b).mean()) if measure == "msd" else a @ b / np.sqrt((a @ a) * (b @ b))), len(a)


@pytest.mark.parametrize("kind", ["user_knn", "item_knn"])
@pytest.mark.parametrize(
    ("similarity", "center", "k"),
    [
        ("pearson", "mean", 99),
        ("cosine", "none", 5),
        ("msd", "baseline", 3),
        ("residual", "baseline", 7),
        ("jaccard", "mean", 99),
    ],
)
def test_knn_with_each_similarity_equals_reference(kind, similarity, center, k):
    train, test = convert_to_examples(simulate_ratings()[:600], 0.1), convert_to_examples(simulate_ratings()[600:])
    biases = RatingIndex(train).fit_baseline()
    baseline = biases.global_mean + biases.user_biases[:-1, None] + biases.item_biases[:-1]
    ratings, queries = convert_to_matrix(train), test.x.codes
    if kind == "item_knn":
        baseline, ratings, queries = baseline.T, ratings.T, queries[::-1]
    centers_by_name = {"baseline": baseline, "mean": np.nanmean(ratings, 1, keepdims=True), "none": 0}
    centers = np.broadcast_to(centers_by_name[center], ratings.shape)
    vectors = ratings - baseline if similarity == "residual" else ratings
    expected = []
    for entity, counterpart in queries.T:
        candidates = np.flatnonzero(~np.isnan(ratings[:, counterpart]))
        pairs = [compute_reference_similarity(vectors[entity], vectors[other], similarity) for other in candidates]
        similarities, counts = np.array(pairs).T
        similarities *= (counts - 1) / (counts - 1 + 4)
        if nearest := [index for index in np.argsort(-similarities)[:k] if similarities[index] > 0]:
            deviations = (ratings - centers)[candidates[nearest], counterpart]
            expected.append(centers[entity, counterpart] + np.average(deviations, weights=similarities[nearest]))
        else:
            expected.append(baseline[entity, counterpart])

    predictor = LEARNERS[kind](k=k, similarity=similarity, centre=center, shrinkage=4.0).fit(train, FIT_CONTEXT)
    np.testing.assert_allclose(predictor.predict(test.x), np.clip(expected, *biases.rating_range), atol=2e-3)


def test_slope_one_weighted_equals_reference():
    train, test = convert_to_examples(simulate_ratings()[:600]), convert_to_examples(simulate_ratings()[600:])
    ratings = convert_to_matrix(train)
    differences = ratings[:, :, None] - ratings[:, None, :]
    counts, totals = (~np.isnan(differences)).sum(0), np.nansum(differences, 0)
    expected = [
        np.nansum(totals[item] + counts[item] * ratings[user]) / counts[item, ~np.isnan(ratings[user])].sum()
        for user, item in test.x.codes.T
    ]
    predictor = LEARNERS["slope_one"]().fit(train, FIT_CONTEXT)
    np.testing.assert_allclose(predictor.predict(test.x), np.clip(expected, 0.5, 5), atol=1e-4)


def test_curve_over_k_searches_once_per_fold_and_equals_separate_run(project, monkeypatch):
    write_ratings_competition(project).write_model("m", "item_knn", params={"k": 7})
    expected_score = project.read_run_record("m")["score"]
    calls, compute_means = [], kernels.compute_neighbor_means
    monkeypatch.setattr(kernels, "compute_neighbor_means", lambda *arguments: calls.append(compute_means(*arguments)))
    curve = project.curve("m", "params.k", np.array([20, 1, 7]))
    assert len(calls) == 3
    assert curve["score"][2] == pytest.approx(expected_score)
    assert curve["score"][1] > expected_score
