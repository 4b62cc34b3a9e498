"""`mlp` against a float64 reference, and both networks on several threads."""

import itertools

import numpy as np
import pytest
from scipy import sparse

from foldwise.features.views.network import NetworkInput
from foldwise.models import Examples, Job
from foldwise.models.learners import dense_networks
from foldwise.models.learners.mlp import Mlp, TrainingState
from foldwise.models.learners.realmlp.learner import RealMlp
from foldwise.utils import thread_team
from foldwise.utils.system_resources import assign_cpu_count


def simulate_examples(row_count):
    rng = np.random.default_rng(0)
    bags = sparse.random(row_count, 90, 0.05, "csr", np.float32, random_state=0)
    x = NetworkInput(rng.standard_normal((row_count, 7), np.float32), bags, np.arange(90, dtype=np.int32) // 45)
    return Examples(x, rng.integers(0, 3, row_count), rng.uniform(0.5, 1.5, row_count).astype(np.float32))


@pytest.mark.parametrize(
    "learner",
    [
        Mlp(rounds=2, hidden=[45, 19], batch_size=101, embedding_size=5),
        RealMlp(rounds=2, hidden=[45, 19], batch_size=101, label_smoothing=0.1),
        RealMlp(rounds=2, hidden=[45, 19], batch_size=101, members=3, precondition=True),
    ],
)
def test_fit_on_any_number_of_threads_predicts_identically(monkeypatch, learner):
    monkeypatch.setattr(dense_networks, "_MIN_MULTIPLICATIONS_PER_THREAD", 1)
    monkeypatch.setattr(dense_networks, "_PREDICTION_BLOCK_SIZE", 300)
    team_sizes, start_team = set(), thread_team.start_team
    monkeypatch.setattr(
        thread_team, "start_team", lambda size, *arguments: team_sizes.add(size) or start_team(size, *arguments)
    )
    train, predictions = simulate_examples(700), []
    for thread_count in (1, 2, 5):
        with assign_cpu_count(thread_count):
            predictions.append(learner.fit(train, Job("multiclass", 3, "logloss", 0, thread_count)).predict(train.x))
    assert team_sizes == {1, 2, 5}
    assert predictions[0].std(axis=0).min() > 1e-3
    np.testing.assert_array_equal(predictions[1], predictions[0])
    np.testing.assert_array_equal(predictions[2], predictions[0])


def compute_reference_loss(parameters, sizes, inputs, train):
    values, start = inputs, 0
    for input_size, output_size in itertools.pairwise(sizes):
        stop = start + (input_size + 1) * output_size
        layer = parameters[start:stop].reshape(input_size + 1, output_size)
        scores, start = values @ layer[:-1] + layer[-1], stop
        values = np.maximum(scores, 0)
    return np.mean(train.weights * (np.log(np.exp(scores).sum(1)) - scores[np.arange(len(scores)), train.y]))


def test_mlp_first_step_moves_every_weight_against_its_reference_gradient():
    rng, train, sizes = np.random.default_rng(1), simulate_examples(40), np.array([7 + 2 * 3, 9, 5, 3])
    parameters = rng.normal(0, 0.5, 14 * 9 + 10 * 5 + 6 * 3).astype(np.float32)
    embeddings = rng.standard_normal((90, 3), np.float32)

    def compute_loss(values):
        layers, table = values[: len(parameters)], values[len(parameters) :].reshape(90, 3)
        bags = [train.x.bags[:, columns] @ table[columns] for columns in (slice(45), slice(45, 90))]
        return compute_reference_loss(layers, sizes, np.hstack([train.x.dense, *bags]), train)

    initial = np.concatenate([parameters, embeddings], axis=None, dtype=np.float64)
    gradients = np.array([compute_loss(initial + step) - compute_loss(initial) for step in 1e-7 * np.eye(len(initial))])
    batches = iter([np.arange(40)[None]])
    state = TrainingState(
        train.x, train.y.astype(np.float32), train.weights, sizes, parameters, embeddings, batches, 1.0
    )
    learner = Mlp(dropout=0, weight_decay=0, learning_rate=0.01, batch_size=40, embedding_size=3, embedding_rate=1e-3)
    moves = np.concatenate(next(learner.run_epochs(state, Job("multiclass", 3, "logloss", 0))), axis=None) - initial

    # Adam's first step has the size of the learning rate.
    is_clear = np.abs(gradients[: len(parameters)]) > 1e-11
    assert is_clear.mean() > 0.7
    expected = -0.01 * np.sign(gradients[: len(parameters)])
    np.testing.assert_allclose(moves[: len(parameters)][is_clear], expected[is_clear], atol=1e-4)
    # AdaGrad takes a step for each occurrence of a feature, so only a single one is parallel to the gradient.
    occurs_once = np.flatnonzero(train.x.bags.getnnz(0) == 1)
    bag_moves, bag_gradients = (array[len(parameters) :].reshape(90, 3)[occurs_once] for array in (moves, gradients))
    bag_gradients = bag_gradients * 40 / 1e-7
    expected = -1e-3 * bag_gradients / np.sqrt(0.01 + np.square(bag_gradients).sum(1, keepdims=True))
    assert len(occurs_once) > 10
    np.testing.assert_allclose(bag_moves, expected, atol=1e-6)
