"""The kernels of the online learners, compared with slow reference implementations."""

import math
from collections import defaultdict
from itertools import combinations, pairwise

import numpy as np
import pytest
from helpers import simulate_table

from foldwise.features.views import HashedView
from foldwise.models import Examples, Job
from foldwise.models.learners import LEARNERS
from foldwise.utils.activations import compute_sigmoid

UNSHUFFLED_JOB = Job("binary", 2, "logloss", 0, in_time_order=True)
FIELD_COUNT = 4


@pytest.fixture
def frame_and_labels(project):
    """300 rows with `FIELD_COUNT` fields and a sparse block, and their labels."""
    table = simulate_table()
    table["note"] = [f"word{index % 7} and {color} {index}" for index, color in enumerate(table["colour"])]
    project.write_competition(table).write_recipe("words", {"use": "tfidf"})
    builder = project.create_builder()
    recipe = builder.catalog.recipes.get_recipe("words")
    dataset = builder.datasets.get_dataset(recipe, builder.competition.folds.splits[0])
    return dataset.get_frame(range(300)), table["y"].to_numpy()[:300]


def hash_frame(frame, crosses=None):
    view = HashedView(20, crosses)
    view.fit(frame)
    return view.apply(frame)


def get_only_chunk(x):
    ((_, chunk),) = x.chunks()
    return chunk


def iter_feature_rows(x):
    """Yield each row of `x` as a list of (slot, value) pairs."""
    chunk = get_only_chunk(x)
    for row, (start, stop) in enumerate(pairwise(chunk.tail_starts)):
        tail = zip(chunk.tail_slots[start:stop], chunk.tail_values[start:stop], strict=True)
        yield [*((slot, 1.0) for slot in chunk.slots[:, row]), *tail]


def test_ftrl_with_crosses_and_sparse_block_matches_published_algorithm(frame_and_labels):
    frame, labels = frame_and_labels
    alpha, beta, l1, l2 = 0.3, 1.0, 0.2, 0.5
    x = hash_frame(frame, [["colour", "x"]])
    z, n = defaultdict(float), defaultdict(float)

    def compute_weight(slot):
        if abs(z[slot]) <= l1:
            return 0
        return -(z[slot] - math.copysign(l1, z[slot])) / ((beta + math.sqrt(n[slot])) / alpha + l2)

    def compute_probability(row):
        return 1 / (1 + math.exp(-sum(compute_weight(slot) * value for slot, value in row)))

    feature_rows = [[*row, ("intercept", 1.0)] for row in iter_feature_rows(x)]
    for row, label in 2 * list(zip(feature_rows, labels, strict=True)):
        error = compute_probability(row) - label
        weights = [compute_weight(slot) for slot, _ in row]
        for (slot, value), weight in zip(row, weights, strict=True):
            gradient = error * value
            z[slot] += gradient - (math.sqrt(n[slot] + gradient**2) - math.sqrt(n[slot])) / alpha * weight
            n[slot] += gradient**2

    model = LEARNERS["ftrl"](alpha=alpha, beta=beta, l1=l1, l2=l2, passes=2).fit(Examples(x, labels), UNSHUFFLED_JOB)
    np.testing.assert_allclose(model.predict(x), [compute_probability(row) for row in feature_rows], atol=1e-5)


def compute_mlp_logit(weights, row):
    table, layers, layer_sizes = weights[0].astype(float), weights[1], weights[2]
    outputs = table[-1, : layer_sizes[0]] + sum(table[slot, : layer_sizes[0]] * value for slot, value in row)
    for layer, unit_count in zip(layers, layer_sizes[1:], strict=True):
        outputs = layer[:unit_count, : len(outputs)] @ np.maximum(outputs, 0) + layer[:unit_count, -2]
    return outputs[0]


def compute_reference_logit(kind, weights, row):
    if kind == "sparse_mlp":
        return compute_mlp_logit(weights, row)
    table, factor_count = weights[0].astype(float), weights[1]

    def get_factors(slot, field):
        if kind == "fm":
            return table[slot, :factor_count]
        return table[slot, : factor_count * FIELD_COUNT].reshape(-1, FIELD_COUNT, 4)[:, field].ravel()

    interactions = sum(
        get_factors(slot_i, j) @ get_factors(slot_j, i) * value_i * value_j
        for (i, (slot_i, value_i)), (j, (slot_j, value_j)) in combinations(enumerate(row), 2)
    )
    return table[-1, -3] + sum(table[slot, -3] * value for slot, value in row) + interactions / FIELD_COUNT


@pytest.mark.parametrize(
    ("kind", "params", "weight_count"), [("fm", {}, 8), ("ffm", {"k": 8}, 32), ("sparse_mlp", {"hidden": [9, 5]}, 9)]
)
def test_embedding_kernel_matches_reference_logit_and_gradient(frame_and_labels, kind, params, weight_count):
    frame, labels = frame_and_labels
    x = hash_frame(frame.select(frame.names("number", "category", "time")) if kind == "ffm" else frame)
    learner = LEARNERS[kind](l2=0.0, passes=2, learning_rate=0.05, **params)
    model = learner.fit(Examples(x, labels), UNSHUFFLED_JOB)
    expected_logits = [compute_reference_logit(kind, model.weights, row) for row in iter_feature_rows(x)]
    np.testing.assert_allclose(model.predict(x), compute_sigmoid(np.array(expected_logits)), atol=1e-5)

    # One step on a positive row must be parallel to the finite-difference gradient of its logit.
    single_row_x = x.view.apply(x.frame.take(range(5, 6)))
    (row,) = iter_feature_rows(single_row_x)
    slot_weights = model.weights[0][row[0][0], :weight_count]
    initial_weights, initial_logit = slot_weights.copy(), compute_reference_logit(kind, model.weights, row)
    gradient = []
    for index in range(weight_count):
        slot_weights[index] += 1e-3
        gradient.append(compute_reference_logit(kind, model.weights, row) - initial_logit)
        slot_weights[:] = initial_weights
    ones = np.ones(1, np.float32)
    learner.get_kernel()(*model.weights, ones, ones, *get_only_chunk(single_row_x))
    step = slot_weights - initial_weights
    assert step @ gradient / np.linalg.norm(step) / np.linalg.norm(gradient) > 0.999
