import sys
import types

import numpy as np
import pandas as pd
import pytest
from fake_hub import MODEL_FILES, FakeHub
from step_helpers import apply_text_step
from tiny_encoders import save_tiny_encoder, simulate_reviews

from foldwise import FoldwiseError
from foldwise.features.steps import embeddings
from foldwise.utils import gpu


def test_embed_across_chunks_and_folds_encodes_each_text_once(project, monkeypatch):
    batches = []

    def encode_texts(texts, **_):
        batches.append(texts)
        return np.array([[len(text), text.count("a")] for text in texts], np.float32)

    monkeypatch.setattr(embeddings, "_load_encoder", lambda *_: types.SimpleNamespace(encode=encode_texts))
    monkeypatch.setattr("foldwise.storage.columns.CHUNK_ROWS", 30)
    texts = [f"a text of number {row % 50}" for row in range(200)]
    frame = pd.DataFrame({"id": range(200), "t": texts, "y": np.arange(200) % 2})
    project.write_competition(frame, 20, columns={"t": "text"})
    project.write_recipe("vectors", {"use": "embed"})
    project.write_model("m", "logistic", features="vectors")
    project.model()
    assert [len(batch) for batch in batches] == [30, 20]
    assert sorted(text for batch in batches for text in batch) == sorted(set(texts))
    assert project.dataset("vectors").columns.tolist() == ["t_embed_1", "t_embed_2"]


def test_embed_without_extra_names_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(FoldwiseError, match=r"pip install '\.\[embeddings\]'"):
        apply_text_step("embed", ["a"], model="none")


def test_embed_key_changes_with_the_cached_commit_but_not_with_the_first_download(project, monkeypatch):
    monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(project.root / "hub"))
    project.write_competition().write_recipe("vectors", {"use": "embed", "model": "owner/name"})
    keys = [project.create_builder().catalog.recipes.get_recipe("vectors").key]
    for commit in ("aaaa", "bbbb"):
        project.write_file("hub/models--owner--name/refs/main", commit)
        keys.append(project.create_builder().catalog.recipes.get_recipe("vectors").key)
    assert keys[0] == keys[1] != keys[2]


def test_embed_key_changes_with_any_file_of_a_saved_model(project):
    project.write_competition().write_recipe("vectors", {"use": "embed", "folder": "encoder"})
    project.write_file("competition/encoder/model.safetensors", "weights")
    (project.root / "linked").mkdir()
    (project.root / "competition/encoder/1_Pooling").symlink_to(project.root / "linked")
    keys = set()
    for pooling in ("mean", "max"):
        project.write_file("competition/encoder/1_Pooling/config.json", pooling)
        keys.add(project.create_builder().catalog.recipes.get_recipe("vectors").key)
    assert len(keys) == 2


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("all-MiniLM-L6-v2", "sentence-transformers--all-MiniLM-L6-v2"),
        ("bert-base-nli-mean-tokens", "sentence-transformers--bert-base-nli-mean-tokens"),
        ("distilbert-base-uncased", "distilbert-base-uncased"),
    ],
)
def test_embed_resolves_name_without_owner_as_the_library_does(monkeypatch, tmp_path, model, expected):
    FakeHub(monkeypatch, tmp_path).publish_commit(MODEL_FILES)
    assert (
        embeddings.Embed(model=model).fetch_weights().find_directory().is_relative_to(tmp_path / f"models--{expected}")
    )


def test_embed_with_gpu_device_needs_gpu_to_fit_but_not_to_predict(project, monkeypatch, tmp_path):
    pytest.importorskip("sentence_transformers")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr(embeddings, "get_gpu_device_name", gpu.get_gpu_device_name.__wrapped__)
    project.write_competition(simulate_reviews(60), 20, columns={"review": "text"}, validation={"folds": 2})
    project.write_recipe("vectors", {"use": "embed", "model": save_tiny_encoder(tmp_path / "saved"), "device": "gpu"})
    project.write_model("m", "logistic", features="vectors")
    with pytest.raises(FoldwiseError, match="torch finds none"):
        project.model()
    with monkeypatch.context() as patch:
        patch.setattr(embeddings, "get_gpu_device_name", lambda _: "cuda")
        expected = project.test_predictions("m").to_numpy()[:, -1]
    np.testing.assert_allclose(project.predict("m", project.root / "competition/test.csv")["y"], expected, atol=1e-5)


def delete_tokenizer(directory):
    for path in directory.glob("tokenizer*"):
        path.unlink()


def rename_tensors(directory):
    from safetensors.numpy import load_file, save_file

    path = directory / "model.safetensors"
    tensors = {f"backbone.{name}": values.copy() for name, values in load_file(path).items()}
    save_file(tensors, path, {"format": "pt"})


def truncate_tensors(directory):
    path = directory / "model.safetensors"
    path.write_bytes(path.read_bytes()[:100])


@pytest.mark.parametrize(
    ("damage_encoder", "message"),
    [(delete_tokenizer, "no tokenizer files"), (rename_tensors, "lack"), (truncate_tensors, "could not be loaded")],
)
def test_embed_with_incomplete_encoder_raises(tmp_path, damage_encoder, message):
    pytest.importorskip("sentence_transformers")
    directory = save_tiny_encoder(tmp_path)
    damage_encoder(tmp_path)
    with pytest.raises(FoldwiseError, match=message):
        apply_text_step("embed", ["a great film"], model=directory)
