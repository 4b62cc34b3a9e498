"""`realmlp`: its kernels against a float64 reference, its optimizer, and fits to simulated functions."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from threadpoolctl import threadpool_limits

from foldwise.features.views.network import NetworkInput
from foldwise.models import Examples, Job
from foldwise.models.kernels.networks import SOFTMAX_LOSS
from foldwise.models.kernels.realmlp_training import Schedule, get_square_matrices, run_phases
from foldwise.models.learners.dense_networks import get_input_arrays
from foldwise.models.learners.realmlp.layers import (
    Dropout,
    HiddenLayer,
    OutputLayer,
    PeriodicLayer,
    ScaleLayer,
    UpdateRule,
)
from foldwise.models.learners.realmlp.learner import RealMlp
from foldwise.models.learners.realmlp.network import Network
from foldwise.models.learners.realmlp.optimizers import Optimizer
from foldwise.models.learners.realmlp.trainer import Trainer
from foldwise.utils.thread_team import run_team

REGRESSION, BINARY = Job("regression", 0, "rmse", 0), Job("binary", 2, "logloss", 0)


def create_input(dense):
    no_bags = sparse.csr_matrix((len(dense), 0), dtype=np.float32)
    return NetworkInput(dense.astype(np.float32), no_bags, np.empty(0, np.int32))


def simulate_wave(row_count, seed):
    x = np.random.default_rng(seed).normal(size=(row_count, 3))
    return Examples(create_input(x), np.sin(9 * x[:, 0]) + x[:, 1] / 2)


def compute_reference_scores(x, weights, mask, member_count):
    """Return the scores of a network with one hidden layer and embeddings of columns 0 and 2, a row at a time."""
    waves, scales, matrix, biases, mixtures, heads, head_biases = weights
    scores = []
    for index, row in enumerate(x):
        member = index * member_count // len(x)
        cosines = np.cos(2 * np.pi * waves[..., 0] * row[[0, 2], None] + waves[..., 1])
        inputs = np.concatenate([row, np.einsum("cw,cwe->ec", cosines, waves[..., 2:]).ravel()])
        z = matrix @ (inputs * scales[member::member_count]) + biases
        hidden = mask[:, index] * (z + mixtures * (z * np.tanh(np.logaddexp(0, z)) - z))
        scores.append((heads @ hidden + head_biases).reshape(member_count, -1)[member])
    return np.array(scores)


@pytest.mark.parametrize("member_count", [1, 3])
def test_scores_and_gradients_match_float64_reference(member_count):
    rng, row_count = np.random.default_rng(0), 39
    shapes = [(2, 4, 5), 9 * member_count, (6, 9), 6, 6, (2 * member_count, 6), 2 * member_count]
    weights = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    layers = [PeriodicLayer(weights[:1], np.array([0, 2])), ScaleLayer(weights[1:2], 1), HiddenLayer(weights[2:5])]
    network = Network(np.empty((0, 1), np.float32), 3, member_count, [*layers, OutputLayer(weights[5:], member_count)])
    x, y = rng.normal(size=(row_count, 3)), rng.integers(0, 2, row_count)
    dropout, batch = Dropout(row_count, np.random.default_rng(1)), np.arange(row_count)
    offsets = dropout.draw_offsets(6)
    mask = np.array([dropout.uniforms[offset:][:row_count] >= 0.25 for offset in offsets]) / 0.75
    assert 0.15 < (mask == 0).mean() < 0.35
    input_arrays, architecture = get_input_arrays(create_input(x)), network.describe_architecture()
    member_scores = compute_reference_scores(np.tile(x, (member_count, 1)), weights, np.ones((6, 200)), member_count)
    np.testing.assert_allclose(network.compute_scores(input_arrays).reshape(-1, 2), member_scores, atol=3e-3)

    optimizer = Optimizer(weights, [UpdateRule(1, 1)] * len(weights), [False] * len(weights)).arrays
    buffers, embedding_state = network.create_buffers(architecture, row_count), (network.embeddings, np.empty(0, "f"))
    examples = input_arrays, y.astype(np.float32), np.ones(row_count, np.float32), SOFTMAX_LOSS
    schedule = Schedule(1, batch[None], offsets[None], *np.array([[0], [0], [0], [0.25], [0]]), 1.0)
    arguments = architecture, optimizer, buffers, embedding_state, examples, dropout.uniforms, schedule
    run_team(2, run_phases, *arguments, (0, 1))

    arrays = [x, *(array.astype(np.float64) for array in weights)]
    # Only column 1, which has no periodic embedding, gets its whole gradient.
    weight_gradients = map(np.reshape, np.split(optimizer.gradients, architecture.weight_starts[1:-1]), shapes)
    gradients = [buffers.gradients[:3].T * [0, 1, 0], *weight_gradients]
    for index, gradient in enumerate(gradients):
        direction, losses = rng.normal(size=gradient.shape) * ([0, 1, 0] if index == 0 else 1), []
        for step in (1e-6, -1e-6):
            moved = [*arrays[:index], arrays[index] + step * direction, *arrays[index + 1 :]]
            scores = compute_reference_scores(moved[0], moved[1:], mask, member_count)
            losses.append(np.mean(np.logaddexp(*scores.T) - scores[batch, y]))
        expected = (losses[0] - losses[1]) / 2e-6
        assert (gradient * direction).sum() == pytest.approx(expected, abs=1e-3 * float(np.linalg.norm(gradient)))


def test_soap_takes_adam_steps_in_eigenbasis_of_gradients():
    learner = RealMlp(hidden=[6], frequencies=0, batch_size=50, precondition=True)
    trainer = Trainer(learner, simulate_wave(300, 0), REGRESSION)
    trainer.run_epoch()
    optimizer, index = trainer._optimizer, 2
    arguments = *trainer._kernel_arguments, trainer._create_schedule(np.arange(50)[None])
    span = slice(*optimizer.arrays.weight_starts[index : index + 2])
    gram_matrix, basis = get_square_matrices(optimizer.arrays, index)
    old_gram_matrix, old_average = gram_matrix.copy(), optimizer.compute_averages()[index]

    run_team(1, run_phases, *arguments, (0, 1))
    gradients = optimizer.arrays.gradients[span].reshape(6, 3).copy()
    np.testing.assert_allclose(gram_matrix, 0.95 * old_gram_matrix + gradients.T @ gradients, rtol=1e-4)
    optimizer.refresh_bases()
    np.testing.assert_allclose(basis.T @ gram_matrix @ basis / gram_matrix.max() * (1 - np.eye(3)), 0, atol=1e-5)
    np.testing.assert_allclose(optimizer.compute_averages()[index], old_average, atol=1e-5)

    state = optimizer.arrays.state[:, span].reshape(4, 6, 3)
    expected_moments = 0.9 * state[2] + 0.1 * gradients @ basis
    run_team(1, run_phases, *arguments, (1, 2))
    np.testing.assert_allclose(state[2], expected_moments, atol=1e-4 * np.abs(expected_moments).max())
    np.testing.assert_allclose(optimizer.arrays.weights[span].reshape(6, 3), state[0] @ basis.T, atol=1e-5)


def test_periodic_embedding_recovers_wave_that_plain_network_misses():
    train, test = simulate_wave(1_000, 0), simulate_wave(300, 1)
    learners = [RealMlp(rounds=10, hidden=[32], frequency_scale=2.0, frequencies=count) for count in (16, 0)]
    errors = [np.std(learner.fit(train, REGRESSION).predict(test.x)[:, 0] - test.y) for learner in learners]
    assert errors[0] < 0.25 < 0.5 < errors[1]


def test_truncated_fit_equals_shorter_fit_on_other_blas_threads():
    train, valid = simulate_wave(600, 0), simulate_wave(100, 1)
    learner = RealMlp(rounds=6, hidden=[150, 70], members=4, batch_size=300, precondition=True)
    with threadpool_limits(1, "blas"):
        truncated = learner.fit_rounds(train, REGRESSION, 6, valid)
    full_size = len(pickle.dumps(truncated))
    truncated.stop_at(4)
    with threadpool_limits(2, "blas"):
        shorter = learner.fit_rounds(train, REGRESSION, 4, None)
    np.testing.assert_array_equal(truncated.predict(valid.x), shorter.predict(valid.x))
    assert np.sqrt(np.mean((shorter.predict(valid.x)[:, 0] - valid.y) ** 2)) == pytest.approx(truncated.curve[3])
    assert len(pickle.dumps(truncated)) < full_size / 4


def test_identical_rows_predict_weighted_frequency():
    y, x = np.arange(512) % 2, create_input(np.zeros((512, 2)))
    model = RealMlp(rounds=20, hidden=[8]).fit(Examples(x, y, np.where(y, 1.5, 0.5)), BINARY)
    assert model.predict(x)[0, 0] == pytest.approx(0.75, abs=0.03)


def test_label_smoothing_bounds_probabilities_of_separable_classes():
    y = np.arange(512) % 2
    x = create_input(y[:, None])
    learners = [RealMlp(rounds=40, hidden=[8], dropout=0, label_smoothing=smoothing) for smoothing in (0.0, 0.4)]
    hard, smoothed = (learner.fit_rounds(Examples(x, y), BINARY, 20, None).predict(x)[1, 0] for learner in learners)
    assert hard > 0.95
    assert smoothed == pytest.approx(0.8, abs=0.03)


def test_embeddings_recover_effects_of_many_levels():
    rng = np.random.default_rng(0)
    levels, effects = rng.integers(0, 200, 2_000), rng.normal(size=200)
    bags = sparse.identity(200, np.float32, "csr")[levels]
    x = NetworkInput(np.empty((2_000, 0), np.float32), bags, np.zeros(200, np.int32))
    model = RealMlp(rounds=10, hidden=[16]).fit(Examples(x, effects[levels]), REGRESSION)
    assert np.std(model.predict(x)[:, 0] - effects[levels]) < 0.2
