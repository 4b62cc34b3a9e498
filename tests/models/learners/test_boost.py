"""The `boost` learner against a brute-force reference."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import log_loss

from foldwise.competition.losses import compute_quantile
from foldwise.competition.row_metadata import RowMetadata
from foldwise.features.views.binned import BinnedMatrix
from foldwise.models import Examples, Job
from foldwise.models.learners import boost
from foldwise.models.learners.boost import Boost
from foldwise.models.learners.boost_losses import ranking
from foldwise.utils.activations import compute_softmax

L2 = 3.0
NO_SAMPLING = {"row_share": 1.0, "column_share": 1.0, "split_share": 1.0}


def compute_reference_tree_scores(codes, gradients, hessians, leaf_count):
    def compute_gain(mask):
        return np.square(gradients[mask].sum(0)).sum() / (hessians[mask].mean(1).sum() + L2)

    def generate_splits(mask):
        for column, low, high in itertools.product(codes, (0, 1), range(8)):
            left = mask & (column >= low) & (column <= high)
            if left.any() and (right := mask & ~left).any():
                yield compute_gain(left) + compute_gain(right) - compute_gain(mask), left, right

    leaf_masks = [np.ones(codes.shape[1], bool)]
    while len(leaf_masks) < leaf_count:
        candidates = [(*split, index) for index, mask in enumerate(leaf_masks) for split in generate_splits(mask)]
        _, left, right, index = max(candidates, key=lambda candidate: candidate[0])
        leaf_masks[index : index + 1] = left, right
    return sum(mask[:, None] * -gradients[mask].sum(0) / (hessians[mask].sum(0) + L2 + 0.01) for mask in leaf_masks)


@pytest.mark.parametrize("class_count", [0, 3, 5, 9, 20])
def test_boost_after_two_rounds_equals_reference(class_count):
    rng = np.random.default_rng(class_count)
    codes = rng.integers(0, 8, (4, 600)).astype(np.uint8)
    signal = np.where(codes[0] == 0, 9, codes[0]) + 3 * (codes[1] > 4) + rng.normal(size=600)
    y = np.argsort(np.argsort(signal)) * class_count // 600 if class_count else (signal - signal.mean()) / signal.std()
    targets = y[:, None] == np.arange(class_count) if class_count else y[:, None]
    scores = np.zeros(targets.shape)
    for _ in range(2):
        outputs = compute_softmax(scores, 1) if class_count else scores
        hessians = outputs * (1 - outputs) if class_count else np.ones(targets.shape)
        scores = scores + compute_reference_tree_scores(codes, outputs - targets, hessians, 5)

    x = BinnedMatrix(codes, np.full(4, 8), 0)
    fit_context = Job("multiclass" if class_count else "regression", class_count, "rmse", 0)
    learner = Boost(leaves=5, min_rows=1, learning_rate=1.0, l2=L2, **NO_SAMPLING)
    predictions = learner.fit_rounds(Examples(x, y), fit_context, 2, None).predict(x)
    np.testing.assert_allclose(predictions, compute_softmax(scores, 1) if class_count else scores, atol=5e-3)


def fit_group_values(learner, y, weights, fit_context):
    """Return the predictions for the even and the odd rows, from a feature that tells them apart."""
    x = BinnedMatrix((np.arange(len(y)) % 2 + 1).astype(np.uint8)[None], np.array([3]), 0)
    return learner.fit_rounds(Examples(x, y, weights), fit_context, 200, None).predict(x)[:2, 0]


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("transform", [np.positive, np.log])
@pytest.mark.parametrize("quantile", [None, 0.1, 0.95])
def test_boost_converges_to_weighted_median_or_quantile(quantile, transform, is_weighted):
    y = transform(np.tile([1, 3], 2_000) * np.random.default_rng(0).exponential(100, 4_000))
    weights = np.where(y > np.median(y), 1.5, 0.5).astype(np.float32) if is_weighted else np.ones(len(y), np.float32)
    fit_context = Job("regression", 0, "mae", 0, native_loss="quantile" if quantile else None, quantile=quantile)
    expected = [compute_quantile(y[start::2], quantile or 0.5, weights[start::2]) for start in (0, 1)]
    assert fit_group_values(Boost(), y, weights, fit_context) == pytest.approx(expected, rel=0.03)


def test_exact_median_is_unaffected_by_outliers():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(4_000) < 0.01, 1e5, np.tile([1, 3], 2_000) * rng.exponential(1, 4_000))
    predictions = fit_group_values(Boost(exact_median=True), y, None, Job("regression", 0, "mae", 0))
    assert predictions == pytest.approx([np.median(y[::2]), np.median(y[1::2])], rel=0.03)


def simulate_codes(row_count, class_count=2):
    """Return examples with 2 categories, 9 numbers with missing values and 30 sparse columns, and all their codes."""
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 9, (41, row_count)).astype(np.uint8)
    codes[11:] *= rng.random((30, row_count)) < 0.2
    signal = (
        (codes[0] == 3) + codes[2] / 4 + codes[10] / 4 + (codes[20] > 2) + codes[40] / 4 + rng.normal(size=row_count)
    )
    y = np.argsort(np.argsort(signal)) * class_count // row_count
    x = BinnedMatrix(codes[:11], np.full(41, 9), 2, sparse_codes=sparse.csr_matrix(codes[11:].T))
    return Examples(x, y, None, RowMetadata.from_arrays(queries=rng.integers(0, 40, row_count))), codes


@pytest.mark.parametrize(
    "fit_context",
    [
        Job("binary", 2, "logloss", 0),
        Job("multiclass", 3, "logloss", 0),
        Job("regression", 0, "mae", 0),
        Job("regression", 0, "rmse", 0, native_loss="lambdarank"),
    ],
)
def test_thread_count_does_not_change_predictions_or_curve(fit_context, monkeypatch):
    monkeypatch.setattr(boost, "_MIN_CELLS_PER_THREAD", 500)
    monkeypatch.setattr(ranking, "_MIN_ROWS_PER_THREAD", 100)
    train, _ = simulate_codes(4_000, fit_context.classes or 3)
    learner = Boost(gradient_share=0.5, learning_rate=0.2)
    serial, parallel = (learner.fit_rounds(train, replace(fit_context, threads=count), 4, train) for count in (1, 3))
    assert np.ptp(serial.predict(train.x)) > 0.1
    np.testing.assert_array_equal(parallel.predict(train.x), serial.predict(train.x))
    assert parallel.curve == serial.curve


@pytest.mark.parametrize("class_count", [2, 5])
def test_sparse_columns_give_the_trees_of_the_same_dense_columns(class_count):
    train, codes = simulate_codes(2_000, class_count)
    # A dense column's 0 would be a missing value, which a split may also send right.
    codes[11:] += 1
    dense_train = replace(train, x=BinnedMatrix(codes, np.array([9] * 11 + [10] * 30), 2))
    fit_context = Job("binary" if class_count == 2 else "multiclass", class_count, "logloss", 0)
    actual, expected = (Boost().fit_rounds(data, fit_context, 20, None) for data in (train, dense_train))
    assert actual.importances()[[20, 40]].min() > 0
    np.testing.assert_array_equal(actual.predict(train.x), expected.predict(dense_train.x))


def test_gradient_sample_is_as_accurate_as_all_rows():
    examples, _ = simulate_codes(30_000)
    train, valid = (Examples(examples.x.take_rows(rows), examples.y[rows]) for rows in np.split(np.arange(30_000), 2))
    learners = (Boost(gradient_share=share, leaves=8, learning_rate=0.2) for share in (0.15, 1.0))
    sampled, whole = (learner.fit_rounds(train, Job("binary", 2, "logloss", 0), 80, valid) for learner in learners)
    assert sampled.curve != whole.curve
    assert min(sampled.curve) == pytest.approx(min(whole.curve), rel=0.01)


@pytest.mark.parametrize("leaf_count", [20, 200])
@pytest.mark.parametrize("class_count", [2, 3])
def test_curve_is_the_loss_of_the_predictions_in_any_batch(class_count, leaf_count):
    examples, codes = simulate_codes(3_000, class_count)
    train = replace(examples, x=BinnedMatrix(codes, np.full(41, 9), 2))
    fit_context = Job("binary" if class_count == 2 else "multiclass", class_count, "logloss", 0)
    model = Boost(leaves=leaf_count, min_rows=1, depth=20, learning_rate=0.5).fit_rounds(train, fit_context, 3, train)
    predictions = model.predict(train.x)
    assert model.curve[-1] == pytest.approx(log_loss(train.y, predictions), rel=1e-5)
    np.testing.assert_array_equal(model.predict(train.x.take_rows(np.arange(2))), predictions[:2])


def test_boost_without_a_usable_column_predicts_the_prior():
    x = BinnedMatrix(
        np.zeros((0, 40), np.uint8), np.zeros(0, np.int64), 0, sparse_codes=sparse.csr_matrix((40, 0), dtype="u1")
    )
    model = Boost(rounds=2, row_share=1.0).fit(Examples(x, np.arange(40) % 4 // 3), Job("binary", 2, "logloss", 0))
    np.testing.assert_allclose(model.predict(x), 0.25, rtol=1e-5)
