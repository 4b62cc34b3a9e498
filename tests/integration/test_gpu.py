"""Every GPU path, on a real GPU. Without one, these tests are skipped."""

import itertools
import os

import numpy as np
import pandas as pd
import pytest
from dask_cluster import DaskCluster
from forecast_projects import create_panel, write_forecast
from helpers import Project, run_cli, simulate_table
from tiny_checkpoints import write_tiny_chronos, write_tiny_tabicl
from tiny_encoders import TINY_PARAMS, save_tiny_encoder, simulate_reviews, write_review_project

from foldwise import FoldwiseError, Workspace
from foldwise.utils.gpu import find_gpu_enabled_libraries, list_visible_gpus

pytestmark = pytest.mark.skipif(not list_visible_gpus(), reason="there is no NVIDIA GPU")

TABLE_LIBRARIES = {"catboost": "catboost", "xgboost": "xgboost", "lightgbm": "lightgbm", "torch_mlp": "torch"}


def require_gpu_library(library):
    if not find_gpu_enabled_libraries([library]):
        pytest.skip(f"{library} cannot use the GPU")


def write_models(project, kind, **params):
    for device in ("cpu", "gpu"):
        project.write_model(device, kind, params=params | {"device": device})


def get_scores(project):
    return project.model().set_index("name")["score"]


def check_prediction_without_gpu(project, *options, tolerance=1e-3):
    """Check that the model "gpu" predicts the same in a process that sees no GPU."""
    test_path, output_path = project.root / "competition/test.csv", project.root / "out.csv"
    arguments = "-C", project.root, "predict", "gpu", test_path, "--output", output_path, *options
    process = run_cli(*arguments, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert process.returncode == 0, process.stderr
    expected = project.read_submission("gpu").iloc[:, -1].astype(float)
    np.testing.assert_allclose(pd.read_csv(output_path).iloc[:, -1], expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("problem", ["binary", "auc", "multiclass", "regression", "absolute", "quantile", "ranking"])
@pytest.mark.parametrize("kind", TABLE_LIBRARIES)
def test_table_learner_on_gpu_scores_as_on_cpu_and_predicts_without_gpu(project, kind, problem):
    require_gpu_library(TABLE_LIBRARIES[kind])
    frame = simulate_table(3_000).drop(columns="when").assign(shop=lambda frame: "s" + (frame.id % 300).astype(str))
    if problem in ("multiclass", "ranking"):
        frame["y"] = pd.qcut(frame["v"], 3, labels=False)
    settings = {
        "auc": {"metric": "auc"},
        "regression": {"target": "v", "metric": "rmse"},
        "absolute": {"target": "v", "metric": "mae"},
        "quantile": {"target": "v", "metric": "pinball", "quantiles": [0.1, 0.9]},
        "ranking": {"metric": "ndcg@5", "query": "shop"},
    }
    project.write_competition(frame, validation={"folds": 2}, **settings.get(problem, {}))
    write_models(project, kind, rounds=20 if kind == "torch_mlp" else 300)
    scores = get_scores(project)
    assert scores["gpu"] == pytest.approx(scores["cpu"], rel=0.06)
    check_prediction_without_gpu(project)


def test_embed_on_gpu_matches_cpu_and_predicts_without_gpu(project, tmp_path):
    pytest.importorskip("sentence_transformers")
    require_gpu_library("torch")
    project.write_competition(simulate_reviews(), 20, columns={"review": "text"})
    encoder_directory = save_tiny_encoder(tmp_path / "encoder")
    for device in ("cpu", "gpu"):
        project.write_recipe(device, {"use": "embed", "model": encoder_directory, "device": device})
        project.write_model(device, "logistic", features=device)
    np.testing.assert_allclose(project.dataset("gpu"), project.dataset("cpu"), atol=1e-4)
    project.model()
    check_prediction_without_gpu(project)


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_transformer_in_mixed_precision_learns_and_predicts_without_gpu(project, tmp_path, monkeypatch, has_bfloat16):
    pytest.importorskip("transformers")
    require_gpu_library("torch")
    if not has_bfloat16:
        monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda **_: False)
    project.write_competition(simulate_reviews(400), 20, columns={"review": "text"}, validation={"folds": 2})
    write_models(project, "transformer", **TINY_PARAMS, dropout=0.1, folder=save_tiny_encoder(tmp_path / "encoder"))
    assert get_scores(project)["gpu"] < 0.2
    check_prediction_without_gpu(project)


def test_transformer_on_gpu_resumes_from_checkpoint(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    require_gpu_library("torch")
    from foldwise.models.learners.transformer.trainer import Trainer

    encoder_directory, params = save_tiny_encoder(tmp_path / "encoder"), {"device": "gpu", "checkpoint_interval": 0}
    resumed, whole = (write_review_project(Project(tmp_path / name), encoder_directory, params=params) for name in "ab")
    run_steps, step_numbers = Trainer.run_steps, itertools.count(1)

    def run_counted_steps(trainer):
        for _ in run_steps(trainer):
            if next(step_numbers) == 10:
                raise FoldwiseError("interrupted")
            yield

    monkeypatch.setattr(Trainer, "run_steps", run_counted_steps)
    with pytest.raises(FoldwiseError, match="interrupted"):
        resumed.model()
    resumed.model()
    resumed_step_count = next(step_numbers) - 1
    whole.model()
    assert resumed_step_count <= next(step_numbers) - resumed_step_count
    np.testing.assert_allclose(resumed.oof("m"), whole.oof("m"), atol=0.02)


@pytest.mark.parametrize("settings", [{}, {"target": "v", "metric": "rmse"}], ids=["binary", "regression"])
def test_tabicl_on_gpu_matches_cpu_and_predicts_without_gpu(project, tmp_path, settings):
    pytest.importorskip("tabicl")
    require_gpu_library("torch")
    project.write_competition(simulate_table(3_000), validation={"folds": 2}, **settings)
    write_models(project, "tabicl", folder=write_tiny_tabicl(tmp_path / "checkpoints"))
    scores = get_scores(project)
    assert scores["gpu"] == pytest.approx(scores["cpu"], rel=0.01)
    check_prediction_without_gpu(project)
    project.export("gpu", tmp_path / "bundle")


@pytest.mark.parametrize("version", ["bolt", "2"])
def test_chronos_on_gpu_matches_cpu_and_predicts_without_gpu(project, tmp_path, version):
    pytest.importorskip("chronos")
    require_gpu_library("torch")
    write_forecast(project, create_panel(10 + np.random.default_rng(0).random((6, 100))), 7)
    write_models(project, "chronos", folder=write_tiny_chronos(tmp_path / "weights", version=version))
    scores = get_scores(project)
    assert scores["gpu"] == pytest.approx(scores["cpu"], rel=1e-3)
    # Passing the same history again makes the model forecast again.
    check_prediction_without_gpu(project, "--history", project.root / "competition/train.csv")


def test_transformer_on_gpu_worker_gets_its_weights(project, tmp_path):
    for library in ("distributed", "transformers"):
        pytest.importorskip(library)
    require_gpu_library("torch")
    write_review_project(project, save_tiny_encoder(tmp_path / "encoder"), simulate_reviews(400), {"device": "gpu"})
    with DaskCluster(tmp_path / "cluster") as cluster:
        cluster.add_workers(1)
        cluster.add_workers(1, "--resources", "GPU=1")
        assert Workspace(project.root, cluster=cluster.client).model()["score"].item() < 0.2


@pytest.mark.slow
def test_auto_on_large_table_fits_gpu_models(project):
    require_gpu_library("catboost")
    project.write_competition(simulate_table(50_000))
    names = project.auto(60)["name"]
    paths = [path for name in names for path in project.root.glob(f"models/{name}.toml")]
    assert any('device = "gpu"' in path.read_text() for path in paths)
