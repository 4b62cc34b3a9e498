"""How a learner's pretrained weights enter its key and its fits."""

import shutil
import sys
from typing import ClassVar

import numpy as np
import pytest
from fake_hub import MODEL_FILES, FakeHub
from helpers import Project, simulate_table

from foldwise import FoldwiseError
from foldwise.models.learners import LEARNERS, constant
from foldwise.models.torch_learner import PretrainedLearner
from foldwise.prediction.bundle.exporter import write_model
from foldwise.prediction.bundle.runtime import Bundle
from foldwise.prediction.predictor import BatchPredictor
from foldwise.utils.torch_device import select_prediction_device, use_torch_device


class LengthPredictor:
    def __init__(self, weights):
        self._weights = weights

    def predict(self, x):
        return np.array([len((self._weights.find_directory() / "model.safetensors").read_text()) / 100])


class LengthLearner(PretrainedLearner, constant.Constant):
    """Predicts a hundredth of the length of its weights."""

    model: str = "owner/name"
    needs_own_process: ClassVar[bool] = False

    def fit(self, train, fit_context):
        return LengthPredictor(self.fetch_weights(fit_context.task))


@pytest.fixture
def hub(monkeypatch, tmp_path, project):
    monkeypatch.setattr(constant, "LengthLearner", LengthLearner, raising=False)
    monkeypatch.setitem(LEARNERS._import_paths, "length", "constant.LengthLearner")
    project.write_competition(validation={"folds": 2})
    hub = FakeHub(monkeypatch, tmp_path / "hub")
    hub.publish_commit(MODEL_FILES)
    return hub


def predict_one_row(project):
    return project.predict("m", simulate_table(1))["y"].item()


def test_model_by_name_downloads_once_and_stays_current_offline(project, hub):
    project.write_model("m", "length")
    assert project.board().empty
    assert not hub.requests
    project.model()
    assert hub.requests.count("model.safetensors") == 1
    hub.is_online = False
    assert project.board()["name"].tolist() == ["m"]
    assert predict_one_row(project) == pytest.approx(0.17)


def test_model_by_name_offline_fails_with_model_file_and_remedy(project, hub):
    project.write_model("m", "length")
    hub.is_online = False
    with pytest.raises(FoldwiseError, match=r"models/m\.toml: model='owner/name' is not in .*set `folder`"):
        project.model()


def test_model_from_folder_survives_a_move_and_is_outdated_by_an_edit(project, hub):
    project.write_file("competition/saved/model.safetensors", "x" * 30)
    project.write_model("m", "length", params={"folder": "saved"})
    project.model()
    moved = Project(shutil.move(project.root, project.root.with_name("moved")))
    assert predict_one_row(moved) == pytest.approx(0.3)
    moved.write_file("competition/saved/model.safetensors", "x" * 40)
    assert moved.board().empty
    assert not hub.requests


def test_bundle_has_one_copy_of_weights_and_needs_no_cache(project, hub, tmp_path):
    project.write_model("m", "length", seeds=2)
    write_model(BatchPredictor(project.create_builder(), ["m"]), "m", tmp_path / "model")
    shutil.rmtree(hub.cache_directory)
    hub.is_online = False
    bundle = Bundle(tmp_path)
    bundle.competition.files = {"test": [project.root / "competition/test.csv"]}
    assert bundle.predict_test_rows() == pytest.approx(0.17)
    assert len(list((tmp_path / "model").rglob("*.safetensors"))) == 1


def test_model_without_extra_names_it_before_downloading(project, hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "chronos", None)
    with pytest.raises(FoldwiseError, match=r"pip install '\.\[chronos\]'"):
        LEARNERS["chronos"]().fetch_weights("regression")
    assert not hub.requests


def test_model_with_missing_folder_names_the_directory(project, hub):
    project.write_model("m", "length", params={"folder": "absent"})
    with pytest.raises(FoldwiseError, match=r"params\.folder: there is no directory .*absent"):
        project.model()


def test_use_torch_device_sets_seed_and_threads_and_restores_them():
    torch = pytest.importorskip("torch")
    thread_count, rng_state, draws = torch.get_num_threads(), torch.get_rng_state(), []
    for seed in (1, 1, 2):
        with use_torch_device("cpu", thread_count + 1, seed):
            assert torch.get_num_threads() == thread_count + 1
            draws.append(torch.rand(1).item())
    assert draws[0] == draws[1] != draws[2]
    assert torch.get_num_threads() == thread_count
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_select_prediction_device_without_gpu_returns_cpu(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("torch").cuda, "is_available", lambda: False)
    assert select_prediction_device("gpu") == "cpu"
