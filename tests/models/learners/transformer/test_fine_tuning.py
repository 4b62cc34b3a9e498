"""Single fits of `transformer`, without a workspace."""

import pickle
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from tiny_encoders import NOISE_WORDS, SIGNAL_WORDS, TINY_PARAMS, VOCABULARY, save_tiny_encoder, simulate_reviews

from foldwise import FoldwiseError
from foldwise.execution.executor import DeadlineExceededError
from foldwise.features.views.text import TextRows
from foldwise.models.learner import Examples, Job
from foldwise.models.learners.transformer.learner import Transformer
from foldwise.models.resource_estimates import DataShape

REVIEWS = simulate_reviews(128)
TEXTS, LABELS = REVIEWS["review"].tolist(), REVIEWS["y"].to_numpy()
BINARY = Job("binary", 2, "logloss", seed=0)
# These batches have two shards.
SHARDED_PARAMS = {"batch_size": 64, "dropout": 0.1, "crop_length": 7}


def fit_predictor(directory, fit_context=BINARY, train=None, **params):
    learner = Transformer(**TINY_PARAMS | {"folder": str(directory)} | params)
    return learner.fit(train or Examples(TextRows([TEXTS]), LABELS), fit_context)


def predict_texts(predictor, texts=TEXTS):
    return predictor.predict(TextRows([texts]))[:, 0]


def test_sharded_gradients_equal_those_of_one_padded_batch(encoder_directory, monkeypatch):
    import torch
    import transformers

    recorded = []
    clip_gradients, total_norms = torch.nn.utils.clip_grads_with_norm_, set()

    def record_gradients(parameters, max_norm, total_norm):
        recorded.extend((tensor.detach().clone(), tensor.grad.clone()) for tensor in parameters)
        total_norms.add(float(total_norm))
        clip_gradients(parameters, max_norm, total_norm)

    monkeypatch.setattr(torch.nn.utils, "clip_grads_with_norm_", record_gradients)
    weights = np.linspace(0.2, 1.8, len(TEXTS))
    fit_predictor(encoder_directory, train=Examples(TextRows([TEXTS]), LABELS, weights), batch_size=128, epochs=1)

    assert [*total_norms] == [pytest.approx(float(torch.cat([tensor.ravel() for _, tensor in recorded]).norm()), 1e-4)]
    (head_weight, _), (head_bias, _) = recorded[:2]
    encoder = transformers.AutoModel.from_pretrained(encoder_directory)
    inputs = transformers.AutoTokenizer.from_pretrained(encoder_directory)(TEXTS, padding=True, return_tensors="pt")
    rows = zip(encoder(**inputs).last_hidden_state, inputs["attention_mask"], strict=True)
    scores = torch.stack([states[mask == 1].mean(0) for states, mask in rows]) @ head_weight[0] + head_bias
    torch.nn.BCEWithLogitsLoss(torch.tensor(weights).float())(scores, torch.tensor(LABELS).float()).backward()
    matrices = [(values, gradient) for values, gradient in recorded[2:] if values.ndim == 2]
    assert len(matrices) == 8
    for values, gradient in matrices:
        (expected,) = (tensor.grad for tensor in encoder.parameters() if torch.equal(tensor, values))
        torch.testing.assert_close(gradient, expected, rtol=1e-3, atol=1e-3 * float(expected.abs().max()))


def test_fit_is_identical_on_any_thread_count_and_beside_other_fits(encoder_directory):
    import torch

    def predict_with_context(changes):
        return predict_texts(fit_predictor(encoder_directory, replace(BINARY, **changes), **SHARDED_PARAMS))

    thread_count, expected = torch.get_num_threads(), predict_with_context({})
    with ThreadPoolExecutor(2) as pool:
        threaded, reseeded = pool.map(predict_with_context, [{"threads": 3}, {"seed": 1}])
    assert np.array_equal(threaded, expected)
    assert not np.allclose(reseeded, expected)
    assert not np.allclose(predict_texts(fit_predictor(encoder_directory, **SHARDED_PARAMS | {"dropout": 0})), expected)
    assert torch.get_num_threads() == thread_count


def test_interrupted_fit_resumes_with_identical_result(encoder_directory, tmp_path, monkeypatch):
    from foldwise.models.learners.transformer.trainer import Trainer

    expected = predict_texts(fit_predictor(encoder_directory, **SHARDED_PARAMS))
    run_step, calls = Trainer._run_step, []

    def fail_on_fourth_call(trainer, row_indices):
        calls.append(trainer)
        if len(calls) == 4:
            raise KeyboardInterrupt
        run_step(trainer, row_indices)

    monkeypatch.setattr(Trainer, "_run_step", fail_on_fourth_call)
    fit_context, params = replace(BINARY, checkpoint_directory=tmp_path), SHARDED_PARAMS | {"checkpoint_interval": 0}
    with pytest.raises(KeyboardInterrupt):
        fit_predictor(encoder_directory, fit_context, **params)
    for _ in range(2):
        predictor = fit_predictor(encoder_directory, replace(fit_context, threads=2), **params)
        assert np.array_equal(predict_texts(predictor), expected)
        # Of the six updates, only the interrupted one is repeated.
        assert len(calls) == 7
    assert [path.suffix for path in tmp_path.iterdir()] == [".result"]
    other_labels = Examples(TextRows([TEXTS]), 1 - LABELS)
    assert not np.allclose(
        predict_texts(fit_predictor(encoder_directory, fit_context, other_labels, **params)), expected
    )


def test_fit_past_deadline_raises(encoder_directory):
    with pytest.raises(DeadlineExceededError):
        fit_predictor(encoder_directory, replace(BINARY, deadline=time.time() + 0.05), epochs=1e6)


def test_stored_model_has_only_changed_weights_and_predicts_the_same(deep_encoder_directory):
    predictor = fit_predictor(deep_encoder_directory, replace(BINARY, deadline=time.time() + 600), epochs=0.5)
    embedding_rows = predictor.encoder.trained.deltas["embeddings.word_embeddings.weight"].row_indices
    assert {VOCABULARY[index] for index in embedding_rows} == {"[PAD]", "[CLS]", "[SEP]", *SIGNAL_WORDS, *NOISE_WORDS}
    expected, loaded = predict_texts(predictor), pickle.loads(pickle.dumps(predictor))
    assert loaded.encoder.deadline is None
    assert "network" not in vars(loaded.encoder)
    assert np.array_equal(predict_texts(loaded), expected)

    deltas = fit_predictor(deep_encoder_directory, epochs=0.5, layers=2, frozen_layers=1).encoder.trained.deltas
    assert {name[: len("encoder.layer.1")] for name in deltas} == {"encoder.layer.1"}
    deltas = fit_predictor(deep_encoder_directory, epochs=0.5, embedding_rate_factor=0).encoder.trained.deltas
    assert "embeddings.word_embeddings.weight" not in deltas


def test_fit_with_restricted_vocabulary_equals_fit_with_whole_matrix(encoder_directory, monkeypatch):
    from foldwise.models.learners.transformer.network import Network

    def keep_vocabulary(network, token_ids):
        embeddings = network.encoder.get_input_embeddings()
        embeddings.sparse = True
        return embeddings.weight

    predictions = predict_texts(fit_predictor(encoder_directory, **SHARDED_PARAMS))
    monkeypatch.setattr(Network, "restrict_vocabulary", keep_vocabulary)
    np.testing.assert_allclose(predictions, predict_texts(fit_predictor(encoder_directory, **SHARDED_PARAMS)), 1e-4)


def test_weights_and_initial_scores_shift_predictions(encoder_directory):
    train = Examples(TextRows([["the film"] * 64]), np.arange(64) % 2)
    weighted = fit_predictor(encoder_directory, train=replace(train, weights=0.4 + 1.2 * train.y), epochs=6)
    assert predict_texts(weighted, ["the film"]) == pytest.approx(0.8, abs=0.06)
    offset = fit_predictor(encoder_directory, train=replace(train, initial_scores=np.ones((64, 1))), epochs=6)
    assert predict_texts(offset, ["the film"]) == pytest.approx(1 / (1 + np.e), abs=0.06)


def test_absolute_loss_predicts_median(encoder_directory):
    train = Examples(TextRows([["the film"] * 64]), np.where(np.arange(64) % 4, 10.0, 50.0))
    for loss, expected in {"mae": 10, "rmse": 20}.items():
        predictor = fit_predictor(encoder_directory, Job("regression", 0, loss, seed=0), train, epochs=6)
        assert predict_texts(predictor, ["the film"]) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [("roberta", {"pad_token_id": 0, "type_vocab_size": 1}), ("distilbert", {"hidden_dim": 32}), ("mpnet", {})],
)
def test_other_architectures_learn(encoder_directory, tmp_path, model_type, settings):
    predictor = fit_predictor(save_tiny_encoder(tmp_path, model_type, **settings), dropout=0.05)
    assert np.mean((predict_texts(predictor) > 0.5) == LABELS) > 0.9


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_length": 121}, "max_length=121 is above the encoder's limit of 120"),
        ({"layers": 2}, "layers=2, but the encoder has 1"),
        ({"frozen_layers": 2}, "frozen_layers=2, but the encoder has 1"),
    ],
)
def test_setting_beyond_encoder_raises(encoder_directory, params, message):
    with pytest.raises(FoldwiseError, match=message):
        fit_predictor(encoder_directory, **params)


def test_incomplete_directory_raises(encoder_directory, deep_encoder_directory, tmp_path):
    shutil.copytree(encoder_directory, tmp_path / "no_tokenizer", ignore=shutil.ignore_patterns("token*", "vocab*"))
    with pytest.raises(FoldwiseError, match="tokenizer"):
        fit_predictor(tmp_path / "no_tokenizer")
    directory = shutil.copytree(encoder_directory, tmp_path / "broken")
    shutil.copy(Path(deep_encoder_directory) / "config.json", directory)
    with pytest.raises(FoldwiseError, match=r"lack .*encoder\.layer\.1"):
        fit_predictor(directory)
    (directory / "model.safetensors").write_text("truncated")
    with pytest.raises(FoldwiseError, match="cannot load the encoder"):
        fit_predictor(directory)


def test_dropout_has_its_rate_and_keeps_the_mean():
    torch = pytest.importorskip("torch")
    from foldwise.models.learners.transformer.dropout import apply_dropout

    values = apply_dropout(torch.ones(301, 333), 0.2, np.random.default_rng(0))
    assert values.unique().tolist() == [0, 1.25]
    assert float(values.mean()) == pytest.approx(1, abs=0.01)


def test_estimates_follow_text_length_epochs_and_encoder_size(encoder_directory, tmp_path):
    shape = DataShape(10_000, 2_000, 1, True, 0, 0, 0, 0, 0, text_length=150)
    shutil.copytree(encoder_directory, tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.json").write_text('{"hidden_size": 768, "num_hidden_layers": 12}')

    def estimate_seconds(shape=shape, **params):
        return Transformer(folder=str(tmp_path), **params).estimate_resources(shape).runtime.fixed_seconds

    assert estimate_seconds(epochs=2) / estimate_seconds(epochs=1) == pytest.approx(2, rel=0.1)
    assert estimate_seconds(replace(shape, text_length=600)) > 3 * estimate_seconds()
    assert estimate_seconds(frozen_layers=6) < 0.75 * estimate_seconds()
    large, tiny = (Transformer(folder=str(path)).estimate_resources(shape) for path in (tmp_path, encoder_directory))
    assert large.memory_bytes > 4 * tiny.memory_bytes
