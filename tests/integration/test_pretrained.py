"""A real encoder from Hugging Face, and bundles of every pretrained model. The first run downloads 92 MB."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from forecast_projects import create_panel, write_forecast
from helpers import run_cli
from tiny_checkpoints import write_tiny_chronos, write_tiny_tabicl

# By class: the words of the training rows, and those of the test rows. Only pretrained weights can relate them.
ANIMALS = ["dog", "cat", "horse", "cow", "sheep", "lion", "bear", "pig"], ["tiger", "goat", "rabbit", "wolf"]
VEHICLES = ["car", "bus", "train", "truck", "van", "plane", "boat", "taxi"], ["tram", "jeep", "ship", "motorcycle"]
TEMPLATES = ["I saw a {}", "the {} was big", "that is our {}", "a {} came by"]


def write_text_models(project):
    """Write the models "frozen" and "tuned", and return the labels of the test rows."""
    for library in ("sentence_transformers", "transformers"):
        pytest.importorskip(library)
    rows = [
        {"text": template.format(word), "y": label}
        for part in range(2)
        for template in TEMPLATES
        for label, words in enumerate([ANIMALS, VEHICLES])
        for word in words[part]
    ]
    frame = pd.DataFrame(rows).rename_axis("id").reset_index()
    project.write_competition(frame, 32, columns={"text": "text"}, validation={"folds": 2})
    project.write_recipe("vectors", {"use": "embed"})
    project.write_model("frozen", "logistic", features="vectors")
    project.write_model("tuned", "transformer", params={"frozen_layers": 5, "epochs": 4, "batch_size": 8})
    return frame["y"][-32:].to_numpy()


def export_and_predict_offline(project, name, directory):
    """Check that a bundle of `name` reproduces its submission without the workspace, cache or network."""
    expected = project.read_submission(name).iloc[:, -1].astype(float)
    test_path = shutil.copy(project.root / "competition/test.csv", directory)
    project.export(name, directory / "exported")
    shutil.rmtree(project.root)
    bundle = (directory / "exported").rename(directory / "bundle")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "SENTENCE_"))}
    environment |= {"HF_HOME": str(directory / "absent"), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, bundle / "predict.py", test_path, directory / "out.csv"]
    subprocess.run(command, env=environment, check=True)
    np.testing.assert_allclose(pd.read_csv(directory / "out.csv").iloc[:, -1], expected, rtol=1e-4, atol=1e-5)
    contents = b"".join(path.read_bytes() for path in bundle.glob("model/*.*"))
    assert b"snapshots" not in contents
    assert os.fsencode(project.root) not in contents
    return bundle, contents


def test_embed_and_transformer_with_real_encoder_classify_unseen_words(project):
    labels = write_text_models(project)
    project.model()
    for name in ("frozen", "tuned"):
        assert np.mean((project.test_predictions(name).to_numpy()[:, -1] > 0.5) == labels) >= 0.85, name
    # Each fit trains one layer of six, and the encoder has 92 MB.
    assert max(path.stat().st_size for path in project.root.glob("runs/results/*/fits/*.model")) < 10e6

    process = run_cli("-C", project.root, "model", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0
    assert "foldwise.cli" in imported
    assert not imported & {"huggingface_hub", "pandas", "polars", "torch", "transformers"}


@pytest.mark.slow
def test_bundle_of_embed_transformer_and_tabicl_predicts_offline_with_one_copy_of_each_model(project, tmp_path):
    pytest.importorskip("tabicl")
    write_text_models(project)
    write_tiny_tabicl(project.root / "competition/checkpoints")
    params = {"folder": "checkpoints", "members": 1, "context_columns": 8}
    project.write_model("context", "tabicl", features="vectors", params=params)
    project.write_ensemble("all", "mean")
    bundle, contents = export_and_predict_offline(project, "all", tmp_path)
    names = sorted(path.name for path in bundle.rglob("*") if path.suffix in (".safetensors", ".ckpt"))
    assert names == ["model.safetensors", "tabicl-classifier-v2-20260212.ckpt"]
    assert b"the dog was big" not in contents


@pytest.mark.slow
def test_bundle_of_chronos_forecasts_newer_history_offline(project, tmp_path):
    pytest.importorskip("chronos")
    frame = create_panel(10 + np.random.default_rng(0).random((4, 80)))
    write_forecast(project, frame, 7)
    write_tiny_chronos(project.root / "competition/weights")
    project.write_model("m", "chronos", params={"folder": "weights"})
    # A fit stores its forecasts, so only newer history makes the bundle load the weights.
    history = frame[frame["date"] == frame["date"].unique()[-7]].assign(sales=20.0)
    rows = frame[frame["date"] > history["date"].max()].drop(columns="sales")
    history.to_csv(tmp_path / "history.csv", index=False)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    expected = project.predict("m", tmp_path / "rows.csv", history=tmp_path / "history.csv")["sales"]
    bundle, _ = export_and_predict_offline(project, "m", tmp_path)
    command = [sys.executable, bundle / "predict.py", "rows.csv", "out.csv", "--history", "history.csv"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"HF_HOME": "absent", "HF_HUB_OFFLINE": "1"}, check=True)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["sales"], expected, rtol=1e-4)
    assert len(list(bundle.rglob("*.safetensors"))) == 1
