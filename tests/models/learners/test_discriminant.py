"""`linear_discriminant` against explicit refits, and on simulated Gaussian classes."""

import numpy as np

from foldwise.models import Examples, Job
from foldwise.models.learners.discriminant import GaussianClasses, LinearDiscriminant


def simulate_classes(class_count, rows_per_class, column_count):
    rng = np.random.default_rng(0)
    y = np.tile(np.arange(class_count), rows_per_class)
    latent = 0.5 * rng.normal(size=(class_count, column_count))[y] + rng.normal(size=(len(y), column_count))
    return latent + 2 * rng.normal(size=(len(y), 3)) @ rng.normal(size=(3, column_count)), y


def test_held_out_distances_match_refits_without_each_row():
    (x, y), shrinkage = simulate_classes(4, 5, 6), 0.3
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))

    def compute_means_and_covariance(row_weights):
        means = np.array([np.average(x, 0, row_weights * (y == label)) for label in range(4)])
        return means, (row_weights * (x - means[y]).T) @ (x - means[y]) / (len(y) - 4)

    target, expected = np.diag(compute_means_and_covariance(weights)[1].diagonal()), []
    for index, row in enumerate(x):
        means, covariance = compute_means_and_covariance(weights * (np.arange(len(y)) != index))
        precision = np.linalg.inv((1 - shrinkage) * covariance + shrinkage * target)
        expected.append(np.einsum("ci,ij,cj->c", row - means, precision, row - means))
    actual = GaussianClasses.fit(x, y, weights, shrinkage).compute_held_out_distances(x, y, weights)
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


def test_few_rows_per_class_give_calibrated_probabilities_that_beat_a_diagonal_covariance():
    x, y = simulate_classes(30, 25, 60)
    train, context = Examples(x[:150], y[:150]), Job("multiclass", 30, "logloss", 0)
    probabilities, diagonal = (
        LinearDiscriminant(shrinkage=value).fit(train, context).predict(x[150:]) for value in (None, 1)
    )
    accuracy = np.mean(probabilities.argmax(axis=1) == y[150:])
    assert accuracy > 0.3 + np.mean(diagonal.argmax(axis=1) == y[150:])
    assert abs(probabilities.max(axis=1).mean() - accuracy) < 0.1


def test_one_row_per_class_and_a_constant_column_predict_the_nearest_class():
    x = np.array([[0, 1], [1, 1], [2, 1]], np.float32)
    model = LinearDiscriminant().fit(Examples(x, np.arange(3)), Job("multiclass", 3, "logloss", 0))
    assert model.predict(x).argmax(axis=1).tolist() == [0, 1, 2]
